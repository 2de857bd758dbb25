import json
import subprocess
import sys

import pytest

from tools import compare

STEADY = [99.5, 100, 100, 100, 100.5]


def results(*tests, gpu="H100", triton="3.6"):
    """Each test is a name, a batch and its times, or None if it failed."""
    entries = [
        {"test": test, "batch": batch, "microseconds": {"xla": [1], **({"tfbridge": times} if times else {})}}
        | ({} if times else {"failure": "wrong answer"})
        for test, batch, times in tests
    ]
    return {"hardware": {"gpu": gpu, "driver": "580"}, "versions": {"triton": triton}, "results": entries}


@pytest.fixture
def run(tmp_path, capsys):
    def run(new, old, code):
        for name, content in (("new", new), ("old", old)):
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        assert compare.main(["compare", str(tmp_path / "new"), str(tmp_path / "old")]) == code
        return "".join(capsys.readouterr())

    return run


def times(factor):
    return [time * factor for time in STEADY]


@pytest.mark.parametrize(
    ("new", "cells", "code"),
    [
        (times(1.02), "78,431.4 | 80,000.0 | -2.0% | ", 0),
        (times(1.05), "76,190.5 | 80,000.0 | -4.8% | SLOWER", 1),
        (times(0.5), "160,000.0 | 80,000.0 | +100.0% | faster", 0),
        ([90, 98, 105, 112, 120], "76,190.5 | 80,000.0 | -4.8% | within the spread", 0),
        ([110, 110, 110, 110, 900], "72,727.3 | 80,000.0 | -9.1% | SLOWER", 1),
        ([110], "72,727.3 | 80,000.0 | -9.1% | SLOWER", 1),
        (None, "- | 80,000.0 | - | FAILED", 1),
    ],
)
def test_a_loss_is_flagged_above_three_percent_and_the_spread(run, new, cells, code):
    report = run(results(("bert", 8, new)), results(("bert", 8, STEADY)), code)
    assert f"| bert | 8 | {cells} |" in report
    assert ("**OK to merge" in report) == (code == 0)


def test_tests_are_matched_by_name_and_batch(run):
    new = results(("bmm", None, STEADY), ("bert", 1, STEADY), triton="3.9")
    report = run(new, results(("bert", 8, STEADY), ("bmm", None, STEADY)), 1)
    assert report.splitlines()[2:5] == [
        "| bmm | - | 10,000.0 | 10,000.0 | +0.0% |  |",
        "| bert | 1 | 10,000.0 | - | - | new |",
        "| bert | 8 | - | 80,000.0 | - | MISSING |",
    ]
    assert "triton was 3.6, and is now 3.9." in report
    assert report.endswith("**Not recommended to merge:** bert at batch 8 (missing).\n")


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (results(("a", 1, STEADY), gpu="H200"), "gpu H200, driver 580 against gpu H100"),
        (results(("b", 1, STEADY)), "no test in common"),
        (results(("a", 1, [0])), "impossible times"),
        (results(("a", 1, STEADY), ("a", 1, STEADY)), "two results for a at batch 1"),
        ({"results": []}, "it lacks 'hardware'"),
        ('{"hardware": ', "not a result of tools/benchmark.py"),
    ],
)
def test_what_cannot_be_compared_is_refused(run, new, cause):
    (line,) = run(new, results(("a", 1, STEADY)), 2).splitlines()
    assert cause in line


def test_it_runs_as_a_script(tmp_path):
    (tmp_path / "a").write_text(json.dumps(results(("a", 1, STEADY))))
    done = subprocess.run(
        [sys.executable, compare.__file__, "a", "a"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, "OK to merge" in done.stdout) == (0, True)
