"""Makes Keras 3's `jit_compile="auto"` mean the bridge while that is on.

Keras turns "auto" into True wherever TensorFlow lists a GPU, even a hidden one, and forgets that nobody asked
for XLA. So these patches go in as Keras is imported, to note who chose. They change nothing that a model
stores or saves, and nothing at all while the bridge is off.
"""

import functools
import importlib.metadata
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import wrapt

from tfbridge.bridge import notices
from tfbridge.bridge.native import names
from tfbridge.bridge.state import state

_MAKERS = ("make_train_function", "make_test_function", "make_predict_function")


@dataclass
class _Notes:
    is_auto: bool | None = None
    """None for a model that was compiled unobserved, or from a file."""
    made_for_bridge: dict[str, bool] = field(default_factory=dict)


def _notes(model: Any) -> _Notes:
    return vars(model).setdefault("_tfbridge_notes", _Notes())


def _is_auto(model: Any) -> bool:
    known = _notes(model).is_auto
    return model._resolve_auto_jit_compile() if known is None else known


def _yields_to_bridge(model: Any) -> bool:
    return state.is_on() and bool(model._jit_compile) and _is_auto(model)


def insists_on_xla(model: object) -> bool:
    """Whether this is a Keras model whose `jit_compile=True` holds even while the bridge is on."""
    is_compiled = hasattr(model, "_resolve_auto_jit_compile") and getattr(model, "_jit_compile", None)
    return bool(is_compiled) and not _is_auto(model)


def _bridged_property(stock: Any) -> property:
    def get(model: Any) -> Any:
        if model._jit_compile is None:
            _notes(model).is_auto = True
        return stock.fget(model) and not _yields_to_bridge(model)

    def set(model: Any, value: Any) -> None:
        stock.fset(model, value)
        _notes(model).is_auto = value == "auto"

    return property(get, set)


def _noting_auto(compile: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(compile)

    @functools.wraps(compile)
    def noting(model: Any, *args: Any, **kwargs: Any) -> None:
        compile(model, *args, **kwargs)
        given = signature.bind(model, *args, **kwargs).arguments
        _notes(model).is_auto = given.get("jit_compile", "auto") == "auto"

    return noting


def _forgetting_who_chose(compile_from_config: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compile_from_config)
    def forgetting(model: Any, config: Any) -> None:
        compile_from_config(model, config)
        _notes(model).is_auto = None

    return forgetting


def _following_the_switch(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def following(model: Any, force: bool = False) -> Any:
        made, wanted = _notes(model).made_for_bridge, _yields_to_bridge(model)
        result = make(model, force or made.get(make.__name__, False) != wanted)
        made[make.__name__] = _yields_to_bridge(model)
        return result

    return following


def _blind_to_the_device(resolve: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """XLA cannot compile for the device BRIDGE, which Keras takes for a GPU."""

    @functools.wraps(resolve)
    def blind(model: Any) -> bool:
        return not state.has_device and resolve(model)

    return blind


def _wrap(model_class: type, name: str, wrapper: Callable[[Any], Any]) -> None:
    """Keras compares a model's methods with its base class's, so each is replaced where it is defined."""
    owner = next(each for each in model_class.__mro__ if name in vars(each))
    setattr(owner, name, wrapper(vars(owner)[name]))


def check() -> bool:
    """Whether Keras has the private names that tfbridge uses. If not, the user hears of it once."""
    if lacking := names.missing(names.KERAS):
        notices.warn_once(
            f"Keras {importlib.metadata.version('keras')} lacks {lacking}, so tfbridge does not patch it. "
            'Compile models with jit_compile=False, as "auto" may give them to XLA.'
        )
    return not lacking


def _patch(module: ModuleType) -> None:
    if not check() or pkgutil.resolve_name("keras.src.backend.config:backend")() != "tensorflow":
        return
    _wrap(module.Model, "jit_compile", _bridged_property)
    _wrap(module.Model, "_resolve_auto_jit_compile", _blind_to_the_device)
    _wrap(module.Model, "compile", _noting_auto)
    _wrap(module.Model, "compile_from_config", _forgetting_who_chose)
    for name in _MAKERS:
        _wrap(module.Model, name, _following_the_switch)


def patch_when_imported() -> None:
    wrapt.register_post_import_hook(_patch, "keras.src.models.model")
