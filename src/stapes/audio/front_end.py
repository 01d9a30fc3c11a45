"""The front end, which turns waveforms into what a model takes: features, or the samples."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stapes.audio.config import FrontEndSettings, WaveformSettings
from stapes.audio.fbank import Fbank, Mfcc
from stapes.audio.mel_spectrogram import NvidiaMel, TacotronMel


class RawWaveform(nn.Module):
    """Gives each sample as a frame of one value."""

    placement: Tensor

    def __init__(self) -> None:
        super().__init__()
        # It moves with the module, and so tells the device on which the model wants its input.
        self.register_buffer("placement", torch.zeros(0), persistent=False)

    def forward(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        frames = [self.piece(waveform, 0) for waveform in waveforms]
        lengths = torch.tensor([waveform.size(0) for waveform in waveforms])
        return pad_sequence(frames, batch_first=True), lengths

    def piece(self, samples: Tensor, start: int) -> Tensor:
        """The frames (samples, 1) of a part of a waveform, wherever it starts."""
        return samples.to(self.placement)[:, None]


FrontEnd = Fbank | NvidiaMel | TacotronMel | RawWaveform


def build_front_end(settings: FrontEndSettings) -> FrontEnd:
    """Build the module that those settings describe.

    It takes a list of waveforms (samples,), and returns zero-padded frames (batch, frames,
    dimension) and their lengths (batch,).
    """
    if isinstance(settings, WaveformSettings):
        return RawWaveform()
    extractors: dict[str, type[Fbank | NvidiaMel | TacotronMel]] = {
        "fbank": Fbank,
        "mfcc": Mfcc,
        "nvidia": NvidiaMel,
        "tacotron": TacotronMel,
    }
    return extractors[settings.type](settings)
