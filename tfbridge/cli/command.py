"""What every subcommand shares: how it fails, what it returns, and the flags for the bridge's options."""

import difflib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from absl import flags

from tfbridge.runtime.options import BACKENDS, OFFLOADS, PRECISIONS, Options

MOST_CHOICES = 12


class CommandError(Exception):
    """The command cannot do what was asked. The message names the cause, and is all that the user sees."""


class UsageError(CommandError):
    """The command line itself is wrong."""


@dataclass
class Result:
    """What a subcommand found. Its fields are what --json prints."""

    def show(self) -> None:
        raise NotImplementedError

    @property
    def exit_code(self) -> int:
        return 0


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_finite(asdict(result)), indent=2))
    else:
        result.show()


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def expect_arguments(arguments: Sequence[str], *names: str) -> Sequence[str]:
    if len(arguments) < len(names):
        raise UsageError(f"{names[len(arguments)]} is missing.")
    if len(arguments) > len(names):
        raise UsageError(f"Unexpected argument {arguments[len(names)]!r}.")
    return arguments


def listing(choices: Iterable[str]) -> str:
    names = list(choices)
    more = f" and {len(names) - MOST_CHOICES} more" if len(names) > MOST_CHOICES else ""
    return ", ".join(names[:MOST_CHOICES]) + more or "none"


def guess(word: str, choices: Iterable[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(word, list(choices), 1))


def one_line(error: BaseException, most: int = 400) -> str:
    """Another library's message, made to fit into one of ours."""
    text = " ".join(str(getattr(error, "message", None) or error).split()) or type(error).__name__
    return text.rstrip(".") + "." if len(text) <= most else text[:most] + "..."


def define_options(values: flags.FlagValues, *names: str, offload: str | None = "all") -> None:
    """Flags for the named options of the bridge, or for all of them."""
    definitions: dict[str, tuple[Any, ...]] = {
        "backend": (flags.DEFINE_string, None, f"One of {', '.join(BACKENDS)}. Default: GPU if it works."),
        "offload": (flags.DEFINE_enum, offload, OFFLOADS, "Which clusters go to the backend."),
        "strict": (flags.DEFINE_bool, None, "Fail if a compute op would stay with TensorFlow."),
        "device": (flags.DEFINE_integer, None, "The GPU's index."),
        "precision": (flags.DEFINE_enum, None, PRECISIONS, "How float32 products and convolutions run."),
        "memory_limit": (flags.DEFINE_integer, None, "The most bytes of GPU memory to hold."),
        "deterministic": (flags.DEFINE_bool, None, "Wait for tuning, so that a call's bits repeat."),
    }
    for name in names or definitions:
        define, *settings = definitions[name]
        define(name, *settings, flag_values=values)


def read_options(values: flags.FlagValues) -> dict[str, Any]:
    """The keyword arguments that the flags stand for."""
    given = {field.name: values[field.name].value for field in fields(Options) if field.name in values}
    options = {name: value for name, value in given.items() if value is not None}
    try:
        Options.parse(options)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return options
