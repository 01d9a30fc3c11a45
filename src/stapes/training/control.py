"""Steering a live run through `control.yaml`, a data file in its folder."""

import logging
from pathlib import Path
from typing import Any

from pydantic import Field

from stapes.assignments import read_assignments
from stapes.config import Settings, build
from stapes.errors import StapesError
from stapes.files import read_json_lines, write_json_lines, write_text
from stapes.training.config import TrainSettings
from stapes.training.runs import JOURNAL

log = logging.getLogger(__name__)

FILE = "control.yaml"
REQUESTS = {"checkpoint", "stop"}  # they change no step, so they are not replayed


class Control(Settings):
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
    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude=REQUESTS, exclude_defaults=True)

    def applied_to(self, settings: TrainSettings) -> TrainSettings:
        tree = settings.model_dump()
        if self.clip_value == 0:
            tree["clip_value_in"] = ()
        for name, value in self.changes.items():
            if name == "finish":
                continue
            section, every, unit = name.partition("_every_")
            (tree[section] if every else tree)[f"every_{unit}" if every else name] = value
        return TrainSettings.model_validate(tree)


class ControlDesk:
    """Used by the leading process only.

    Each change is in the journal before it takes effect. A run that resumes from an earlier
    checkpoint meets it again at the same step, and so ends with the same weights.
    """

    def __init__(self, folder: Path) -> None:
        self.file, self.journal_file = folder / FILE, folder / JOURNAL
        self.journal = []
        if self.journal_file.exists():
            remedy = "Mend it, or delete it to go on without the earlier changes."
            self.journal = read_json_lines(self.journal_file, {"step": int, "values": dict}, remedy)
        self.wanted = Control(**(self.journal[-1]["values"] if self.journal else {}))
        if not self.file.exists():
            write_text(self.file, _form(self.wanted))
        self.stamp: tuple[int, ...] = ()

    def at(self, step: int) -> Control:
        """What holds once `step` steps are done."""
        self._read()
        past = [entry["values"] for entry in self.journal if entry["step"] <= step]
        values = past[-1] if past else {}
        if values == self.wanted.changes:
            return self.wanted
        if len(past) < len(self.journal):
            return Control(**values, **self.wanted.model_dump(include=REQUESTS))
        self.journal.append({"step": step, "values": self.wanted.changes})
        write_json_lines(self.journal_file, self.journal)
        return self.wanted

    def _read(self) -> None:
        try:
            status = self.file.stat()
        except OSError:
            return
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if stamp == self.stamp or not status.st_size:  # empty: an editor is halfway through
            return
        self.stamp = stamp
        try:
            self.wanted = build(Control, read_assignments(self.file))
        except StapesError as error:
            log.warning("%s\nThe run goes on as it was, until the file is mended.", error)


def _form(control: Control) -> str:
    lines = ["# Save this file to steer the run. An empty value leaves the recipe's.", ""]
    for name, value in control:
        shown = "" if value is None else str(value).lower()
        lines += [f"# {Control.model_fields[name].description}", f"{name}: {shown}"]
    return "\n".join(lines) + "\n"
