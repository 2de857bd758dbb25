"""One registration per TF op: its translator, its dtypes, and the inputs that it needs on the host."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tfbridge.ir import DType
from tfbridge.ir.types import DTYPES
from tfbridge.translate.nodes import ForeignType, TFNode

Translator = TypeVar("Translator", bound=Callable[..., Any])


@dataclass(frozen=True)
class Registration:
    translator: Callable[..., Any]
    dtypes: frozenset[DType]
    dtype_attr: str
    host_inputs: tuple[str, ...]
    shape_inputs: tuple[str, ...]
    variadic: tuple[str, ...]
    refuses: Callable[[Mapping[str, Any]], str | None] | None
    inputs: tuple[str, ...]
    attrs: tuple[str, ...]
    takes_lists: bool = False
    positions: tuple[str, ...] = ()

    def input_names(self, count: int) -> Sequence[str]:
        """The translator's parameter for each of a node's inputs."""
        repeats = (count - len(self.inputs)) // max(len(self.variadic), 1) + 1
        return [name for name in self.inputs for _ in range(repeats if name in self.variadic else 1)]


REGISTRY: dict[str, Registration] = {}


def translates(
    *ops: str,
    dtypes: frozenset[DType] = DTYPES,
    dtype_attr: str = "T",
    host_inputs: tuple[str, ...] = (),
    shape_inputs: tuple[str, ...] = (),
    variadic: str | tuple[str, ...] = (),
    refuses: Callable[[Mapping[str, Any]], str | None] | None = None,
    takes_lists: bool = False,
    positions: tuple[str, ...] = (),
) -> Callable[[Translator], Translator]:
    """Register `translator(b, *inputs, **attributes)`, which returns a Value or a sequence of them.

    Args:
      ops: The TF op types that it translates.
      dtypes: What the attribute `dtype_attr` may be.
      dtype_attr: The attribute that holds the op's main dtype.
      host_inputs: Parameters that are passed as NumPy arrays, since the IR's shapes depend on them.
      shape_inputs: Parameters of which only the shape is read.
      variadic: The parameter that takes a list of inputs, or several that take lists of one length.
      refuses: Gives the reason why a node with these attributes must stay with TensorFlow, or None.
      takes_lists: The main dtype may also be variant, and the operands are then TensorLists.
      positions: Those of the host inputs that are passed as Values if they are not known before the run.

    Keyword-only parameters get the attributes of their name; one named `node` gets the TFNode itself.
    """

    def register(translator: Translator) -> Translator:
        parameters = list(inspect.signature(translator).parameters.values())[1:]
        inputs = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        attrs = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        lists = (variadic,) if isinstance(variadic, str) else variadic
        for op in ops:
            assert op not in REGISTRY, f"{op} has two translators"
            REGISTRY[op] = Registration(
                translator,
                dtypes,
                dtype_attr,
                host_inputs,
                shape_inputs,
                lists,
                refuses,
                inputs,
                attrs,
                takes_lists,
                positions,
            )
        return translator

    return register


def refusal(node: TFNode) -> str | None:
    """Why the node cannot be translated, or None if it can."""
    registration = REGISTRY.get(node.op)
    if registration is None:
        return f"tfbridge has no translator for {node.op}"
    dtype = node.attrs.get(registration.dtype_attr)
    if registration.takes_lists and dtype == ForeignType("variant"):
        return None
    for each in dtype if isinstance(dtype, tuple) else [] if dtype is None else [dtype]:
        if isinstance(each, ForeignType) or each not in registration.dtypes:
            return f"{node.op} is not supported for {each.name}"
    for value in node.attrs.values():
        if isinstance(value, ForeignType):
            return f"{node.op} is not supported for {value.name}"
    return registration.refuses(node.attrs) if registration.refuses else None


def supported_ops() -> frozenset[str]:
    """Return the TF op types that the bridge translates."""
    return frozenset(REGISTRY)
