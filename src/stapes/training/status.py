"""A run's `status.json`: what its latest job is doing, or how that job ended.

Rank 0 writes it every few seconds, so that it also serves as a heartbeat. `stapes runs` reads
hundreds of them, and so this module is quick to import.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from stapes.errors import StapesError
from stapes.io.files import is_locked, read_json, write_json
from stapes.io.layout import RUNS
from stapes.training import run_folder
from stapes.training.interrupts import Paused

VERSION = 1
FILE = "status.json"
BEAT_SECONDS = 5
# Some cluster file systems do not share locks between nodes. So a job on another node counts as
# alive until its heartbeat is this old, which allows for NFS's caching.
SILENT_SECONDS = 90
KILLED = "Its job was killed. Run the same command to resume."

State = Literal["running", "paused", "failed", "finished"]


@dataclass
class Status:
    """What a job says of its run.

    Attributes:
        name: What the user calls the run: usually the name of its results folder.
        state: Whether the job is running, or else how it ended.
        message: Why it paused or failed.
        host: The machine of rank 0.
        epoch: How many epochs are done, such as 2.5.
        epochs: How many are planned; 0 until that is known.
        seconds_left: The training time that remains, at the latest pace; None until that is known.
    """

    name: str = ""
    state: State = "running"
    message: str = ""
    host: str = field(default_factory=socket.gethostname)
    epoch: float = 0
    epochs: float = 0
    seconds_left: int | None = None

    @classmethod
    def of(cls, folder: Path) -> Self:
        """The true status of a run, even if its job was killed, or was of a release with none."""
        status = cls._stated(folder)
        if run_folder.is_finished(folder):
            return replace(status or cls(), state="finished", message="", seconds_left=None)
        if status and status.state != "running":
            return status
        if is_locked(run_folder.lock_file(folder)):
            return status or cls(host="")
        if not status:
            return cls(state="paused" if (folder / run_folder.CHECKPOINT).exists() else "failed")
        is_beating = time.time() - (folder / FILE).stat().st_mtime < SILENT_SECONDS
        if is_beating and status.host != socket.gethostname():
            return status
        return replace(status, state="failed", message=KILLED)

    @classmethod
    def _stated(cls, folder: Path) -> Self | None:
        with suppress(StapesError, KeyError):
            stored = read_json(folder / FILE, VERSION)
            return cls(**{name: stored[name] for name in cls.__dataclass_fields__})
        return None

    @contextmanager
    def kept_in(self, folder: Path) -> Iterator[None]:
        """Keep the file up to date while the block trains, and then note how the block ended."""
        if earlier := self._stated(folder):
            self.epoch, self.epochs = earlier.epoch, earlier.epochs
            self.seconds_left = earlier.seconds_left
        (folder / run_folder.PAUSE).unlink(missing_ok=True)  # it was meant for an earlier job
        has_ended = threading.Event()

        def beat() -> None:
            while not has_ended.wait(BEAT_SECONDS):
                self._save(folder)

        self._save(folder)
        (heart := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
            self.state = "finished"
        except BaseException as error:
            self.state = "paused" if isinstance(error, Paused) else "failed"
            self.message = str(error) or type(error).__name__
            raise
        finally:
            has_ended.set()
            heart.join()
            self._save(folder)

    def _save(self, folder: Path) -> None:
        with suppress(OSError):  # training itself reports a full disk, with a file that matters
            write_json(folder / FILE, {"version": VERSION, **asdict(self)})


def run_named_by(path: Path) -> Path | None:
    """The run that a folder stands for: itself, or for an experiment's, its latest run, if any."""
    if (path / "inputs").is_dir() or (path / run_folder.REQUEST).is_file():
        return path
    place = Path(os.path.abspath(path))
    corpus = path / ".." if path.name != place.name else path.parent
    # The link follows the experiment even when it goes back to a run that needs no more training.
    if (link := corpus / run_folder.TENSORBOARD / place.name).is_symlink():
        run = corpus / RUNS / link.readlink().parent.name
        return run if (run / run_folder.REQUEST).is_file() else None
    files = corpus.glob(f"{RUNS}/*/{FILE}")
    named = [file for file in files if Status.of(file.parent).name == place.name]
    return max(named, key=os.path.getmtime).parent if named else None
