"""Each expansion is held to the formula that the fused op stands for."""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

import tfbridge
from test.support.graphs import check_rewrite, rewritten, run
from test.support.numbers import assert_close, draw, f32
from tfbridge.bridge.graph.nodes import to_value

nn = tf.nn
ACTIVATIONS = {
    "Relu": nn.relu,
    "Relu6": nn.relu6,
    "Elu": nn.elu,
    "LeakyRelu": lambda x: nn.leaky_relu(x, 0.3),
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluExact": nn.gelu,
    "GeluApproximate": lambda x: nn.gelu(x, approximate=True),
    "_MklSwish": nn.silu,
    "_FusedHardSwish": lambda x: x * nn.relu6(x + 3) / 6,
}
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def fused(op, **arguments):
    definition = op_def_registry.get(op)
    inferred = {name for x in definition.input_arg for name in (x.type_attr, x.number_attr, x.type_list_attr)}
    for attr in definition.attr:
        if attr.HasField("default_value") and attr.name not in inferred:
            arguments.setdefault(attr.name, to_value(attr.default_value))
    result = op_def_library.apply_op(op, name=op.lstrip("_"), **arguments)
    return result[0] if isinstance(result, list | tuple) else result


def standardized(x, axes):
    mean, variance = nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 0.01)


def check_pairs(build, *inputs):
    """`build` yields pairs of a fused op and the ordinary ops that it stands for."""
    arrays = draw(inputs)
    with tf.Graph().as_default() as graph:
        placeholders = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in arrays]
        fused_ops, formulas = zip(*build(*placeholders))
    result = rewritten(graph, fused_ops, {"strict": True})
    before = tfbridge.stats().cluster_runs
    values = run(result.graph_def, fused_ops + formulas, dict(zip(placeholders, arrays)))
    assert tfbridge.stats().cluster_runs == before + 1
    for actual, expected in zip(values, values[len(formulas) :]):
        assert_close(actual, expected)


def test_products():
    def build(x, bias, scale):
        for name, activation in ACTIVATIONS.items():
            attrs = {"fused_ops": ["BiasAdd", name], "transpose_b": True, "leakyrelu_alpha": 0.3}
            yield (
                fused("_FusedMatMul", a=x, b=x, args=[bias], **attrs),
                activation(x @ tf.transpose(x) + bias),
            )
        yield (
            fused("_FusedMatMul", a=x, b=x, args=[bias[None], x], fused_ops=["BiasAdd", "Add"]),
            x @ x + bias + x,
        )
        scores = fused(
            "_MklFusedBatchMatMulV2", x=x, y=x, args=[scale, x], fused_ops=["Mul", "Add"], adj_x=True
        )
        yield scores, tf.transpose(x) @ x * scale + x

    check_pairs(build, f32[4, 4], f32[4], f32[()])


def test_convolutions():
    def build(x, kernel, a, b):
        def conv(*args, **attrs):
            return fused(
                "_FusedConv2D",
                input=x,
                filter=kernel,
                args=args,
                host_args=[],
                num_args=len(args),
                **WINDOW,
                **attrs,
            )

        plain = nn.conv2d(x, kernel, **WINDOW)
        yield conv(a, x, fused_ops=["BiasAdd", "Add", "Relu"]), nn.relu(plain + a + x)
        normalized = nn.batch_normalization(plain, b, a * a, b, a, 0.01)
        yield conv(a, b, b, a * a, fused_ops=["FusedBatchNorm", "Relu6"], epsilon=0.01), nn.relu6(normalized)
        thin, bias = kernel[..., :1], {"args": [a], "fused_ops": ["BiasAdd"]}
        yield (
            fused("_FusedDepthwiseConv2dNative", input=x, filter=thin, **WINDOW, **bias),
            nn.depthwise_conv2d(x, thin, **WINDOW) + a,
        )
        volume = {"strides": [1] * 5, "padding": "SAME"}
        yield fused("_FusedConv3D", input=x[None], filter=kernel[None], **volume, **bias), (plain + a)[None]

    check_pairs(build, f32[2, 5, 5, 3], f32[2, 2, 3, 3], f32[3], f32[3])


def test_normalizations_and_activations():
    def build(x, a, b):
        yield fused("_MklLayerNorm", x=x, scale=a, offset=b, epsilon=0.01), standardized(x, [3]) * a + b
        common = {"x": x, "gamma": a, "beta": b, "epsilon": 0.01}
        last = fused("_MklFusedInstanceNorm", reduction_axes=[1, 2], fused_ops=["Relu"], **common)
        yield last, nn.relu(standardized(x, [1, 2]) * a + b)
        first = fused("_MklFusedInstanceNorm", reduction_axes=[2, 3], **common)
        yield first, standardized(x, [2, 3]) * a[:, None, None] + b[:, None, None]
        statistics = {
            "scale": a,
            "offset": b,
            "mean": b,
            "variance": a * a,
            "is_training": False,
            "epsilon": 0.01,
        }
        norm = fused("_FusedBatchNormEx", x=x, side_input=[x], activation_mode="Relu", **statistics)
        yield norm, nn.relu(nn.batch_normalization(x, b, a * a, b, a, 0.01) + x)
        yield fused("_MklSwish", features=x), nn.silu(x)
        yield fused("_MklFusedMish", features=x), x * tf.tanh(nn.softplus(x))
        yield fused("_UnaryOpsComposition", x=x, op_names=["Exp", "Inv", "Tanh"]), tf.tanh(1 / tf.exp(x))

    check_pairs(build, f32[2, 4, 5, 4], f32[4], f32[4])


def test_a_fused_op_that_no_cluster_takes_stays_fused():
    def build(x):
        return fused("_UnaryOpsComposition", x=x, op_names=["Exp", "Tanh"])

    options = {"offload": "profitable"}
    result = check_rewrite(build, f32[()], clusters=0, left=["_UnaryOpsComposition"], options=options)
    assert "cannot pay" in result.fallbacks[0].reason


def test_an_unknown_fusion_stays():
    with tf.Graph().as_default() as graph:
        x = tf.constant(np.eye(2, dtype="float32"))
        y = fused("_FusedMatMul", a=x, b=x, args=[x], fused_ops=["Novelty"])
    assert [each.op for each in rewritten(graph, y).fallbacks] == ["_FusedMatMul"]


def test_a_sum_that_grappler_keeps_in_a_temporary_variable_is_an_add_n():
    def build(x, y):
        variable = tf.raw_ops.TemporaryVariable(shape=[3], dtype=x.dtype, var_name="sum")
        start = tf.raw_ops.Assign(ref=variable, value=tf.zeros_like(x))
        # Without the lock, stock TensorFlow can lose a term.
        adds = [tf.raw_ops.AssignAdd(ref=start, value=z * z, use_locking=True) for z in (x, y, x + y)]
        with tf.control_dependencies(adds):
            return tf.raw_ops.DestroyTemporaryVariable(ref=start, var_name="sum") * x

    check_rewrite(build, f32[3], f32[3])
