"""A change to any file that shapes a kernel makes the disk cache miss."""

import cProfile
import pstats
import shutil
from pathlib import Path

import pytest

from test.backends.gpu.codegen.test_compiler import KINDS
from test.support.kernels import build
from tfbridge.backends.gpu import versions
from tfbridge.backends.gpu.candidates.offers import candidates
from tfbridge.backends.gpu.codegen import building
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import H100
from tfbridge.passes import optimize


def unnoticed(files, places, folder):
    """Those of the files whose change leaves the digest as it was."""
    copy = shutil.copytree(versions.PACKAGE, folder / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    digests = [versions.digest(copy, places)]
    for file in files:
        with (copy / file.relative_to(versions.PACKAGE)).open("a") as changed:
            changed.write("\n")
        digests.append(versions.digest(copy, places))
    return [file for file, before, after in zip(files, digests, digests[1:]) if before == after]


def test_timings_depend_on_every_file_that_writes_a_candidate(tmp_path):
    kernels = [kernel for case in KINDS.values() for kernel in lower(optimize(build(*case)[0])).kernels]
    with cProfile.Profile() as profile:
        for kernel in kernels:
            for candidate in candidates(kernel, True, H100).values():
                candidate(Numbers())
    ran = {Path(file) for file, _, _ in pstats.Stats(profile).stats}
    files = [file for file in ran if file.is_relative_to(versions.PACKAGE)]
    assert len(files) > 15 and unnoticed(files, versions.GENERATORS, tmp_path) == []


def test_machine_code_depends_on_the_compiler_and_all_that_a_kernel_can_call(tmp_path):
    modules = (
        building,
        building.chip,
        building.halves,
        building.network,
        building.philox,
        building.thirds,
        building.rows,
    )
    files = [
        *(Path(module.__file__) for module in modules),
        Path(building.compile_function.__code__.co_filename),
    ]
    assert unnoticed(files, versions.TOOLCHAIN, tmp_path) == []


def test_a_place_that_has_moved_is_an_error():
    with pytest.raises(FileNotFoundError):
        versions.digest(versions.PACKAGE, ("backends/gpu/gone",))
