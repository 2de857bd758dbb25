import pytest

from tools.benchmarks import gpu
from tools.benchmarks.cases import CASES


@pytest.mark.parametrize(("card", "microseconds"), [("NVIDIA H100 80GB HBM3", 430), ("NVIDIA H200", 300)])
def test_a_floor_follows_the_cards_memory(monkeypatch, card, microseconds):
    monkeypatch.setattr(gpu, "hardware", lambda: {"gpu": card})
    rate = gpu.bytes_per_microsecond.__wrapped__()
    assert CASES["transpose_2d"].floor(1_290_000_000, rate) == microseconds
