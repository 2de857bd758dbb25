"""Names for the states of the code that the disk cache's entries depend on."""

import hashlib
import importlib.metadata
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
TOOLCHAIN = (
    "backends/gpu/codegen/building.py",
    "backends/gpu/codegen/prelude",
    "backends/gpu/kernel_ir/code.py",
    "backends/gpu/native/packed_shorts.py",
    "backends/gpu/native/triton_compiler.py",
)
GENERATORS = "backends/gpu", "ir"
PLANNERS = "backends", "ir", "passes", "runtime", "translate"
EVALUATORS = "numpy", "ml_dtypes"
"""They fold constants."""


def digest(package: Path, places: tuple[str, ...]) -> str:
    """Each place is a file or a folder. One that has moved is an error, not an empty set."""
    hashed = hashlib.sha256(importlib.metadata.version("triton").encode())
    for place in places:
        for path in sorted((package / place).rglob("*.py")) or [package / place]:
            hashed.update(path.read_bytes())
    return hashed.hexdigest()


@cache
def toolchain() -> str:
    """Changes whenever the same text might compile differently."""
    return digest(PACKAGE, TOOLCHAIN)


@cache
def generators() -> str:
    """Changes whenever the same candidate might take another time."""
    return digest(PACKAGE, GENERATORS)


@cache
def planners() -> str:
    """Changes whenever the same cluster might get another plan."""
    return " ".join(
        [digest(PACKAGE, PLANNERS), *(importlib.import_module(x).__version__ for x in EVALUATORS)]
    )
