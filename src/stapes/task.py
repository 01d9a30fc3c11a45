"""The contract between a model family and the trainer.

A task owns a model and declares each step's updates. Only the trainer calls backward, steps an
optimizer, validates and saves. So a GAN is two updates, truncated backpropagation is carried
state, and a teacher is an attribute of the task that is no part of the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stapes.spans import RunLength

MAIN = "main"

# A batch before it is loaded: one row of integers per example. The trainer shares the rows out
# among processes, so a row must say everything about its example, random choices included.
Rows = NDArray[np.int64]


class Batch(Protocol):
    @property
    def ids(self) -> Sequence[str]:
        """The names of its examples, for messages."""

    @property
    def counts(self) -> Mapping[str, float]:
        """How much it holds in each unit, such as utterances, frames and tokens.

        With `seconds`, or `frames` and `padding`, the trainer also reports speed and padding.
        """

    def to(self, device: torch.device) -> Any:
        """What objectives receive: the batch on the device, with any work best done there."""


class Stream(Protocol):
    def plan(self, seed: int, epoch: int) -> Sequence[Rows]:
        """An epoch's batches, for all processes together. A pure function."""

    def measure(self, rows: Rows) -> Mapping[str, float]:
        """A batch's sizes, without loading it: `tokens` if it has any, and what decides memory."""

    def load(self, rows: Rows) -> Batch:
        """A pure function too, so the number of loader workers cannot change a result."""


@dataclass(frozen=True)
class Term:
    """A loss, summed over a batch.

    The trainer divides it by the count of `unit` over all processes and accumulated batches, so
    how a batch is split does not change its gradient.
    """

    total: Tensor
    unit: str
    weight: float = 1.0


@dataclass(frozen=True)
class Context:
    step: int  # steps finished so far
    epoch: int  # from 1
    carried: Mapping[str, Tensor]  # what this update's previous batch left, detached
    counts: Mapping[str, float] = field(default_factory=dict)  # of the whole step, by unit
    run: RunLength = field(default_factory=RunLength)

    def resumed(self, name: str, continues: Tensor, start: Tensor, views: int = 1) -> Tensor:
        """The carried state for the rows that continue, and that of `start` for the others.

        The batch before may have had more rows, in each of its `views`.
        """
        state = self.carried.get(name)
        if state is None or len(state) < len(start):
            return start
        state = state.unflatten(0, (views, -1))[:, : len(start) // views].flatten(0, 1)
        return torch.where(continues.to(start.device)[:, None], state, start)


@dataclass(frozen=True)
class Outcome:
    terms: Mapping[str, Term]
    carried: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Update:
    objective: Callable[[Any, Context], Outcome]
    optimizer: str = MAIN
    stream: str = MAIN
    name: str = MAIN  # identifies its carried state


@dataclass(frozen=True)
class Validation:
    """A batch's part in the dev metrics. Each is a sum and its count, and lower is better."""

    metrics: Mapping[str, tuple[float, float]]
    samples: Sequence[str] = ()  # predictions worth a look


class Picture(TypedDict):
    values: list[list[float]]  # from 0 to 1
    rows: list[str]  # a label for each
    columns: str  # what they count


class Task(ABC):
    model: nn.Module
    streams: Mapping[str, Stream]  # an epoch is one pass over MAIN; the others repeat as needed
    dev: Stream  # its first batch should be its largest
    metrics: Sequence[str]  # the names that `validate` returns, "loss" among them
    excluded: Mapping[str, str] = {}  # examples that the task cannot learn from: id to reason

    @abstractmethod
    def updates(self, at: Context) -> Sequence[Update]:
        """The updates of one step, in order. Those on the same stream see the same batch."""

    @abstractmethod
    def validate(self, batch: Any) -> Validation:
        """Called in evaluation mode, without gradients."""

    def pictures(self, batch: Any) -> Mapping[str, Picture]:
        """Worth a look, such as attention weights. Called like `validate`, on a few examples."""
        return {}

    def to(self, device: torch.device) -> None:
        """Move the model, and every other module that the task holds, such as a teacher."""
        for attribute in vars(self).values():
            if isinstance(attribute, nn.Module):
                attribute.to(device)

    def optimized(self) -> Mapping[str, Sequence[nn.Parameter]]:
        """The parameters of each optimizer."""
        return {MAIN: list(self.model.parameters())}

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        """The weights that Muon suits: matrices that are neither embeddings nor output layers."""
        return ()

    def facts(self) -> Mapping[str, Any]:
        """About the model, for MLPerf's log and under its names."""
        return {}

    def compilable(self) -> Sequence[nn.Module]:
        """The modules that `train.compile` hands to torch.compile."""
        return [self.model]
