"""The output layers of an ASR model that give a token or a blank at each encoder frame.

Forced alignment, streaming and the exported graphs work from these, whatever the family.

Shapes: N hypotheses, B utterances, U labels, D encoder width, J joiner width, V vocabulary size.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn


class Predictor(nn.Module, ABC):
    """A transducer's prediction network. Calling it on states (..., S) gives (..., J)."""

    blank_id: int
    context: int  # the latest tokens that its exported graph reads at each step
    state_size: int  # of the recurrent state that the graph carries; 0 for a stateless predictor

    @abstractmethod
    def start(self, count: int) -> Tensor:
        """The states (count, S) before any token."""

    @abstractmethod
    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        """The states (N, S) after the tokens (N,). A blank leaves its state as it was."""

    @abstractmethod
    def along(self, targets: Tensor) -> Tensor:
        """The predictions (B, U + 1, J) before and after each label of (B, U), with any padding."""

    def resume(self, tokens: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """With a `state_size`: the predictions (N, J) after tokens (N, 1), and the next state."""
        raise NotImplementedError


@dataclass(frozen=True)
class TransducerHead:
    """The predictor and the layers of the joiner."""

    to_joiner: nn.Linear  # D to J
    predictor: Predictor
    activation: nn.Module
    output: nn.Linear  # J to V

    def join(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        """The logits (..., V) of two (..., J) tensors, which are broadcast."""
        return self.output(self.activation(encoded + predicted))


@dataclass(frozen=True)
class DurationHead(TransducerHead):
    """A transducer that may emit several tokens at a frame, and say how many frames each lasts.

    Attributes:
        durations: The number of a TDT's durations, 0, 1, 2 and so on, whose logits follow the
            tokens'. It is 0 for an RNN-T, whose tokens last 0 frames, and whose blanks last 1.
        max_symbols: The most tokens that a search emits at one frame.
    """

    durations: int
    max_symbols: int

    @property
    def tokens(self) -> int:
        """V, with the blank."""
        return self.output.out_features - self.durations

    def log_probs(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """Join two (..., J) tensors.

        Returns:
            The log-probabilities of the tokens (..., V), and of the durations (..., 2, durations)
                for the blank and for any other token. A blank cannot last 0 frames.
        """
        logits = self.join(encoded, predicted).float()
        if self.durations:
            of_labels = logits[..., self.tokens :].log_softmax(-1)
            of_durations = torch.stack([of_labels, of_labels], -2)
        else:
            of_durations = logits.new_zeros(*logits.shape[:-1], 2, 2)
            of_durations[..., 1, 1] = -torch.inf
        of_durations[..., 0, 0] = -torch.inf
        return logits[..., : self.tokens].log_softmax(-1), of_durations


@dataclass(frozen=True)
class Heads:
    """An ASR model's CTC and transducer heads. It may have either, both or neither."""

    ctc: nn.Module | None = None  # from (..., D) to logits (..., V)
    transducer: TransducerHead | None = None
