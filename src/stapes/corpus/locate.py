"""Finding the files that a listing names, even if it was made elsewhere."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

from stapes.corpus.entry import Entry, Move

log = logging.getLogger(__name__)

AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio")
ABSOLUTE = re.compile(r"/|[A-Za-z]:/|file:/")
DEEPEST = 8  # the most folders of a foreign path that are compared


class Locator:
    """A folder is looked for once, however many of its files are listed."""

    def __init__(self, listing: Path) -> None:
        beside = Path(os.path.abspath(listing)).parent
        # Kaldi's and WeNet's paths start where their recipe ran, usually a few folders up.
        self.bases = [beside, *(beside / f for f in AUDIO_FOLDERS), *beside.parents[:4], Path.cwd()]
        self.listing = listing
        self.folders: dict[str, str | None] = {}
        self.moves: list[Move] = []  # for `wrong_moves`, once the whole source has been read

    def __call__(self, written: str) -> str:
        """The file's absolute path, or `written` if its folder is not found."""
        if "\\" in written and not os.path.exists(written):
            written = written.replace("\\", "/")
        folder, slash, name = written.rpartition("/")
        if (folder := folder + slash) not in self.folders:
            self.folders[folder] = self._find(folder, os.path.splitext(name)[1])
        return f"{found}/{name}" if (found := self.folders[folder]) else written

    def _find(self, folder: str, suffix: str) -> str | None:
        """The nearest that has such files. A file that it lacks is never taken from another."""
        if "\0" in folder:
            return None
        expanded = os.path.expanduser(folder)
        if ABSOLUTE.match(expanded) and not os.path.isdir(expanded):
            return self._find_moved(folder, suffix)
        places = [base / expanded for base in self.bases if os.path.isdir(base / expanded)]
        filled = next((place for place in places if _has_files(place, suffix)), None)
        return os.path.realpath(filled or places[0]) if places else None

    def _find_moved(self, folder: str, suffix: str) -> str | None:
        """The most of its end that is here; or else the listing's folder, renamed."""
        parts = folder.strip("/").split("/")[-DEEPEST:]
        for shared in range(len(parts), -1, -1):
            for base in self.bases if shared else self.bases[:1]:
                if _has_files(place := base.joinpath(*parts[len(parts) - shared :]), suffix):
                    if not self.moves:
                        log.info("%s: there is no %s here; using %s", self.listing, folder, place)
                    self.moves.append(Move(folder, os.path.realpath(place), shared))
                    return self.moves[-1].found
        return None


def _has_files(folder: Path, suffix: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entry.name.endswith(suffix) for entry in entries)
    except OSError:
        return False


def wrong_moves(entries: Sequence[Entry], moves: Iterable[Move]) -> Iterator[tuple[Entry, str]]:
    """The entries whose moved folder may not be the one that was found for it, with the reason.

    Of several folders that lead to one, the best match keeps it. Another may share it only if it
    has other file names and a like end, or if none matches better, as when folders were merged.
    """
    shared = {(move.written, move.found): move.shared for move in moves}
    if not shared:
        return
    claims: dict[str, dict[str, list[Entry]]] = {found: defaultdict(list) for _, found in shared}
    for entry in entries:
        if (claim := claims.get(entry.audio.rpartition("/")[0])) is not None:
            claim["".join(entry.written.replace("\\", "/").rpartition("/")[:2])].append(entry)
    for found, claim in claims.items():
        match = {folder: shared.get((folder, found), DEEPEST + 1) for folder in claim}
        best_first = sorted(claim, key=match.__getitem__, reverse=True)
        claimants = defaultdict(list)  # of each file
        for folder in best_first:
            for file in {entry.audio for entry in claim[folder]}:
                claimants[file].append(folder)
        rivals = {
            folder: best_first[0] for folder in claim if match[folder] == 0 < match[best_first[0]]
        }
        for first, *others in claimants.values():
            rivals |= dict.fromkeys(others, first)
            if others and match[first] == match[others[0]]:
                rivals[first] = others[0]
        for folder, rival in rivals.items():
            if (folder, found) in shared:
                reason = (
                    f"there is no {folder} here, and {found} may as well be what other rows call "
                    f"{rival or './'}. Copy the folder, or correct the paths."
                )
                yield from ((entry, reason) for entry in claim[folder])


def borrowed(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    """Entries whose relative path led out of their listing's folder, to another listing's clip.

    `test/list.csv` may name `wav/1.wav`, which was never copied, and find the training set's.
    """
    if len({entry.audio for entry in entries}) == len(entries):
        return
    clips = defaultdict(list)
    for entry in entries:
        if entry.written:
            clips[entry.audio, entry.start, entry.channel, entry.member, entry.matrix].append(entry)
    for rows in clips.values():
        if len(rows) == 1 or len({row.text for row in rows}) == 1:
            continue
        is_near = [row.audio.startswith(_folder_of_listing(row)) for row in rows]
        owner = next(compress(rows, is_near), None)
        for row, near in zip(rows, is_near, strict=True):
            is_plain = not (ABSOLUTE.match(row.written) or row.written.startswith(("..", "~")))
            if owner and not near and is_plain and row.text != owner.text:
                reason = (
                    f"there is no {row.written} beside its listing, and {row.audio} has another "
                    f"transcript at {owner.where}. Copy the file, or correct the path."
                )
                yield row, reason


def _folder_of_listing(entry: Entry) -> str:
    return os.path.realpath(os.path.dirname(entry.where)) + "/"
