"""Interpreting the channel numbers in a source, which may count from 0 or from 1."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from stapes.audio.reading import Clip, read_clip
from stapes.corpus.entry import Entry
from stapes.errors import StapesError

log = logging.getLogger(__name__)


def settle_channels(entries: Sequence[Entry]) -> None:
    """Make the entries' channels count from 0, in place. It opens the audio files to tell.

    A mono file that was cut out of a call may still be listed with its channel in that call. Such a
    channel is dropped.
    """
    by_file = defaultdict(list)
    for entry in entries:
        if entry.channel is not None and not entry.piped:
            by_file[entry.audio, entry.member].append(entry)
    numbers = {file: {entry.channel or 0 for entry in rows} for file, rows in by_file.items()}
    for file, rows in list(by_file.items()):
        if len(numbers[file]) == 1 and numbers[file] != {0} and _lacks_channel(rows[0], 1):
            for entry in by_file.pop(file):
                entry.channel = None
    if not by_file or any(0 in named for named in numbers.values()):
        return
    highest = max(by_file, key=lambda file: max(numbers[file]))
    example, number = by_file[highest][0], max(numbers[highest])
    if _lacks_channel(example, number) and not _lacks_channel(example, number - 1):
        log.info("%s has %d channels, so the source counts them from 1.", example.audio, number)
        for rows in by_file.values():
            for entry in rows:
                entry.channel = (entry.channel or 1) - 1


def _lacks_channel(entry: Entry, channel: int) -> bool:
    """Whether the file lacks a channel. An unreadable file lacks all, and is rejected later."""
    try:
        read_clip(Clip(entry.audio, 0, 0.01, channel, entry.member))
    except (StapesError, OSError):
        return True
    return False
