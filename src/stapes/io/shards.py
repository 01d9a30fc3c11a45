"""Dividing a stage among several jobs, and gathering what they made."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from stapes.errors import StapesError
from stapes.io.files import read_json

T = TypeVar("T")


class Shard(NamedTuple):
    """One job's share of a stage, as given by `--shard NUMBER/OF`."""

    number: int  # from 1
    of: int  # the number of shards

    def pick(self, work: Sequence[T]) -> Sequence[T]:
        """This shard's items. They are dealt out to the shards in turn."""
        return work[self.number - 1 :: self.of]

    def divided(self, parts: int) -> "list[Shard]":
        """Smaller shards, which together pick what this one does."""
        return [Shard(self.number + part * self.of, parts * self.of) for part in range(parts)]


WHOLE = Shard(1, 1)


def shard_file(out: Path, number: int | str, of: int) -> Path:
    """Where a shard writes its JSON record, within the stage's output folder."""
    return out / "parts" / f"{number}-of-{of}.json"


def gather(out: Path, shards: int, subject: str) -> list[dict[str, Any]]:
    """Read the record of every shard, in order.

    Args:
        out: The stage's output folder.
        shards: How many there are.
        subject: A digest of the inputs and settings, which every record must have.

    Raises:
        StapesError: A record is missing, or was made from other inputs or settings.
    """
    records = []
    for number in range(1, shards + 1):
        file = shard_file(out, number, shards)
        record = read_json(file, needs={"subject": str}) if file.exists() else {}
        if record.get("subject") != subject:
            state = "is for other inputs or settings" if file.exists() else "does not exist"
            raise StapesError(f"{file}: {state}. Run the stage with --shard {number}/{shards}.")
        records.append(record)
    return records
