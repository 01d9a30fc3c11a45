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


@torch.inference_mode()
def transcribe_all(
    recogniser: Recogniser, utterances: Sequence[Utterance], title: str
) -> dict[str, str]:
    """Each utterance's text, in the given order, decoded in batches of similar length."""
    milliseconds = np.array([round(1000 * utterance.duration) for utterance in utterances])
    batches = sorted_batches(milliseconds, 1000 * BATCH_SECONDS)
    texts = dict.fromkeys((utterance.id for utterance in utterances), "")
    for indices in track(batches, len(batches), title):
        batch = [utterances[index] for index in indices]
        found = recogniser.transcribe([waveform_of(u, recogniser.sample_rate) for u in batch])
        texts.update(zip((utterance.id for utterance in batch), found, strict=True))
    return texts
