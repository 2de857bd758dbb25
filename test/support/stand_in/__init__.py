"""A stand-in for NVIDIA's libcuda, written in C, under which the real GPU backend runs without a GPU."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[2]


def build(folder):
    flags = "-shared", "-fPIC", "-std=gnu11", "-fvisibility=hidden", "-pthread", "-Wl,-soname,libcuda.so.1"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *flags, "-o", folder / "libcuda.so.1", *FOLDER.glob("*.c")], check=True)


def run_tests(paths, chips, folder):
    """Run pytest in a process whose driver is the stand-in, with GPUs of these compute capabilities."""
    build(folder)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TFBRIDGE_")} | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "STAND_IN_CHIPS": ",".join(map(str, chips)),
        "TFBRIDGE_CACHE_DIR": str(folder / "cache"),
    }
    options = "-q", "-p", "no:cacheprovider", "-p", "test.support.stand_in.plugin", f"--basetemp={folder}/tmp"
    command = [sys.executable, "-m", "pytest", *options, *paths]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
