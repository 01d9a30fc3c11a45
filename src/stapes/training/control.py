"""Changing a run while it trains, through the file `control.yaml` in its folder."""

import logging
from pathlib import Path

from pydantic import Field

from stapes.config import Settings, build
from stapes.config.assignments import read_assignments
from stapes.errors import StapesError
from stapes.io.files import read_json_lines, write_json_lines, write_text
from stapes.training.config import TrainSettings
from stapes.training.run_folder import JOURNAL

log = logging.getLogger(__name__)

CONTROL_FILE = "control.yaml"
# These two do not affect the weights, so they are neither journalled nor replayed.
REQUESTS = {"checkpoint", "stop"}


class Control(Settings):
    """The contents of `control.yaml`. Each field's description becomes a comment line in it."""

    lr: float | None = Field(None, gt=0)
    """Replaces train.lr. The schedule still applies."""
    clip_norm: float | None = Field(None, ge=0)
    """Replaces train.clip_norm."""
    clip_value: float | None = Field(None, ge=0)
    """Replaces train.clip_value."""
    log_every_steps: int | None = Field(None, ge=1)
    """Replaces train.log.every_steps."""
    checkpoint_every_steps: int | None = Field(None, ge=0)
    """Replaces train.checkpoint.every_steps."""
    checkpoint_every_minutes: float | None = Field(None, ge=0)
    """Replaces train.checkpoint.every_minutes."""
    checkpoint: int = 0
    """Change the number to get a checkpoint now."""
    stop: bool = False
    """Save and pause now, and stay paused until this is false again."""
    finish: bool = False
    """End the run with this epoch, so that the pipeline goes on."""

    @property
    def changes(self) -> dict[str, object]:
        """The values that are set, except for `checkpoint` and `stop`."""
        return self.model_dump(exclude=REQUESTS, exclude_defaults=True)

    def applied_to(self, settings: TrainSettings) -> TrainSettings:
        """A copy of the recipe's settings with these changes made."""
        tree = settings.model_dump()
        if self.clip_value == 0:
            tree["clip_value_in"] = ()
        for name, value in self.changes.items():
            if "_every_" in name:  # log_every_steps is train.log.every_steps
                section, key = name.split("_", 1)
                tree[section][key] = value
            elif name != "finish":
                tree[name] = value
        return TrainSettings.model_validate(tree)


class ControlReader:
    """Reads `control.yaml` on rank 0, and creates it if it is missing.

    Each change is written to a journal, `changes.jsonl`, before it takes effect. A run that resumes
    from an earlier checkpoint replays it at the same step, and so ends with the same weights.
    """

    def __init__(self, folder: Path) -> None:
        self.file, self.journal_file = folder / CONTROL_FILE, folder / JOURNAL
        self.journal = []
        if self.journal_file.exists():
            remedy = "Mend it, or delete it to go on without the earlier changes."
            self.journal = read_json_lines(self.journal_file, {"step": int, "values": dict}, remedy)
        self.requested = Control(**(self.journal[-1]["values"] if self.journal else {}))
        if not self.file.exists():
            write_text(self.file, _template(self.requested))
        self.file_stamp: tuple[int, ...] = ()

    def after(self, step: int) -> Control:
        """The values in force after `step` steps. New edits wait until any replay is over."""
        self._read()
        past = [entry["values"] for entry in self.journal if entry["step"] <= step]
        values = past[-1] if past else {}
        if values == self.requested.changes:
            return self.requested
        if len(past) < len(self.journal):
            return Control(**values, **self.requested.model_dump(include=REQUESTS))
        self.journal.append({"step": step, "values": self.requested.changes})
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
            self.requested = build(Control, read_assignments(self.file))
        except StapesError as error:
            log.warning("%s\nThe run goes on as it was, until the file is mended.", error)


def _template(control: Control) -> str:
    lines = ["# Save this file to steer the run. An empty value leaves the recipe's.", ""]
    for name, value in control:
        shown = "" if value is None else str(value).lower()
        lines += [f"# {Control.model_fields[name].description}", f"{name}: {shown}"]
    return "\n".join(lines) + "\n"
