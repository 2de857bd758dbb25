"""Prints results to standard output and progress to standard error. Names are never read as markup."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from tfbridge.ir.types import format_shape
from tfbridge.translate import Port

PIPE_WIDTH = 400
SECONDS_BEFORE_LOGGING = 15
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a model's names cannot steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 2) -> None:
    """A heading that starts with ">" aligns its column to the right. Empty headings are not printed."""
    grid = Table(box=None, pad_edge=False, show_header=any(heading.strip(">") for heading in headings))
    for heading in headings:
        justify = "right" if heading.startswith(">") else "left"
        grid.add_column(heading.removeprefix(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    console.width = (console.width if console.is_terminal else PIPE_WIDTH) - indent
    with console.capture() as captured:
        console.print(grid)
    for line in captured.get().splitlines():
        print((" " * indent + line).rstrip())


@contextlib.contextmanager
def working(task: str, logged: bool = True) -> Iterator[None]:
    """A spinner on a terminal. A log gets one line, and only if the task turns out to be long."""
    if sys.stderr.isatty():
        # A descriptor of its own, since the task may redirect standard error.
        with open(os.dup(2), "w") as terminal, Console(file=terminal).status(Text(printable(task))):
            yield
        return
    timer = threading.Timer(SECONDS_BEFORE_LOGGING, print, [printable(f"{task}...")], {"file": sys.stderr})
    timer.daemon = True
    if logged:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def counting(task: str, total: int) -> Iterator[int]:
    """A progress bar that is drawn between steps only, so that it does not disturb their timing."""
    console = Console(stderr=True)
    with Progress(
        console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        line = bar.add_task(task, total=total)
        for step in range(total):
            if step % max(total // 10, 1) == 0:
                bar.update(line, completed=step, refresh=True)
            yield step


def format_bytes(count: float) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def format_time(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    for scale, unit in ((1e6, "s"), (1e3, "ms")):
        if microseconds >= scale:
            return f"{microseconds / scale:.2f} {unit}"
    return f"{microseconds:.1f} us"


def format_port(port: Port) -> str:
    return port.dtype.name + (" of any shape" if port.shape is None else format_shape(port.shape))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
