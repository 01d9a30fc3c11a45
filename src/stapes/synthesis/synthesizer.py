"""The inference models of TTS and vocoding. They keep to the Python that TorchScript compiles."""

from typing import Protocol

from torch import Tensor
from torch.nn import functional as F

from stapes.audio.config import FeatureSettings
from stapes.audio.mel_spectrogram import TacotronMel
from stapes.audio.waveforms import mono
from stapes.nn.inference import Source, SpeechGenerator
from stapes.synthesis.config import SpeakingSettings
from stapes.synthesis.model import FrameModel

VOCODED_FRAMES = 1000  # the most mel frames that a vocoder on its own is given at once


class MelInverse(Protocol):
    """A module that turns log-mel frames into audio: a neural vocoder, or Griffin-Lim."""

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        """Turn log-mel frames (frames, bins) into a waveform (frames × hop length,)."""


class Synthesizer(SpeechGenerator[Source]):
    """An acoustic model joined with a vocoder. An unknown voice gets the mean voice embedding."""

    def __init__(
        self,
        model: FrameModel,
        features: FeatureSettings,
        decode: SpeakingSettings,
        vocoder: MelInverse,
    ) -> None:
        super().__init__()
        self.model, self.vocoder, self.sample_rate = model, vocoder, features.sample_rate
        self.threshold, self.seed = decode.gate_threshold, decode.seed
        self.longest_input, self.speed = int(model.longest), float(decode.speed)

    def speak(self, encoded: Tensor, max_frames: int, voice: str) -> tuple[Tensor, bool]:
        """Decode an encoder output (1, N, width) into mel frames, and vocode them.

        Returns:
            The waveform (samples,), and whether the decoder stopped by itself within `max_frames`.
        """
        decoder = self.model.decoder
        frames, stopped = decoder.generate(encoded, max_frames, self.threshold, self.seed)
        if self.speed != 1.0:
            count = max(1, int(frames.size(0) / self.speed + 0.5))
            frames = F.interpolate(frames.T[None], [count], mode="linear")[0].T
        return self.vocoder.vocode(self.model.cmvn.undo(frames), voice), stopped


class Vocoder(SpeechGenerator[Tensor]):
    """A vocoder on its own. Called on a waveform, it resynthesises it from its mel frames."""

    def __init__(self, features: FeatureSettings, inverse: MelInverse) -> None:
        super().__init__()
        self.features, self.inverse = TacotronMel(features), inverse
        self.sample_rate, self.longest_input = features.sample_rate, VOCODED_FRAMES

    def exported_methods(self) -> list[str]:
        return ["vocode", "render"]

    def forward(self, waveform: Tensor, voice: str = "") -> Tensor:
        samples = mono(waveform)
        return self.vocode(self.features.piece(samples, 0), voice)[: samples.size(0)]

    def render(self, waveform: Tensor, voice: str = "") -> tuple[Tensor, bool]:
        return self.forward(waveform, voice), True

    def vocode(self, frames: Tensor, voice: str = "") -> Tensor:
        """Turn log-mel frames (frames, bins) into a waveform (frames × hop length,)."""
        return self.inverse.vocode(frames, voice) if frames.size(0) > 0 else frames.new_zeros(0)
