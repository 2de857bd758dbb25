"""BERT-base and ResNet-50 as a PyTorch expert would serve them: frozen, compiled and replayed as a graph."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch._inductor.config
from torch import nn
from torch._inductor.compile_fx import compile_fx
from torch.nn import functional


class EncoderLayer(nn.Module):
    def __init__(self, width: int = 768, heads: int = 12, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        context = functional.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout.p)
        x = self.first_norm(x + self.dropout(self.out(context.transpose(1, 2).flatten(2))))
        return self.second_norm(x + self.dropout(self.feed(x)))


def _convolution(channels: int, features: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, features, size, stride, size // 2), nn.BatchNorm2d(features))


class Bottleneck(nn.Module):
    """Strided in its first convolution, as Keras's is."""

    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.skip = nn.Identity() if channels == 4 * width else _convolution(channels, 4 * width, 1, stride)
        first, second = _convolution(channels, width, 1, stride), _convolution(width, width, 3)
        self.body = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), _convolution(width, 4 * width, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def _resnet50() -> nn.Module:
    layers, channels = [_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for number in range(count):
            layers.append(Bottleneck(channels, width, 2 if number == 0 and width > 64 else 1))
            channels = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000), nn.Softmax(-1)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


def tuned(name: str, batch: np.ndarray, alone: Callable[[], Any]) -> Callable[[], Any]:
    """A replay of the model on `batch`. Its weights are its own random ones."""
    x = torch.from_numpy(batch).cuda()
    if name.startswith("resnet"):
        model, x = _resnet50(), x.permute(0, 3, 1, 2)
    else:
        model = nn.Sequential(*(EncoderLayer() for _ in range(12)))
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True), contextlib.ExitStack() as turn:

        def inductor(module: Any, examples: Any) -> Any:
            """Compiling is slow and needs no turn. The first run, which follows, times kernels."""
            function = compile_fx(module, examples)
            turn.enter_context(alone())
            return function

        compiled = torch.compile(model.cuda().half().eval(), dynamic=False, backend=inductor)
        graph = torch.cuda.CUDAGraph()
        for _ in range(3):
            compiled(x)
        with torch.cuda.graph(graph):
            result = compiled(x)

    def replay() -> Any:
        graph.replay()
        return result, compiled, x

    return replay
