"""BERT-base and DLRM as a PyTorch expert would train them: compiled, with each whole step one CUDA graph."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch._functorch.config
from torch import nn
from torch._inductor.compile_fx import compile_fx
from torch.nn import functional

from tools.benchmarks.torch_models import EncoderLayer
from tools.models.recipes import Input

Compiler = Callable[[nn.Module], nn.Module]
Step = Callable[[], torch.Tensor]

_DROPOUT = 0.1


class Tagger(nn.Module):
    def __init__(self, tokens: Input, tags: Input, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.words = nn.Embedding(tokens.vocabulary, width)
        self.positions = nn.Parameter(torch.randn(*tokens.shape, width))
        encoder = (EncoderLayer(width, heads, _DROPOUT) for _ in range(depth))
        head = nn.Linear(width, tags.vocabulary)
        self.body = nn.Sequential(nn.LayerNorm(width), nn.Dropout(_DROPOUT), *encoder, head)

    def forward(self, tokens: torch.Tensor, tags: torch.Tensor) -> torch.Tensor:
        logits = self.body(self.words(tokens) + self.positions)
        return functional.cross_entropy(logits.flatten(0, 1).float(), tags.flatten())


def _bert(inputs: Sequence[Input], batch: Sequence[torch.Tensor], small: bool, compiler: Compiler) -> Step:
    tokens, tags = (x.long() for x in batch)
    with tokens.device:
        model = compiler(Tagger(*inputs, *((2, 64, 2) if small else (12, 768, 12))))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True, capturable=tokens.is_cuda)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(tokens.device.type, torch.bfloat16, cache_enabled=False):
            loss = model(tokens, tags)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _perceptron(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))


class Recommender(nn.Module):
    """DLRM after its lookups."""

    def __init__(self, dense_count: int, table_count: int, width: int) -> None:
        super().__init__()
        below, beside = torch.tril_indices(table_count + 1, table_count + 1, -1)
        self.register_buffer("pairs", below * (table_count + 1) + beside)
        self.bottom = _perceptron(dense_count, 512, 256, width)
        self.top = _perceptron(width + len(below), 1024, 1024, 512, 256, 1)[:-1]

    def forward(self, counts: torch.Tensor, rows: torch.Tensor, clicked: torch.Tensor) -> torch.Tensor:
        bottom = self.bottom(counts)
        features = torch.cat([bottom[:, None], rows], 1)
        products = torch.bmm(features, features.mT).flatten(1)
        logits = self.top(torch.cat([bottom, products[:, self.pairs]], 1))
        return functional.binary_cross_entropy_with_logits(logits, clicked.float())


def _dlrm(inputs: Sequence[Input], batch: Sequence[torch.Tensor], small: bool, compiler: Compiler) -> Step:
    """All tables are one, so a step has one lookup and one update of rows, and no sparse tensor to sort."""
    counts, categories, clicked = batch
    row_count, table_count, width, rate = inputs[1].vocabulary, categories.shape[1], 64, 0.01
    with counts.device:
        tables = torch.empty(table_count * row_count, width).uniform_(-0.005, 0.005)
        starts = torch.arange(table_count) * row_count
        model = compiler(Recommender(counts.shape[1], table_count, width))
    optimizer = torch.optim.SGD(model.parameters(), rate, fused=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        places = categories + starts
        rows = functional.embedding(places, tables).requires_grad_()
        loss = model(counts, rows, clicked)
        loss.backward()
        optimizer.step()
        tables.index_add_(0, places.flatten(), rows.grad.flatten(0, 1), alpha=-rate)
        return loss.detach()

    return step


def tuned(
    name: str, inputs: Sequence[Input], arrays: Sequence[np.ndarray], small: bool, alone: Callable[[], Any]
) -> Step:
    """A step on `arrays` that returns its loss. Its weights are its own. A `small` one runs on the CPU."""
    torch.backends.cuda.matmul.allow_tf32 = True
    batch = [torch.from_numpy(x).to("cpu" if small else "cuda") for x in arrays]
    with (
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        contextlib.ExitStack() as turn,
    ):

        def inductor(module: Any, examples: Any) -> Any:
            """Compiling, the gradient too, is slow and needs no turn. The first run times kernels."""
            function = compile_fx(module, examples)
            turn.enter_context(alone())
            return function

        def compiler(model: nn.Module) -> Any:
            return torch.compile(model, dynamic=False, fullgraph=True, backend=inductor)

        step = (_bert if name.startswith("bert") else _dlrm)(inputs, batch, small, compiler)
        if small:
            step()
            return step
        return _recorded(step)


def _recorded(step: Step) -> Step:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay(keep: Step = step) -> torch.Tensor:
        """The graph reads tensors that only `step` keeps alive."""
        graph.replay()
        return loss

    return replay
