"""What the accuracy tool's commands do for one model."""

import gc
from pathlib import Path

from tools.models import catalog
from tools.models.checking import Result, check, inspect_export

# TensorFlow is imported inside the tasks, so that only the workers that need it load it.


def export_one(name: str, directory: Path) -> Result:
    from tools.models.exporting import export

    forget_earlier_models()
    export(catalog.build(name), directory / name)
    return inspect_export(directory, name)


def export_step(name: str, directory: Path, small: bool = False) -> None:
    from tools.models import step_exporting

    forget_earlier_models()
    step_exporting.export_step(catalog.build_step(name, small), directory / name)


def check_one(name: str, directory: Path, backend: str | None, precision: str | None) -> Result:
    gc.collect()
    return check(directory, name, backend, precision)


def export_and_check_one(name: str, directory: Path, backend: str | None, precision: str | None) -> Result:
    from tools.models.exporting import export
    from tools.models.plugin import plugin_error

    forget_earlier_models()
    model = catalog.build(name)
    export(model, directory / name)
    error = plugin_error(model, directory, name, backend=backend, precision=precision)
    return check(directory, name, backend, precision, error)


def forget_earlier_models() -> None:
    """Free their memory, and number the layers from the start."""
    import keras

    keras.utils.clear_session()
