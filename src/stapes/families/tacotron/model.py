"""Tacotron2's encoder, and the whole model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families import Materials
from stapes.families.tacotron.config import ModelSettings
from stapes.nn.lstm import Lstm
from stapes.nn.padding import reversed_within, valid_frames
from stapes.synthesis.decoder import FrameDecoder, NormedConvolution
from stapes.synthesis.model import FrameModel
from stapes.synthesis.voices import Voices


class TextEncoder(nn.Module):
    def __init__(self, tokens: int, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.embedding = nn.Embedding(tokens, width)
        self.convolutions = nn.ModuleList(
            NormedConvolution(width, width, settings.dropout, nn.ReLU())
            for _ in range(settings.convolutions)
        )
        self.forwards, self.backwards = (Lstm(width, width // 2, 1, 0, 1) for _ in range(2))

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        hidden, valid = self.embedding(tokens), valid_frames(lengths, tokens.size(1), tokens.device)
        for layer in self.convolutions:
            hidden = layer(hidden, valid)
        backwards = reversed_within(self.backwards(reversed_within(hidden, lengths)), lengths)
        return torch.cat([self.forwards(hidden), backwards], 2)


class Tacotron(FrameModel):
    def __init__(self, settings: ModelSettings, materials: Materials) -> None:
        super().__init__()
        self.cmvn, self.voices = materials.cmvn, Voices(materials.vocabulary, settings.voice_width)
        self.encoder = TextEncoder(len(materials.vocabulary), settings)
        source = settings.width + settings.voice_width
        self.decoder = FrameDecoder(source, materials.features.bins, settings.decoder)

    def forward(self, tokens: Tensor, lengths: Tensor, voices: list[str]) -> tuple[Tensor, Tensor]:
        """What the decoder attends to. A blank at each end stands for the silence there."""
        return self.voices(self.encoder(F.pad(tokens, (1, 1)), lengths + 2), voices), lengths + 2
