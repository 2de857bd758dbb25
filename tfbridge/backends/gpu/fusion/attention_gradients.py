"""Fuses attention with its gradients, so that no score reaches memory.

The forward kernel keeps each query's largest logit and sum. From those, the gradients' kernels compute the
weights again, a tile at a time. The one other sum over the keys, of the weights times their gradients, equals
the sum over a head of the result times its gradient.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfbridge.backends.gpu.fusion.attention import LARGEST_HEAD, exponentiates, logit_of, read_attention
from tfbridge.backends.gpu.fusion.inlining import producers_of_kind
from tfbridge.backends.gpu.fusion.join import Refused, require
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph, Vertex
from tfbridge.backends.gpu.fusion.score_web import ScoreWeb, is_outer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Change,
    Contraction,
    Literal,
    Load,
    Reduction,
    Scalar,
    apply,
    arguments_of,
    axes_of,
    cast,
    literal,
    load,
    postorder,
    replacing,
    uncast,
)
from tfbridge.ir import Combine, DType, Fn, TensorType, merge_origins
from tfbridge.ir.index import Axis
from tfbridge.ir.types import F32, HALVES

LEAST_TOKENS = 16


@dataclass(frozen=True)
class Gradient:
    """Each of `outer` is the sum along `walked` of a weight times a load. The weights come from `inner`."""

    inner: list[Contraction]
    outer: list[Contraction]
    batch: list[Axis]
    own: list[Axis]
    width: list[Axis]
    walked: frozenset[Axis]

    def weight_and_load(self, outer: Contraction) -> tuple[Scalar, ...]:
        return outer.operands if isinstance(outer.y, Load) else outer.operands[::-1]

    def fixed_and_streamed(self, inner: Contraction) -> tuple[Scalar, ...]:
        return inner.operands if inner.y.axes & self.walked else inner.operands[::-1]


def read_gradient(kernel: Kernel) -> Gradient:
    """The kernel's parts. Raises Refused unless one walk can compute it."""
    inner = [x for x in kernel.every(Contraction) if not is_outer(x)]
    outer = [x for x in kernel.every(Contraction) if is_outer(x)]
    found = Gradient(inner, outer, [], [], [], outer[0].over)
    weights, loads = zip(*map(found.weight_and_load, outer))
    fixed, streamed = zip(*map(found.fixed_and_streamed, inner))
    plain = all(isinstance(x, Load) and x.dtype in HALVES for x in loads + fixed + streamed)
    require(plain and not any(x.axes & found.walked for x in fixed), "its products are not plain half ones")
    shared = frozenset().union(*(x.axes for x in loads + streamed))
    for axis in kernel.rows:
        (found.width if axis not in weights[0].axes else found.batch if axis in shared else found.own).append(
            axis
        )
    deepest = max(volume(found.width), *(volume(x.over) for x in inner))
    require(deepest <= LARGEST_HEAD, f"a head of {deepest} is deeper than {LARGEST_HEAD}")
    require(min(volume(found.own), volume(found.walked)) >= LEAST_TOKENS, "it has too few tokens")
    return found


def _factors(x: Scalar) -> Counter[object]:
    """What is multiplied, whatever the order. A choice between a value and zero is a factor too."""
    x = uncast(x)
    match arguments_of(x, Fn.MUL), arguments_of(x, Fn.DIV), arguments_of(x, Fn.SELECT):
        case [first, second], _, _:
            return _factors(first) + _factors(second)
        case _, [first, Literal() as divisor], _:
            return _factors(first) + Counter([("over", float(divisor.value))])
        case _, _, [condition, inner, Literal() as zero] if zero.value == 0:
            return _factors(inner) + Counter([("where", condition)])
    return Counter([float(x.value) if isinstance(x, Literal) else x])


def _kernel(axes: Sequence[Axis], stores: Sequence[Store], origins: tuple[str, ...] = ()) -> Kernel:
    """Over the scores' axes and whichever others the stores have, not yet simplified."""
    scalars = list(postorder(child for store in stores for child in store.children))
    summed = [axis for x in scalars if isinstance(x, Contraction) for axis in x.over]
    others = axes_of(store.offset for store in stores).union(summed, *(x.axes for x in scalars))
    every = dict.fromkeys([*axes, *sorted(others, key=lambda axis: axis.serial)])
    rows = [axis for axis in every if axis not in summed]
    return Kernel(tuple(rows), tuple(axis for axis in every if axis in summed), tuple(stores), origins)


def _kept(value: Scalar, dtype: DType, axes: Sequence[Axis]) -> Store:
    return Store(Buffer(TensorType(dtype, (volume(axes),))), position(axes), cast(value, dtype))


def _read(store: Store) -> Load:
    return load(store.buffer, store.offset)


class _Fusion:
    def __init__(self, kernels: KernelGraph, web: ScoreWeb) -> None:
        self.web = web
        self.origins = merge_origins(*(vertex.kernel.origins for vertex in web.inner))
        stores = {vertex: web.reloading(kernel.stores) for vertex, kernel in web.products.items()}
        scalars = list(postorder(store.value for each in stores.values() for store in each))
        softmaxes = [x for x in scalars if arguments_of(x, Fn.DIV) and logit_of(x)]
        require(len(softmaxes) == 1, "what lies between the products is not one softmax")
        (softmax,) = softmaxes
        power, total = arguments_of(softmax, Fn.DIV)
        logit, largest = arguments_of(uncast(arguments_of(uncast(power), Fn.EXP)[0]), Fn.SUB)
        sums = [x for x in scalars if isinstance(x, Reduction) and x not in (uncast(total), uncast(largest))]
        require(len(sums) == 1 and softmax.dtype == F32, "the softmax is not followed by its gradient")
        (correction,) = sums
        self._keys = correction.over
        along = {x.over for x in scalars if isinstance(x, Reduction)}
        require(along == {self._keys}, "the softmax and its gradient run along different axes")
        queries = [axis for axis in web.axes if axis not in self._keys]

        statistics = [_kept(x, F32, queries) for x in (largest, apply(Fn.DIV, literal(1, F32), total))]
        self.forward, result, gradient = self._forward(correction, logit, stores)
        forward_stores = (*(stores.pop(self.forward) if self.forward else ()), *statistics)
        self.forward_kernel = _kernel(web.axes, list(dict.fromkeys([*forward_stores, result])), self.origins)
        require(read_attention(self.forward_kernel).context.over == self._keys, "it sums along other axes")
        awaited = _awaited(kernels, self.forward_kernel.reads)
        spilled = {vertex for store in web.spills for vertex in kernels.writers[store.buffer]}
        require(awaited.isdisjoint([*stores, *spilled]), "its result needs one of its gradients")

        head = sorted(_read(result).axes.difference(web.axes), key=lambda axis: axis.serial)
        terms = apply(Fn.MUL, cast(_read(result), F32), cast(gradient, F32))
        corrections = _kept(Reduction(F32, Combine.SUM, terms, frozenset(head)), F32, queries)
        self.correcting = make_kernel(queries, head, [corrections], self.origins)

        again = apply(Fn.MUL, apply(Fn.EXP, apply(Fn.SUB, logit, _read(statistics[0]))), _read(statistics[1]))
        change = replacing({softmax: again, correction: _read(corrections)})
        self.gradients = {
            vertex: _kernel(web.axes, [store.rebuilt(change) for store in each], vertex.kernel.origins)
            for vertex, each in stores.items()
        }
        for kernel in self.gradients.values():
            require(kernel.kind is Kind.ATTENTION_GRADIENT, "the softmax's sums are used apart from it")
            read_gradient(kernel)
        if web.spills:
            self._spill(kernels, [store.rebuilt(change) for store in web.reloading(web.spills)])

    def _spill(self, kernels: KernelGraph, stores: Sequence[Store]) -> None:
        """The kernel of the queries' gradient computes the logits' on its way, and stores it."""
        for vertex, kernel in self.gradients.items():
            spilling = replace(kernel, stores=(*kernel.stores, *stores))
            has_products = spilling.every(Contraction) == kernel.every(Contraction)
            if has_products and not spilling.every(Reduction) and read_gradient(kernel).walked == self._keys:
                waits = (kernels.readers[store.buffer] for store in stores)
                awaited = _awaited(kernels, spilling.reads)
                if all(awaited.isdisjoint(readers) for readers in waits):
                    self.gradients[vertex] = spilling
                    return
        raise Refused("the logits' gradient is needed without that of the queries")

    def _forward(
        self, correction: Reduction, logit: Scalar, stores: dict[Vertex, tuple[Store, ...]]
    ) -> tuple[Vertex | None, Store, Scalar]:
        """The forward product if the graph has it, a store of its result, and that result's gradient."""
        factors, of_logit = _factors(correction.operand), set(postorder([logit]))
        products = [x for x in postorder([correction]) if isinstance(x, Contraction) and x not in of_logit]
        linear = correction.combine is Combine.SUM and len(products) == 1 and factors[products[0]] == 1
        require(linear, "the softmax is not followed by its gradient")
        (product,) = products
        others = factors - Counter([product])
        require(
            not any(product in postorder([x]) for x in others if isinstance(x, Scalar)), "it is not linear"
        )
        gradient, value = product.operands if product.y.axes & self._keys else product.operands[::-1]
        require(
            len(product.over) == 1 and gradient.axes.isdisjoint(self._keys), "its heads have several axes"
        )
        (depth,) = product.over

        rows = [*(axis for axis in self.web.axes if axis not in self._keys), depth]
        for vertex, each in stores.items():
            (context,) = filter(is_outer, postorder(store.value for store in each))
            weight, own_value = (
                context.operands if isinstance(context.operands[1], Load) else context.operands[::-1]
            )
            width = list(own_value.axes.difference(self.web.axes))
            if len(width) == 1 and width[0].extent == depth.extent and _factors(weight) == others:
                renamed = Change({width[0]: depth.index})
                if renamed.scalar(own_value) is value:
                    stores[vertex] = tuple(store.rebuilt(renamed) for store in each)
                    result = cast(renamed.scalar(context), value.dtype)
                    plain = (store for store in stores[vertex] if store.value is result and not store.guard)
                    return vertex, next(plain, None) or _kept(result, value.dtype, rows), gradient
        weight = cast(replacing({product: literal(1, F32)}).scalar(correction.operand), value.dtype)
        return None, _kept(Contraction(F32, weight, value, self._keys, None), value.dtype, rows), gradient

    def install(self, kernels: KernelGraph) -> None:
        web, forward = self.web, self.forward or self.web.inner[0]
        own = self.forward.kernel.origins if self.forward else ()
        for vertex, kernel in self.gradients.items():
            kernels.merge(kernel, vertex)
        rest = [vertex for vertex in web.inner if vertex is not forward]
        origins = merge_origins(self.origins, own)
        kernels.merge(_renewed(replace(self.forward_kernel, origins=origins)), forward, *rest)
        kernels.add(_renewed(self.correcting))
        for store in web.givens:
            axes = [axis for axis in web.axes if axis in axes_of(store.indices)]
            kernels.add(_renewed(make_kernel(axes, (), [store], self.origins)))
        alive = list(self.gradients)
        for second in alive[1:]:
            for first in alive[: alive.index(second)]:
                if joined := _side_by_side(kernels, first, second):
                    kernels.merge(joined, first, second)
                    alive.remove(second)
                    break
        for vertex in alive:
            kernels.merge(_renewed(vertex.kernel), vertex)


def _awaited(kernels: KernelGraph, buffers: Iterable[Buffer]) -> set[Vertex]:
    """All that must run before these buffers can be read."""
    pending = [vertex for buffer in buffers for vertex in kernels.writers[buffer]]
    found = set(pending)
    while pending:
        new = [vertex for vertex in kernels.producers(pending.pop()) if vertex not in found]
        found.update(new)
        pending += new
    return found


def _renewed(kernel: Kernel) -> Kernel:
    """Simplified, and over axes that no other kernel has."""
    return kernel.substituted({axis: Axis(axis.extent).index for axis in kernel.axes}).simplified()


def _side_by_side(kernels: KernelGraph, first: Vertex, second: Vertex) -> Kernel | None:
    """The gradients of keys and values walk the same queries, and share the weights."""
    one, other = read_gradient(first.kernel), read_gradient(second.kernel)
    alike = (one.walked, one.own, one.batch) == (other.walked, other.own, other.batch)
    alike &= [axis.extent for axis in one.width] == [axis.extent for axis in other.width]
    related = (kernels.feeds(a, b) or kernels.has_detour(a, b) for a, b in [(first, second), (second, first)])
    if not alike or len(one.outer) > 1 or any(related):
        return None
    moved = second.kernel.substituted({old: new.index for old, new in zip(other.width, one.width)})
    reduced = tuple(dict.fromkeys(first.kernel.reduced + moved.reduced))
    origins = merge_origins(first.kernel.origins, moved.origins)
    return Kernel(first.kernel.rows, reduced, first.kernel.stores + moved.stores, origins)


def fuse_attention_gradients(kernels: KernelGraph, outputs: set[Buffer]) -> None:
    for softmax in [vertex for vertex in kernels.alive if vertex.kernel.kind is Kind.REDUCTION]:
        if (
            softmax not in kernels.alive
            or not exponentiates(softmax.kernel)
            or len(kernels.consumers(softmax)) < 2
        ):
            continue
        sources = producers_of_kind(kernels, softmax, Kind.PRODUCT)
        for scores in [
            vertex for vertex in sources if volume(vertex.kernel.rows) == volume(softmax.kernel.axes)
        ][:1]:
            for spilling in False, True:
                try:
                    fusion = _Fusion(kernels, ScoreWeb(kernels, scores, outputs, spilling))
                except Refused as refused:
                    reason = f"it cannot run as attention with its gradients: {refused}"
                    kernels.reasons[scores, softmax] = reason
                else:
                    fusion.install(kernels)
                    break
