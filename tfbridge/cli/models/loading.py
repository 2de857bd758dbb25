"""Loads each kind of model that TensorFlow reads."""

import contextlib
import os
import tempfile
import warnings
import weakref
import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfbridge.bridge.graph.graph_defs import all_nodes, unpin
from tfbridge.bridge.models import tracing
from tfbridge.bridge.native.keras_inputs import declared_inputs
from tfbridge.cli.command import CommandError, listing
from tfbridge.cli.models import graphs, keras_2
from tfbridge.cli.models.base import Selection
from tfbridge.cli.models.failures import load_failure
from tfbridge.cli.models.functions import FunctionModel
from tfbridge.cli.models.locating import SAVED_MODEL_FILES, FileKind, Location
from tfbridge.cli.models.protos import read_proto
from tfbridge.cli.models.running import cause_of

DEFAULT_SIGNATURE = "serving_default"


def load(location: Location, selection: Selection) -> FunctionModel:
    loaders = {
        FileKind.SAVED_MODEL: _saved_model,
        FileKind.GRAPH: _frozen_graph,
        FileKind.CHECKPOINT: _checkpoint,
    }
    try:
        # Keras's advice on how to write a model would bury a one-line answer.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return loaders.get(location.kind, _keras_model)(location, selection)
    except CommandError:
        raise
    except Exception as error:
        # A damaged file makes TensorFlow, Keras and h5py raise errors of nearly every type.
        raise CommandError(f"Cannot load {location}: {load_failure(location, error)}") from error


def files_named_in(location: Location) -> list[Path]:
    """The paths that a frozen graph's or a checkpoint's constants may stand for, as of a vocabulary."""
    is_frozen = location.kind is FileKind.GRAPH
    nodes = all_nodes(_read_graph(location) if is_frozen else _read_meta(location).graph_def)
    texts = (node.attr["value"].tensor.string_val for node in nodes if node.op == "Const")
    return [Path(os.fsdecode(text[0])) for text in texts if len(text) == 1]


def _read_graph(location: Location) -> Any:
    return read_proto(location.path, GraphDef, graphs.has_nodes, "TensorFlow GraphDef")


def _read_meta(location: Location) -> Any:
    return read_proto(
        location.path, MetaGraphDef, lambda meta: graphs.has_nodes(meta.graph_def), "MetaGraphDef"
    )


def _frozen_graph(location: Location, selection: Selection) -> FunctionModel:
    selection.refuse(location, "signature", "tags")
    graph_def = _read_graph(location)
    unpin(graph_def)
    return graphs.from_frozen_graph(location, graph_def, selection)


def _checkpoint(location: Location, selection: Selection) -> FunctionModel:
    selection.refuse(location, "tags")
    meta = _read_meta(location)
    unpin(meta.graph_def)
    prefix = location.weights_prefix

    def restore(session: Any) -> None:
        if saver := tf.compat.v1.train.import_meta_graph(meta):
            if not Path(f"{prefix}.index").exists() and not prefix.is_file():
                raise CommandError(
                    f"{location.path} has variables, but their {prefix.name}.index is missing."
                )
            saver.restore(session, str(prefix))
        session.run(tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS))

    has_signature = selection.signature is not None or (meta.signature_def and not selection.outputs)
    signature = meta.signature_def[_choose_signature(location, meta, selection)] if has_signature else None
    return graphs.from_session(location, meta.graph_def, restore, selection, signature)


def _saved_model(location: Location, selection: Selection) -> FunctionModel:
    saved = read_proto(location.path, SavedModel, lambda saved: saved.meta_graphs, "SavedModel")
    meta = _choose_graph(location, saved, selection)
    tags, folder = list(meta.meta_info_def.tags), location.path.parent
    was_pinned = unpin(meta.graph_def)
    if not meta.HasField("object_graph_def"):

        def restore(session: Any) -> None:
            tf.compat.v1.saved_model.load(session, tags, str(folder), clear_devices=True)

        is_cut_freely = selection.outputs and selection.signature is None and not _signatures(meta)
        signature = (
            None if is_cut_freely else meta.signature_def[_choose_signature(location, meta, selection)]
        )
        return graphs.from_session(location, meta.graph_def, restore, selection, signature)

    name = _choose_signature(location, meta, selection)
    loaded = _load_with_graph(folder, saved, tags) if was_pinned else tf.saved_model.load(str(folder), tags)
    return graphs.selected(FunctionModel(location, loaded.signatures[name], loaded), selection)


def _load_with_graph(folder: Path, saved: Any, tags: list[str]) -> Any:
    """A SavedModel with the folder's variables and assets, and another graph."""
    with contextlib.ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryDirectory())
        for entry in folder.iterdir():
            if entry.name not in (*SAVED_MODEL_FILES, "fingerprint.pb"):
                Path(copy, entry.name).symlink_to(entry.resolve())
        Path(copy, SAVED_MODEL_FILES[0]).write_bytes(saved.SerializeToString())
        try:
            loaded = tf.saved_model.load(copy, tags)
        except (tf.errors.OpError, OSError) as error:
            raise OSError(cause_of(error).replace(copy, str(folder))) from error
        # The model may read its assets whenever it is called.
        weakref.finalize(loaded, stack.pop_all().close)
        return loaded


def _choose_graph(location: Location, saved: Any, selection: Selection) -> Any:
    by_tags = {frozenset(meta.meta_info_def.tags): meta for meta in saved.meta_graphs}
    wanted = frozenset(selection.tags or (next(iter(by_tags)) if len(by_tags) == 1 else ["serve"]))
    if wanted not in by_tags:
        choices = "; ".join(",".join(sorted(tags)) for tags in by_tags)
        raise CommandError(
            f"{location} has no graph tagged {','.join(sorted(wanted))}. Choose with --tags: {choices}."
        )
    return by_tags[wanted]


def _signatures(meta: Any) -> list[str]:
    return sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))


def _choose_signature(location: Location, meta: Any, selection: Selection) -> str:
    names = _signatures(meta)
    wanted = selection.signature or (names[0] if len(names) == 1 else DEFAULT_SIGNATURE)
    if not names:
        raise CommandError(f"{location} has no signature to run. Save it again with one.")
    if wanted not in names:
        raise CommandError(
            f"{location} has no signature {wanted!r}. Choose with --signature: {listing(names)}."
        )
    return wanted


def _keras_model(location: Location, selection: Selection) -> FunctionModel:
    selection.refuse(location, "signature", "tags")
    path = location.path
    if location.kind is FileKind.KERAS and path.is_file():
        _require_keras_archive(path)
    with tempfile.TemporaryDirectory() as folder:
        # Keras goes by the suffix.
        link = Path(folder, "model.h5" if location.kind is FileKind.HDF5 else "model.keras")
        link.symlink_to(path.resolve())
        try:
            model = _load_keras(location, path if path.is_dir() else link)
        except (keras_2.HoldsCodeError, keras_2.NeedsCodeError):
            raise
        except ValueError as error:
            raise ValueError(str(error).replace(str(link), str(path))) from error
    concrete = tracing.trace_keras(model, [_keras_inputs(model)], flat=True)
    return graphs.selected(FunctionModel(location, concrete, model), selection)


def _load_keras(location: Location, path: Path) -> Any:
    # Even a file that Keras 3 reads may mean something else to it, as hard_sigmoid does.
    if keras_2.is_keras_2(location) and keras_2.has_tf_keras():
        return keras_2.load_model(path)
    import keras

    return keras.saving.load_model(path, compile=False, safe_mode=True)


def _require_keras_archive(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        raise CommandError(f"{path} is cut short: it starts as a zip archive, but has no end.")
    with zipfile.ZipFile(path) as archive:
        if "config.json" not in archive.namelist():
            raise CommandError(
                f"{path} is a zip archive, but no Keras model. If it holds a model, unpack it."
            )


def _keras_inputs(model: Any) -> Any:
    """The structure that the model is called with, with a named TensorSpec for each input."""
    declared = declared_inputs(model)
    if declared is None:
        raise ValueError("it declares no inputs. Load it in Python and save it with model.export()")
    if isinstance(declared, dict) and not any(map(tf.nest.is_nested, declared.values())):
        return {key: tf.TensorSpec(x.shape, x.dtype, key) for key, x in declared.items()}
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), declared)
