"""The benchmark of requests of random sizes, at tiny sizes on the CPU."""

import pytest

from tools.benchmarks import serving

pytest.importorskip("tensorflow")


def test_the_detector_is_exported_and_goes_through_every_step(tmp_path):
    serving.export(tmp_path, ["detector"])
    *_, (row,) = serving.run([serving.Job(tmp_path, "detector", small=True)])
    assert "failure" not in row and row["programs"] >= 1
    assert len(row["ranged"]["host"]) == len(row["exact"]["host"]) == len(row["cold"]) == 3
    assert serving.line(row).count("|") == serving.HEADING.partition("\n")[0].count("|")
