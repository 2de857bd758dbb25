"""Opens whatever a user names as MODEL. TensorFlow is imported only for the kinds that need it."""

from absl import flags

from tfbridge.cli.models.base import Model, Runner, Selection
from tfbridge.cli.models.bundled import BundleModel
from tfbridge.cli.models.locating import FileKind, locate
from tfbridge.cli.stock import require_tensorflow
from tfbridge.cli.terminal import working

__all__ = ["Model", "Runner", "define_model_flags", "open_model"]


def define_model_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("signature", None, "Which signature of a SavedModel to take.", flag_values=values)
    flags.DEFINE_list(
        "tags", None, "Which graph of a SavedModel to take, if it has several.", flag_values=values
    )
    flags.DEFINE_list("outputs", None, "Tensors to end at, separated by commas.", flag_values=values)
    flags.DEFINE_list(
        "feeds", None, "Tensors to start at, in place of the model's inputs.", flag_values=values
    )


def open_model(path: str, values: flags.FlagValues) -> Model:
    selection = Selection(values.signature, values.tags or None, values.outputs or None, values.feeds or None)
    location = locate(path)
    if location.kind is FileKind.BUNDLE:
        with working(f"Loading {path}", logged=False):
            return BundleModel(location, selection)
    require_tensorflow(f"{location.path} is a {location.kind}, and reading it")
    from tfbridge.cli.models.loading import load

    with working(f"Loading {path}", logged=False):
        return load(location, selection)
