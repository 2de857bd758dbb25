"""Transformers as Hugging Face's library writes them, on tf-keras."""

from collections.abc import Sequence
from typing import Any

import huggingface_hub
import safetensors.numpy
import transformers
from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

from tools.models.definition import BATCHES, SHARP_ATTENTION, Model
from tools.models.recipes import LENGTH, Input, Size

_VOCABULARY = 1000
_SIZES = (Size(1, 64), Size(3, 37))
_TEXT = (
    Input("input_ids", "ids", (LENGTH,), "int32", vocabulary=_VOCABULARY),
    Input("attention_mask", "mask", (LENGTH,), "int32"),
)
_PIXELS = (Input("pixel_values", "planar_image", (3, 224, 224)),)
_ENCODER = {"num_hidden_layers": 2, "num_attention_heads": 3, "hidden_size": 192, "intermediate_size": 768}

_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_REVIEWS = {
    "A warm, funny story that I would gladly watch again.": "POSITIVE",
    "The plot makes no sense and the acting is worse.": "NEGATIVE",
    "Superb.": "POSITIVE",
    "I kept looking at my watch, hoping that it would soon be over.": "NEGATIVE",
}


def _model(network: Any, inputs: Sequence[Input], sizes: Sequence[Size] = BATCHES, **options: Any) -> Model:
    network.build_in_name_scope()
    return Model(network, inputs, sizes, select=lambda outputs: outputs[0], **options)


def gpt2() -> Model:
    config = transformers.GPT2Config(_VOCABULARY, n_layer=2, n_head=4, n_embd=256)
    return _model(transformers.TFGPT2LMHeadModel(config), _TEXT, _SIZES, gains=SHARP_ATTENTION)


def t5() -> Model:
    config = transformers.T5Config(_VOCABULARY, num_layers=2, num_heads=4, d_model=256, d_kv=64, d_ff=512)
    inputs = [*_TEXT, Input("decoder_input_ids", "ids", (12,), "int32", vocabulary=_VOCABULARY)]
    # T5 does not scale its scores, and starts with small queries instead.
    return _model(transformers.TFT5ForConditionalGeneration(config), inputs, _SIZES, gains={"/q/": 1 / 8})


def whisper() -> Model:
    halves = {"layers": 2, "attention_heads": 4, "ffn_dim": 512}
    config = transformers.WhisperConfig(
        _VOCABULARY,
        d_model=256,
        max_source_positions=100,
        pad_token_id=0,
        **{f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in halves.items()},
    )
    inputs = [
        Input("input_features", "numbers", (80, 200)),
        Input("decoder_input_ids", "ids", (LENGTH,), "int32", vocabulary=_VOCABULARY),
    ]
    return _model(transformers.TFWhisperForConditionalGeneration(config), inputs, _SIZES)


def swin() -> Model:
    """Swin-T's first two stages."""
    config = transformers.SwinConfig(depths=[2, 2], num_heads=[3, 6], num_labels=100)
    return _model(transformers.TFSwinForImageClassification(config), _PIXELS)


def bert() -> Model:
    return _model(
        transformers.TFBertModel(transformers.BertConfig(_VOCABULARY, **_ENCODER)),
        _TEXT,
        _SIZES,
        gains=SHARP_ATTENTION,
    )


def vit() -> Model:
    config = transformers.ViTConfig(num_labels=100, **_ENCODER)
    return _model(transformers.TFViTForImageClassification(config), _PIXELS)


def load_published(network: Any, name: str) -> None:
    """The library's own `from_pretrained` cannot read a safetensors checkpoint into a TensorFlow model."""
    checkpoint = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    _, loading = load_pytorch_state_dict_in_tf2_model(network, checkpoint, False, output_loading_info=True)
    if loading["missing_keys"]:
        raise ValueError(f"{name} did not load: it lacks {loading['missing_keys']}.")


def distilbert_sst2() -> Model:
    """With its published weights, which are downloaded."""
    config = transformers.AutoConfig.from_pretrained(_SST2)
    encoded = transformers.AutoTokenizer.from_pretrained(_SST2)(list(_REVIEWS), padding=True)
    inputs = [Input(name, "rows", (len(rows[0]),), "int32", rows=rows) for name, rows in encoded.items()]
    network = transformers.TFDistilBertForSequenceClassification(config)
    model = _model(network, inputs, [Size(1), Size(len(_REVIEWS))], pretrained=True)
    load_published(network, _SST2)
    [logits] = model(*model.draw_inputs(model.sizes[-1]))
    labels = [config.id2label[best] for best in logits.numpy().argmax(1)]
    if labels != list(_REVIEWS.values()):
        raise ValueError(f"{_SST2} did not load: it answers {labels}.")
    return model
