"""Shows that the `generate` of keras-hub and of transformers is one cluster, and gives TensorFlow's tokens.

  python -m tools.generation export DIR   run each under the plugin, and store it with TensorFlow's tokens
  python -m tools.generation check DIR    run the stored bundles; needs no TensorFlow

The exit status is 1 if any model fails. docs/generation.md describes the method.
"""

import argparse
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from tfbridge.runtime.options import BACKENDS
from tools.models import stored, tasks
from tools.models.checking import Result
from tools.models.workers import run_each

SEEDED = {
    f"{library}_{architecture}_{sampler}": (library, architecture, sampler)
    for library, architectures, samplers in [
        ("keras_hub", ["gpt2", "llama", "t5"], ["greedy", "top_k", "top_p", "beam"]),
        ("transformers", ["gpt2", "t5", "whisper"], ["greedy", "sample", "beam"]),
    ]
    for architecture in architectures
    for sampler in samplers
    if (architecture, sampler) != ("whisper", "sample")  # Its `generate` does not pass the seed on.
}
PRETRAINED = {
    f"{library}_distilgpt2": (f"pretrained_{library}",) for library in ("keras_hub", "transformers")
}
"""They are downloaded, and exported only if they are named."""


def _export(name: str, directory: Path, backend: str | None) -> Result:
    from tools.models import generator_exporting, generators

    tasks.forget_earlier_models()
    builder, *arguments = (SEEDED | PRETRAINED)[name]
    generator_exporting.export(getattr(generators, builder)(*arguments), directory / name, backend)
    return Result(name)


def _check(name: str, directory: Path, backend: str | None) -> Result:
    error = stored.measure_error(directory, name, stored.load_stored(directory, name, backend=backend))
    return Result(name, faults=["Its tokens are not TensorFlow's."] if error else [])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=("export", "check"))
    parser.add_argument("directory", type=Path, metavar="DIR", help="a folder for each model goes here")
    parser.add_argument("--models", metavar="A,B", help=f"some of {', '.join(SEEDED | PRETRAINED)}")
    parser.add_argument("--backend", type=str.upper, choices=BACKENDS, help="default: GPU if there is one")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many processes to use")
    args = parser.parse_args(argv)
    exports = args.command == "export"
    known = list(SEEDED | PRETRAINED) if exports else stored.stored_names(args.directory)
    names = args.models.split(",") if args.models else list(SEEDED) if exports else known
    if not known:
        parser.error(f"{args.directory} holds no models; write them with the command export")
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no model {unknown[0]!r}; the models are {', '.join(known)}")
    if args.jobs < 1:
        parser.error(f"--jobs must be 1 or more, not {args.jobs}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    task = functools.partial(_export if exports else _check, directory=args.directory, backend=args.backend)
    has_failed = False
    for result in run_each(task, names, args.jobs):
        print(result.model, "FAILED" if result.faults else "PASSED", *result.faults, flush=True)
        has_failed |= bool(result.faults)
    return int(has_failed)


if __name__ == "__main__":
    from tools import generation  # A worker could not import a function of __main__.

    sys.exit(generation.main())
