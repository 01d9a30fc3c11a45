"""Running a model that makes audio on input of any length, one part at a time."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

import numpy as np
import torch

from stapes.audio.pauses import split_at_pauses
from stapes.audio.recording import Recording
from stapes.audio.samples import Samples, resampled


class Speech(np.ndarray[Any, np.dtype[np.float32]]):
    """Samples that a model made: a NumPy array, with a flag."""

    cut_off = False  # the model did not end by itself, and was stopped at decode.max_ratio

    @classmethod
    def of(cls, samples: Samples, cut_off: bool) -> "Speech":
        speech = samples.view(cls)
        speech.cut_off = cut_off
        return speech

    @classmethod
    def joined(cls, parts: Iterable["Speech"]) -> "Speech":
        parts = list(parts)
        samples = np.concatenate([np.zeros(0, np.float32), *parts])
        return cls.of(samples, any(part.cut_off for part in parts))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array or number."""
        return array[()] if array.ndim == 0 else np.asarray(array)


@torch.inference_mode()
def rendered(speaker: Any, inputs: Iterable[Any], voice: str) -> Iterator[Speech]:
    for given in inputs:
        audio, stopped = speaker.render(given, voice)
        yield Speech.of(audio.cpu().numpy(), cut_off=not stopped)


def converted(
    converter: Any, blocks: Iterable[Samples], voice: str, longest: float
) -> Iterator[Speech]:
    pieces = split_at_pauses(blocks, converter.sample_rate, longest)
    return rendered(converter, (torch.from_numpy(piece.samples) for piece in pieces), voice)


def denoised_recording(denoiser: Any, recording: Recording) -> Iterator[Samples]:
    """Each channel apart, as (samples, channels), at the recording's rate and of its length."""

    def clean(blocks: Iterable[Samples], channel: int) -> Iterator[Samples]:
        return denoised(denoiser, (block[:, channel] for block in blocks))

    noisy = resampled(recording.blocks(), recording.rate, denoiser.sample_rate)
    channels = map(clean, tee(noisy, recording.channels), range(recording.channels))
    cleaned = (np.stack(blocks, 1) for blocks in zip(*channels, strict=True))
    length = 0
    for block in resampled(cleaned, denoiser.sample_rate, recording.rate):
        block = block[: recording.length - length]  # there and back may round up, or down
        length += len(block)
        yield block
    yield np.zeros((recording.length - length, recording.channels), np.float32)


@torch.inference_mode()
def denoised(denoiser: Any, blocks: Iterable[Samples]) -> Iterator[Samples]:
    """What one pass over the whole would give."""

    def clean(samples: Samples) -> Samples:
        return denoiser(torch.from_numpy(samples)).cpu().numpy()

    reach, step = denoiser.reach, denoiser.block - 2 * denoiser.reach
    step = step if step >= reach else denoiser.block
    held, done = np.zeros(0, np.float32), 0  # the first `done` samples of `held` are only context
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= done + step + reach:
            yield clean(held[: done + step + reach])[done : done + step]
            dropped = max(0, done + step - reach)
            held, done = held[dropped:], done + step - dropped
    yield clean(held)[done:]
