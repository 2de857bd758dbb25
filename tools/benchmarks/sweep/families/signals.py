"""Fourier transforms, alone and in a spectrogram."""

import math
from typing import Any

from tools.benchmarks.sweep.case import C64, F32, Case, Input, named
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(12)
def transform(d: Draw) -> Case:
    name = d.in_turn("fft", "ifft", "rfft", "irfft")
    rank = d.in_turn(1, 2, 3)
    lengths = tuple(d.size(*[(400, 512, 4096), (64, 224, 256), (16, 32, 48)][rank - 1]) for _ in range(rank))
    batch, dtype = (
        d.to_move(F32 if "r" in name else C64, 4 * math.prod(lengths)),
        F32 if name == "rfft" else C64,
    )
    shape = (batch, *lengths[:-1], lengths[-1] // 2 + 1 if name == "irfft" else lengths[-1])
    spelled, given = name + f"{rank}d" * (rank > 1), [lengths] * ("r" in name)

    def in_torch(torch: Any, x: Any) -> Any:
        return getattr(torch.fft, f"{name}n")(x, lengths)

    def by_axes(torch: Any, x: Any) -> Any:
        """cuFFT's answer is unspecified for a spectrum that no real signal has."""
        x = torch.fft.ifftn(x, lengths[:-1], tuple(range(1, rank))) if rank > 1 else x.clone()
        x.imag[..., 0] = 0
        if lengths[-1] % 2 == 0:
            x.imag[..., -1] = 0
        return torch.fft.irfft(x, lengths[-1])

    return Case(
        named(spelled, dtype, shape),
        [Input(dtype, shape)],
        lambda tf, x: getattr(tf.signal, spelled)(x, *given),
        in_torch,
        reference=by_axes if name == "irfft" else None,
    )


@draws(1)
def spectrogram(d: Draw) -> Case:
    frame, frames = 4 * d.size(128, 256), d.size(100, 400)
    shape = (d.to_move(F32, 5 * frame * frames), frame // 4 * (frames + 3))

    def in_torch(torch: Any, x: Any) -> Any:
        window = torch.hann_window(frame, dtype=x.dtype, device=x.device)
        return torch.fft.rfft(x.unfold(1, frame, frame // 4) * window).abs()

    return Case(
        named("spectrogram", F32, shape, "by", frame),
        [Input(F32, shape)],
        lambda tf, x: tf.abs(tf.signal.stft(x, frame, frame // 4)),
        in_torch,
    )


@draws(1)
def angle(d: Draw) -> Case:
    shape = (d.to_move(C64, 1.5 * 257), 257)
    return Case(
        named("angle", C64, shape),
        [Input(C64, shape)],
        lambda tf, x: tf.math.angle(x),
        lambda _, x: x.angle(),
    )
