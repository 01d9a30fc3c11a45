"""Waveform to text, in the subset of Python that TorchScript compiles."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.nn.cmvn import standardise_each
from stapes.nn.speech_model import SpeechModel
from stapes.search.config import SearchSettings


class Recogniser(nn.Module):
    """Joins a feature extractor, any family's model and search, and a vocabulary's spellings."""

    def __init__(
        self,
        features: FeatureSettings,
        model: SpeechModel,
        search: nn.Module,
        spellings: Sequence[str],
        decode: SearchSettings,
    ) -> None:
        super().__init__()
        self.features, self.sample_rate = build_front_end(features), features.sample_rate
        self.model, self.search, self.spellings = model, search, list(spellings)
        self.chunk, self.left_chunks, self.listed = decode.chunk, decode.left_chunks, decode.nbest
        self.per_speaker = model.cmvn.scope == "speaker"  # it expects features normalised so

    def exported_methods(self) -> list[str]:
        """Those that an export offers, beside the call itself."""
        return ["transcribe", "transcribe_features", "nbest"]

    def forward(self, waveform: Tensor) -> str:
        return self.transcribe([waveform])[0]

    def transcribe(self, waveforms: list[Tensor]) -> list[str]:
        """Each waveform is at `sample_rate`, in [-1, 1], as (samples,) or (channels, samples)."""
        return [found[0][0] for found in self.nbest(waveforms)]

    def nbest(self, waveforms: list[Tensor]) -> list[list[tuple[str, float]]]:
        """For each waveform, up to `decode.nbest` different texts with their scores, best first."""
        if len(waveforms) == 0:
            return [[("", 0.0)]][:0]  # TorchScript needs to be shown the type
        features, lengths = self.features([mono(waveform) for waveform in waveforms])
        if self.per_speaker:  # all that is known of each speaker is this utterance
            features = standardise_each(features, lengths)
        return self.nbest_of_features(features, lengths)

    def transcribe_features(self, features: Tensor, lengths: Tensor) -> list[str]:
        """(batch, frames, bins). With `per_speaker`, the caller normalises them."""
        return [found[0][0] for found in self.nbest_of_features(features, lengths)]

    def nbest_of_features(self, features: Tensor, lengths: Tensor) -> list[list[tuple[str, float]]]:
        lists = [[("", 0.0)] for _ in range(features.size(0))]
        audible = lengths.nonzero()[:, 0]  # the others are shorter than one frame
        rows: list[int] = audible.tolist()
        if len(rows) > 0:
            hidden, counts = self.model(
                features[audible], lengths[audible], self.chunk, self.left_chunks
            )
            for position, found in enumerate(self.search(hidden, counts)):
                scores: dict[str, float] = {}  # other tokens can spell the same text
                for hypothesis in found:
                    if len(scores) < self.listed:
                        scores.setdefault(self.spell(hypothesis.tokens), hypothesis.score)
                lists[rows[position]] = list(scores.items())
        return lists

    def spell(self, tokens: list[int]) -> str:
        # TorchScript's split() with no argument cuts characters outside ASCII in half.
        words = "".join([self.spellings[token] for token in tokens]).split(" ")
        while "" in words:
            words.remove("")
        return " ".join(words)


def mono(waveform: Tensor) -> Tensor:
    if not isinstance(waveform, Tensor):
        waveform = torch.tensor(waveform)  # from NumPy
    if not waveform.is_floating_point():
        raise ValueError("Pass floating-point samples in [-1, 1], not integers.")
    if waveform.dim() == 1:
        return waveform
    if waveform.dim() != 2 or waveform.size(0) > 32:
        raise ValueError("Pass a waveform as (samples,) or (channels, samples).")
    return waveform.mean(0)
