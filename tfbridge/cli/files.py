"""Checks where a result is to be written, before the work that makes it."""

import contextlib
import glob
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from tfbridge.cli.command import CommandError
from tfbridge.cli.models.locating import SAVED_MODEL_FILES, FileKind, Location, locate, suffix_kind
from tfbridge.cli.stock import require_tensorflow

_SAVED_MODEL_PARTS = (
    *SAVED_MODEL_FILES,
    "fingerprint.pb",
    "keras_metadata.pb",
    "variables",
    "assets",
    "debug",
)
_KERAS_FOLDER_PARTS = ("config.json", "metadata.json", "model.weights.*", "model_*.weights.h5", "assets")
_STREAMS = {1: "standard output", 2: "standard error"}


def output_path(given: str, model: str, inputs: str | None = None) -> Path:
    """`model` and `inputs` are what the command reads: its MODEL and its --inputs."""
    path = Path(os.path.expanduser(given))
    if path.is_dir():
        raise CommandError(f"{path} is a folder. Name a file to write.")
    for folder in (path.parent, Path(os.path.realpath(path)).parent):
        if not path.exists() and not folder.is_dir():
            raise CommandError(f"Cannot write {path}: the folder {folder} does not exist.")
    if path.is_file():
        status = path.stat()
        for used, role in _files_in_use(locate(model), inputs):
            with contextlib.suppress(OSError, ValueError):
                if os.path.samestat(status, os.stat(used)):
                    raise CommandError(f"{path} is {role}. Name another file to write.")
        if {suffix_kind(path), suffix_kind(path.resolve())} - {None, FileKind.BUNDLE}:
            raise CommandError(f"{path} is another model, and would be lost. Name another file to write.")
        if not os.access(path, os.W_OK):
            raise CommandError(f"{path} is read-only. Name another file to write.")
    return path


def _files_in_use(location: Location, inputs: str | None) -> Iterator[tuple[Path | int, str]]:
    yield location.path, "the model itself"
    for part in _parts(location):
        yield from ((file, "a part of the model") for file in _files_under(part, set()))
    if location.kind in (FileKind.GRAPH, FileKind.CHECKPOINT):
        require_tensorflow(f"{location.path} is a {location.kind}, and reading it")
        from tfbridge.cli.models.loading import files_named_in

        yield from ((file, "a file that the model reads") for file in files_named_in(location))
    if inputs:
        yield Path(os.path.expanduser(inputs)), "the file of --inputs"
    for descriptor, name in _STREAMS.items():
        yield descriptor, f"where the command's {name} goes"


def _parts(location: Location) -> list[Path]:
    """The files and folders that belong to a model. Results may lie beside them."""
    if location.kind is FileKind.SAVED_MODEL:
        return [location.path.parent / name for name in (*_SAVED_MODEL_PARTS, "assets.extra")]
    if location.kind is FileKind.CHECKPOINT:
        prefix = location.weights_prefix
        shards = prefix.parent.glob(f"{glob.escape(prefix.name)}.data-*")
        return [prefix, Path(f"{prefix}.index"), prefix.parent / "checkpoint", *shards]
    if location.path.is_dir():
        return [part for pattern in _KERAS_FOLDER_PARTS for part in location.path.glob(pattern)]
    return []


def _files_under(path: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """Through links to folders too, even if they form a circle."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if not stat.S_ISDIR(status.st_mode):
            yield path
        elif (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            for entry in path.iterdir():
                yield from _files_under(entry, seen)
