"""A training step is one cluster, compiles once, and follows stock TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

import tfbridge
from test.support.bridge import ON_CPU, counted

STEPS, BATCH = 4, 4
_random = np.random.default_rng(0)
IDS = _random.integers(0, 20, [STEPS * BATCH, 3]).astype("i")
Y = _random.normal(size=[STEPS * BATCH, 2]).astype("f")
_SCHEDULES = optimizers.schedules
_PLAIN = "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lamb Lion Muon Nadam RMSprop SGD"
OPTIMIZERS = {name: getattr(optimizers, name) for name in _PLAIN.split()} | {
    "clipvalue, decay": lambda: optimizers.SGD(momentum=0.9, nesterov=True, clipvalue=0.1, weight_decay=0.1),
    "clipnorm, warm-up": lambda: optimizers.SGD(
        _SCHEDULES.CosineDecay(0.01, 3, warmup_target=0.1, warmup_steps=2), clipnorm=0.5
    ),
    "global norm, EMA": lambda: optimizers.Adam(
        _SCHEDULES.ExponentialDecay(0.01, 2, 0.5),
        global_clipnorm=0.5,
        use_ema=True,
        ema_overwrite_frequency=2,
    ),
    "accumulation": lambda: optimizers.Adam(gradient_accumulation_steps=2),
}


def embedded():
    return keras.Sequential(
        [keras.Input([3], dtype="int32"), layers.Embedding(20, 2), layers.GlobalAveragePooling1D()]
    )


def normalized():
    hidden = [layers.Dense(4, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.3)]
    return keras.Sequential([keras.Input([3]), *hidden, layers.Dense(2)])


def dense():
    return keras.Sequential([keras.Input([3]), layers.Dense(2)])


def with_lora():
    model = dense()
    model.layers[0].enable_lora(1)
    return model


def fit(model, optimizer):
    model.compile(optimizer, "mse", metrics=["mae", keras.metrics.RootMeanSquaredError()])
    # The batch size is unknown to the graph, as with most data sets.
    data = tf.data.Dataset.from_tensor_slices((IDS, Y)).batch(BATCH)
    return model.fit(data, verbose=0, shuffle=False).history


def tape_step(model, optimizer):
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.cast(model(x, training=True), tf.float32) - y) ** 2)
            scaled = optimizer.scale_loss(loss) if hasattr(optimizer, "scale_loss") else loss
        weights = [weight.value for weight in model.trainable_weights] if is_v1 else model.trainable_weights
        optimizer.apply_gradients(list(zip(tape.gradient(scaled, weights), weights)))
        return loss

    is_v1 = isinstance(optimizer, tf.compat.v1.train.Optimizer)
    return step


def loop(model, optimizer, wrap=tf.function):
    step = (wrap if tfbridge.is_enabled() else tf.function)(tape_step(model, optimizer))
    return [step(x, y).numpy() for x, y in zip(np.split(IDS, STEPS), np.split(Y, STEPS))]


def loop_for_xla(model, optimizer):
    return loop(model, optimizer, lambda step: tf.function(step, jit_compile=True))


def bridged_loop(model, optimizer):
    return loop(model, optimizer, lambda step: tfbridge.function(step, **ON_CPU))


def check(train, make_model, make_optimizer, rtol=1e-4):
    outcomes = []
    for bridged in (False, True):
        keras.utils.set_random_seed(1)
        model, optimizer = make_model(), make_optimizer()
        if isinstance(optimizer, optimizers.Optimizer):
            optimizer.build(model.trainable_weights)
        if bridged:
            tfbridge.enable(**ON_CPU)
        with counted(cluster_runs=STEPS * bridged) as added:
            losses = train(model, optimizer)
        assert added.cluster_compiles <= 1
        outcomes.append(
            [losses, model.get_weights(), [v.numpy() for v in getattr(optimizer, "_variables", ())]]
        )
    for expected, actual in zip(*map(tf.nest.flatten, outcomes), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol * np.abs(expected).max() / 10)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_through_fit(name):
    check(fit, dense, OPTIMIZERS[name])


@pytest.mark.parametrize("train", [fit, loop])
@pytest.mark.parametrize(
    ("make_model", "name"),
    [(normalized, "global norm, EMA"), (embedded, "SGD"), (embedded, "Adam"), (with_lora, "AdamW")],
)
def test_layers_with_state(train, make_model, name):
    check(train, make_model, OPTIMIZERS[name])


@pytest.mark.parametrize(
    ("train", "make_model"), [(fit, embedded), (loop, dense), (loop_for_xla, dense), (bridged_loop, dense)]
)
def test_loss_scaling_skips_steps_and_grows(train, make_model):
    def make_half_model():
        keras.config.set_dtype_policy("mixed_float16")
        try:
            return make_model()
        finally:
            keras.config.set_dtype_policy("float32")

    def make_optimizer():
        scale = 2.0**19 if make_model is embedded else 2.0**10
        return optimizers.LossScaleOptimizer(optimizers.AdamW(), scale, dynamic_growth_steps=1)

    check(train, make_half_model, make_optimizer, rtol=1e-2)


@pytest.mark.parametrize(
    ("make_model", "make_optimizer"),
    [
        (dense, tf.compat.v1.train.AdamOptimizer),
        (dense, lambda: tf.compat.v1.train.MomentumOptimizer(0.01, 0.9, use_locking=True)),
        (dense, lambda: tf.compat.v1.train.RMSPropOptimizer(0.01)),
        (embedded, tf.compat.v1.train.AdamOptimizer),
        (embedded, lambda: tf.compat.v1.train.GradientDescentOptimizer(0.1)),
    ],
)
def test_optimizers_of_tensorflow_1(make_model, make_optimizer):
    check(loop, make_model, make_optimizer)


def test_explain_takes_a_step_and_changes_no_variable():
    model, optimizer = normalized(), optimizers.LossScaleOptimizer(OPTIMIZERS["global norm, EMA"]())
    optimizer.build(model.trainable_weights)
    before = [v.numpy() for v in (*model.variables, *optimizer.variables)]
    report = tfbridge.explain(tape_step(model, optimizer), IDS, Y)
    assert (len(report.clusters), report.fallbacks, report.notes) == (1, [], [])
    for variable, value in zip((*model.variables, *optimizer.variables), before):
        np.testing.assert_array_equal(variable.numpy(), value)


def test_a_transformer_with_a_mask_and_dropout_fuses_its_attention_gradients():
    half = {"dtype": "mixed_bfloat16"}
    x, mask = keras.Input([128, 128]), keras.Input([128, 128], dtype="bool")
    y = layers.Dense(128, **half)(x)
    attended = layers.MultiHeadAttention(2, 64, dropout=0.1, **half)(y, y, attention_mask=mask)
    model = keras.Model([x, mask], layers.Dense(2, **half)(layers.LayerNormalization(**half)(y + attended)))
    optimizer = optimizers.AdamW()
    optimizer.build(model.trainable_weights)
    inputs = [tf.TensorSpec([4, 128, 128]), tf.TensorSpec([4, 128, 128], tf.bool)]
    report = tfbridge.explain(tape_step(model, optimizer), inputs, tf.TensorSpec([4, 128, 2]))
    assert (len(report.clusters), report.fallbacks) == (1, [])
    assert "attention gradient" in str(report), str(report)


def test_a_condition_that_keeps_a_function_with_xla_says_why():
    table = tf.Variable(tf.zeros([4, 2]))

    @tf.function(jit_compile=True)
    def step(x):
        row = tf.IndexedSlices(x, tf.constant([1]))
        return tf.cond(x[0, 0] > 0, lambda: table.scatter_mul(row)[0], lambda: x[0])

    (fallback,) = tfbridge.explain(tf.function(lambda x: step(x)), tf.ones([1, 2])).fallbacks
    assert "it writes variables, and" in fallback.reason and "ResourceScatterMul" in fallback.reason
