"""Running means of the loss terms, and of how well the trainer is fed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from stapes.training.updater import Result


class Means:
    def __init__(self, sums: Mapping[str, list[float]] | None = None) -> None:
        self.sums = defaultdict(lambda: [0.0, 0.0], sums or {})  # a total and a count

    def add(self, name: str, total: float, count: float) -> None:
        self.sums[name][0] += total
        self.sums[name][1] += count

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        means = {name: total / count for name, (total, count) in self.sums.items() if count}
        self.sums.clear()
        return means


class Meter:
    def __init__(self) -> None:
        self.window, self.epoch = Means(), Means()

    def add_step(
        self, results: Sequence[Result], counts: Mapping[str, float], seconds: float, waited: float
    ) -> None:
        for result in results:
            if result.applied:
                for name, (total, count) in result.terms.items():
                    self.window.add(name, total, count)
                    self.epoch.add(name, total, count)
                own = f"{result.name}_" if result.name != results[0].name else ""
                self.window.add(f"{own}gradient_norm", result.gradient_norm, 1)
        add = self.window.add
        add("waiting_share", waited, seconds)
        add("preparing_share", sum(result.preparing_seconds for result in results), seconds)
        add("steps_per_second", 1, seconds)
        if "seconds" in counts:
            add("audio_per_second", counts["seconds"], seconds)
        if "padding" in counts:
            add("padding_share", counts["padding"], counts["padding"] + counts["frames"])

    def state_dict(self) -> dict[str, Any]:
        return {"window": self.window.sums, "epoch": self.epoch.sums}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.window, self.epoch = Means(state["window"]), Means(state["epoch"])
