"""Attention on [batch, tokens, heads, depth], with masks and groups of heads."""

import math
from functools import cache, partial
from typing import Any

from tools.benchmarks.sweep.case import (
    F32,
    HALVES,
    Case,
    Input,
    Shape,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws


def _masked(tf: Any, scores: Any, mask: str, given: tuple[Any, ...]) -> Any:
    queries, keys = scores.shape[-2:]
    lowest = tf.constant(-6e4 if scores.dtype == tf.float16 else -1e9, scores.dtype)
    match mask:
        case "causal":
            return tf.where(tf.range(queries)[:, None] >= tf.range(keys), scores, lowest)
        case "band":
            return scores + (1 - tf.linalg.band_part(tf.ones((queries, keys), scores.dtype), -1, 0)) * lowest
        case "window":
            return tf.where(
                tf.linalg.band_part(tf.ones((queries, keys), tf.bool), keys // 4, 0), scores, lowest
            )
        case "padding":
            return scores + (1 - tf.cast(given[0], scores.dtype)) * lowest
        case "bias":
            return scores + given[0]
    return scores


def _in_tensorflow(mask: str, grouping: str, tf: Any, q: Any, k: Any, v: Any, *given: Any) -> Any:
    (batch, queries, heads, depth), groups = q.shape, k.shape[2]
    if grouping == "einsum":
        grouped = tf.reshape(q, (batch, queries, groups, heads // groups, depth))
        scores = _masked(tf, tf.einsum("bqgrd,bkgd->bgrqk", grouped, k) * depth**-0.5, mask, given)
        return tf.reshape(tf.einsum("bgrqk,bkgd->bqgrd", tf.nn.softmax(scores), v), q.shape)
    if groups < heads:
        k, v = (tf.repeat(x, heads // groups, axis=2) for x in (k, v))
    q, k, v = (tf.transpose(x, (0, 2, 1, 3)) for x in (q, k, v))
    scores = _masked(tf, tf.matmul(q, k, transpose_b=True) * depth**-0.5, mask, given)
    return tf.transpose(tf.nn.softmax(scores) @ v, (0, 2, 1, 3))


@cache
def _window(torch: Any, keys: int, device: Any) -> Any:
    return torch.ones(keys, keys, dtype=torch.bool, device=device).tril().triu(-(keys // 4))


def _in_torch(mask: str, torch: Any, q: Any, k: Any, v: Any, given: Any = None) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)),
        attn_mask=_window(torch, k.shape[1], k.device) if mask == "window" else given,
        is_causal=mask in ("causal", "band"),
        enable_gqa=k.shape[2] < q.shape[2],
    ).transpose(1, 2)


def _in_cudnn(mask: str, torch: Any, *inputs: Any) -> Any:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        return _in_torch(mask, torch, *inputs)


def _by_group(mask: str, torch: Any, q: Any, k: Any, v: Any, given: Any = None) -> Any:
    """All the scores at once would be too large in float64."""
    groups = k.shape[2]
    masks = given.chunk(groups, 1) if mask == "bias" else [given] * groups
    parts = zip(*(x.chunk(groups, 2) for x in (q, k, v)), masks)
    return torch.cat([_in_torch(mask, torch, *part) for part in parts], 2)


def attention(
    dtype: str, q: Shape, keys: int, groups: int, mask: str = "none", grouping: str = "repeat"
) -> Case:
    batch, queries, heads, depth = q
    given = {
        "padding": [Input("bool", (batch, 1, 1, keys))],
        "bias": [Input(dtype, (1, heads, queries, keys))],
    }
    grouped = (groups, "groups", grouping) if groups < heads else ()
    return Case(
        named("attention", mask, dtype, q, keys, "keys", *grouped),
        [Input(dtype, q), *[Input(dtype, (batch, keys, groups, depth))] * 2, *given.get(mask, [])],
        partial(_in_tensorflow, mask, grouping),
        partial(_in_torch, mask),
        math.prod(q) * keys * (1 if mask in ("causal", "band", "window") else 2),
        reference=partial(_by_group, mask),
        cudnn=partial(_in_cudnn, mask) if dtype in HALVES else None,
    )


def _queries(d: Draw, dtype: str, queries: int, keys: int, heads: int, depth: int, passes: int = 1) -> Shape:
    width = passes * heads * depth
    return (
        d.to_multiply(dtype, 2 * queries * keys * width, 2 * (queries + keys) * width),
        queries,
        heads,
        depth,
    )


@draws(7)
def own_tokens(d: Draw) -> Case:
    mask = d.in_turn("none", "causal", "band", "padding", "bias", "window", "none")
    dtype = d.in_turn(*[d.pick(*HALVES)] * 6, F32)
    tokens = d.size(49, 144, 256) if mask == "bias" else d.size(128, 197, 512, 577, 1024, 1500, 2048)
    heads, depth = d.size(6, 8, 12, 16), d.size(32, 40, 64, 64, 72, 80, 96, 128)
    return attention(dtype, _queries(d, dtype, tokens, tokens, heads, depth), tokens, heads, mask)


@draws(1)
def other_tokens(d: Draw) -> Case:
    dtype, keys = d.pick(*HALVES), d.size(77, 256)
    return attention(dtype, _queries(d, dtype, d.size(1024, 4096), keys, 8, d.size(40, 80, 160)), keys, 8)


@draws(2)
def grouped(d: Draw) -> Case:
    dtype, tokens, groups = d.pick(*HALVES), d.size(512, 1000, 2048), d.pick(2, 4)
    q = _queries(d, dtype, tokens, tokens, groups * d.pick(4, 7), d.size(64, 128))
    return attention(dtype, q, tokens, groups, d.pick("causal", "band"), d.in_turn("repeat", "einsum"))


@draws(3)
def one_query(d: Draw) -> Case:
    dtype, keys, depth = d.pick(*HALVES), d.size(1000, 2048, 8192, 20000), d.size(64, 128)
    groups, heads, grouping, mask = d.in_turn(
        (16, 16, "repeat", "padding"), (8, 32, "repeat", "none"), (d.pick(1, 4), 16, "einsum", "none")
    )
    q = (d.to_move(dtype, 2 * keys * depth * groups), 1, heads, depth)
    return attention(dtype, q, keys, groups, mask, grouping)


@draws(3)
def backward(d: Draw) -> Case:
    dtype, tokens, heads = d.pick(*HALVES), d.size(197, 256, 512, 1024), d.size(8, 12, 16)
    q = _queries(d, dtype, tokens, tokens, heads, d.size(64, 80, 128), passes=3)
    return with_gradients(attention(dtype, q, tokens, heads, d.in_turn("none", "causal", "padding")), q, 3)
