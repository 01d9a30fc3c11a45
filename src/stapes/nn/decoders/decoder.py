"""A decoder: an embedding, a core that attends, and an output layer.

Token 0, which is the blank elsewhere, starts and ends a sentence here. Each utterance may have
several hypotheses, which share its encoder output. A `past` is what the tokens so far left, with a
row for each hypothesis in each tensor. A state is what an utterance leaves for the next one of its
document: it has no width unless the core remembers, and is zeros at a document's start.

Shapes: B utterances, N hypotheses in all, U tokens, T encoder frames, D width, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.decoders.config import DecoderSettings
from stapes.nn.decoders.fusion import Fusion
from stapes.nn.decoders.lstm import LstmCore
from stapes.nn.decoders.transformer import TransformerCore
from stapes.nn.padding import valid_frames


class Source(NamedTuple):
    """What the hypotheses of each utterance share."""

    attended: list[Tensor]  # the encoder's output, as the core wants it
    valid: Tensor  # (B, T)
    state: Tensor
    added: Tensor | None  # (B, D), to each token's embedding


class Decoder(nn.Module):
    def __init__(self, vocabulary: int, source_width: int, settings: DecoderSettings) -> None:
        super().__init__()
        inputs = settings.embedding if settings.type == "lstm" else settings.width
        self.embedding = nn.Embedding(vocabulary, inputs)
        nn.init.normal_(self.embedding.weight, std=inputs**-0.5)
        self.core: LstmCore | TransformerCore
        self.readout: nn.Module | None = nn.Identity()
        if settings.type == "lstm":
            self.core = LstmCore(source_width, settings)
            self.readout = nn.Sequential(nn.Linear(self.core.width, settings.bottleneck), nn.Tanh())
            self.output = nn.Linear(settings.bottleneck, vocabulary)
        else:
            self.core = TransformerCore(source_width, settings)
            self.output = nn.Linear(settings.width, vocabulary)
            if settings.tied:
                self.output.weight = self.embedding.weight
        self.fusion: Fusion | None = None

    def fuse(self, fusion: Fusion) -> None:
        self.fusion, self.readout = fusion, None

    def forward(
        self, tokens: Tensor, encoded: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> Tensor:
        """Sentences (N, U) to log-probabilities (N, U + 1, V): of each token, then of the end."""
        return self.extend(F.pad(tokens, (1, 0)), self.read(encoded, lengths, state), [])[0]

    def read(
        self,
        encoded: Tensor,
        lengths: Tensor,
        state: Tensor | None = None,
        added: Tensor | None = None,
    ) -> Source:
        if state is None:
            state = torch.zeros(encoded.size(0), self.core.state_size, device=encoded.device)
        valid = valid_frames(lengths, encoded.size(1), encoded.device)
        return Source(self.core.read(encoded), valid, state, added)

    def read_nothing(self, count: int, width: int) -> Source:
        """An encoder's output of zeros, with which the decoder is a language model."""
        zeros = torch.zeros(count, 1, width, device=self.embedding.weight.device)
        return self.read(zeros, torch.ones(count))

    def extend(
        self, tokens: Tensor, source: Source, past: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Log-probabilities of what follows each token. The first call's `past` is empty."""
        hidden, past = self.states(tokens, source, past)
        return self.output(hidden).float().log_softmax(2), past

    def states(
        self, tokens: Tensor, source: Source, past: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Likewise (N, U, D), before the output layer."""
        embedded, real, added = self.embedding(tokens), tokens != 0, source.added
        each = tokens.size(0) // source.valid.size(0)
        if added is not None:
            embedded = embedded + added.repeat_interleave(each, 0)[:, None]
        if len(past) == 0:
            real[:, 0] = True
            past = self.core.begin(source.state.repeat_interleave(each, 0), source.valid.size(1))
            if self.fusion is not None:
                past.append(self.fusion.lm.start(tokens.size(0)))
        own = past[: self.core.past_size]
        hidden, own = self.core(embedded, real, source.attended, source.valid, own)
        if self.fusion is not None:
            hidden, after = self.fusion(hidden, tokens, past[-1])
            own.append(after)
        if self.readout is not None:
            hidden = self.readout(hidden)
        return hidden, own

    def state_after(self, past: list[Tensor]) -> Tensor:
        return self.core.state_after(past[: self.core.past_size])

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [w for w in self.core.parameters() if w.dim() == 2 and min(w.shape) > 1]

    def alignment(self, tokens: Tensor, source: Source) -> Tensor:
        """(N, U + 1, T): where it looks as it predicts each token, for one hypothesis each."""
        with self.core.watched(source.attended, source.valid) as weights:
            self.states(F.pad(tokens, (1, 0)), source, [])
        return torch.cat(weights, 1)
