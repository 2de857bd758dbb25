"""The models by name. A model's library is imported only when it is built."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tools.models.definition import LargeModel, Model, Step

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
    "dpn92": "dual_path.dpn92",
    "yolov5s": "yolov5.yolov5s",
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
    "resnet50_int8": "int8_vision.resnet50_int8",
    "distilbert_sst2": "huggingface.distilbert_sst2",
}
TIMED_ONLY = {
    "resnet50_any_size_f16": "benchmarks.resnet50_any_size_f16",
    "convnext_tiny_f16": "benchmarks.convnext_tiny_f16",
    "mobilenet_v2_f16": "benchmarks.mobilenet_v2_f16",
    "unet_f16": "benchmarks.unet_f16",
    "vit_b16_f16": "benchmarks.vit_b16_f16",
    "gpt2_prefill_f16": "benchmarks.gpt2_prefill_f16",
    "whisper_encoder_f16": "benchmarks.whisper_encoder_f16",
    "dlrm_f32": "large.dlrm",
    "llama_token_bf16": "large.llama_token",
}
"""The benchmarks' models that are not in the accuracy table."""
TIMED_STEPS = ("bert_base_bf16", "resnet50_f16", "resnet50_f32", "dlrm_f32")
LEARNING_STEP = "sorting"
PRETRAINED = ("distilbert_sst2",)
"""Their weights cannot be drawn again, so their exports are as large as they are."""


def build(name: str) -> "Model | LargeModel":
    module, function = (BUILDERS | TIMED_ONLY)[name].split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)()


def build_step(name: str, small: bool = False) -> "Step":
    """With `small`, at a size that a CPU trains in seconds."""
    return getattr(importlib.import_module(f"{__package__}.steps"), name)(small)
