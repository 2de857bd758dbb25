"""Help, exit codes, and the subcommands that take no model."""

import re
from pathlib import Path

import pytest

import tfbridge
from test.support.command import command, process, refusal, result
from tfbridge.cli import doctor
from tfbridge.cli.dispatch import SUBCOMMANDS
from tfbridge.errors import BackendError


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_help_has_examples_whose_flags_exist(name):
    assert re.search(rf"^  {name} +\w", command("--help").out, re.MULTILINE)
    text, flags = command(name, "--help").out.split("\nFlags:\n")
    examples = text.partition("Examples:\n")[2]
    assert f"  tfbridge {name}" in examples
    if name != "run":
        assert set(re.findall(r"--(?:no)?(\w+)", examples)) <= set(
            re.findall(r"^  --(\w+)", flags, re.MULTILINE)
        )
    assert command("help", name).out.startswith(text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explian"], "Did you mean explain?"),
        (["explain"], "MODEL is missing"),
        (["export", "a"], "OUT is missing"),
        (["explain", "a", "b"], "Unexpected argument 'b'"),
        (["explain", "a", "--htm", "b"], "Did you mean: html"),
        (["explain", "a", "--html"], "Missing value for flag --html"),
        (["verify", "a", "--backend", "TPU"], "The backends are CPU, GPU, INTERPRETER"),
        (["verify", "a", "--precision", "int8"], "float32|tf32|float16|bfloat16"),
        (["perf", "a", "--calls", "0"], "positive integer"),
    ],
)
def test_a_wrong_command_line_exits_with_2(arguments, cause):
    assert cause in refusal(*arguments, code=2)


def test_a_wrong_backend_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("TFBRIDGE_BACKEND", "TPU")
    assert "TFBRIDGE_BACKEND: Unknown backend 'TPU'" in refusal("demo")


def test_an_error_is_json_too():
    assert result("explain", "absent", code=1) == {"error": "absent does not exist."}


def test_version():
    assert command("--version").out == f"tfbridge {tfbridge.__version__}\n"


def test_ops_lists_the_registry():
    assert {op["name"] for op in result("ops")["ops"]} == tfbridge.supported_ops()
    assert re.search(r"^Transpose +all +perm$", command("ops", "transpose").out, re.MULTILINE)
    assert "Did you mean Conv2D?" in refusal("ops", "Covn2D")


@pytest.mark.parametrize("backend", ["CPU", "INTERPRETER"])
def test_the_demo(backend, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.setenv("TFBRIDGE_RESIDENT", str(int(backend == "CPU")))
    runs = tfbridge.stats().cluster_runs
    text = command("demo", "--backend", backend).out
    assert tfbridge.stats().cluster_runs > runs and not tfbridge.is_enabled()
    for pattern in (
        f"Backend: {backend}",
        r"attention .* softmax",
        r"\d\d% saved",
        "within",
        "a reference's time",
        "adj_y=True",
    ):
        assert re.search(pattern, text), text


def checks(*flags, code=0):
    return {check["name"]: check for check in result("doctor", *flags, code=code)["checks"]}


def test_doctor_gives_the_cure_for_what_is_missing(monkeypatch):
    def no_gpu(options):
        raise BackendError("No NVIDIA driver was found. Install one.")

    pytest.importorskip("tensorflow")
    monkeypatch.setattr(doctor, "open_backend", no_gpu)
    monkeypatch.setenv("TFBRIDGE_CACHE_DIR", __file__)
    found = checks()
    assert found["Plugin"]["status"] == "ok"
    assert [found[name]["status"] for name in ("GPU", "Disk cache")] == ["missing"] * 2
    assert all(check["cure"] for check in found.values() if check["status"] != "ok")
    assert "GPU: Install one." in command("doctor", "--require_gpu", code=1).out


def test_doctor_fails_for_a_part_that_is_broken(monkeypatch):
    def without_shim(*args, **kwargs):
        raise OSError("the shim is not built")

    pytest.importorskip("tensorflow")
    monkeypatch.setattr(tfbridge, "function", without_shim)
    assert checks(code=1)["Plugin"]["detail"] == "the shim is not built."


def test_doctor_finds_two_cudnn_wheels_in_one_place(monkeypatch):
    installed = {"nvidia-cudnn-cu13": "9.19.0.56"}
    monkeypatch.setattr(doctor.libraries, "installed_version", installed.get)
    monkeypatch.setattr(doctor, "has_tensorflow", lambda: False)
    assert checks()["cuDNN wheel"]["status"] == "ok"
    installed["nvidia-cudnn-cu12"] = "9.3.0.75"
    found = checks(code=1)["cuDNN wheel"]
    assert found["status"] == "broken" and "nvidia-cudnn-cu12 9.3.0.75" in found["detail"]
    assert (
        "uninstall -y nvidia-cudnn-cu12 nvidia-cudnn-cu13 && pip install nvidia-cudnn-cu13==9.19.0.56"
        in found["cure"]
    )


def test_doctors_kernels_run_in_the_interpreter():
    assert "match the CPU backend" in doctor._kernels(doctor.Options(backend="INTERPRETER"))


@pytest.mark.gpu
def test_doctor_finds_a_working_gpu():
    assert result("doctor", "--require_gpu")["gpu_works"]


def test_commands_on_a_bundle_need_no_tensorflow(bundle, saved_model):
    def without(*arguments, code=0):
        return process(*arguments, code=code, tensorflow=False)

    assert without("explain", bundle, "--json").json["offloaded"] == 1
    report = without("perf", bundle, "--backend", "INTERPRETER", "--calls", "1", "--json").json
    assert len(report["clusters"][0]["kernels"]) == 1
    assert "TensorFlow is not installed, so there is no baseline." in report["notes"]
    assert "keeps nothing on disk" in without("warm", bundle, "--shape", "2,20").out
    assert "only bundles can run" in without("doctor").out
    assert "pip install tensorflow" in without("verify", bundle, code=1).err
    assert "pip install tensorflow" in without("explain", saved_model, code=1).err


def test_tensorflows_own_log_does_not_bury_an_error():
    pytest.importorskip("tensorflow")
    Path("m.pb").write_bytes(b"\n\x7fcut")
    assert len(process("explain", "m.pb", code=1).err.splitlines()) == 1
