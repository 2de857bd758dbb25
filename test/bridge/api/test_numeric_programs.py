"""Programs on sound, images, matrices and complex numbers, each of which must be one cluster."""

import keras
import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, c64, draw, f32, f64
from test.support.oracle import check, tf
from test.support.recordings import flatten

layers = keras.layers


def check_program(program, *inputs, variables=()):
    """Through the plugin and as a bundle. Every run starts from the same `variables`."""
    tensors, saved = list(map(tf.constant, draw(inputs))), [x.numpy() for x in variables]

    def from_the_start(function):
        def run(*tensors):
            results = function(*tensors)
            for variable, value in zip(variables, saved):
                variable.assign(value)
            return results

        return run

    traced = tf.function(program, autograph=False)
    report = tfbridge.explain(traced, *tensors)
    assert (len(report.clusters), report.fallbacks) == (1, []), report
    with counted(cluster_runs=1):
        results = from_the_start(tfbridge.function(traced, **ON_CPU))(*tensors)
    for actual, expected in zip(flatten(results), flatten(from_the_start(traced)(*tensors)), strict=True):
        assert_close(actual, expected)
    check(traced, *inputs, reference=from_the_start(traced))


def test_a_log_mel_and_mfcc_front_end_with_its_model():
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input([8, 13]),
            layers.Conv1D(6, 3, activation="relu"),
            layers.GlobalMaxPool1D(),
            layers.Dense(4),
        ]
    )

    def program(sound):
        power = tf.abs(tf.signal.stft(sound, 400, 160)) ** 2
        log_mel = tf.math.log(power @ tf.signal.linear_to_mel_weight_matrix(20, 257, 16000) + 1e-6)
        coefficients = tf.signal.mfccs_from_log_mel_spectrograms(log_mel)[..., :13]
        return log_mel, coefficients, model(coefficients)

    check_program(program, f32[2, 1600])


def test_a_masked_inverse_stft():
    def program(sound, mask):
        spectrum = tf.signal.stft(sound, 64, 16)
        masked = tf.complex(tf.abs(spectrum) * tf.sigmoid(mask), 0.0) * tf.exp(
            tf.complex(0.0, tf.math.angle(spectrum))
        )
        return tf.signal.inverse_stft(masked, 64, 16, window_fn=tf.signal.inverse_stft_window_fn(16))

    check_program(program, f32[2, 256], f32[13, 33])


def test_every_method_of_resize():
    methods = [value for name, value in vars(tf.image.ResizeMethod).items() if name.isupper()]
    assert len(methods) == 8

    def program(images):
        return [
            tf.image.resize(images, [5, 13], method, antialias=flag)
            for method in methods
            for flag in (False, True)
        ]

    check_program(program, f32[2, 12, 9, 3])


AUGMENTATIONS = {
    "AutoContrast": (),
    "CenterCrop": (5, 6),
    "Equalization": (),
    "RandomBrightness": (0.3,),
    "RandomColorDegeneration": (0.5,),
    "RandomColorJitter": ((0, 255), 0.2, 0.2, 0.2, 0.2),
    "RandomContrast": (0.4,),
    "RandomCrop": (5, 6),
    "RandomElasticTransform": (1.0, 0.5),
    "RandomErasing": (),
    "RandomFlip": (),
    "RandomGaussianBlur": (),
    "RandomGrayscale": (),
    "RandomHue": (0.3,),
    "RandomInvert": (),
    "RandomPerspective": (1.0, 0.3),
    "RandomPosterization": (4,),
    "RandomRotation": (0.2,),
    "RandomSaturation": (0.4,),
    "RandomSharpness": (0.7,),
    "RandomShear": (0.2, 0.2),
    "RandomTranslation": (0.2, 0.2),
    "RandomZoom": (0.3,),
    "Resizing": (5, 11, "bicubic"),
    "Solarization": (0.1, 0.4),
    "MixUp": (),
    "CutMix": (),
    "RandAugment": ((0, 255), 1),
    "AugMix": ((0, 255), 1, 1),
}


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_layer(name, monkeypatch):
    # Keras unrolls a loop over the bins, which makes over 20,000 nodes of 256.
    monkeypatch.setattr(layers.Equalization.__init__, "__defaults__", ((0, 255), 4, None))
    keras.utils.set_random_seed(0)
    layer, images = (
        getattr(layers, name)(*AUGMENTATIONS[name]),
        np.random.default_rng(0).uniform(0, 255, (3, 8, 9, 3)),
    )
    layer(images := np.float32(images))
    check_program(lambda images: layer(images, training=True), images, variables=layer.variables)


def test_equalization_with_all_of_its_256_bins():
    layer, images = layers.Equalization(), np.float32(np.random.default_rng(0).beta(2, 5, (2, 9, 8, 1)) * 255)
    expected = layer(images, training=True)
    with counted(cluster_runs=1):
        actual = tfbridge.function(lambda x: layer(x, training=True), **ON_CPU)(images)
    assert_close(actual, expected)


def test_a_gaussian_process_with_its_gradients():
    def program(x, y, new, logs):
        def kernel(a, b):
            distances = tf.reduce_sum(((a[:, None] - b) / tf.exp(logs[0])) ** 2, -1)
            return tf.exp(logs[1] - distances / 2)

        with tf.GradientTape() as tape:
            tape.watch([logs, x])
            covariance = kernel(x, x) + tf.exp(logs[2]) * tf.eye(12, dtype=x.dtype)
            factor = tf.linalg.cholesky(covariance)
            weights = tf.linalg.cholesky_solve(factor, y)
            loss = tf.reduce_sum(y * weights) / 2 + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor)))
            by_elimination = (
                tf.reduce_sum(y * tf.linalg.solve(covariance, y)) + tf.linalg.slogdet(covariance)[1]
            )
            total = loss + by_elimination + tf.linalg.logdet(covariance)
        across = kernel(x, new)
        explained = tf.reduce_sum(tf.linalg.triangular_solve(factor, across) ** 2, 0)
        return loss, tape.gradient(total, [logs, x]), tf.matmul(across, weights, transpose_a=True), explained

    check_program(program, f64[12, 2], f64[12, 1], f64[5, 2], np.float64([0.2, 0.1, -1]))


def test_a_complex_states_evolution():
    def program(state, mixing, potential):
        energies, basis = tf.linalg.eigh(mixing + tf.linalg.adjoint(mixing))
        step = basis * tf.exp(-0.1j * energies) @ tf.linalg.adjoint(basis)
        kinetic = tf.exp(tf.complex(0.0, -0.05 * tf.range(8.0) ** 2))
        for _ in range(3):
            state = tf.signal.ifft(kinetic * tf.signal.fft(state * tf.exp(tf.complex(0.0, potential))))
            state = state @ step
            state /= tf.norm(state, axis=-1, keepdims=True)
        return state, tf.norm(state), tf.abs(state) ** 2

    check_program(program, c64[3, 8], c64[8, 8], f32[8])
