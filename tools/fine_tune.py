"""Fine-tunes the pretrained DistilBERT through `fit`, in stock TensorFlow and on the bridge, and compares.

    python tools/fine_tune.py [--backend CPU] [--steps 50]

It needs tools/models/requirements.txt, and downloads the weights. The task is to tell praise from blame in
short generated sentences. It exits 1 unless each step is one cluster and the losses agree.
"""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
import tensorflow as tf
import tf_keras
import transformers
from absl import app, flags
from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

import tfbridge

_BACKEND = flags.DEFINE_string("backend", "CPU", "The bridge's backend.")
_STEPS = flags.DEFINE_integer("steps", 50, "How many steps to train.", lower_bound=1)

MODEL = "distilbert/distilbert-base-uncased"
BATCH, LENGTH, RATE = 4, 8, 2e-5
TOLERANCE = 1e-3
"""For each step's loss, which starts near 0.7."""

_SUBJECTS = ("the film", "this book", "our dinner", "the hotel", "her speech", "that game", "the music")
_VERBS = ("was", "seemed", "felt very")
_BLAME = ("awful", "dull", "a mess", "terrible", "boring", "poor")
_PRAISE = ("superb", "lovely", "a joy", "brilliant", "charming", "great")


def batches(steps: int) -> Any:
    phrases = [(word, label) for label, words in enumerate((_BLAME, _PRAISE)) for word in words]
    examples = list(itertools.product(_SUBJECTS, _VERBS, phrases))
    drawn = [examples[i] for i in np.random.default_rng(0).integers(len(examples), size=steps * BATCH)]
    texts = [f"{subject} {verb} {word}" for subject, verb, (word, _) in drawn]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    encoded = tokenizer(texts, padding="max_length", max_length=LENGTH, truncation=True)
    labels = [label for _, _, (_, label) in drawn]
    return tf.data.Dataset.from_tensor_slices((dict(encoded), labels)).batch(BATCH)


def pretrained() -> Any:
    """Without dropout: tf-keras draws it from stateful ops, whose numbers on the bridge are not stock's."""
    tf_keras.utils.set_random_seed(0)
    rates = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0)
    network = transformers.TFDistilBertForSequenceClassification(
        transformers.AutoConfig.from_pretrained(MODEL, **rates)
    )
    network.build_in_name_scope()
    checkpoint = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(MODEL, "model.safetensors"))
    _, loading = load_pytorch_state_dict_in_tf2_model(
        network, checkpoint, allow_missing_keys=True, output_loading_info=True
    )
    if lacking := [name for name in loading["missing_keys"] if "classifier" not in name]:
        raise ValueError(f"{MODEL} did not load: it lacks {lacking}.")
    return network


def losses(data: Any) -> np.ndarray:
    """One epoch is one step, so that the history holds each step's own loss."""
    network = pretrained()
    loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(tf_keras.optimizers.AdamW(RATE), loss, metrics=["accuracy"])
    return np.array(network.fit(data, epochs=len(data), steps_per_epoch=1, verbose=0).history["loss"])


def main(arguments: Sequence[str]) -> None:
    if len(arguments) > 1:
        raise app.UsageError(f"Unexpected arguments: {arguments[1:]}")
    data = batches(_STEPS.value)
    expected = losses(data)
    tfbridge.enable(backend=_BACKEND.value, offload="all")
    actual = losses(data)
    for step in sorted({*range(0, len(data), 10), len(data) - 1}):
        print(f"step {step + 1:3}: TensorFlow {expected[step]:.6f}, tfbridge {actual[step]:.6f}")
    stats, worst = tfbridge.stats(), np.abs(actual - expected).max()
    print(f"Largest difference: {worst:.1e}")
    print(f"Cluster runs: {stats.cluster_runs}, compiles: {stats.cluster_compiles}")
    print(f"Fallbacks: {stats.runtime_fallbacks}")
    sys.exit(not (worst <= TOLERANCE and stats.cluster_runs == len(data) and not stats.runtime_fallbacks))


if __name__ == "__main__":
    app.run(main)
