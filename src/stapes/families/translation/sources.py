"""The encoders. Each takes its input, the lengths and a state, and returns all three anew."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.translation.config import TextEncoderSettings
from stapes.nn.dropout import Dropout
from stapes.nn.memory import Memory
from stapes.nn.padding import valid_frames
from stapes.nn.speech_model import SpeechModel
from stapes.nn.transformer import Stack


class TextSource(nn.Module):
    def __init__(self, settings: TextEncoderSettings, vocabulary: int) -> None:
        super().__init__()
        self.width = settings.width
        self.embedding = nn.Embedding(vocabulary, self.width)
        nn.init.normal_(self.embedding.weight, std=self.width**-0.5)
        self.dropout, self.stack = Dropout(settings.dropout), Stack(settings)
        self.memory = Memory(settings.memory, settings.layers, settings.heads, self.width)
        self.state_size, self.factor = self.memory.size, 1

    def forward(
        self, tokens: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """It reads each sentence's end too, so that none is empty."""
        tokens, lengths, past = F.pad(tokens, (0, 1)), lengths + 1, self.memory.recall(state)
        real = torch.cat([past[0], valid_frames(lengths, tokens.size(1), tokens.device)], 1)
        hidden = self.dropout(self.embedding(tokens) * self.width**0.5)
        outputs, past = self.stack(hidden, real[:, None, None], past[1:])
        past.insert(0, real)
        return outputs[-1], lengths, self.memory.keep(past) if self.state_size > 0 else state

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.stack.parameters() if weight.dim() == 2]


class SpeechSource(nn.Module):
    def __init__(self, speech: SpeechModel) -> None:
        super().__init__()
        self.speech, self.width, self.state_size = speech, speech.encoder.width, 0
        self.factor = speech.factor

    def forward(
        self, features: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        hidden, lengths = self.speech(features, lengths)
        return hidden, lengths, state

    def hidden_matrices(self) -> list[nn.Parameter]:
        return self.speech.encoder.hidden_matrices()
