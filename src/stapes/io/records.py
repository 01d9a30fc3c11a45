"""Records: what each stage of a pipeline made, and what it made that from.

A stage writes its record last, as `records/STAGE.json` beside its outputs. A record describes those
outputs, whatever has been asked for since. It holds no time and no path of this machine, so DVC can
track it.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue, ValidationError

from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import read_json, write_json
from stapes.io.stamps import remembered_digest

VERSION = 1
RECORDS = "records"


class Code(BaseModel):
    """The code that ran a stage."""

    stapes: str
    """The version of Stapes."""
    digest: str
    """The digest of the source that the stage lists, without its comments."""
    revisions: dict[str, int]
    """The declared revisions of the stage and of its family."""


class Lineage(BaseModel):
    """What an output descends from, through all earlier stages."""

    settings: dict[str, JsonValue] = {}
    """Every value in the recipe sections that those stages read."""
    inputs: dict[str, str] = {}
    """The digest of each earlier stage's outputs, and of each model that a setting names."""
    mixed: list[str] = []
    """The stages or sections of which two versions went into it, as when DVC froze a stage."""

    def joined(self, later: "Lineage") -> "Lineage":
        """The lineage of something made from both. Where they disagree, `later` is kept."""
        mixed = {*self.mixed, *later.mixed}
        for ours, theirs in (self.settings, later.settings), (self.inputs, later.inputs):
            mixed |= {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
        settings, inputs = self.settings | later.settings, self.inputs | later.inputs
        return Lineage(settings=settings, inputs=inputs, mixed=sorted(mixed))


class StageRecord(BaseModel):
    """The content of `records/STAGE.json`."""

    version: int = VERSION
    stage: str
    recipe: str
    """The recipe's name or file. Empty for a stage that recipes share."""
    corpus: str
    """The corpus's name, or its path."""
    asked: str
    """The digest of the stage's own settings, which a new setting or default leaves alone."""
    sources: dict[str, str]
    """The digests of the user's files that it read, by the setting that names them."""
    code: Code
    lineage: Lineage
    outputs: dict[str, str]
    """The digest of each file that it wrote, by its path within the folder of the outputs."""
    extras: dict[str, str] = {}
    """The same for files that no stage reads and DVC does not track, such as a report's clips."""

    @classmethod
    def find(cls, folder: Path, stage: str) -> Self | None:
        """The record of a stage's outputs in that folder. None if it is missing or unreadable."""
        try:
            return cls.model_validate(read_json(record_file(folder, stage), VERSION))
        except (StapesError, ValidationError):
            return None

    @classmethod
    def require(cls, folder: Path, stage: str, remedy: str = "") -> Self:
        """Like `find`, but raises StapesError. By default the remedy is to run that stage."""
        if not (record := cls.find(folder, stage)):
            remedy = remedy or f"Run {stage} first."
            raise StapesError(f"{record_file(folder, stage)}: is missing or damaged. {remedy}")
        return record

    def save(self, folder: Path) -> None:
        """Write it into the folder of the stage's outputs."""
        write_json(record_file(folder, self.stage), self.model_dump())

    @property
    def made(self) -> str:
        """One digest of all its outputs."""
        return digest(self.outputs)

    @property
    def handed_on(self) -> Lineage:
        """The lineage that a later stage inherits by reading these outputs."""
        return self.lineage.joined(Lineage(inputs={self.stage: self.made}))

    def damage(self, folder: Path) -> str:
        """A sentence on the first output that is missing or has changed. Empty if all are whole."""
        for name, content in (self.outputs | self.extras).items():
            if not (file := folder / name).is_file():
                return f"{file} is missing"
            if remembered_digest(file) != content:
                return f"{file} is damaged, or was edited"
        return ""


def record_file(folder: Path, stage: str) -> Path:
    """Where a stage's record is, given the folder of its outputs."""
    return folder / RECORDS / f"{stage}.json"


def digests_of(files: Iterable[Path], folder: Path) -> dict[str, str]:
    """The digest of each file, by its path within `folder`. Features are large, hence threads."""
    files = sorted(files)
    with ThreadPoolExecutor() as pool:
        names = (file.relative_to(folder).as_posix() for file in files)
        return dict(zip(names, pool.map(remembered_digest, files), strict=True))


def files_in(output: Path) -> Iterator[Path]:
    """Yield an output if it is a file, or else the files under it, except hidden ones."""
    if not output.is_dir():
        yield output
        return
    for child in output.iterdir():
        if not child.name.startswith("."):
            yield from files_in(child)
