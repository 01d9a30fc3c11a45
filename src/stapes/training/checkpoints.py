"""Saving and loading checkpoints, recovering from damaged ones, and deleting old ones."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar, cast

from torch import Tensor

from stapes.config.spans import Progress
from stapes.errors import StapesError
from stapes.io.files import link_all, remove, replacing
from stapes.io.tensor_files import DamagedFile, load_state, save_state
from stapes.training.config import TrainSettings
from stapes.training.distributed.sharded_tensors import on_host
from stapes.training.distributed.world import World
from stapes.training.guard import LossGuard
from stapes.training.history import ValidationPoint, best_points, last_points
from stapes.training.learner import LearnerState
from stapes.training.run_folder import BEST_FILES, CHECKPOINT, LOGS

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class BestCheckpoint:
    """Names a checkpoint that had the lowest rolling training loss so far: a rollback's target."""

    step: int
    epoch: int
    loss: float

    @property
    def file(self) -> str:
        """Its file name in the run folder."""
        return f"best-train-{self.step}.safetensors"

    def replaces(self, previous: "BestCheckpoint", from_epoch: int) -> bool:
        """Whether this is the new best. One from before `from_epoch` loses to any later one."""
        is_better = self.loss < previous.loss or previous.epoch < from_epoch
        return self.step > previous.step and is_better


@dataclass(frozen=True)
class Checkpoint:
    """Everything that is needed to resume a run.

    Attributes:
        learner: The weights, the optimizers' state and the position in the data.
        seconds: The training time so far, over all jobs.
        setup: The hardware and the precision that it was trained with.
        history: The validations so far.
        guard: The rolling loss, and the counts of skipped steps and rollbacks.
        bests: The checkpoints that a rollback may go back to, oldest first.
        log_sizes: The size in bytes of each log file when it was saved. Only `load` sets this.
    """

    learner: LearnerState
    seconds: float
    setup: str
    history: Sequence[ValidationPoint]
    guard: LossGuard
    bests: Sequence[BestCheckpoint]
    log_sizes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def load(cls, file: Path) -> Self:
        """Read a checkpoint onto the CPU. Raises `DamagedFile` if it is missing or damaged."""
        stored, keys = load_state(file), LearnerState.__annotations__
        return cls(
            learner=cast(LearnerState, {key: stored[key] for key in keys if key in stored}),
            seconds=stored["seconds"],
            setup=stored["setup"],
            history=[ValidationPoint(**point) for point in stored["history"]],
            guard=LossGuard(**stored["guard"]),
            bests=[BestCheckpoint(**best) for best in stored["bests"]],
            log_sizes=stored["logs"],
        )

    def save(self, folder: Path, names: Sequence[str]) -> None:
        """Write it under the first name and hard-link the others, replacing each atomically."""
        logs = [folder / name for name in LOGS]
        stored = {
            **self.learner,
            "seconds": self.seconds,
            "setup": self.setup,
            "history": [asdict(point) for point in self.history],
            "guard": asdict(self.guard),
            "bests": [asdict(best) for best in self.bests],
            "logs": {file.name: file.stat().st_size for file in logs if file.exists()},
        }
        save_state(folder / names[0], stored)
        for name in names[1:]:
            _link(folder / names[0], folder / name)

    def validated_weights(self, file: Path) -> dict[str, Tensor]:
        """The weights that a validation would save: the EMA, if any. Errors name `file`."""
        state = self.learner
        if state["average"] and "averaged" not in state:
            raise StapesError(
                f"{file}: is from Stapes 0.1, which did not name the EMA's weights. Let that run "
                "save a new checkpoint."
            )
        places = state.get("averaged", {})
        return state["model"] | {name: state["average"][index] for name, index in places.items()}

    def copy_to_host(self) -> Self:
        """A copy that further training does not change, with every tensor on the CPU."""
        return replace(
            self,
            learner=on_host(self.learner),
            history=list(self.history),
            guard=deepcopy(self.guard),
            bests=list(self.bests),
        )


class LostFile(Exception):
    """A file that the run wrote at `step` is needed, and is missing or damaged.

    The trainer recovers by resuming from before that step, which writes the file again.
    """

    def __init__(self, file: Path, step: int) -> None:
        self.file, self.step = file, step


def read_back(load: Callable[[Path], T], file: Path, step: int, world: World) -> T:
    """Call `load` on every rank, for a file that the run wrote at `step`.

    Raises:
        LostFile: On all ranks, if any of them finds the file missing or damaged.
    """
    loaded = []

    def try_loading() -> bool:
        with suppress(DamagedFile):
            loaded.append(load(file))
        return bool(loaded)

    if not all(world.run_on_all_ranks(try_loading)):
        raise LostFile(file, step)
    return loaded[0]


def load_checkpoint(
    folder: Path, world: World, before_step: int | None = None
) -> Checkpoint | None:
    """Load the latest intact checkpoint on every rank, and rewind the run folder to it.

    Later checkpoints and later log entries are deleted, since the run will write them again.

    Args:
        folder: The run folder.
        world: The ranks, which must all call this together.
        before_step: If given, consider only checkpoints from before this step.

    Returns:
        The checkpoint, or None if the run has to start from the beginning.
    """
    checkpoint: Checkpoint | None = None

    def rewind() -> bool:
        nonlocal checkpoint
        checkpoint = _latest_intact(folder, before_step)
        _clean_up(folder, checkpoint.log_sizes if checkpoint else {})
        return checkpoint is not None

    rank0_has_one = world.run_on_rank0(rewind)

    def load_position() -> tuple[int, int] | None:
        nonlocal checkpoint
        if rank0_has_one and not world.is_rank0 and (folder / CHECKPOINT).exists():
            checkpoint = Checkpoint.load(folder / CHECKPOINT)
        return (checkpoint.learner["step"], len(checkpoint.history)) if checkpoint else None

    if len(set(world.run_on_all_ranks(load_position))) > 1:
        raise StapesError(
            f"{folder}: the nodes see different checkpoints. Put it on a file system that they "
            "share; if it is on one, run the same command again."
        )
    return checkpoint


def prune(
    folder: Path,
    history: Sequence[ValidationPoint],
    bests: Sequence[BestCheckpoint],
    settings: TrainSettings,
    finished: bool = False,
) -> None:
    """Delete the validated weights that `train.keep` does not keep, and outdated checkpoints.

    Call this only right after saving the latest checkpoint: the previous one still relied on the
    files that are deleted. Until the run is `finished`, it may have to resume from one of `bests`,
    so the weights that were best at those times are kept too.
    """
    keep = settings.keep
    kept = last_points(history, keep.last) + best_points(history, settings, keep.best)
    previous = [Progress(), *(point.progress for point in history)]
    kept += [
        point
        for point, since in zip(history, previous, strict=False)
        if point.progress.passed(keep.every, since)
    ]
    if not finished:
        for best in bests:
            until_then = [point for point in history if point.step <= best.step]
            kept += best_points(until_then, settings, keep.best)
    names = {best.file for best in bests} | {point.weights_file for point in kept}
    for pattern in ("epoch-*.safetensors", BEST_FILES):
        for path in folder.glob(pattern):
            if path.name not in names:
                path.unlink()


def _latest_intact(folder: Path, before_step: int | None) -> Checkpoint | None:
    """Find the checkpoint to resume from, make it the latest, and delete any later ones."""
    latest, bests = folder / CHECKPOINT, _best_files_by_step(folder)
    if before_step is None:
        try:
            return Checkpoint.load(latest)
        except DamagedFile:
            if not (latest.exists() or bests or any(folder.glob("epoch-*.safetensors"))):
                return None
            log.warning("%s is %s", latest, "damaged" if latest.exists() else "missing")
    latest.unlink(missing_ok=True)
    for step, file in sorted(bests.items(), reverse=True):
        if before_step is None or step < before_step:
            try:
                checkpoint = Checkpoint.load(file)
            except DamagedFile:
                log.warning("%s is damaged", file)
            else:
                log.warning("Going back to the latest whole checkpoint before it, %s", file)
                _link(file, latest)
                return checkpoint
        file.unlink()
    log.warning("No whole checkpoint is left to go on from, so the run starts again")
    return None


def _best_files_by_step(folder: Path) -> dict[int, Path]:
    files = {file.stem.rpartition("-")[2]: file for file in folder.glob(BEST_FILES)}
    return {int(step): file for step, file in files.items() if step.isdecimal()}


def _clean_up(folder: Path, log_sizes: Mapping[str, int]) -> None:
    """Delete half-written files, and the log entries of the steps that will be repeated."""
    for path in folder.glob(".*.partial"):
        remove(path)
    for name in LOGS:
        size = log_sizes.get(name, 0)
        if (path := folder / name).exists() and path.stat().st_size > size:
            os.truncate(path, size)


def _link(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        link_all(source, scratch)
