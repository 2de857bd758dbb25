"""Run an unmodified program with the bridge on, and print a summary when it exits.

Usage: tfbridge run [FLAGS] SCRIPT [ARGUMENTS ...]

The bridge is enabled when the program imports TensorFlow. What follows SCRIPT belongs to the program,
and so do standard output and the exit code. The summary goes to standard error.

--offload is profitable by default, unless --strict, --resident or the program's `update_config` asks for all.

Examples:
  tfbridge run predict.py --batch 64
  tfbridge run --resident train.py
  tfbridge run --precision float16 --offload all serve.py
"""

import atexit
import builtins
import os
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from absl import flags

import tfbridge
from tfbridge.cli.command import CommandError, Result, UsageError, define_options, print_result, read_options
from tfbridge.cli.stock import has_tensorflow
from tfbridge.cli.terminal import format_bytes, plural, say, table
from tfbridge.errors import BackendError
from tfbridge.runtime.executable import Executable, call_listeners

MOST_REASONS = 10


@dataclass
class LeftOps:
    op: str
    reason: str
    count: int


@dataclass
class Summary(Result):
    graphs: int = 0
    clusters: int = 0
    offloaded_ops: int = 0
    fallbacks: list[LeftOps] = field(default_factory=list)
    backends: list[str] = field(default_factory=list)
    stats: dict[str, int] = field(default_factory=dict)

    def note_placement(self, rewritten: Any) -> None:
        self.graphs += 1
        self.clusters += len(rewritten.clusters)
        self.offloaded_ops += sum(len(cluster.nodes) for cluster in rewritten.clusters)
        counts = Counter({(each.op, each.reason): each.count for each in self.fallbacks})
        counts.update((each.op, each.reason) for each in rewritten.fallbacks)
        self.fallbacks = [LeftOps(*key, count) for key, count in counts.most_common()]

    def note_call(self, executable: Executable, *operands: object) -> None:
        if executable.backend.name not in self.backends:
            self.backends.append(executable.backend.name)

    def show(self) -> None:
        if not self.graphs:
            say("\ntfbridge: no graph of the program's reached the bridge.")
            return
        total, stats = self.offloaded_ops + sum(each.count for each in self.fallbacks), self.stats
        say(
            f"\ntfbridge: {self.offloaded_ops:,} of {plural(total, 'compute op')} were offloaded, "
            f"from {plural(self.graphs, 'graph')} into {plural(self.clusters, 'cluster')}."
        )
        rows = [
            ("Backend", ", ".join(self.backends) or "none was used"),
            ("Cluster runs", stats["cluster_runs"]),
            ("Runs that fell back", stats["runtime_fallbacks"]),
            ("Programs compiled", stats["cluster_compiles"]),
            ("Kernels compiled", stats["kernel_compiles"]),
            ("Weight uploads", stats["weight_uploads"]),
            ("To the device", format_bytes(stats["bytes_to_device"])),
            ("To the host", format_bytes(stats["bytes_to_host"])),
        ]
        table(("", ""), rows)
        if self.clusters and not stats["cluster_runs"] and not stats["runtime_fallbacks"]:
            say("No call was large enough to pay for its copies. --offload all runs them anyway.")
        if self.fallbacks:
            say("Left to TensorFlow:")
            table(
                (">", "", ""), [(each.count, each.op, each.reason) for each in self.fallbacks[:MOST_REASONS]]
            )
        if more := sum(each.count for each in self.fallbacks[MOST_REASONS:]):
            say(f"  and {more} more, which --json lists")


def define_flags(values: flags.FlagValues) -> None:
    values.set_gnu_getopt(False)
    define_options(values, offload=None)
    flags.DEFINE_bool("resident", None, "Keep variables and results on the GPU, as training needs.", values)


def execute(arguments: Sequence[str], values: flags.FlagValues) -> NoReturn:
    if not arguments:
        raise UsageError("SCRIPT is missing.")
    script, options = arguments[0], read_options(values)
    if values.resident is not None:
        options["resident"] = values.resident
    if not os.path.isfile(script):
        raise CommandError(f"{script} is not a file. Name a Python script, without `python` before it.")
    if not has_tensorflow():
        raise CommandError("The bridge needs TensorFlow, which is not installed. Run: pip install tensorflow")
    import wrapt

    summary = Summary()
    # Not before: the program may set the environment that TensorFlow reads while it is imported.
    wrapt.register_post_import_hook(partial(_enable, options, summary), "tensorflow")
    atexit.register(_report, summary, values.json, os.getpid())
    sys.argv, sys.path[0] = list(arguments), os.path.dirname(os.path.realpath(script))
    script = os.path.abspath(script)
    try:
        _run_as_main(script)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    sys.exit(0)


def _run_as_main(script: str) -> None:
    """runpy would take `__main__` away again, from the threads and exit handlers that outlive the script."""
    loader, module = SourceFileLoader("__main__", script), ModuleType("__main__")
    vars(module).update(__file__=script, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__main__"] = module
    exec(compile(loader.get_data(script), script, "exec", dont_inherit=True), vars(module))


def _enable(options: dict[str, Any], summary: Summary, tf: Any) -> None:
    from tfbridge.bridge.api.plugin import placement_listeners
    from tfbridge.bridge.state import disabled_by_environment

    if not disabled_by_environment() and tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    placement_listeners.append(summary.note_placement)
    call_listeners.append(summary.note_call)
    try:
        tfbridge.enable(**options)
    except BackendError as error:
        atexit.unregister(_report)
        sys.exit(f"tfbridge: {error}")


def _report(summary: Summary, as_json: bool, process: int) -> None:
    if os.getpid() != process:
        return
    summary.stats = dict(tfbridge.stats())
    with redirect_stdout(sys.stderr):
        print_result(summary, as_json)
