"""Writes one kernel that does the work of several independent launches, each in blocks of its own."""

import re
from collections.abc import Sequence

from tfbridge.backends.gpu.codegen.source import awaiting_lines, kernel_text
from tfbridge.backends.gpu.kernel_ir.calls import Generated, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.code import Argument, Code

_NAMES = re.compile(r"\b(?:[vpn]|step)\d+\b")


def write_team(members: Sequence[Launch]) -> Launch:
    """Members with the same text share one copy of it, and choose their arguments by block."""
    by_code: dict[Code, list[tuple[Generated, Launch]]] = {}
    for member in members:
        assert isinstance(member.call, Generated)
        by_code.setdefault(member.call.code, []).append((member.call, member))

    pointers: dict[Pointer, Argument] = {}
    numbers: list[tuple[Argument, int]] = []
    lines, start = ["block = tl.program_id(0)"], 0

    def number(name: str, value: int) -> str:
        numbers.append((Argument(name, "i32", False), value))
        return name

    for at, (code, alike) in enumerate(by_code.items()):
        lines.append(f"if (block >= {number(f'first{at}', start)}) & (block < end{at}):")
        body = [f"start_{at} = first{at}"]
        chosen: dict[str, str] = {}
        for place, (call, member) in enumerate(alike):
            given = [argument._replace(name=f"{argument.name}_{at}_{place}") for argument in code.arguments]
            given[: len(member.pointers)] = map(pointers.setdefault, member.pointers, list(given))
            numbers += zip(given[len(member.pointers) :], call.numbers)
            names = [(f"{argument.name}_{at}", own.name) for argument, own in zip(code.arguments, given)]
            names = [(name, own) for name, own in names if chosen.get(name) != own]
            chosen.update(names)
            if place:
                own_start = number(f"start_{at}_{place}", start)
                names.append((f"start_{at}", own_start))
                body += [f"{name} = tl.where(block >= {own_start}, {own}, {name})" for name, own in names]
            else:
                body += [f"{name} = {own}" for name, own in names]
            start += call.blocks
        number(f"end{at}", start)
        for line in awaiting_lines(code.text):
            renamed = _NAMES.sub(rf"\g<0>_{at}", line.removeprefix("    "))
            body.append(renamed.replace("tl.program_id(0)", f"(block - start_{at})"))
        lines += [f"    {line}" for line in body]

    arguments = (*pointers.values(), *(argument for argument, _ in numbers))
    warps, contract = max(code.warps for code in by_code), all(code.contract for code in by_code)
    code = Code(kernel_text(arguments, [f"    {line}" for line in lines]), arguments, warps, 1, contract)
    return Launch(Generated(code, start, tuple(n for _, n in numbers)), tuple(pointers))
