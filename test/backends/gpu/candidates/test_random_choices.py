"""Small random graphs under the candidates that only large ones are offered."""

import numpy as np
import pytest

from test.support.kernels import check_graph, choosing, run
from test.support.random_attention import attention_arrays, random_attention
from test.support.random_rows import random_arrays, random_rows
from tfbridge.backends.gpu.candidates import attention, loops, offers, stages
from tfbridge.backends.gpu.candidates.steps import composed
from tfbridge.backends.gpu.codegen import attention_tiling
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import H100
from tfbridge.backends.gpu.tuning import planner
from tfbridge.ir import evaluate
from tfbridge.ir.types import BOOL, F16, F32
from tfbridge.passes import optimize

LARGE_SIZES = (1, 2, 3, 5, 8, 17, 32, 64, 100, 257, 700, 1025, 4099, 40000, 300001)


@pytest.fixture(params=[None, frozenset()], ids=["sizes as literals", "sizes as arguments"])
def shard(request, monkeypatch):
    monkeypatch.setattr(planner, "Numbers", lambda _: Numbers(request.param))
    return request.param_index


def test_rows_in_stages_and_strips(shard, monkeypatch):
    def staged(kernel, target):
        cut = stages.reduction_stages if kernel.kind is Kind.REDUCTION else stages.scan_stages
        return {"in stages": composed(cut, kernel, 16)} if volume(kernel.reduced) > 24 else {}

    monkeypatch.setattr(loops, "_staged", staged)
    monkeypatch.setattr(loops, "is_starved", lambda *_: True)
    monkeypatch.setattr(loops, "LEAST_STRIPPED", 0)
    monkeypatch.setattr(stages, "CONTIGUOUS_QUANTUM", 4)
    names = set()
    for seed in range(60 + shard, 120, 2):
        graph = random_rows(seed, limit=800)
        schedule = check_graph("INTERPRETER", graph, random_arrays(graph, seed), choices=[0, 2])
        names |= {name.split()[0] for x in schedule.kernels for name in offers.candidates(x, False, H100)}
    assert {"in", "strips", "unrolled"} <= names


def test_spellings_of_attention(shard, monkeypatch):
    monkeypatch.setattr(attention, "LEAST_SKIPPING_KEYS", 0)
    monkeypatch.setattr(attention, "LEAST_SKIPPING_SCORES", 0)
    monkeypatch.setattr(attention_tiling, "LEAST_PART_KEYS", 16)
    kinds = set()
    for seed in range(shard, 24, 2):
        graph = random_attention(seed, F16)
        arrays = attention_arrays(graph, seed)
        wide = evaluate(
            random_attention(seed, F32), [x if x.dtype == BOOL else x.astype(F32) for x in arrays]
        )
        kinds |= {kernel.kind for kernel in lower(optimize(graph)).kernels}
        with choosing(seed % 3):
            for result, wanted in zip(run("INTERPRETER", optimize(graph), arrays), wide, strict=True):
                # Some gradients cancel to zero, so the error is measured against the terms' size.
                size = max(np.abs(np.nan_to_num(wanted)).max(), 1)
                np.testing.assert_allclose(result, wanted, atol=5e-3 * size, rtol=0, err_msg=f"seed {seed}")
    assert {Kind.ATTENTION, Kind.ATTENTION_GRADIENT} <= kinds


def depth_of_steps(kernel):
    steps = [step for build in offers.candidates(kernel, False, H100).values() for step in build(Numbers())]
    return 1 + max((depth_of_steps(step) for step in steps if isinstance(step, Kernel)), default=0)


def test_every_candidate_of_large_rows_can_be_written():
    graphs = (random_rows(seed, LARGE_SIZES, 1 << 24) for seed in range(240, 280))
    assert 2 <= max(depth_of_steps(x) for graph in graphs for x in lower(optimize(graph)).kernels) <= 5
