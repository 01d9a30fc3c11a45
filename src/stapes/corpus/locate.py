"""Finding the files that a listing names, even if it was written on another machine."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

from stapes.corpus.entry import Entry, Move

log = logging.getLogger(__name__)

AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio", "audios")
ABSOLUTE = re.compile(r"/|[A-Za-z]:/|file:/")
DEEPEST = 8  # at most this many folder names, from the end of a missing path, are compared

SHELL_WORD = re.compile(r"""(?:[^ \t\n'"\\|&;<>()`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|>""")
QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\"""")
# A path inside a word: `--input=a.wav`, Kaldi's `ark:a.ark:13`, FFmpeg's `concat:a.wav|b.wav`.
INNER_SEPARATORS = re.compile("[=:,|]")


class Locator:
    """Resolves the paths in one listing. It looks for each folder once, however many files it has.

    A relative path is tried from the listing's folder, its usual audio subfolders, four of its
    parents and the working directory. An absolute folder that does not exist is looked for there
    too, by the end of its path.

    Args:
        listing: The file that names the paths, or else the folder that they start from.
    """

    def __init__(self, listing: Path) -> None:
        path = Path(os.path.abspath(listing))
        beside = path if os.path.isdir(path) else path.parent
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
        return f"{real_folder}/{name}" if (real_folder := self.folders[folder]) else written

    def _find(self, folder: str, suffix: str) -> str | None:
        """The nearest candidate folder that has files with this suffix.

        The choice holds for all the folder's files: a missing one is never taken from elsewhere.
        """
        if "\0" in folder:
            return None
        expanded = os.path.expanduser(folder)
        if ABSOLUTE.match(expanded) and not os.path.isdir(expanded):
            return self._find_moved(folder, suffix)
        places = [base / expanded for base in self.bases if os.path.isdir(base / expanded)]
        filled = next((place for place in places if _has_files(place, suffix)), None)
        return os.path.realpath(filled or places[0]) if places else None

    def _find_moved(self, folder: str, suffix: str) -> str | None:
        """The folder here that matches the longest end of a missing absolute path.

        Failing that, it is the listing's own folder, which may have been renamed.
        """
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
    """Yield each entry whose missing folder may have been matched wrongly, with the reason.

    If several written folders lead to one real folder, the best match keeps it. Another may share
    it only if its file names are different, and either its path also ends like the real one or no
    folder matches better, as when folders were merged.
    """
    shared = {(move.written, move.found): move.shared for move in moves}
    if not shared:
        return
    claims: dict[str, dict[str, list[Entry]]] = {
        real_folder: defaultdict(list) for _, real_folder in shared
    }
    for entry in entries:
        if (claim := claims.get(entry.audio.rpartition("/")[0])) is not None:
            claim["".join(entry.written_path.replace("\\", "/").rpartition("/")[:2])].append(entry)
    for real_folder, claim in claims.items():
        match = {folder: shared.get((folder, real_folder), DEEPEST + 1) for folder in claim}
        best_first = sorted(claim, key=match.__getitem__, reverse=True)
        claimants = defaultdict(list)  # for each file, the written folders that lead to it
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
            if (folder, real_folder) in shared:
                reason = (
                    f"there is no {folder} here, and {real_folder} may as well be what other "
                    f"rows call {rival or './'}. Copy the folder, or correct the paths."
                )
                yield from ((entry, reason) for entry in claim[folder])


def borrowed(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    """Yield each entry whose relative path led to another listing's audio, with the reason.

    For example, `test/list.csv` names `wav/1.wav`, which was never copied, and so finds the
    training set's file of that name.
    """
    if len({entry.audio for entry in entries}) == len(entries):
        return
    clips = defaultdict(list)
    for entry in entries:
        if entry.written_path:
            clips[entry.audio, entry.start, entry.channel, entry.member, entry.matrix].append(entry)
    for rows in clips.values():
        if len(rows) == 1 or len({row.text for row in rows}) == 1:
            continue
        is_near = [row.audio.startswith(_folder_of_listing(row)) for row in rows]
        owner = next(compress(rows, is_near), None)
        for row, near in zip(rows, is_near, strict=True):
            is_plain = not (
                ABSOLUTE.match(row.written_path) or row.written_path.startswith(("..", "~"))
            )
            if owner and not near and is_plain and row.text != owner.text:
                reason = (
                    f"there is no {row.written_path} beside its listing, and {row.audio} has "
                    f"another transcript at {owner.where}. Copy the file, or correct the path."
                )
                yield row, reason


def _folder_of_listing(entry: Entry) -> str:
    return os.path.realpath(os.path.dirname(entry.where)) + "/"


def files_in_command(command: str) -> Iterator[str]:
    """Yield the absolute path of each existing file that a shell command reads, without running it.

    For `sox a.flac -t wav - |` that is `a.flac`. A file after `>` is written, and does not count.
    """
    previous = ""
    for word in SHELL_WORD.findall(command.replace("\0", " ")):
        if ">" not in (previous, word):
            unquoted = QUOTED.sub(lambda part: "".join(part.groups("")), word)
            yield from _files_in_word(unquoted, command)
        previous = word


def _files_in_word(word: str, command: str) -> Iterator[str]:
    for part in dict.fromkeys([word, *INNER_SEPARATORS.split(word)]):
        if part.startswith(("-", "/dev/std", "/dev/fd/", "/proc/")):
            continue
        path = os.path.expanduser(os.path.expandvars(part))
        if os.path.isfile(path):
            yield os.path.abspath(path)
        elif re.search(r"[*?\[]", path):
            yield from map(os.path.abspath, filter(os.path.isfile, sorted(glob.glob(path))))
    if " " in word and word != command:  # a command inside a command, as after `bash -c`
        yield from files_in_command(word)
