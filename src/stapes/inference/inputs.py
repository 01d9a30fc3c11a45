"""What a model is given for an utterance."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.archive import read_foreign
from stapes.audio.cmvn import Moments, moments_by_owner
from stapes.audio.reading import read_audio, read_clip, resample
from stapes.corpus.manifest import Utterance
from stapes.recognition.recogniser import Listener


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_waveform(path: Path, rate: int) -> Tensor:
    return torch.from_numpy(resample(*read_audio(path), rate))


def input_of(utterance: Utterance, rate: int) -> Tensor:
    """Its waveform, or its features (frames, bins) if the corpus gave those."""
    if utterance.matrix is not None:
        return torch.tensor(read_foreign(utterance.audio, utterance.matrix), dtype=torch.float32)
    return torch.from_numpy(resample(*read_clip(utterance.clip), rate))


class FeatureBatches:
    def __init__(
        self, listener: Listener, everyone: Iterable[Utterance], speakers: Collection[str]
    ) -> None:
        """These speakers' statistics are gathered over `everyone`, if the model needs them."""
        self.listener, self.device = listener, next(listener.parameters()).device
        self.speakers: dict[str, Moments] = {}
        if listener.per_speaker and (own := [u for u in everyone if u.speaker in speakers]):
            owned = ((u.speaker, self._features(u).cpu().numpy()) for u in own)
            self.speakers = moments_by_owner(owned, self._features(own[0]).size(1))

    def __call__(self, batch: Sequence[Utterance]) -> tuple[Tensor, Tensor]:
        matrices = list(map(self._features, batch))
        for row, utterance in enumerate(batch):
            if own := self.speakers.get(utterance.speaker):
                mean, deviation = map(matrices[row].new_tensor, (own.mean, own.deviation))
                matrices[row] = (matrices[row] - mean) / deviation
        return pad_sequence(matrices, batch_first=True), torch.tensor(list(map(len, matrices)))

    def _features(self, utterance: Utterance) -> Tensor:
        given = input_of(utterance, self.listener.sample_rate).to(self.device)
        return given if given.dim() == 2 else self.listener.features([given])[0][0]
