"""Runs the examples of one page, in order, in this process and folder: python -m test.docs.examples PAGE

A ```python or ```sh block is an example unless the line before it is `<!-- not run: REASON -->`.
"""

import re
import shlex
import subprocess
import sys
import textwrap
import types
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ("python", "sh")
_BLOCK = re.compile(r"^(?:<!-- not run: (.+) -->\n)? *```(\w*)\n((?s:.*?))^ *```$", re.MULTILINE)
_PLAIN_COMMAND = re.compile(r"tfbridge (?!run )[^|&;<>$`*\\]*")


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    why_not_run: str | None


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(match[2], textwrap.dedent(match[3]), text.count("\n", 0, match.start(3)) + 1, match[1])
        for match in _BLOCK.finditer(text)
    ]


def examples(page):
    return [block for block in blocks(page) if block.language in RUNNABLE and not block.why_not_run]


def _run_python(page, block, module):
    # Padded, so that tracebacks and AutoGraph find the block's lines in the page.
    exec(compile("\n" * (block.line - 1) + block.code, str(page), "exec"), vars(module))


def _run_shell(page, block):
    lines = block.code.splitlines()
    if all(_PLAIN_COMMAND.fullmatch(line) for line in lines):
        # In this process, since importing TensorFlow again would take longer than the command.
        from tfbridge.cli import main

        codes = (main(shlex.split(line, comments=True)[1:]) for line in lines)
        code = next(filter(None, codes), 0)
    else:
        code = subprocess.run(["bash", "-euo", "pipefail", "-c", block.code]).returncode
    if code:
        sys.exit(f"{page}:{block.line}: the block exited with {code}")


def run(page):
    module = sys.modules["example"] = types.ModuleType("example")
    for block in examples(page):
        if block.language == "python":
            _run_python(page, block, module)
        else:
            _run_shell(page, block)


if __name__ == "__main__":
    run(Path(sys.argv[1]))
