"""A live run's files of weights, and which of them stay."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stapes.errors import StapesError
from stapes.files import link_all, remove, replacing
from stapes.tensor_files import load_state, save_state
from stapes.training.config import TrainSettings
from stapes.training.history import Epoch, best_epochs, last_epochs
from stapes.training.runs import CHECKPOINT, LOGS
from stapes.training.world import World


@dataclass(frozen=True)
class Best:
    """A checkpoint that had the lowest rolling training loss so far. Rollbacks go back to it."""

    step: int
    epoch: int
    loss: float

    @property
    def file(self) -> str:
        return f"best-train-{self.step}.safetensors"

    def yields_to(self, other: "Best", from_epoch: int) -> bool:
        return other.step > self.step and (other.loss < self.loss or self.epoch < from_epoch)


def save_checkpoint(folder: Path, state: Mapping[str, Any], names: Sequence[str]) -> None:
    """Under each name in turn. Each is replaced in one move."""
    sizes = {name: (folder / name).stat().st_size for name in LOGS if (folder / name).exists()}
    save_state(folder / names[0], {**state, "logs": sizes})
    for name in names[1:]:
        with replacing(folder / name) as scratch:
            link_all(folder / names[0], scratch)


def load_checkpoint(folder: Path, world: World) -> dict[str, Any]:
    """Empty if there is none."""
    state: dict[str, Any] = {}

    def load() -> tuple[int, int]:
        state.update(load_state(folder / CHECKPOINT) if (folder / CHECKPOINT).exists() else {})
        return state.get("step", -1), len(state.get("history", ()))

    if len(set(world.each(load))) > 1:
        raise StapesError(
            f"{folder}: the nodes see different checkpoints. Put it on a file system that they "
            "share; if it is on one, run the same command again."
        )
    return state


def forget_after(folder: Path, state: Mapping[str, Any]) -> None:
    """Drop half-written files, and the log entries of steps that are about to happen again."""
    for path in folder.glob(".*.partial"):
        remove(path)
    for name in LOGS:
        size = state["logs"].get(name, 0) if state else 0
        if (path := folder / name).exists() and path.stat().st_size > size:
            os.truncate(path, size)


def prune(
    folder: Path, history: Sequence[Epoch], bests: Sequence[Best], settings: TrainSettings
) -> None:
    """Call this after a checkpoint only: the one before still counted on what goes."""
    keep = settings.keep
    kept = last_epochs(history, keep.last) + best_epochs(history, settings, keep.best)
    kept += [epoch for epoch in history if keep.every and epoch.epoch % keep.every == 0]
    names = {best.file for best in bests} | {epoch.weights_file for epoch in kept}
    for pattern in ("epoch-*.safetensors", "best-train-*.safetensors"):
        for path in folder.glob(pattern):
            if path.name not in names:
                path.unlink()
