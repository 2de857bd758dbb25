"""Seeded random spellings of attention, with or without its gradients, and some that only look like it."""

import random

import numpy as np

from tfbridge.ir import Builder, Combine, Fn, TensorType
from tfbridge.ir.types import BOOL, F32, FLOATS


def random_attention(seed, dtype, tokens=(1, 16, 16, 21, 32, 70)):
    """The same seed gives the same graph in each dtype."""
    return _Generator(seed, dtype, tokens).generate()


def attention_arrays(graph, seed):
    """Numbers that each half type holds exactly. A mask is a band, a padding or noise."""
    numbers, arrays = np.random.default_rng(seed), []
    for value in graph.inputs:
        if value.dtype in FLOATS:
            arrays.append(np.asarray(numbers.integers(-16, 17, value.shape) / 16, value.dtype))
            continue
        *_, rows, columns = np.indices(value.shape)
        ends = numbers.integers(0, value.shape[-1] + 1, (*value.shape[:-1], 1))
        kinds = [abs(columns - rows - 9) < 30, columns < ends, numbers.random(value.shape) < 0.7]
        arrays.append(kinds[numbers.integers(3)])
    return arrays


class _Generator:
    def __init__(self, seed, dtype, tokens):
        self.random, self.dtype, self.b, self.inputs = random.Random(seed), dtype, Builder(), []
        pick = self.random.choice
        self.sizes = {"b": pick((1, 2)), "g": pick((1, 2)), "h": pick((1, 1, 3)), "q": pick(tokens)}
        self.sizes |= {"k": pick((self.sizes["q"], *tokens)), "d": pick((1, 5, 16, 16, 24))}
        self.sizes["e"] = pick((self.sizes["d"], self.sizes["d"], 1, 16))

    def chance(self, probability):
        return self.random.random() < probability

    def parameter(self, shape, dtype):
        self.inputs.append(self.b.parameter(f"x{len(self.inputs)}", TensorType(dtype, tuple(shape))))
        return self.inputs[-1]

    def operand(self, labels):
        """Laid out in any order, and now and then reversed, strided or broadcast along one axis."""
        order = self.random.sample(labels, len(labels)) if self.chance(0.5) else list(labels)
        shape, axis = [self.sizes[label] for label in order], self.random.randrange(len(order))
        step = self.random.choice((1,) * 9 + (-1, 2, 0))
        x = self.parameter(
            [max(n * abs(step), 1) if i == axis else n for i, n in enumerate(shape)], self.dtype
        )
        x = self.b.slice_axis(x, axis, range(x.shape[axis])[::step]) if step else self.b.broadcast(x, shape)
        return self.b.transpose(x, [order.index(label) for label in labels])

    def beside(self, x, dtype):
        shape = [n if self.chance(0.85 if i > 3 else 0.4) else 1 for i, n in enumerate(x.shape)]
        return self.parameter(shape, dtype)

    def generate(self):
        b, dtype, chance = self.b, self.dtype, self.chance
        q, k, v = self.operand("bghqd"), self.operand("bgkd"), self.operand("bgke")
        logits = b.mul(b.product(q, "bghqd", k, "bgkd", "bghqk"), 0.25)
        if chance(0.1):
            other = b.product(self.operand("bghqd"), "bghqd", k, "bgkd", "bghqk")
            logits = b.add(logits, b.mul(other, 0.25))
        if chance(0.25):
            logits = b.add(logits, self.beside(logits, dtype))
        mask = self.beside(logits, BOOL) if chance(0.6) else None
        if mask and chance(0.3):
            logits, mask = b.add(logits, b.select(mask, b.constant(0, dtype), -np.inf)), None
        elif mask:
            logits = b.select(mask, logits, self.random.choice((-1e4, -300)))
        along = [3 if chance(0.05) else 4]
        wide = b.cast(logits, F32)
        powers = b.apply(Fn.EXP, b.sub(wide, b.reduce(Combine.MAX, wide, along)))
        total = b.reduce(Combine.SUM, powers, along)
        exact = b.div(powers, total)
        softmax = b.cast(exact, dtype)
        keeps = [mask] * bool(mask and chance(0.4)) + [self.beside(logits, BOOL)] * chance(0.3)

        def dropped(x):
            for keep in keeps:
                x = b.select(keep, b.mul(x, 1.25), 0)
            return x

        result = b.product(dropped(softmax), "bghqk", v, "bgke", "bghqe")
        results = [total] * chance(0.05)
        if chance(0.1):
            results.append(b.product(softmax, "bghqk", self.operand("bgke"), "bgke", "bghqe"))
        if chance(0.4):
            return b.finish(
                self.inputs, [b.add(result, self.operand("bghqe")) if chance(0.3) else result, *results]
            )

        given = b.apply(Fn.TANH, result) if chance(0.3) else self.operand("bghqe")
        back = dropped(b.product(given, "bghqe", v, "bgke", "bghqk"))
        back, weights = (b.cast(back, F32), exact) if chance(0.5) else (back, softmax)
        back = b.mul(
            b.sub(back, b.reduce(Combine.SUM, b.mul(back, weights), [4 if chance(0.95) else 3])), weights
        )
        back = b.mul(b.cast(b.select(mask, back, 0) if mask else back, dtype), 0.25)
        gradients = [
            b.product(back, "bghqk", k, "bgkd", "bghqd"),
            b.product(back, "bghqk", q, "bghqd", "bgkd"),
            b.product(dropped(softmax), "bghqk", given, "bghqe", "bgke"),
        ]
        if chance(0.3):
            first, second = self.random.sample([result, *gradients, softmax], 2)
            results += [b.add(first, b.reshape(second, first.shape))] if first.size == second.size else []
        if chance(0.25):
            results.append(
                b.reduce(Combine.SUM, back, self.random.sample(range(4), self.random.randrange(3)))
            )
        wanted = [x for x in (result, *gradients) if chance(0.8)]
        return b.finish(self.inputs, [*wanted, *results] or gradients)
