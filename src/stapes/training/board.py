"""TensorBoard's event files."""

import time
from pathlib import Path

from tensorboard.compat.proto import event_pb2, summary_pb2  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from stapes.errors import writing_to


class Board:
    """Writes each event at once. SummaryWriter leaves that to a thread, which on a full disk dies
    with a traceback and can leave training waiting for it."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard drops what earlier jobs wrote from `first_step` on."""
        folder.mkdir(exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self.file = folder / f"events.out.tfevents.{seconds:010d}.{nanoseconds:09d}"
        self._write(step=first_step, file_version="brain.Event:2")
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write(step=first_step, session_log=start)

    def add(self, summary: summary_pb2.Summary, step: int) -> None:
        self._write(step=step, summary=summary)

    def _write(self, **fields: object) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields)
        with writing_to(self.file), self.file.open("ab") as stream:
            RecordWriter(stream).write(event.SerializeToString())
