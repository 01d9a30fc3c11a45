"""A cache of decoded audio, for segments of files in which no seek is exact, such as AAC.

Decoding from the start for each segment would take quadratic time. So a process decodes such a file
once, as far as it is needed, into an anonymous temporary file that goes when the process ends.
"""

import os
import shutil
import tempfile
import threading
import weakref
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from stapes.audio.samples import BLOCK, Block

MOST_FILES = 128
MOST_BYTES = 16 << 30  # 13 hours of stereo at 44.1 kHz
MOST_OF_FREE_SPACE = 1 / 8  # so that many workers together still leave some


class Spool:
    """One file's decoded samples, in a temporary file. Several threads may read it at once."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self.blocks, self.lock = blocks, threading.Lock()
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.head: Block | None = None  # the first block, which gives the format
        self.length = 0  # in samples, so far
        self.size = 0  # in bytes
        self.losses: list[int] = []  # the samples before which audio is missing
        self.failure: BaseException | None = None

    def read(self, start: float) -> Iterator[Block]:
        """The blocks from `start` seconds on. The first is empty."""
        self._fill(0)
        assert self.head is not None
        rate, channels = self.head.rate, self.head.samples.shape[1]
        yield Block(self.head.samples[:0], rate, self.head.coding)
        position = round(start * rate)
        while True:
            self._fill(position + BLOCK)
            position = min(position, self.length)
            # End the block where audio is missing, so that only segments with a loss report one.
            later = self.losses[bisect_left(self.losses, position + 1) :]
            count = min(position + BLOCK, self.length, *later[:1]) - position
            content = os.pread(self.file.fileno(), 4 * channels * count, 4 * channels * position)
            samples = np.frombuffer(content, np.float32).reshape(-1, channels).copy()
            yield Block(samples, rate, self.head.coding, position in self.losses)
            if not count:
                return
            position += count

    def _fill(self, length: int) -> None:
        """Decode until there are more than `length` samples, or the file ends."""
        with self.lock:
            if self.failure:
                raise self.failure
            try:
                while self.length <= length and (block := next(self.blocks, None)) is not None:
                    self.head = self.head or block
                    if block.after_loss:
                        self.losses.append(self.length)
                    self._write(block.samples.tobytes())
                    self.length += len(block.samples)
            except BaseException as error:  # what follows would otherwise look like the file's end
                self.failure = error
                raise

    def _write(self, content: bytes) -> None:
        try:
            self.size += self.file.write(content)
            self.file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None


class Spools:
    """The spools of this process. The least recently used are dropped when space is short."""

    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)  # a decoder cannot be shared

    def forget(self) -> None:
        self.kept: dict[Hashable, Spool] = {}
        self.lock = threading.Lock()

    def get(self, key: Hashable, decode: Callable[[], Iterator[Block]]) -> Spool:
        """The spool for `key`. For a new one, `decode` yields the file in one block or more."""
        with self.lock:
            spool = self.kept.pop(key, None)
            if spool is None or spool.failure:
                self._make_room()
                spool = Spool(decode())
            self.kept[key] = spool
            return spool

    def _make_room(self) -> None:
        free = shutil.disk_usage(tempfile.gettempdir()).free
        allowed = min(MOST_BYTES, free * MOST_OF_FREE_SPACE)
        # The latest stays, since two files are often read in turn.
        while len(self.kept) > 1 and (
            len(self.kept) >= MOST_FILES or sum(s.size for s in self.kept.values()) > allowed
        ):
            del self.kept[next(iter(self.kept))]


SPOOLS = Spools()
