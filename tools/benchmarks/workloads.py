"""The whole models that are timed, at which sizes, and their export."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.models import catalog, tasks


class Workload(NamedTuple):
    name: str
    batch: int
    length: int | None = None
    host_arrays: bool = False
    """Whether a call from host to host is timed too."""
    in_torch: bool = False

    @property
    def test(self) -> str:
        return f"{self.name} {self.batch}" + (f"x{self.length}" if self.length else "")


WORKLOADS = [
    Workload("bert_base_f16", 1, 128, host_arrays=True),
    Workload("bert_base_f16", 64, 384, host_arrays=True, in_torch=True),
    Workload("resnet50_f16", 1, host_arrays=True),
    Workload("resnet50_f16", 64, host_arrays=True, in_torch=True),
    Workload("resnet50_int8", 64),
    Workload("convnext_tiny_f16", 64),
    Workload("mobilenet_v2_f16", 128),
    Workload("unet_f16", 8),
    Workload("vit_b16_f16", 64),
    Workload("gpt2_prefill_f16", 8),
    Workload("whisper_encoder_f16", 16),
    Workload("dpn92", 32),
    Workload("yolov5s", 16),
    # The largest come last, when the others have given their memory back.
    Workload("llama_token_bf16", 8),
    Workload("dlrm_f32", 8192),
]


def export(directory: Path, works: Iterable[Workload]) -> None:
    from tools.models import exporting, large_exporting
    from tools.models.definition import LargeModel

    for name in dict.fromkeys(work.name for work in works):
        tasks.forget_earlier_models()
        model = catalog.build(name)
        if isinstance(model, LargeModel):
            large_exporting.export_large(model, directory / name)
        else:
            exporting.export(model, directory / name)
