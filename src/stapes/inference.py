"""Running a recogniser over audio."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.archive import read_foreign
from stapes.audio.cmvn import moments_by_owner
from stapes.audio.reading import read_audio, read_clip, resample
from stapes.batching.buckets import sorted_batches
from stapes.console import track
from stapes.corpus.manifest import Utterance
from stapes.recognition.recogniser import Recogniser

BATCH_SECONDS = 200

Nbest = list[tuple[str, float]]  # texts and their scores, best first


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_waveform(path: Path, rate: int) -> Tensor:
    return torch.from_numpy(resample(*read_audio(path), rate))


def input_of(utterance: Utterance, rate: int) -> Tensor:
    """Its waveform, or its features (frames, bins) if the corpus gave those."""
    if utterance.matrix is not None:
        return torch.tensor(read_foreign(utterance.audio, utterance.matrix), dtype=torch.float32)
    return torch.from_numpy(resample(*read_clip(utterance.clip), rate))


def batches_of(utterances: Sequence[Utterance]) -> list[list[Utterance]]:
    """Of similar length."""
    milliseconds = np.array([round(1000 * utterance.duration) for utterance in utterances])
    batches = sorted_batches(milliseconds, 1000 * BATCH_SECONDS)
    return [[utterances[index] for index in indices] for indices in batches]


@torch.inference_mode()
def transcribe_batches(
    recognisers: Mapping[str, Recogniser],
    batches: Sequence[Sequence[Utterance]],
    everyone: Sequence[Utterance],
    title: str,
) -> dict[str, dict[str, Nbest]]:
    """For each utterance, what each of one model's recognisers finds.

    `everyone` is the whole set, over which a speaker's statistics are gathered.
    """
    first = next(iter(recognisers.values()))
    device = next(first.parameters()).device

    def features_of(utterance: Utterance) -> Tensor:
        given = input_of(utterance, first.sample_rate).to(device)
        return given if given.dim() == 2 else first.features([given])[0][0]

    speakers = {}
    if first.per_speaker:
        needed = {utterance.speaker for batch in batches for utterance in batch}
        owned = ((u.speaker, features_of(u).cpu().numpy()) for u in everyone if u.speaker in needed)
        speakers = moments_by_owner(owned, features_of(everyone[0]).size(1))

    found: dict[str, dict[str, Nbest]] = defaultdict(dict)
    for batch in track(batches, len(batches), title):
        matrices = list(map(features_of, batch))
        for row, utterance in enumerate(batch):
            if own := speakers.get(utterance.speaker):
                mean, deviation = map(matrices[row].new_tensor, (own.mean, own.deviation))
                matrices[row] = (matrices[row] - mean) / deviation
        lengths = torch.tensor(list(map(len, matrices)))
        features = pad_sequence(matrices, batch_first=True)
        for name, recogniser in recognisers.items():
            lists = recogniser.nbest_of_features(features, lengths)
            for utterance, nbest in zip(batch, lists, strict=True):
                found[utterance.id][name] = nbest
    return found
