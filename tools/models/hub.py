"""Transformers as keras-hub writes them."""

from keras_hub import models

from tools.models.definition import SHARP_ATTENTION, Model
from tools.models.recipes import LENGTH, Input, Size

_VOCABULARY = 1000
_SMALL = {"num_layers": 2, "hidden_dim": 256, "intermediate_dim": 512, "vocabulary_size": _VOCABULARY}
_SIZES = (Size(1, 64), Size(3, 37))


def _text(prefix: str = "", length: int = LENGTH, vocabulary: int = _VOCABULARY) -> list[Input]:
    return [
        Input(f"{prefix}token_ids", "ids", (length,), "int32", vocabulary=vocabulary),
        Input(f"{prefix}padding_mask", "mask", (length,), "int32"),
    ]


def bert() -> Model:
    """BERT-base."""
    vocabulary = 30522
    network = models.BertBackbone(
        vocabulary, num_layers=12, num_heads=12, hidden_dim=768, intermediate_dim=3072
    )
    segments = Input("segment_ids", "ids", (LENGTH,), "int32", vocabulary=2)
    return Model(network, [*_text(vocabulary=vocabulary), segments], sizes=[Size(1, 128), Size(3, 37)])


def llama() -> Model:
    """With rotary positions and grouped heads."""
    return Model(
        models.LlamaBackbone(num_query_heads=8, num_key_value_heads=2, **_SMALL),
        _text(),
        _SIZES,
        gains=SHARP_ATTENTION,
    )


def vit() -> Model:
    image = Input("image", "image", (224, 224, 3))
    network = models.ViTBackbone(image.shape, 16, num_layers=2, num_heads=3, hidden_dim=192, mlp_dim=768)
    return Model(network, [image])


def gpt2() -> Model:
    return Model(models.GPT2Backbone(num_heads=4, **_SMALL), _text(), _SIZES, gains=SHARP_ATTENTION)


def t5() -> Model:
    inputs = _text("encoder_") + _text("decoder_", length=12)
    # T5 does not scale its scores, and starts with small queries instead.
    return Model(models.T5Backbone(num_heads=4, **_SMALL), inputs, _SIZES, gains={"query_projector": 1 / 8})


def whisper() -> Model:
    network = models.WhisperBackbone(num_heads=4, max_encoder_sequence_length=200, **_SMALL)
    return Model(
        network,
        [Input("encoder_features", "numbers", (200, 80)), *_text("decoder_")],
        _SIZES,
        gains=SHARP_ATTENTION,
    )
