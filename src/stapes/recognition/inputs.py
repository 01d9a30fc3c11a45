"""Reading utterances as a model's inputs, for decoding."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.archive import read_foreign
from stapes.audio.cmvn import Moments, moments_by_owner
from stapes.audio.reading import read_audio, read_clip, resample
from stapes.corpus.manifest import Utterance
from stapes.io.machine import usable_cores
from stapes.recognition.recogniser import Listener

MOST_READERS = 8


def best_device() -> torch.device:
    """The GPU if there is one, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_waveform(path: Path, rate: int) -> Tensor:
    """Read an audio file as a waveform (samples,), resampled to `rate` Hz."""
    return torch.from_numpy(resample(*read_audio(path), rate))


def input_of(utterance: Utterance, rate: int) -> Tensor:
    """An utterance's waveform at `rate` Hz, or its features (frames, bins) if it has no audio."""
    if utterance.matrix is not None:
        return torch.tensor(read_foreign(utterance.audio, utterance.matrix), dtype=torch.float32)
    return torch.from_numpy(resample(*read_clip(utterance.clip), rate))


class FeatureBatches:
    """Computes a model's features for batches of utterances, with any per-speaker CMVN."""

    def __init__(
        self, listener: Listener, utterances: Iterable[Utterance], speakers: Collection[str]
    ) -> None:
        """If the model needs them, gather the statistics of `speakers` over `utterances`."""
        self.listener, self.device = listener, next(listener.parameters()).device
        self.speakers: dict[str, Moments] = {}
        if listener.per_speaker and (selected := [u for u in utterances if u.speaker in speakers]):
            by_speaker = ((u.speaker, self._features(u).cpu().numpy()) for u in selected)
            self.speakers = moments_by_owner(by_speaker, self._features(selected[0]).size(1))

    def __call__(self, batches: Iterable[Sequence[Utterance]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each batch's padded features (batch, frames, bins) on the device, and its lengths.

        Threads read the next batch's audio while the caller works on this one.
        """
        read = partial(input_of, rate=self.listener.sample_rate)
        with ThreadPoolExecutor(min(usable_cores(), MOST_READERS)) as readers:
            started = ((batch, readers.map(read, batch)) for batch in batches)
            for (batch, inputs), _ in pairwise(chain(started, [((), iter(()))])):
                yield self._of_batch(batch, list(inputs))

    def _of_batch(self, batch: Sequence[Utterance], inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        inputs = list(torch.cat(inputs).to(self.device).split(list(map(len, inputs))))
        if inputs[0].dim() == 2:
            features, lengths = pad_sequence(inputs, True), torch.tensor(list(map(len, inputs)))
        else:
            features, lengths = self.listener.features(inputs)
        for row, (utterance, length) in enumerate(zip(batch, lengths.tolist(), strict=True)):
            if moments := self.speakers.get(utterance.speaker):
                mean, deviation = map(features.new_tensor, (moments.mean, moments.deviation))
                features[row, :length] = (features[row, :length] - mean) / deviation
        return features, lengths

    def _features(self, utterance: Utterance) -> Tensor:
        inputs = input_of(utterance, self.listener.sample_rate).to(self.device)
        return inputs if inputs.dim() == 2 else self.listener.features([inputs])[0][0]
