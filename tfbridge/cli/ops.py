"""List the TensorFlow ops that the bridge translates.

Usage: tfbridge ops [TEXT ...] [--markdown]

With TEXT, lists the ops whose name contains it, and exits with 1 if there is none.

Examples:
  tfbridge ops
  tfbridge ops conv pool
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from absl import flags

from tfbridge.cli.command import CommandError, Result, guess
from tfbridge.cli.terminal import plural, say, table
from tfbridge.ir import DType
from tfbridge.ir.types import COMPLEX, DTYPES, FLOATS, INTEGERS, SIGNED, UNSIGNED
from tfbridge.translate import REGISTRY

GROUPS = {
    "all": DTYPES,
    "integers": INTEGERS,
    "signed": SIGNED,
    "unsigned": UNSIGNED,
    "floats": FLOATS,
    "complex": COMPLEX,
}


@dataclass
class ListedOp:
    name: str
    family: str
    dtypes: list[str]
    host_inputs: list[str]
    """The inputs whose values must be known when a program is compiled."""

    @property
    def cells(self) -> tuple[str, str, str]:
        return self.name, _grouped(REGISTRY[self.name].dtypes), ", ".join(self.host_inputs)


@dataclass
class Ops(Result):
    ops: list[ListedOp]

    def show(self) -> None:
        table(("Op", "Dtypes", "Inputs read on the host"), (op.cells for op in self.ops), indent=0)
        say(f"\n{plural(len(self.ops), 'op')}")


class MarkdownOps(Ops):
    def show(self) -> None:
        print("| Family | Op | Dtypes | Inputs read on the host |\n|---|---|---|---|")
        for family, ops in itertools.groupby(
            sorted(self.ops, key=lambda op: op.family), lambda op: op.family
        ):
            alike: dict[tuple[str, ...], list[str]] = {}
            for op in ops:
                alike.setdefault(op.cells[1:], []).append(f"`{op.name}`")
            for cells, names in alike.items():
                print(f"| {' | '.join([family, ', '.join(names), *cells])} |")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("markdown", False, "Print the table of the documentation.", flag_values=values)


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Ops:
    for text in arguments:
        if not any(text.lower() in name.lower() for name in REGISTRY):
            raise CommandError(f"No supported op has {text!r} in its name.{guess(text, REGISTRY)}")
    ops = [
        ListedOp(
            name,
            registration.translator.__module__.rpartition(".")[2].replace("_", " ").strip(),
            sorted(dtype.name for dtype in registration.dtypes),
            list(registration.host_inputs),
        )
        for name, registration in sorted(REGISTRY.items())
        if not arguments or any(text.lower() in name.lower() for text in arguments)
    ]
    return (MarkdownOps if values.markdown else Ops)(ops)


def _grouped(dtypes: frozenset[DType]) -> str:
    words = []
    for word, group in GROUPS.items():
        if group <= dtypes:
            words.append(word)
            dtypes -= group
    return ", ".join([*words, *sorted(dtype.name for dtype in dtypes)])
