"""The few ops of the cases, in each framework's own words. A framework is imported when it is asked for."""

from types import SimpleNamespace
from typing import Any


def _matmul(a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False) -> Any:
    return (a.mT if adjoint_a else a) @ (b.mT if adjoint_b else b)


def tensorflow_dialect() -> SimpleNamespace:
    import tensorflow as tf

    return SimpleNamespace(
        matmul=tf.matmul,
        einsum=tf.einsum,
        transpose=tf.transpose,
        reshape=tf.reshape,
        erf=tf.math.erf,
        rsqrt=tf.math.rsqrt,
        relu=tf.nn.relu,
        softmax=tf.nn.softmax,
        cast=tf.cast,
        widen=lambda x: tf.cast(x, tf.float32),
        mean=lambda x, axes: tf.reduce_mean(x, axes, keepdims=True),
    )


def jax_dialect() -> SimpleNamespace:
    import jax
    import jax.numpy as jnp

    return SimpleNamespace(
        matmul=_matmul,
        einsum=jnp.einsum,
        transpose=jnp.transpose,
        reshape=jnp.reshape,
        erf=jax.lax.erf,
        rsqrt=jax.lax.rsqrt,
        relu=jax.nn.relu,
        softmax=jax.nn.softmax,
        cast=jnp.astype,
        widen=lambda x: x.astype(jnp.float32),
        mean=lambda x, axes: jnp.mean(x, axes, keepdims=True),
    )


def torch_dialect() -> SimpleNamespace:
    import torch

    return SimpleNamespace(
        matmul=_matmul,
        einsum=torch.einsum,
        transpose=torch.permute,
        reshape=torch.reshape,
        erf=torch.erf,
        rsqrt=torch.rsqrt,
        relu=torch.relu,
        softmax=lambda x: torch.softmax(x, -1),
        cast=lambda x, dtype: x.to(dtype),
        widen=lambda x: x.to(torch.promote_types(x.dtype, torch.float32)),
        mean=lambda x, axes: x.mean(axes, keepdim=True),
    )
