"""`tfbridge.function`: a tf.function that is bridged whether or not the plugin is enabled.

It calls a plain tf.function inside a name scope that the plugin knows. TensorFlow's runtime never
inlines it, so the scope reaches its own graph and its gradient's graph, and no other.
"""

import functools
import secrets
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.saved_model.save_context import in_save_context
from tensorflow.python.util import tf_decorator

from tfbridge.bridge.api import notices, plugin
from tfbridge.bridge.graph import scopes
from tfbridge.bridge.models.shape_errors import detailed_shape_errors
from tfbridge.runtime.options import Options


class BridgedFunction(Function):
    autograph_info__ = None  # Tells AutoGraph to call this as it is.

    def __init__(self, plain: Function, scope: str) -> None:
        def in_scope(*args: Any, **kwargs: Any) -> Any:
            with detailed_shape_errors(), tf.name_scope(scope):
                return plain(*args, **kwargs)

        super().__init__(
            tf_decorator.make_decorator(plain.python_function, in_scope),
            plain.name,
            input_signature=plain.input_signature,
            autograph=False,
            experimental_attributes={scopes.BARRIER: f"{scope}_{secrets.token_hex(8)}"},
        )
        self._plain, self._scope = plain, scope
        self._methods: weakref.WeakKeyDictionary[object, BridgedFunction] = weakref.WeakKeyDictionary()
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

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        plain = self._plain.__get__(instance, owner)
        if not isinstance(plain, Function):  # An extension type is passed as an ordinary argument.
            return types.MethodType(self, instance)
        if instance not in self._methods:
            self._methods[instance] = BridgedFunction(plain, self._scope)
        return self._methods[instance]


def function(
    fn: Callable[..., Any] | None = None, input_signature: Sequence[Any] | None = None, **options: Any
) -> Any:
    """Like `tf.function`, but the function and its gradients run on the bridge. Also a decorator.

    Raises:
      TypeError, ValueError: An option is unknown or invalid.
      RuntimeError: The backend that was asked for cannot work here.
    """
    parsed = Options.parse(options)
    plugin.prepare(parsed)
    notices.mention_tensorflow_gpu()
    if fn is None:
        return functools.partial(function, input_signature=input_signature, **options)
    if not callable(fn):
        raise TypeError(f"tfbridge.function takes a callable, not {fn!r}.")
    if isinstance(fn, BridgedFunction):
        fn = fn._plain
    if not isinstance(fn, Function) or input_signature is not None:
        fn = tf.function(fn, input_signature)
    return BridgedFunction(fn, scopes.scope_for(parsed))
