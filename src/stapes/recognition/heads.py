"""The output layers of an ASR model that give a token or a blank at each encoder frame.

Forced alignment, streaming and the exported graphs work from these, whatever the family.

Shapes: N hypotheses, B utterances, U labels, D encoder width, J joiner width, V vocabulary size.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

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
class Heads:
    """An ASR model's CTC and transducer heads. It may have either, both or neither."""

    ctc: nn.Module | None = None  # from (..., D) to logits (..., V)
    transducer: TransducerHead | None = None
