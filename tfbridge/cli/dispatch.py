"""Reads the command line, runs one subcommand, and turns its result or its error into an exit code."""

import importlib
import inspect
import json
import os
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from absl import flags

import tfbridge
from tfbridge.cli.command import CommandError, Result, UsageError, guess, print_result
from tfbridge.cli.terminal import printable
from tfbridge.errors import BridgeError, InputError
from tfbridge.runtime.bundle import BundleError
from tfbridge.runtime.options import backend_name

SUBCOMMANDS = ("demo", "doctor", "explain", "verify", "perf", "export", "quantize", "warm", "run", "ops")
FAILURE, USAGE, INTERRUPTED, BROKEN_PIPE = 1, 2, 130, 141

_OVERVIEW = """\
Run TensorFlow models on NVIDIA GPUs.

Usage: tfbridge COMMAND [ARGUMENTS] [--json]

Commands:
{commands}

MODEL is a SavedModel (its folder, its saved_model.pb, or the parent of numbered versions),
a frozen .pb or .pbtxt, a .keras or .h5 file, a checkpoint's .meta, or a bundle.

Examples:
  tfbridge demo
  tfbridge explain model.keras --html graph.html
  tfbridge perf saved_model/ --shape 8,224,224,3
  tfbridge verify --help"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        code = _dispatch(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return BROKEN_PIPE
        _complain(f"Cannot write to standard output: {error.strerror}.", False)
        return FAILURE
    return code


def _dispatch(arguments: list[str]) -> int:
    match arguments:
        case [] | ["-h" | "--help" | "help"]:
            print(_overview(), file=sys.stdout if arguments else sys.stderr)
            return 0 if arguments else USAGE
        case ["--version"]:
            print(f"tfbridge {tfbridge.__version__}")
            return 0
        case ["-h" | "--help" | "help", name, *_]:
            return _dispatch([name, "--help"])
    name, *rest = arguments
    if name not in SUBCOMMANDS:
        hint = guess(name, SUBCOMMANDS)
        _complain(f"Unknown command {name!r}.{hint} The commands are {', '.join(SUBCOMMANDS)}.", False)
        return USAGE
    try:
        result, as_json = _execute(name, rest)
    except (UsageError, flags.Error) as error:
        _complain(
            f"{str(error).rstrip('.')}. See tfbridge {name} --help.".replace("?.", "?"), "--json" in rest
        )
        return USAGE
    except (CommandError, InputError, BridgeError, BundleError) as error:
        _complain(str(error), "--json" in rest)
    except BrokenPipeError:
        raise
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}." if error.filename else str(error), "--json" in rest)
    except MemoryError:
        _complain("The host is out of memory. Pass a smaller --shape.", "--json" in rest)
    else:
        print_result(result, as_json)
        return result.exit_code
    return FAILURE


@dataclass
class _Help(Result):
    text: str

    def show(self) -> None:
        print(self.text)


def _execute(name: str, arguments: list[str]) -> tuple[Result, bool]:
    """The subcommand's result, and whether it is wanted as JSON."""
    module, values = _module(name), flags.FlagValues()
    values.set_gnu_getopt()
    module.define_flags(values)
    flags.DEFINE_bool("json", False, "Print the result as JSON.", flag_values=values)
    flags.DEFINE_bool("help", False, "Print this text.", short_name="h", flag_values=values)
    _, *positional = values(["tfbridge", *arguments])
    if values.help:
        return _Help(_help(module, values)), False
    if name != "run":
        # TensorFlow's own log would bury a one-line answer.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if chosen := os.environ.get("TFBRIDGE_BACKEND"):
        try:
            backend_name(chosen)
        except ValueError as error:
            raise CommandError(f"TFBRIDGE_BACKEND: {error}") from None
    return module.execute(positional, values), values.json


def _complain(message: str, as_json: bool) -> None:
    print(printable(f"tfbridge: {message}"), file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"tfbridge.cli.{name}")


def _overview() -> str:
    summaries = (f"  {name:9}{str(_module(name).__doc__).splitlines()[0]}" for name in SUBCOMMANDS)
    return _OVERVIEW.format(commands="\n".join(summaries))


def _help(module: ModuleType, values: flags.FlagValues) -> str:
    lines = [str(inspect.getdoc(module)), "", "Flags:"]
    for flag in dict.fromkeys(values[name] for name in values):
        text = flag.help.split(";\n")[0]
        text += f" Default: {flag.default}." if flag.default and not flag.boolean else ""
        lines.append(
            textwrap.fill(text, 100, initial_indent=f"  --{flag.name:14}", subsequent_indent=" " * 18)
        )
    return "\n".join(lines)
