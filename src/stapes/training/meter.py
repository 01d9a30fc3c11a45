"""Running means for the logs: loss terms, gradient norms, throughput and data-loading time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypedDict

from stapes.training.updater import UpdateResult

Sums = Mapping[str, list[float]]  # for each name, a total and a count


class MeterState(TypedDict):
    """The part of a checkpoint that belongs to the `Meter`."""

    window: Sums
    epoch: Sums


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
    """

    def __init__(self) -> None:
        self.window, self.epoch = RunningMeans(), RunningMeans()

    def add_step(
        self,
        results: Sequence[UpdateResult],
        counts: Mapping[str, float],
        seconds: float,
        waiting_seconds: float,
    ) -> None:
        """Record one step.

        Args:
            results: The step's updates. The losses of skipped ones are left out.
            counts: The size of its batches in each unit, such as `seconds` of audio and `frames`.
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
        add = self.window.add
        add("waiting_share", waiting_seconds, seconds)
        add("preparing_share", sum(result.preparing_seconds for result in results), seconds)
        add("steps_per_second", 1, seconds)
        if "seconds" in counts:
            add("audio_per_second", counts["seconds"], seconds)
        if "padding" in counts:
            add("padding_share", counts["padding"], counts["padding"] + counts["frames"])

    def state_dict(self) -> MeterState:
        """The state for a checkpoint."""
        return {"window": self.window.sums, "epoch": self.epoch.sums}

    def load_state_dict(self, state: MeterState) -> None:
        """Restore the state from a checkpoint."""
        self.window, self.epoch = RunningMeans(state["window"]), RunningMeans(state["epoch"])
