"""What the process has asked of the bridge, through calls and through the environment."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tfbridge.runtime.options import Options


def _flag(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


def disabled_by_environment() -> bool:
    return _flag("TFBRIDGE_DISABLE")


def parse_op_list(ops: str | Iterable[str]) -> frozenset[str]:
    names = ops.split(",") if isinstance(ops, str) else list(ops)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'Op types are named by strings, as in "Conv2D,MatMul", not by {ops!r}.')
    return frozenset(name.strip() for name in names) - {""}


@dataclass
class State:
    """A switch that is None has not been set by a call, and follows the environment."""

    options: Options | None = None
    given: dict[str, Any] = field(default_factory=dict)
    """The options that `enable` was last called with."""
    configured: dict[str, Any] = field(default_factory=dict)
    """Those that `update_config` asked for, which stand in for the defaults of `enable`."""
    disabled_ops: frozenset[str] | None = None
    log_placement: bool | None = None
    saw_graph: bool = False
    has_device: bool = False
    """Whether the device BRIDGE is registered, which nothing undoes."""

    def is_on(self) -> bool:
        return self.options is not None and not disabled_by_environment()

    def ops_left_alone(self) -> frozenset[str]:
        if self.disabled_ops is None:
            return parse_op_list(os.environ.get("TFBRIDGE_DISABLED_OPS", ""))
        return self.disabled_ops

    def logs_placement(self) -> bool:
        return _flag("TFBRIDGE_LOG_PLACEMENT") if self.log_placement is None else self.log_placement


state = State()
