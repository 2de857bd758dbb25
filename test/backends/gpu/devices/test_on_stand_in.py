"""The real GPU backend over a stand-in driver. A process has one driver, so each batch gets its own."""

from pathlib import Path

import pytest

from test.support import stand_in

pytest.importorskip("cuda.bindings.driver")
BATCHES = Path(__file__).parent / "on_stand_in"


def test_with_tensorflow(tmp_path):
    pytest.importorskip("tensorflow")
    stand_in.run_tests([BATCHES / "ways_in.py"], [89, 80], tmp_path)


def test_without_tensorflow(tmp_path):
    names = (
        "choosing.py",
        "bundles.py",
        "caches.py",
        "failures.py",
        "interrupts.py",
        "loops.py",
        "misuses.py",
        "state.py",
    )
    stand_in.run_tests([BATCHES / name for name in names], [75, 90, 86], tmp_path)
