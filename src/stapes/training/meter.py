"""Running means for the logs: loss terms, gradient norms, throughput and data-loading time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

from stapes.training.loader import StepInputs
from stapes.training.updater import UpdateResult

Sums = Mapping[str, list[float]]  # for each name, a total and a count
LARGEST_EXPONENT = 700  # that a float can hold


class MeterState(TypedDict):
    """The part of a checkpoint that belongs to the `Meter`."""

    window: Sums
    epoch: Sums
    examples: NotRequired[int]


class RunningMeans:
    """Named means, each kept as a total and a count."""

    def __init__(self, sums: Sums | None = None) -> None:
        self.sums = defaultdict(lambda: [0.0, 0.0], sums or {})

    def add(self, name: str, total: float, count: float) -> None:
        """Add to the numerator and the denominator of one mean."""
        self.sums[name][0] += total
        self.sums[name][1] += count

    def take(self) -> dict[str, float]:
        """Return the means, and reset them."""
        means = {name: total / count for name, (total, count) in self.sums.items() if count}
        self.sums.clear()
        return means


class Meter:
    """The training statistics over two periods.

    Attributes:
        window: All statistics, since the last log entry.
        epoch: The loss terms, since the last validation.
        examples: How many the run has trained on.
    """

    def __init__(self) -> None:
        self.window, self.epoch = RunningMeans(), RunningMeans()
        self.examples = 0

    def add_step(
        self,
        results: Sequence[UpdateResult],
        inputs: StepInputs,
        lr: float,
        seconds: float,
        waiting_seconds: float,
    ) -> None:
        """Record one step.

        Args:
            results: The step's updates. The losses of skipped ones are left out.
            inputs: Its batches of the main stream.
            lr: Its learning rate.
            seconds: The wall-clock time of the whole step.
            waiting_seconds: The part of that time that was spent waiting for data.
        """
        for result in results:
            if result.applied:
                for name, (total, count) in result.terms.items():
                    self.window.add(name, total, count)
                    self.epoch.add(name, total, count)
                prefix = f"{result.name}_" if result.name != results[0].name else ""
                self.window.add(f"{prefix}gradient_norm", result.gradient_norm, 1)
                self.window.add(f"{prefix}clipped_lr", lr * result.clipping, 1)
                if result.nll:
                    self.window.add("perplexity", *result.nll)  # its log, until it is taken
        add, counts, examples = self.window.add, inputs.counts, sum(map(len, inputs.planned))
        self.examples += examples
        add("waiting_share", waiting_seconds, seconds)
        add("preparing_share", sum(result.preparing_seconds for result in results), seconds)
        add("steps_per_second", 1, seconds)
        add("examples_per_second", examples, seconds)
        if "tokens" in counts:
            add("tokens_per_second", counts["tokens"], seconds)
        if "seconds" in counts:
            add("audio_per_second", counts["seconds"], seconds)
        if "padding" in counts:
            add("padding_share", counts["padding"], counts["padding"] + counts["frames"])

    def take_window(self) -> dict[str, float]:
        """Return the statistics since the last log entry, and start the next."""
        values = self.window.take() | {"examples": self.examples}
        if "perplexity" in values:
            values["perplexity"] = math.exp(min(values["perplexity"], LARGEST_EXPONENT))
        return values

    def state_dict(self) -> MeterState:
        """The state for a checkpoint."""
        return {"window": self.window.sums, "epoch": self.epoch.sums, "examples": self.examples}

    def load_state_dict(self, state: MeterState, estimated_examples: int) -> None:
        """Restore the state from a checkpoint. The estimate is for one that has no count."""
        self.examples = state.get("examples", estimated_examples)
        self.window, self.epoch = RunningMeans(state["window"]), RunningMeans(state["epoch"])
