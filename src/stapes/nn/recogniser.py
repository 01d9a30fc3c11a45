"""Waveform to text, in the subset of Python that TorchScript compiles."""

from collections.abc import Sequence

from torch import Tensor, nn

from stapes.nn.cmvn import standardise_each


class Recogniser(nn.Module):
    """Joins a feature extractor, any family's search and a vocabulary's spellings."""

    def __init__(
        self,
        features: nn.Module,
        search: nn.Module,
        spellings: Sequence[str],
        sample_rate: int,
        per_speaker: bool = False,
    ) -> None:
        super().__init__()
        self.features = features
        self.search = search  # (features, lengths) -> token ids for each utterance
        self.spellings = list(spellings)
        self.sample_rate = sample_rate
        self.per_speaker = per_speaker  # the model expects features normalised by speaker

    def forward(self, waveform: Tensor) -> str:
        return self.transcribe([waveform])[0]

    def transcribe(self, waveforms: list[Tensor]) -> list[str]:
        """Each waveform is at `sample_rate`, in [-1, 1], as (samples,) or (channels, samples)."""
        features, lengths = self.features([self._mono(waveform) for waveform in waveforms])
        if self.per_speaker:  # all that is known of each speaker is this utterance
            features = standardise_each(features, lengths)
        return self.transcribe_features(features, lengths)

    def transcribe_features(self, features: Tensor, lengths: Tensor) -> list[str]:
        """(batch, frames, bins). With `per_speaker`, the caller normalises them."""
        texts = ["" for _ in range(features.size(0))]
        audible = lengths.nonzero()[:, 0]  # the others are shorter than one frame
        rows: list[int] = audible.tolist()
        if len(rows) > 0:
            found = self.search(features[audible], lengths[audible])
            for position, row in enumerate(rows):
                texts[row] = self._spell(found[position])
        return texts

    def _spell(self, tokens: list[int]) -> str:
        # TorchScript's split() with no argument cuts characters outside ASCII in half.
        words = "".join([self.spellings[token] for token in tokens]).split(" ")
        while "" in words:
            words.remove("")
        return " ".join(words)

    def _mono(self, waveform: Tensor) -> Tensor:
        if not waveform.is_floating_point():
            raise ValueError("Pass floating-point samples in [-1, 1], not integers.")
        if waveform.dim() == 1:
            return waveform
        if waveform.dim() != 2 or waveform.size(0) > 32:
            raise ValueError("Pass a waveform as (samples,) or (channels, samples).")
        return waveform.mean(0)
