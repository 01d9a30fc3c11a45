"""What a source says of an utterance, before its audio has been looked at."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError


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


def split_among(folder: Path, folders: Collection[Path]) -> str:
    """One folder alone is the whole corpus, even if it is called dev-clean."""
    split = "train" if len(folders) == 1 else split_named(folder.name)
    if split is None:
        raise StapesError(
            f"{folder}: cannot tell which split this is. Start its name with train, dev or test, "
            "or move it out of the corpus."
        )
    return split
