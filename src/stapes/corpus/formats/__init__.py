"""Corpus formats, and all that a plugin imports to add one.

A package adds a `CorpusFormat` through the entry-point group `stapes.corpus_formats`. A project
adds one through the table `CORPUS_FORMATS` in its own `stapes_plugins.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.corpus.entry import Entry, Item, Listing, Reader, Rejection, Sets, Unread
from stapes.io.text_files import numbered_lines

if TYPE_CHECKING:  # `stapes score` starts without pydantic
    from stapes.corpus.config import PrepareSettings

__all__ = [
    "CorpusFormat",
    "Entry",
    "Item",
    "Listing",
    "Reader",
    "Rejection",
    "Sets",
    "Unread",
    "numbered_lines",
]


@dataclass(frozen=True)
class CorpusFormat:
    """How to recognise and read one layout of corpus.

    A reader takes no arguments, and yields an `Entry` or a `Rejection` for every row of its set.
    It may also yield an `Unread` for data that it passes over. It runs whenever a pipeline is
    planned, so it should not decode audio or import torch. To refuse a whole source, it raises
    `stapes.errors.StapesError`.

    For a plugin, Stapes looks for a relative `Entry.audio` as it does for a manifest's, starting
    beside the file that `Entry.where` names. It also records that file as read, so a plugin yields
    a `Listing` only for other files that it uses, such as a table of speakers.

    Attributes:
        description: One line on the layout, shown to a user whose source no format recognises.
        find_sets: Takes an absolute path and the `prepare` settings. The path is the source, which
            is a file or a folder, or else something inside it. Returns a reader for each set there,
            by the set's name, or an empty dict if the path is not in this format. A name such as
            `train` or `dev-clean` decides the split. A single set is divided by Stapes.
    """

    description: str
    find_sets: Callable[[Path, "PrepareSettings"], Sets]
