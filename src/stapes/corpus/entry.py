"""What a source says of an utterance, before its audio has been looked at."""

from dataclasses import dataclass
from pathlib import Path

from stapes.corpus.manifest import Rejection


@dataclass(frozen=True)
class Entry:
    id: str
    audio: Path
    text: str
    speaker: str
    where: str  # file and line in the source
    split: str = "train"
    start: float = 0.0
    end: float | None = None  # None: to the end of the file


Row = Entry | Rejection


def split_named(name: str) -> str | None:
    """The split that a folder such as `dev-clean` or `train_sp` belongs to."""
    prefixes = {"train": "train", "dev": "dev", "val": "dev", "test": "test", "eval": "test"}
    return next((split for key, split in prefixes.items() if name.lower().startswith(key)), None)
