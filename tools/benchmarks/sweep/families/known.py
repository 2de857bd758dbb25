"""Cases at which tfbridge was once far behind. They are the same for every seed."""

from tools.benchmarks.sweep.case import BF16, C64, F16, F32, Case, Shape, with_gradients
from tools.benchmarks.sweep.drawing import Draw, draws
from tools.benchmarks.sweep.families.attention import attention
from tools.benchmarks.sweep.families.convolutions import depthwise
from tools.benchmarks.sweep.families.norms import softmax
from tools.benchmarks.sweep.families.products import product
from tools.benchmarks.sweep.families.reductions import position, reduction
from tools.benchmarks.sweep.families.scans import scan
from tools.benchmarks.sweep.families.segments import segment_sum
from tools.benchmarks.sweep.families.sorting import sort, top_k


@draws(13)
def fixed(d: Draw) -> Case:
    def shape(*sizes: int) -> Shape:
        return tuple(map(d.size, sizes))

    trained = shape(8, 1024, 12, 64)
    return d.in_turn(
        top_k(F32, shape(16, 1000000), min(100, d.size(1000000))),
        top_k(F32, shape(32, 50257), d.size(50)),
        sort(F32, shape(256, 8192)),
        scan("cumsum", F32, shape(8, 4000000), 1),
        position("argmax", F32, shape(64, 1000000), 1),
        depthwise(F16, shape(64, 56, 56, 128), 7),
        product(C64, shape(64), *shape(512, 512, 512), "nt"),
        attention(BF16, (1, 1, 32, d.size(128)), d.size(32768), 8),
        attention(BF16, (2, d.size(4096), 32, d.size(128)), d.size(4096), 8, "causal"),
        with_gradients(attention(BF16, trained, trained[1], trained[2]), trained, 3),
        segment_sum(F32, shape(1000000, 64), d.size(100000)),
        softmax("softmax", F32, shape(1024, 50257)),
        reduction("sum", F32, shape(1000000, 100), (0,)),
    )
