"""The contract between a model family and the trainer.

A task owns a model and declares each step's updates. Only the trainer calls backward, steps an
optimizer, validates and saves checkpoints. For example, a GAN declares two updates for each step;
truncated backpropagation through time (BPTT) returns its state in `Outcome.carried`; and knowledge
distillation keeps its teacher as an attribute of the task, outside the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypedDict, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import JsonValue
from torch import Tensor, nn
from typing_extensions import TypeVar

from stapes.config.spans import Ramp, RunLength

MAIN = "main"  # the default name of an optimizer, a stream or an update

# A batch before it is loaded: one row of integers per example. The trainer divides the rows
# among DDP ranks, so a row must say everything about its example, random choices included.
Rows = NDArray[np.int64]

# What a task's objectives receive, such as a `SpeechBatch`. A bare `Task` stands for any task.
Inputs = TypeVar("Inputs", covariant=True, default=object)
UpdateInputs = TypeVar("UpdateInputs", default=object)


class Batch(Protocol[Inputs]):
    """A batch as a data loader worker returns it, still on the CPU."""

    @property
    def ids(self) -> Sequence[str]:
        """The ids of its examples, for messages."""

    @property
    def counts(self) -> Mapping[str, float]:
        """How much it holds in each unit, such as utterances, frames and tokens.

        With `seconds`, or `frames` and `padding`, the trainer also reports speed and padding.
        """

    def to(self, device: torch.device) -> Inputs:
        """Move it to the device, do any work that is faster there, and return objectives' input."""


class Stream(Protocol[Inputs]):
    """A data set and its sampler: it plans an epoch's batches, and loads any of them."""

    def epoch_batches(self, seed: int, epoch: int) -> Sequence[Rows]:
        """Plan an epoch's batches, for all ranks together. It must be a pure function."""

    def measure(self, rows: Rows) -> Mapping[str, float]:
        """A batch's sizes, without loading it: any `tokens`, and those that decide its memory."""

    def load(self, rows: Rows) -> Batch[Inputs]:
        """Load a batch. It must be a pure function, so that the number of workers has no effect."""


@runtime_checkable
class ExampleStream(Protocol):
    """What a stream may also tell of a planned batch, for the logs."""

    def lengths_of(self, rows: Rows) -> Sequence[float]:
        """Each example's length: in seconds for audio, and in tokens for text."""

    def sets_of(self, rows: Rows) -> Sequence[str]:
        """The name of each example's set, such as `dev-other`; "" if its split has only one."""


@dataclass(frozen=True)
class Term:
    """One term of the loss, summed over a batch.

    The trainer divides it by the count of `unit` over all ranks and accumulated batches, so how a
    batch is split does not change its gradient.

    Attributes:
        total: The sum, a scalar.
        unit: What it is averaged over: a key of the batch's `counts`, such as `tokens`.
        weight: Its weight in the loss.
    """

    total: Tensor
    unit: str
    weight: float = 1.0


@dataclass(frozen=True)
class Context:
    """Where training stands when an objective is called.

    Attributes:
        step: The number of optimizer steps finished so far.
        epoch: The current epoch, from 1.
        carried: The `Outcome.carried` of this update's previous batch, detached.
        counts: The size of the whole step in each unit, over all ranks and accumulated batches.
        run: The length of the run, for converting a duration such as a warm-up to steps.
        steered: The values that `control.yaml` gives to settings in `Task.steerable`.
    """

    step: int
    epoch: int
    carried: Mapping[str, Tensor]
    counts: Mapping[str, float] = field(default_factory=dict)
    run: RunLength = field(default_factory=RunLength)
    steered: Mapping[str, float] = field(default_factory=dict)

    def ramped(self, name: str, ramp: Ramp) -> float:
        """A ramp's value at this step, unless the setting `loss.NAME` is being steered."""
        return self.steered.get(name, ramp.at(self.step, self.run))

    def resumed(self, name: str, continues: Tensor, start: Tensor, views: int = 1) -> Tensor:
        """The recurrent state that each row of this batch starts from, (rows, width).

        Args:
            name: The state's key in `carried`.
            continues: Whether each row continues the same row of the previous batch, (rows,).
            start: The initial state, for the rows that do not, (rows, width).
            views: How many copies of the batch are stacked along the rows, such as two differently
                augmented ones. The previous batch may have had more rows in each.
        """
        state = self.carried.get(name)
        if state is None or len(state) < len(start):
            return start
        state = state.unflatten(0, (views, -1))[:, : len(start) // views].flatten(0, 1)
        return torch.where(continues.to(start.device, non_blocking=True)[:, None], state, start)


@dataclass(frozen=True)
class Outcome:
    """What an objective returns.

    Attributes:
        terms: The terms of the loss, by the names under which they are logged.
        carried: State for the same update's next batch, which finds it in `Context.carried`.
        nll: The unsmoothed cross-entropy, summed over the batch's `tokens`. It is only logged, as
            the perplexity.
    """

    terms: Mapping[str, Term]
    carried: Mapping[str, Tensor] = field(default_factory=dict)
    nll: Tensor | None = None


@dataclass(frozen=True)
class Update(Generic[UpdateInputs]):
    """One optimizer step: an objective, on the next batch of a stream.

    Attributes:
        objective: Computes the loss terms of a batch.
        optimizer: A key of `Task.optimized()`.
        stream: A key of `Task.streams`.
        name: Keeps its carried state apart from that of the other updates.
    """

    objective: Callable[[UpdateInputs, Context], Outcome]
    optimizer: str = MAIN
    stream: str = MAIN
    name: str = MAIN


@dataclass(frozen=True)
class Validation:
    """One batch's contribution to the dev metrics.

    Attributes:
        metrics: For each metric, a sum and its count, such as errors and words. Lower is better.
        samples: Example predictions, for the log.
        terms: Like `metrics`, for each term of the loss without its weight.
    """

    metrics: Mapping[str, tuple[float, float]]
    samples: Sequence[str] = ()
    terms: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of_terms(
        cls,
        terms: Mapping[str, Term],
        count: float,
        metrics: Mapping[str, tuple[float, float]] | None = None,
        samples: Sequence[str] = (),
    ) -> "Validation":
        """One whose `loss` is the weighted sum of these terms over `count`, with more `metrics`."""
        totals = {name: (term.total.item(), count) for name, term in terms.items()}
        loss = sum(term.weight * totals[name][0] for name, term in terms.items())
        return cls({"loss": (loss, count), **(metrics or {})}, samples, totals)


class AudioClip(NamedTuple):
    """Audio to listen to in TensorBoard."""

    samples: Tensor  # (samples,), from -1 to 1
    rate: int  # in Hz

    @classmethod
    def named(cls, ids: Sequence[str], rate: int, **kinds: Tensor) -> "dict[str, AudioClip]":
        """A clip for each example in each kind of waveforms (examples, samples), as `ID/KIND`."""
        return {
            f"{key}/{kind}": cls(waveforms[row], rate)
            for row, key in enumerate(ids)
            for kind, waveforms in kinds.items()
        }


class Picture(TypedDict):
    """A heat map, such as of attention weights."""

    values: list[list[float]]  # (rows, columns), from 0 to 1
    rows: list[str]  # each row's label
    columns: str  # the label of the horizontal axis


class Task(ABC, Generic[Inputs]):
    """What the trainer needs to train one model. The type argument is the class of its batches.

    Attributes:
        model: The network that is trained and saved.
        streams: The training data. An epoch is one pass over `MAIN`; any others repeat as needed.
        dev: The validation data. Its first batch should be its largest.
        metrics: The names of the metrics that `validate` returns, `loss` among them.
        excluded: The examples that the task cannot learn from: the reason for each, by its id.
        watched: Further data to validate on, by name. Its metrics are only logged.
        steerable: The settings of `loss` that `control.yaml` may replace: see `Context.steered`.
    """

    model: nn.Module
    streams: Mapping[str, Stream[Inputs]]
    dev: Stream[Inputs]
    metrics: Sequence[str]
    excluded: Mapping[str, str] = {}
    watched: Mapping[str, Stream[Inputs]] = {}
    steerable: Collection[str] = ()

    @abstractmethod
    def updates(self, at: Context) -> Sequence[Update[Inputs]]:
        """The updates of one step, in order. Those on the same stream see the same batch."""

    # `Inputs` is covariant, so that every task is a `Task`. That is safe here, because the trainer
    # gives a task only the batches of its own streams.
    @abstractmethod
    def validate(self, batch: Inputs) -> Validation:  # type: ignore[misc]
        """Compute the dev metrics of a batch. It is called in eval mode, without gradients."""

    def validate_start(self, batch: Inputs) -> Validation:  # type: ignore[misc]
        """Like `validate`, for a published model before the first step.

        The checkpoints must beat this score. So override it if the publisher runs the model in
        another way than training does, as Whisper's pads all audio to 30 seconds.
        """
        return self.validate(batch)

    def pictures(self, batch: Inputs) -> Mapping[str, Picture]:  # type: ignore[misc]
        """Plots, such as of attention weights. It is called like `validate`, on a few examples."""
        return {}

    def clips(self, device: torch.device) -> Mapping[str, AudioClip]:
        """Audio that the model makes of a few fixed dev examples. It is called like `pictures`."""
        return {}

    def load_for_decoding(self, rows: Rows) -> Batch[Inputs]:
        """Load a batch of the main stream for `validate`, as `train.log.error_rate_every` needs."""
        return self.streams[MAIN].load(rows)

    def to(self, device: torch.device) -> None:
        """Move the model, and every other module that the task holds, such as a teacher."""
        for attribute in vars(self).values():
            if isinstance(attribute, nn.Module):
                attribute.to(device)

    def optimized(self) -> Mapping[str, Sequence[nn.Parameter]]:
        """The parameters that each optimizer updates, by the optimizer's name."""
        return {MAIN: list(self.model.parameters())}

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        """The weights for the Muon optimizer: matrices other than embeddings and output layers."""
        return ()

    def layer_stacks(self) -> Sequence[Sequence[nn.Module]]:
        """The stacks that `train.layer_decay` applies to, such as an encoder and a decoder.

        Each lists its layers from the input upwards, with any front end or embedding first.
        """
        return ()

    def sharded_layers(self) -> Sequence[nn.Module]:
        """The layers whose weights `train.sharding=full` gathers only while they run.

        Every rank must call them in the same order, and nothing else may read their weights. The
        model's other weights are gathered for the whole step.
        """
        return ()

    def lora_modules(self) -> Sequence[str]:
        """The default of `train.lora.modules`: patterns of the linear layers that LoRA adapts."""
        return ("*",)

    def facts(self) -> Mapping[str, JsonValue]:
        """The model's hyperparameters for the MLPerf log, under MLPerf's names."""
        return {}

    def compilable(self) -> Sequence[nn.Module]:
        """The modules that `train.compile` hands to torch.compile."""
        return [self.model]
