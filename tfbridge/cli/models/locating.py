"""Finds the model that a path stands for, and its kind."""

import enum
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from tfbridge.cli.command import CommandError, guess, listing


class FileKind(enum.StrEnum):
    SAVED_MODEL = "SavedModel"
    GRAPH = "frozen graph"
    CHECKPOINT = "checkpoint"
    KERAS = "Keras model"
    HDF5 = "Keras model in HDF5"
    BUNDLE = "bundle"


@dataclass(frozen=True)
class Location:
    kind: FileKind
    path: Path
    """For a SavedModel, its saved_model.pb or saved_model.pbtxt."""
    notes: tuple[str, ...] = ()
    weights: Path | None = None
    """The prefix of a checkpoint whose .meta file has another name."""

    @property
    def weights_prefix(self) -> Path:
        if self.kind is FileKind.SAVED_MODEL:
            return self.path.parent / "variables" / "variables"
        return self.weights or self.path.with_suffix("")

    def __str__(self) -> str:
        return f"{self.path.parent if self.kind is FileKind.SAVED_MODEL else self.path} ({self.kind})"


SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_KINDS = (
    "MODEL is a SavedModel, a frozen .pb or .pbtxt, a .keras or .h5 file, a checkpoint's .meta, or a bundle."
)
_BY_SUFFIX = {
    ".pb": FileKind.GRAPH,
    ".pbtxt": FileKind.GRAPH,
    ".meta": FileKind.CHECKPOINT,
    ".keras": FileKind.KERAS,
    ".h5": FileKind.HDF5,
    ".hdf5": FileKind.HDF5,
    ".safetensors": FileKind.BUNDLE,
}
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")
_STEP = re.compile(r"-\d+$")
_ARCHIVE_STARTS = (b"\x1f\x8b", b"\xfd7zXZ", b"BZh")


def suffix_kind(path: Path) -> FileKind | None:
    return _BY_SUFFIX.get(path.suffix.lower())


def locate(given: str) -> Location:
    path = Path(os.path.expanduser(given))
    meta = Path(_CHECKPOINT_PART.sub("", str(path)) + ".meta")
    if path.is_dir():
        return _in_folder(path)
    if meta.is_file() and (not path.exists() or _CHECKPOINT_PART.search(path.name)):
        return _of_file(meta)
    if meta.with_suffix(".index").exists() and (not path.exists() or _CHECKPOINT_PART.search(path.name)):
        return _with_shared_graph(meta.with_suffix(""))
    if path.name == "checkpoint" and path.is_file():
        return _in_folder(path.parent)
    if path.is_symlink() and not path.exists():
        raise CommandError(f"{path} is a link to {path.readlink()}, which does not exist.")
    if not path.exists():
        siblings = path.parent.iterdir() if path.parent.is_dir() else ()
        raise CommandError(f"{path} does not exist.{guess(path.name, (each.name for each in siblings))}")
    return _of_file(path)


def _with_shared_graph(prefix: Path) -> Location:
    """Training often writes the .meta file once, and only the weights at later steps."""
    name = _STEP.sub("", prefix.name)
    metas = [each for each in sorted(prefix.parent.glob("*.meta")) if _STEP.sub("", each.stem) == name]
    if not metas:
        raise CommandError(
            f"{prefix} is a checkpoint without a .meta file, so it has weights but no graph. "
            "Save the model as a SavedModel or a .keras file."
        )
    meta = max(metas, key=lambda each: int(each.stem.removeprefix(name)[1:] or -1))
    note = f"Took the weights from {prefix.name}, and the graph from {meta.name}."
    return replace(_of_file(meta), notes=(note,), weights=prefix)


def _saved_model_file(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)


def _in_folder(folder: Path) -> Location:
    if file := _saved_model_file(folder):
        return _of_file(file)
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return Location(FileKind.KERAS, folder)
    entries = sorted(folder.iterdir())
    saved = [each for each in entries if each.is_dir() and _saved_model_file(each)]
    if versions := sorted((each for each in saved if each.name.isdecimal()), key=lambda each: int(each.name)):
        note = f"Took the highest of the versions {listing(each.name for each in reversed(versions))}."
        return replace(_in_folder(versions[-1]), notes=(note,))
    served = [each for each in entries if each not in saved and any(each.glob("[0-9]*/saved_model.pb"))]
    models = saved + served + [each for each in entries if each.is_file() and suffix_kind(each)]
    prefixes = [each.with_suffix("") for each in entries if each.suffix == ".index"]
    if not models or any(each.suffix == ".meta" for each in models):
        models += [each for each in prefixes if Path(f"{each}.meta") not in models]
    if len(models) > 1:
        raise CommandError(f"{folder} holds several models. Name one: {listing(m.name for m in models)}.")
    if not models:
        raise CommandError(f"{folder} holds no model. {_KINDS}")
    return locate(str(models[0]))


def _of_file(path: Path) -> Location:
    """What a file holds counts for more than its name: Keras has written HDF5 to .keras files, for one."""
    with path.open("rb") as file:
        start = file.read(64)
    kind = suffix_kind(path)
    if not start:
        raise CommandError(f"{path} is empty.")
    if start.startswith(b"version https://git-lfs"):
        raise CommandError(f"{path} is a Git LFS pointer, not the model itself. Run: git lfs pull")
    if start[4:8] == b"TFL3" or path.suffix == ".onnx":
        raise CommandError(f"{path} is a TFLite or ONNX model, which tfbridge does not read. {_KINDS}")
    if start.startswith(b"\x89HDF"):
        return Location(FileKind.HDF5, path)
    if start.startswith(b"PK\x03\x04"):
        return Location(FileKind.KERAS, path)
    if start[5:9] == b"\0\0\0{":
        return Location(FileKind.BUNDLE, path)
    if start.startswith(_ARCHIVE_STARTS) or path.suffix == ".tar":
        raise CommandError(f"{path} is an archive. If it holds a model, unpack it.")
    if kind in (FileKind.KERAS, FileKind.HDF5):
        raise CommandError(f"{path} is not a Keras model: it is neither a zip archive nor an HDF5 file.")
    if kind is None:
        raise CommandError(f"{path} is not a model that tfbridge knows. {_KINDS}")
    return Location(FileKind.SAVED_MODEL if path.name in SAVED_MODEL_FILES else kind, path)
