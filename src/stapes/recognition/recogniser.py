"""Waveform to text, in the subset of Python that TorchScript compiles."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.audio.waveforms import mono
from stapes.nn.cmvn import standardise_each
from stapes.nn.speech_model import SpeechModel
from stapes.search.config import SearchSettings
from stapes.search.hypotheses import best_texts
from stapes.text.spelling import spell


class Listener(nn.Module):
    """Takes waveforms at `sample_rate`, in [-1, 1], as (samples,) or (channels, samples)."""

    def __init__(self, features: FeatureSettings, scope: str) -> None:
        super().__init__()
        self.features, self.sample_rate = build_front_end(features), features.sample_rate
        self.per_speaker = scope == "speaker"  # its model expects features normalised so

    def features_of(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        features, lengths = self.features([mono(waveform) for waveform in waveforms])
        if self.per_speaker:  # all that is known of each speaker is this utterance
            features = standardise_each(features, lengths)
        return features, lengths


class Recogniser(Listener):
    """Joins a feature extractor, any family's model and search, and a vocabulary's spellings."""

    def __init__(
        self,
        features: FeatureSettings,
        model: SpeechModel,
        search: nn.Module,
        spellings: Sequence[str],
        decode: SearchSettings,
    ) -> None:
        super().__init__(features, model.cmvn.scope)
        self.model, self.search, self.spellings = model, search, list(spellings)
        self.chunk, self.left_chunks, self.listed = decode.chunk, decode.left_chunks, decode.nbest
        self.state_size = 0  # of what an utterance leaves for the next

    def exported_methods(self) -> list[str]:
        """Those that an export offers, beside the call itself."""
        return ["transcribe", "transcribe_features", "nbest"]

    def forward(self, waveform: Tensor) -> str:
        return self.transcribe([waveform])[0]

    def transcribe(self, waveforms: list[Tensor]) -> list[str]:
        return [found[0][0] for found in self.nbest(waveforms)]

    def nbest(self, waveforms: list[Tensor]) -> list[list[tuple[str, float]]]:
        """For each waveform, up to `decode.nbest` different texts with their scores, best first."""
        if len(waveforms) == 0:
            return [[("", 0.0)]][:0]  # TorchScript needs to be shown the type
        features, lengths = self.features_of(waveforms)
        return self.nbest_of_features(features, lengths)

    def transcribe_features(self, features: Tensor, lengths: Tensor) -> list[str]:
        """(batch, frames, bins). With `per_speaker`, the caller normalises them."""
        return [found[0][0] for found in self.nbest_of_features(features, lengths)]

    def nbest_of_features(self, features: Tensor, lengths: Tensor) -> list[list[tuple[str, float]]]:
        lists = [[("", 0.0)] for _ in range(features.size(0))]
        heard = lengths.nonzero()[:, 0]  # the others are shorter than one frame
        rows: list[int] = heard.tolist()
        if len(rows) > 0:
            hidden, counts = self.model(
                features[heard], lengths[heard], self.chunk, self.left_chunks
            )
            for position, found in enumerate(self.search(hidden, counts)):
                lists[rows[position]] = best_texts(found, self.spellings, self.listed)
        return lists

    def spell(self, tokens: list[int]) -> str:
        return spell(tokens, self.spellings)


def audible(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """With a frame of padding for an utterance that is shorter than one."""
    return F.pad(features, (0, 0, 0, int(features.size(1) == 0))), lengths.clamp_min(1)
