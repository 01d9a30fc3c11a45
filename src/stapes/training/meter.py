"""Running means of the loss terms, and of how well the trainer is fed."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from torch import Tensor

from stapes.training.updater import Result
from stapes.training.world import World


class Meter:
    """Sums stay on the device between reports, so that a step never waits to read them."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.epoch_sums: dict[str, list[float]] = {}  # each term's total and count
        self._start_window()

    def _start_window(self) -> None:
        self.totals: dict[str, Tensor | float] = defaultdict(float)
        self.term_counts: dict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()
        self.norms: list[float] = []
        self.step_seconds = 0.0
        self.parts: dict[str, float] = defaultdict(float)  # seconds within those steps

    def add_update(self, result: Result, counts: Mapping[str, float]) -> None:
        if math.isfinite(result.gradient_norm):
            self.norms.append(result.gradient_norm)
            for name, total in result.totals.items():
                self.totals[name] += total
                self.term_counts[name] += counts[result.units[name]]

    def add_step(self, counts: Mapping[str, float], seconds: float) -> None:
        self.counts.update(counts)
        self.step_seconds += seconds

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.parts[part] += time.perf_counter() - started

    def report(self) -> dict[str, float]:
        """The means since the last report. Every process must call this at the same step."""
        values = {}
        for name, total in self.world.total(
            [{k: float(v) for k, v in self.totals.items()}]
        ).items():
            values[name] = total / max(self.term_counts[name], 1)
            before = self.epoch_sums.get(name, [0.0, 0.0])
            self.epoch_sums[name] = [before[0] + total, before[1] + self.term_counts[name]]
        if self.norms:
            values["gradient_norm"] = sum(self.norms) / len(self.norms)
        for part, seconds in self.parts.items():
            values[f"{part}_share"] = seconds / self.step_seconds
        if self.counts["seconds"]:
            values["audio_per_second"] = self.counts["seconds"] / self.step_seconds
        if self.counts["frames"]:
            padding = self.counts["padding"]
            values["padding_share"] = padding / (padding + self.counts["frames"])
        self._start_window()
        return values

    def finish_epoch(self) -> dict[str, float]:
        means = {name: total / max(count, 1) for name, (total, count) in self.epoch_sums.items()}
        self.epoch_sums = {}
        return means
