"""A subclass of tf.function's class, which is private."""

from collections.abc import Callable
from typing import Any

from tfbridge.bridge.native.private import Function, in_save_context, tf_decorator


class WrappingFunction(Function):
    """Passes for the tf.function `plain`, but traces `wrapper`."""

    autograph_info__ = None  # Tells AutoGraph to call this as it is.

    def __init__(self, plain: Function, wrapper: Callable[..., Any], attributes: dict[str, str]) -> None:
        super().__init__(
            tf_decorator.make_decorator(plain.python_function, wrapper),
            plain.name,
            input_signature=plain.input_signature,
            autograph=False,
            experimental_attributes=attributes,
        )
        self._plain = plain
        tf_decorator.make_decorator(plain.python_function, self)

    @property
    def python_function(self) -> Callable[..., Any]:
        return self._plain.python_function

    # A SavedModel gets the plain function, and so holds no trace of the bridge.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._plain if in_save_context() else super().__call__)(*args, **kwargs)

    def _get_concrete_function_garbage_collected(self, /, *args: Any, **kwargs: Any) -> Any:
        owner: Any = self._plain if in_save_context() else super()
        return owner._get_concrete_function_garbage_collected(*args, **kwargs)
