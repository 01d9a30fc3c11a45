"""What a row's channel means, which only its audio can show."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from stapes.audio.reading import Clip, read_clip
from stapes.corpus.entry import Entry
from stapes.errors import StapesError

log = logging.getLogger(__name__)


def settle_channels(entries: Sequence[Entry]) -> None:
    """Count channels from 0, and drop the one of a mono file that has been cut out of a call."""
    by_file = defaultdict(list)
    for entry in entries:
        if entry.channel is not None and not entry.piped:
            by_file[entry.audio, entry.member].append(entry)
    numbers = {file: {entry.channel or 0 for entry in rows} for file, rows in by_file.items()}
    for file, rows in list(by_file.items()):
        if len(numbers[file]) == 1 and numbers[file] != {0} and _lacks(rows[0], 1):
            for entry in by_file.pop(file):
                entry.channel = None
    if not by_file or any(0 in named for named in numbers.values()):
        return
    highest = max(by_file, key=lambda file: max(numbers[file]))
    example, number = by_file[highest][0], max(numbers[highest])
    if _lacks(example, number) and not _lacks(example, number - 1):
        log.info("%s has %d channels, so the source counts them from 1.", example.audio, number)
        for rows in by_file.values():
            for entry in rows:
                entry.channel = (entry.channel or 1) - 1


def _lacks(entry: Entry, channel: int) -> bool:
    """A file that cannot be read lacks every channel. The check rejects it."""
    try:
        read_clip(Clip(entry.audio, 0, 0.01, channel, entry.member))
    except (StapesError, OSError):
        return True
    return False
