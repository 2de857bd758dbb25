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

from tfbridge.bridge import notices
from tfbridge.bridge.api import plugin
from tfbridge.bridge.graph import scopes
from tfbridge.bridge.models.shape_errors import detailed_shape_errors
from tfbridge.bridge.native.functions import WrappingFunction
from tfbridge.bridge.native.private import Function
from tfbridge.runtime.options import Options


class BridgedFunction(WrappingFunction):
    def __init__(self, plain: Function, scope: str) -> None:
        def in_scope(*args: Any, **kwargs: Any) -> Any:
            with detailed_shape_errors(), tf.name_scope(scope):
                return plain(*args, **kwargs)

        super().__init__(plain, in_scope, {scopes.BARRIER: f"{scope}_{secrets.token_hex(8)}"})
        self._scope = scope
        self._methods: weakref.WeakKeyDictionary[object, BridgedFunction] = weakref.WeakKeyDictionary()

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
