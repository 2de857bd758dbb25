"""Readies the operands of a call that has variables among them."""

from collections.abc import Collection, Sequence
from typing import Any

from tfbridge.backends.base import Backend
from tfbridge.errors import InputError, UnsupportedError
from tfbridge.runtime.state import Variable
from tfbridge.runtime.weights import Weights


def require_usable(backend: Backend, inputs: Sequence[Any]) -> None:
    for x in inputs:
        if type(x) is Variable:
            x.require_whole()
            if x.backend is not backend:
                raise InputError(f"{x} cannot be used by a cluster on another backend, {backend.name}.")


def unaliased(
    backend: Backend, inputs: Sequence[Any], weights: Weights, written: Collection[int]
) -> tuple[list[Any], Weights]:
    """The backend's arrays in place of variables. Whatever else lies where the call writes is a copy."""
    addresses = [inputs[port].address for port in written if 0 not in inputs[port].shape]
    targets = set(addresses)
    if len(targets) < len(addresses):
        raise UnsupportedError("One variable was given for two ports that a cluster updates.")
    arrays = [x.memory if type(x) is Variable else x for x in inputs]
    for port, x in enumerate(inputs):
        if port not in written and getattr(x, "address", None) in targets:
            arrays[port] = backend.copy(arrays[port])
    if weights.follow_variables and any(w.address_on(backend) in targets for w in weights.each):
        weights = Weights(
            Variable(backend, backend.copy(w.stored)) if w.address_on(backend) in targets else w
            for w in weights.each
        )
    return arrays, weights
