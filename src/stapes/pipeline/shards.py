"""Dividing a stage among several jobs, and gathering what they made."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from stapes.errors import StapesError
from stapes.files import read_json

T = TypeVar("T")


class Shard(NamedTuple):
    number: int  # from 1
    of: int

    def pick(self, work: Sequence[T]) -> Sequence[T]:
        return work[self.number - 1 :: self.of]


WHOLE = Shard(1, 1)


def shard_file(out: Path, number: int | str, of: int) -> Path:
    return out / "parts" / f"{number}-of-{of}.json"


def gather(out: Path, shards: int, subject: str) -> list[dict[str, Any]]:
    """Each shard's record. `subject` names the inputs and settings that all must have had."""
    records = []
    for number in range(1, shards + 1):
        file = shard_file(out, number, shards)
        record = read_json(file, needs={"subject": str}) if file.exists() else {}
        if record.get("subject") != subject:
            state = "is for other inputs or settings" if file.exists() else "does not exist"
            raise StapesError(f"{file}: {state}. Run the stage with --shard {number}/{shards}.")
        records.append(record)
    return records
