"""The device BRIDGE must come before TensorFlow starts and cannot be undone, so each batch gets a process."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from test.support import stand_in
from test.support.bridge import ROOT, finish, start_program

tf = pytest.importorskip("tensorflow")

import tfbridge  # noqa: E402

CHECKS = Path(__file__).parent / "checks"


def _check(*names, **environment):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *(CHECKS / name for name in names),
    ]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_on_the_cpu_backend():
    _check("check_traffic.py", "check_ops.py", "check_uses.py", RESIDENT_BACKEND="CPU")


def test_failures_on_the_interpreter():
    _check("check_failures.py", RESIDENT_BACKEND="INTERPRETER")


def test_the_gpu_backend_over_a_stand_in_driver(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings.driver")
    monkeypatch.setenv("RESIDENT_BACKEND", "GPU")
    stand_in.run_tests([CHECKS / "check_on_stand_in.py"], [90, 75, 80], tmp_path)


def test_mirrored_strategy():
    assert "trained" in finish(start_program("resident_replicas.py", TFBRIDGE_RESIDENT_DEVICES="2"))


def test_multi_worker_mirrored_strategy():
    with socket.create_server(("localhost", 0)) as first, socket.create_server(("localhost", 0)) as second:
        cluster = {"worker": [f"localhost:{server.getsockname()[1]}" for server in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2)]
    workers = [
        start_program("resident_replicas.py", TF_CONFIG=each, no_proxy="localhost") for each in configs
    ]
    assert finish(*workers).count("trained") == 2


@pytest.mark.parametrize(("flags", "environment"), [(["--resident"], {}), ([], {"TFBRIDGE_RESIDENT": "1"})])
def test_the_command_runs_a_program_that_exits_in_the_middle_of_its_work(flags, environment):
    program = ROOT / "test/bridge/programs/resident_exit.py"
    command = [sys.executable, "-m", "tfbridge", "run", "--backend", "INTERPRETER", *flags, program]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "the last handler read 3.0 from BRIDGE:0" in done.stdout, done.stderr
    assert "Traceback" not in done.stderr, done.stderr


def test_asked_for_too_late_it_says_where_to_put_the_call():
    tf.constant(1)
    with pytest.raises(RuntimeError, match="right after `import tensorflow`"):
        tfbridge.enable(resident=True, backend="CPU")
    with pytest.raises(ValueError, match="must be True or False"):
        tfbridge.enable(resident="yes")
    assert not tfbridge.is_enabled() and not tf.config.list_physical_devices("BRIDGE")


def test_our_structs_are_those_of_tensorflow_s_header(tmp_path):
    ours = (ROOT / "tfbridge/bridge/native/shim/device.h").read_text()
    prints = []
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", ours, re.DOTALL):
        for field in re.findall(r"(\w+)[,;]", body) if name != "SE_Holder" else ():
            prints.append(f'printf("{name}.{field} %zu\\n", offsetof({name}, {field}));')
    include, layouts = Path(tf.sysconfig.get_include()), []
    theirs = include / "tensorflow/c/experimental/stream_executor/stream_executor.h"
    for header in ROOT / "tfbridge/bridge/native/shim/device.h", theirs:
        (tmp_path / "layout.c").write_text(f"#include <stdio.h>\nint main(void) {{ {' '.join(prints)} }}")
        flags = ["-w", f"-I{include}", f"-I{include}/external/xla", "-include", header]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, "layout.c", "-o", "layout"], cwd=tmp_path, check=True)
        layouts.append(subprocess.check_output(tmp_path / "layout", text=True).splitlines())
    assert layouts[0] == layouts[1] and len(prints) > 70
