"""Running a recogniser over audio."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stapes.audio.reading import read_audio, resample
from stapes.batching.buckets import sorted_batches
from stapes.console import track
from stapes.corpus.manifest import Utterance
from stapes.nn.recogniser import Recogniser

BATCH_SECONDS = 200


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_waveform(path: Path, rate: int, start: float = 0, duration: float | None = None) -> Tensor:
    return torch.from_numpy(resample(*read_audio(path, start, duration), rate))


def waveform_of(utterance: Utterance, rate: int) -> Tensor:
    return read_waveform(Path(utterance.audio), rate, utterance.start, utterance.duration)


def batches_of(utterances: Sequence[Utterance]) -> list[list[Utterance]]:
    """Of similar length."""
    milliseconds = np.array([round(1000 * utterance.duration) for utterance in utterances])
    batches = sorted_batches(milliseconds, 1000 * BATCH_SECONDS)
    return [[utterances[index] for index in indices] for indices in batches]


@torch.inference_mode()
def transcribe_batches(
    recogniser: Recogniser, batches: Sequence[Sequence[Utterance]], title: str
) -> dict[str, str]:
    texts: dict[str, str] = {}
    for batch in track(batches, len(batches), title):
        found = recogniser.transcribe([waveform_of(u, recogniser.sample_rate) for u in batch])
        texts.update(zip((utterance.id for utterance in batch), found, strict=True))
    return texts
