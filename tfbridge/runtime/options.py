"""The options that every way in takes."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

BACKENDS = ("CPU", "GPU", "INTERPRETER")
OFFLOADS = ("all", "profitable")
PRECISIONS = ("float32", "tf32", "float16", "bfloat16")


def backend_name(name: object) -> str:
    """A backend's name in its usual spelling."""
    if not isinstance(name, str) or name.upper() not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. The backends are {', '.join(BACKENDS)}.")
    return name.upper()


def _require(valid: bool, name: str, value: object, expected: str) -> None:
    if not valid:
        raise ValueError(f"The option {name} must be {expected}, not {value!r}.")


@dataclass(frozen=True)
class Options:
    backend: str | None = None
    offload: str = "all"
    strict: bool = False
    device: int = 0
    precision: str | None = None
    memory_limit: int | None = None
    deterministic: bool = False

    def __post_init__(self) -> None:
        if self.backend is not None:
            object.__setattr__(self, "backend", backend_name(self.backend))
        _require(self.offload in OFFLOADS, "offload", self.offload, f"one of {OFFLOADS}")
        _require(isinstance(self.strict, bool), "strict", self.strict, "True or False")
        _require(isinstance(self.deterministic, bool), "deterministic", self.deterministic, "True or False")
        _require(type(self.device) is int and self.device >= 0, "device", self.device, "a GPU's index")
        _require(self.precision in (None, *PRECISIONS), "precision", self.precision, f"one of {PRECISIONS}")
        limit = self.memory_limit
        _require(
            limit is None or (type(limit) is int and limit > 0), "memory_limit", limit, "a count of bytes"
        )

    @classmethod
    def parse(cls, given: dict[str, Any], own: Sequence[str] = (), /, **defaults: Any) -> "Options":
        """Validate a caller's keyword arguments, from which it has taken those that are its `own`."""
        names = [*(field.name for field in fields(cls)), *own]
        for name in given.keys() - names:
            guess = "".join(
                f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, names, 1)
            )
            raise TypeError(f"Unknown option {name!r}.{guess} The options are {', '.join(names)}.")
        return cls(**defaults | given)
