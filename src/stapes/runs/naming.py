"""Showing runs in TensorBoard by the user's names for them, and not by their folders' digests.

The folder `tensorboard`, beside that of the runs, has a link to each run's events.
"""

import os
from contextlib import suppress
from pathlib import Path

from stapes.io.files import write_if_changed
from stapes.training.run_folder import TENSORBOARD


def name_in_tensorboard(run: Path, name: str) -> None:
    """Link to a run's events by this name. A run that had the name keeps it, with its key added."""
    links = run.parent.parent / TENSORBOARD
    link = links / name.replace(os.sep, "_")
    events = Path("..", run.parent.name, run.name, TENSORBOARD)
    with suppress(OSError):  # a file system without links, or a file of the user's in the way
        if not links.exists():
            write_if_changed(links / ".gitignore", "*\n")
        if link.is_symlink() and (earlier := link.readlink()) != events:
            link.replace(links / f"{link.name} ({earlier.parent.name})")
        (links / f"{link.name} ({run.name})").unlink(missing_ok=True)
        link.symlink_to(events)


def forget_deleted_runs(runs_folder: Path) -> None:
    """Remove the links to the events of runs that are gone."""
    for link in filter(Path.is_symlink, (runs_folder.parent / TENSORBOARD).glob("*")):
        if link.readlink().match(f"../{runs_folder.name}/*/{TENSORBOARD}") and not link.exists():
            link.unlink()
