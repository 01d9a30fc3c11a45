"""Tacotron2 (Shen et al., 2018): its text encoder, and the whole model.

The decoder is in `stapes.synthesis.model`, since the speech autoencoder shares it.

Shapes: B sentences, U tokens, D a width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.building import Materials
from stapes.families.tacotron.config import ModelSettings
from stapes.nn.lstm import Lstm
from stapes.nn.padding import reversed_within, valid_frames
from stapes.synthesis.model import FrameDecoder, FrameModel, NormedConvolution
from stapes.synthesis.voices import Voices
from stapes.text.tokenizer import single_boundary_id


class TextEncoder(nn.Module):
    """A token embedding, a stack of convolutions, and a bidirectional LSTM."""

    def __init__(self, vocab_size: int, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.embedding = nn.Embedding(vocab_size, width)
        self.convolutions = nn.ModuleList(
            NormedConvolution(width, width, settings.dropout, nn.ReLU())
            for _ in range(settings.convolutions)
        )
        self.forwards, self.backwards = (Lstm(width, width // 2, 1, 0, 1) for _ in range(2))

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Encode tokens (B, U) with lengths (B,) to (B, U, D)."""
        hidden, valid = self.embedding(tokens), valid_frames(lengths, tokens.size(1), tokens.device)
        for layer in self.convolutions:
            hidden = layer(hidden, valid)
        backwards = reversed_within(self.backwards(reversed_within(hidden, lengths)), lengths)
        return torch.cat([self.forwards(hidden), backwards], 2)


class Tacotron(FrameModel):
    """The text encoder, optional speaker embeddings, and the attention decoder of mel frames."""

    def __init__(self, settings: ModelSettings, materials: Materials) -> None:
        super().__init__()
        self.cmvn, self.voices = materials.cmvn, Voices(materials.vocabulary, settings.voice_width)
        self.boundary_id = single_boundary_id(materials.tokenizer, "Tacotron2")
        self.encoder = TextEncoder(len(materials.tokenizer), settings)
        source_width = settings.width + settings.voice_width
        self.decoder = FrameDecoder(source_width, materials.front_end.dimension, settings.decoder)

    def forward(self, tokens: Tensor, lengths: Tensor, voices: list[str]) -> tuple[Tensor, Tensor]:
        """Encode tokens (B, U) in these voices. BOS and EOS stand for the silence at each end.

        Returns:
            What the decoder attends to, (B, U + 2, D), and its lengths (B,).
        """
        tokens = F.pad(tokens, (1, 1), value=float(self.boundary_id))
        return self.voices(self.encoder(tokens, lengths + 2), voices), lengths + 2
