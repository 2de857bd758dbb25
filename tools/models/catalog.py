"""The models by name. A model's library is imported only when it is built."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tools.models.definition import Model

BUILDERS = {
    "resnet50": "vision.resnet50",
    "resnext50": "vision.resnext50",
    "densenet121": "vision.densenet121",
    "inception_v3": "vision.inception_v3",
    "mobilenet_v2": "vision.mobilenet_v2",
    "nasnet_mobile": "vision.nasnet_mobile",
    "efficientnet_b0": "vision.efficientnet_b0",
    "convnext_tiny": "vision.convnext_tiny",
    "unet": "vision.unet",
    "yolo": "vision.yolo",
    "dlrm": "sequences.dlrm",
    "lstm": "sequences.lstm",
    "gru": "sequences.gru",
    "bert_base": "hub.bert",
    "gpt2": "huggingface.gpt2",
    "llama": "hub.llama",
    "t5": "huggingface.t5",
    "whisper": "huggingface.whisper",
    "vit": "hub.vit",
    "swin": "huggingface.swin",
    # The same architectures as other libraries spell them.
    "keras_transformer": "sequences.keras_transformer",
    "bert_huggingface": "huggingface.bert",
    "vit_huggingface": "huggingface.vit",
    "gpt2_keras_hub": "hub.gpt2",
    "t5_keras_hub": "hub.t5",
    "whisper_keras_hub": "hub.whisper",
    "bert_base_f16": "benchmarks.bert_base_f16",
    "resnet50_f16": "benchmarks.resnet50_f16",
    "distilbert_sst2": "huggingface.distilbert_sst2",
}
PRETRAINED = ("distilbert_sst2",)
"""Their weights cannot be drawn again, so their exports are as large as they are."""


def build(name: str) -> "Model":
    module, function = BUILDERS[name].split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)()
