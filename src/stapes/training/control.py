"""Changing a run while it trains, through the file `control.yaml` in its folder."""

import json
import logging
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from stapes.config import Settings, build, leaves
from stapes.config.assignments import Assignment, read_assignments
from stapes.config.spans import Interval
from stapes.errors import StapesError, suggest
from stapes.io.files import read_json_lines, write_json_lines, write_text
from stapes.training.config import TrainSettings
from stapes.training.learner import Learner
from stapes.training.optim.config import SCHEDULES_USING
from stapes.training.run_folder import CONTROL_FILE, JOURNAL

log = logging.getLogger(__name__)

# These do not affect the weights, so they are neither journalled nor replayed.
REQUESTS = {"checkpoint", "keep", "stop"}
# The setting of `train` that each of these keys replaces.
REPLACED = {
    "lr": "lr",
    "clip_norm": "clip_norm",
    "clip_value": "clip_value",
    "max_loss": "faults.max_loss",
    "validation_every": "validation.every",
    "log_every_steps": "log.every_steps",
    "checkpoint_every_steps": "checkpoint.every_steps",
    "checkpoint_every_minutes": "checkpoint.every_minutes",
}
MAY_BE_EMPTY = BeforeValidator(lambda table: {} if table is None else table)


class Control(Settings):
    """The contents of `control.yaml`. Each field's description becomes a comment line in it."""

    lr: float | None = Field(None, gt=0)
    """Replaces train.lr. The schedule still applies."""
    lr_factors: Annotated[dict[str, Annotated[float, Field(gt=0)]], MAY_BE_EMPTY] = Field(
        default={}
    )
    """Replaces entries of train.lr_factors, as in {discriminator: 0.5}."""
    schedule: Annotated[dict[str, bool | int | float | str], MAY_BE_EMPTY] = Field(default={})
    """Replaces settings of train.schedule, as in {name: plateau, patience: 2}."""
    plateau_best: float | None = None
    """Replaces the best score that a plateau schedule has seen."""
    loss: Annotated[dict[str, Annotated[float, Field(ge=0)]], MAY_BE_EMPTY] = Field(default={})
    """Replaces settings of loss with their ramps, as in {own_frames: 0.5}."""
    clip_norm: float | None = Field(None, ge=0)
    """Replaces train.clip_norm."""
    clip_value: float | None = Field(None, ge=0)
    """Replaces train.clip_value."""
    max_loss: float | None = None
    """Replaces train.faults.max_loss."""
    validation_every: Interval | None = None
    """Replaces train.validation.every."""
    log_every_steps: int | None = Field(None, ge=1)
    """Replaces train.log.every_steps."""
    checkpoint_every_steps: int | None = Field(None, ge=0)
    """Replaces train.checkpoint.every_steps."""
    checkpoint_every_minutes: float | None = Field(None, ge=0)
    """Replaces train.checkpoint.every_minutes."""
    checkpoint: int = 0
    """Change the number to get a checkpoint now."""
    keep: str | None = Field(None, pattern=r"^[\w-]{1,100}$", coerce_numbers_to_str=True)
    """Write a new name, to keep a checkpoint for good under it."""
    stop: bool = False
    """Save and pause now, and stay paused until this is false again."""
    finish: bool = False
    """End the run with this epoch, so that the pipeline goes on."""

    @property
    def changes(self) -> dict[str, object]:
        """The values that are set, except for the `REQUESTS`."""
        return self.model_dump(exclude=REQUESTS, exclude_defaults=True)

    def applied_to(self, settings: TrainSettings) -> TrainSettings:
        """The recipe's settings with these changes. Raises StapesError if they are invalid."""
        if not self.changes:
            return settings
        values = {".".join(leaf.key): leaf.value for leaf in leaves(settings)}
        if self.clip_value == 0:
            values["clip_value_in"] = ()
        for key, users in SCHEDULES_USING.items():  # another kind has other constants
            if self.schedule.get("name", settings.schedule.name) not in users:
                del values[f"schedule.{key}"]
        values |= {REPLACED[key]: value for key, value in self.changes.items() if key in REPLACED}
        values |= {f"schedule.{key}": value for key, value in self.schedule.items()}
        values["lr_factors"] = settings.lr_factors | self.lr_factors
        keys = (tuple(key.split(".")) for key in values)
        return build(TrainSettings, [*map(Assignment, keys, values.values(), repeat(CONTROL_FILE))])

    def check(self, settings: TrainSettings, learner: Learner) -> None:
        """Raise StapesError unless a learner with the recipe's `settings` can follow it."""
        steerable, updater = learner.task.steerable, learner.updater
        if unknown := [name for name in self.loss if name not in steerable]:
            name = unknown[0]
            advice = suggest(name, steerable) if steerable else "Nor can any other of this model."
            raise StapesError(f"{CONTROL_FILE}: loss.{name} cannot be steered. {advice}")
        factors = updater.lr_factors(self.applied_to(settings))
        if not all(each.has_groups_for(factors) for each in updater.optimizers.values()):
            raise StapesError(
                f"{CONTROL_FILE}: lr_factors can name only a discriminator, or a module that has a "
                "factor of its own in the recipe."
            )


class Moment(NamedTuple):
    """When a change takes effect: after a step, and before or after any validation there."""

    step: int
    is_validated: bool


class ControlReader:
    """Reads `control.yaml` on rank 0, and creates it if it is missing.

    Each change is written to a journal, `changes.jsonl`, before it takes effect. A run that resumes
    from an earlier checkpoint replays it at the same step, and so ends with the same weights.

    Args:
        folder: The run folder.
        check: Raises StapesError for values that this run cannot follow.
    """

    def __init__(self, folder: Path, check: Callable[[Control], None]) -> None:
        self.check = check
        self.file, self.journal_file = folder / CONTROL_FILE, folder / JOURNAL
        self.journal = []
        if self.journal_file.exists():
            remedy = "Mend it, or delete it to go on without the earlier changes."
            self.journal = read_json_lines(self.journal_file, {"step": int, "values": dict}, remedy)
        self.requested = Control(**(self.journal[-1]["values"] if self.journal else {}))
        if not self.file.exists():
            write_text(self.file, _template(self.requested))
        self.file_stamp: tuple[int, ...] = ()

    def at(self, now: Moment) -> Control:
        """The values in force at a moment. New edits wait until any replay is over."""
        self._read()
        past = [
            entry["values"]
            for entry in self.journal
            if Moment(entry["step"], entry.get("validated", False)) <= now
        ]
        values = past[-1] if past else {}
        if values == self.requested.changes:
            return self.requested
        if len(past) < len(self.journal):
            return Control(**values, **self.requested.model_dump(include=REQUESTS))
        entry = {"step": now.step, "values": self.requested.changes}
        self.journal.append(entry | {"validated": True} if now.is_validated else entry)
        write_json_lines(self.journal_file, self.journal)
        return self.requested

    def _read(self) -> None:
        """Read the file if it has changed. A mistake in it is logged, and changes nothing."""
        try:
            status = self.file.stat()
        except OSError:
            return
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if stamp == self.file_stamp or not status.st_size:  # an editor is still saving it
            return
        self.file_stamp = stamp
        try:
            self.check(control := build(Control, read_assignments(self.file)))
            self.requested = control
        except StapesError as error:
            log.warning("%s\nThe run goes on as it was, until the file is mended.", error)


def _template(control: Control) -> str:
    lines = ["# Save this file to steer the run. An empty value leaves the recipe's.", ""]
    for name, value in control:
        shown = "" if value in (None, {}) else json.dumps(value)
        lines += [f"# {Control.model_fields[name].description}", f"{name}: {shown}"]
    return "\n".join(lines) + "\n"
