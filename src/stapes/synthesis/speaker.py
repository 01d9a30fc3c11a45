"""From a decoder's source to a waveform, in the subset of Python that TorchScript compiles."""

from typing import Any

from torch import Tensor, nn

from stapes.audio.config import FeatureSettings
from stapes.synthesis.config import SpeakingSettings


class Speaker(nn.Module):
    """Its audio is (samples,) at `sample_rate`. A voice that it lacks is the mean of all."""

    def __init__(
        self, model: Any, features: FeatureSettings, decode: SpeakingSettings, vocoder: Any
    ) -> None:
        super().__init__()
        self.model, self.vocoder, self.sample_rate = model, vocoder, features.sample_rate
        self.threshold, self.seed = decode.gate_threshold, decode.seed

    def speak(self, source: Tensor, most: int, voice: str) -> tuple[Tensor, bool]:
        """The audio, and whether the decoder stopped by itself within `most` frames."""
        frames, stopped = self.model.decoder.generate(source, most, self.threshold, self.seed)
        return self.vocoder.vocode(self.model.cmvn.undo(frames), voice), stopped
