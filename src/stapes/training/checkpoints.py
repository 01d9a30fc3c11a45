"""A live run's files of weights, and which of them stay."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from stapes.errors import StapesError
from stapes.files import link_all, remove, replacing
from stapes.tensor_files import DamagedFile, load_state, save_state
from stapes.training.config import TrainSettings
from stapes.training.history import Epoch, best_epochs, last_epochs
from stapes.training.runs import CHECKPOINT, LOGS
from stapes.training.world import World

log = logging.getLogger(__name__)

T = TypeVar("T")
BEST_FILES = "best-train-*.safetensors"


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


class Lost(Exception):
    """The run needs a file that is not whole. Taking the steps up to it again will make it anew."""

    def __init__(self, file: Path, step: int) -> None:
        self.file, self.step = file, step


def read_back(load: Callable[[Path], T], file: Path, step: int, world: World) -> T:
    """A file that the run wrote at that step. If one process finds it damaged, all raise `Lost`."""
    loaded = []

    def is_whole() -> bool:
        with suppress(DamagedFile):
            loaded.append(load(file))
        return bool(loaded)

    if not all(world.each(is_whole)):
        raise Lost(file, step)
    return loaded[0]


def save_checkpoint(folder: Path, state: Mapping[str, Any], names: Sequence[str]) -> None:
    """Under each name in turn. Each is replaced in one move."""
    sizes = {name: (folder / name).stat().st_size for name in LOGS if (folder / name).exists()}
    save_state(folder / names[0], {**state, "logs": sizes})
    for name in names[1:]:
        _link(folder / names[0], folder / name)


def _link(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        link_all(source, scratch)


def load_checkpoint(folder: Path, world: World, before_step: int | None = None) -> dict[str, Any]:
    """The latest whole state, or that before a step; empty if the run must begin.

    The folder is then as it was at that moment.
    """
    state: dict[str, Any] = {}

    def go_back() -> bool:
        state.update(_latest_whole(folder, before_step))
        _forget_after(folder, state)
        return bool(state)

    found = world.lead(go_back)

    def load() -> tuple[int, int]:
        if found and not world.leads and (folder / CHECKPOINT).exists():
            state.update(load_state(folder / CHECKPOINT))
        return state.get("step", -1), len(state.get("history", ()))

    if len(set(world.each(load))) > 1:
        raise StapesError(
            f"{folder}: the nodes see different checkpoints. Put it on a file system that they "
            "share; if it is on one, run the same command again."
        )
    return state


def _latest_whole(folder: Path, before_step: int | None) -> dict[str, Any]:
    """It becomes the run's checkpoint. Later ones go, as the run will make them again."""
    latest, bests = folder / CHECKPOINT, _best_files(folder)
    if before_step is None:
        try:
            return load_state(latest)
        except DamagedFile:
            if not (latest.exists() or bests or any(folder.glob("epoch-*.safetensors"))):
                return {}
            log.warning("%s is %s", latest, "damaged" if latest.exists() else "missing")
    latest.unlink(missing_ok=True)
    for step, file in sorted(bests.items(), reverse=True):
        if before_step is None or step < before_step:
            try:
                state = load_state(file)
            except DamagedFile:
                log.warning("%s is damaged", file)
            else:
                log.warning("Going back to the latest whole checkpoint before it, %s", file)
                _link(file, latest)
                return state
        file.unlink()
    log.warning("No whole checkpoint is left to go on from, so the run starts again")
    return {}


def _best_files(folder: Path) -> dict[int, Path]:
    """By step."""
    steps = {file.stem.rpartition("-")[2]: file for file in folder.glob(BEST_FILES)}
    return {int(step): file for step, file in steps.items() if step.isdecimal()}


def _forget_after(folder: Path, state: Mapping[str, Any]) -> None:
    """Drop half-written files, and the log entries of steps that are about to happen again."""
    for path in folder.glob(".*.partial"):
        remove(path)
    for name in LOGS:
        size = state["logs"].get(name, 0) if state else 0
        if (path := folder / name).exists() and path.stat().st_size > size:
            os.truncate(path, size)


def prune(
    folder: Path,
    history: Sequence[Epoch],
    bests: Sequence[Best],
    settings: TrainSettings,
    finished: bool = False,
) -> None:
    """Call this after a checkpoint only: the one before still counted on what goes."""
    keep = settings.keep
    kept = last_epochs(history, keep.last) + best_epochs(history, settings, keep.best)
    kept += [epoch for epoch in history if keep.every and epoch.epoch % keep.every == 0]
    for best in () if finished else bests:  # the run may have to go on from one of these
        until_then = [epoch for epoch in history if epoch.step <= best.step]
        kept += best_epochs(until_then, settings, keep.best)
    names = {best.file for best in bests} | {epoch.weights_file for epoch in kept}
    for pattern in ("epoch-*.safetensors", BEST_FILES):
        for path in folder.glob(pattern):
            if path.name not in names:
                path.unlink()


def copy_to_host(state: Any) -> Any:
    """A deep copy of nested dicts and lists, with every tensor on the CPU."""
    if isinstance(state, Tensor):
        return state.detach().to("cpu", copy=True)
    if isinstance(state, dict):
        return {key: copy_to_host(value) for key, value in state.items()}
    return list(map(copy_to_host, state)) if isinstance(state, list) else state
