"""Finding the files that a listing names, even if it was made elsewhere."""

import logging
import os
import re
from pathlib import Path

log = logging.getLogger(__name__)

AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio")
ABSOLUTE = re.compile(r"/|[A-Za-z]:/|file:/")


class Locator:
    """A folder is looked for once, however many of its files are listed."""

    def __init__(self, listing: Path) -> None:
        beside = Path(os.path.abspath(listing)).parent
        # Kaldi's and WeNet's paths start where their recipe ran, usually a few folders up.
        self.bases = [beside, *(beside / f for f in AUDIO_FOLDERS), *beside.parents[:4], Path.cwd()]
        self.listing = listing
        self.folders: dict[str, str | None] = {}
        self.told = False

    def __call__(self, written: str) -> str:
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
        folder = os.path.expanduser(folder)
        foreign = ABSOLUTE.match(folder) and not os.path.isdir(folder)
        if foreign:  # from another machine: the most of its end that is here
            parts, beside = folder.strip("/").split("/")[-8:], self.bases[0]
            places = [base.joinpath(*parts[n:]) for n in range(len(parts)) for base in self.bases]
            places += [base for base in self.bases if base.is_relative_to(beside)]
        else:
            places = [base / folder for base in self.bases]
        places = [place for place in places if os.path.isdir(place)]
        found = next((place for place in places if _has_files(place, suffix)), None)
        if found and foreign and not self.told:
            log.info("%s: there is no %s here; using %s", self.listing, folder, found)
            self.told = True
        if not found and places and not foreign:
            found = places[0]
        return os.path.realpath(found) if found else None


def _has_files(folder: Path, suffix: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entry.name.endswith(suffix) for entry in entries)
    except OSError:
        return False
