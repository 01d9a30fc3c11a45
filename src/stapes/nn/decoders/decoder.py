"""An attention decoder: a token embedding, an LSTM or Transformer core, and an output layer.

One token, `boundary_id`, serves as BOS, EOS and padding. Each utterance may have several
hypotheses, which share its encoder output.

A `past` is the cache for incremental decoding: a list of tensors, each with a row for each
hypothesis. A state is what one utterance passes to the next of its document. It is zeros at a
document's start, and has a width of 0 unless the decoder has a document memory.

Shapes: B utterances, N hypotheses in all, U tokens, T encoder frames, D width, V vocabulary size.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stapes.nn.decoders.config import DecoderSettings
from stapes.nn.decoders.fusion import Fusion
from stapes.nn.decoders.lstm import LstmCore
from stapes.nn.decoders.transformer import TransformerCore
from stapes.nn.padding import valid_frames
from stapes.nn.sentences import prepend


class Source(NamedTuple):
    """What the hypotheses of each utterance share."""

    attended: list[Tensor]  # the encoder's output, projected for the core's attention
    valid: Tensor  # (B, T), true for the frames that are not padding
    state: Tensor  # (B, state_size), from the previous utterance of the document
    added: Tensor | None  # (B, D), added to every token's embedding


class Decoder(nn.Module):
    """Predicts each next token from the earlier ones and from an encoder's output."""

    def __init__(
        self, vocabulary: int, source_width: int, settings: DecoderSettings, boundary_id: int
    ) -> None:
        super().__init__()
        self.boundary_id = boundary_id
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
        """Use cold fusion with a language model in place of the layer before the output."""
        self.fusion, self.readout = fusion, None

    def forward(
        self, tokens: Tensor, encoded: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> Tensor:
        """Teacher forcing: map sentences (N, U) to log-probabilities (N, U + 1, V), EOS last."""
        return self.extend(self.with_bos(tokens), self.read(encoded, lengths, state), [])[0]

    def with_bos(self, tokens: Tensor) -> Tensor:
        """Prepend BOS to sentences (N, U), which gives the decoder's inputs (N, U + 1)."""
        return prepend(tokens, self.boundary_id)

    def read(
        self,
        encoded: Tensor,
        lengths: Tensor,
        state: Tensor | None = None,
        added: Tensor | None = None,
    ) -> Source:
        """Prepare the encoder's output (B, T, source_width) once, for every step of decoding.

        `state` and `added` are as in `Source`. Without a `state`, each utterance starts a document.
        """
        if state is None:
            state = torch.zeros(encoded.size(0), self.core.state_size, device=encoded.device)
        valid = valid_frames(lengths, encoded.size(1), encoded.device)
        return Source(self.core.read(encoded), valid, state, added)

    def read_nothing(self, count: int, width: int) -> Source:
        """A source of zeros for `count` utterances, with which the decoder is a language model."""
        zeros = torch.zeros(count, 1, width, device=self.embedding.weight.device)
        return self.read(zeros, torch.ones(count))

    def extend(
        self, tokens: Tensor, source: Source, past: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Feed tokens (N, U) that follow those in `past`, which is empty in the first call.

        Returns:
            The log-probabilities (N, U, V) of the token after each, and the new `past`.
        """
        hidden, past = self.states(tokens, source, past)
        return self.output(hidden).float().log_softmax(2), past

    def states(
        self, tokens: Tensor, source: Source, past: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Like `extend`, but return the hidden states (N, U, D) before the output layer."""
        embedded, token_mask, added = (
            self.embedding(tokens),
            tokens != self.boundary_id,
            source.added,
        )
        per_utterance = tokens.size(0) // source.valid.size(0)
        if added is not None:
            embedded = embedded + added.repeat_interleave(per_utterance, 0)[:, None]
        if len(past) == 0:
            token_mask[:, 0] = True
            past = self.core.begin(
                source.state.repeat_interleave(per_utterance, 0), source.valid.size(1)
            )
            if self.fusion is not None:
                past.append(self.fusion.lm.start(tokens.size(0)))
        new_past = past[: self.core.past_size]  # without the fused language model's state
        hidden, new_past = self.core(embedded, token_mask, source.attended, source.valid, new_past)
        if self.fusion is not None:
            hidden, lm_state = self.fusion(hidden, tokens, past[-1])
            new_past.append(lm_state)
        if self.readout is not None:
            hidden = self.readout(hidden)
        return hidden, new_past

    def state_after(self, past: list[Tensor]) -> Tensor:
        """The state (N, state_size) that each hypothesis passes to the next utterance."""
        return self.core.state_after(past[: self.core.past_size])

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The core's weight matrices, for Muon."""
        return [w for w in self.core.parameters() if w.dim() == 2 and min(w.shape) > 1]

    def alignment(self, tokens: Tensor, source: Source) -> Tensor:
        """The attention weights (N, U + 1, T) in teacher forcing, with one hypothesis each."""
        with self.core.watched(source.attended, source.valid) as weights:
            self.states(self.with_bos(tokens), source, [])
        return torch.cat(weights, 1)
