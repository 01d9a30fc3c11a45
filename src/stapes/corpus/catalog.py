"""The corpora that have a name, and reading and fingerprinting whatever `corpus=` names."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.download import Archive, fetch
from stapes.corpus.entry import Entry, Row, Sets
from stapes.corpus.formats.finding import FORMATS, SetFinder
from stapes.corpus.sets import Reading, read_path, read_sets
from stapes.errors import StapesError, suggest
from stapes.io.digests import digest, digest_each, file_digest, file_stamp
from stapes.io.machine import cache_folder
from stapes.io.resources import shipped

log = logging.getLogger(__name__)

MOST_LOGGED = 20  # the log names at most this many unread files


def _openslr(resource: int, subset: str, md5: str) -> Archive:
    url = f"https://www.openslr.org/resources/{resource}/{subset}.tar.gz"
    return Archive(url, f"LibriSpeech/{subset}", md5)


AN4 = Archive("https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz", "an4")
TRAIN_5 = _openslr(31, "train-clean-5", "5df7d4e78065366204ca6845bb08f490")
DEV_2 = _openslr(31, "dev-clean-2", "6d7ab67ac6a1d2c993d050e16d61080d")
TRAIN_100 = _openslr(12, "train-clean-100", "2a93770f6d5c6c964bc36631d331a522")
TRAIN_360 = _openslr(12, "train-clean-360", "c0e676e450a7ff2f54aeade5171606fa")
TRAIN_500 = _openslr(12, "train-other-500", "d1a0fd59409feb2c614ce4d30c387708")
DEV = _openslr(12, "dev-clean", "42e2234ba48799c1f50f24a7926300a1")
TEST = _openslr(12, "test-clean", "32fa31d27d2e1cad72775fee3f4849a9")

FILES_AT_ONCE = 2000  # how many files are handed to the hashing threads at once
ENTRY_CONTENT = attrgetter(
    *("id", "split", "text", "no_words", "speaker", "accent", "document", "translation"),
    *("language", "start", "end", "stated_duration", "channel", "member", "matrix"),
)
EMBEDDED = ("embedded", "embedded-voice")
DOWNLOADS = {
    "an4": (AN4,),
    "librispeech-5": (TRAIN_5, DEV_2, TEST),
    "librispeech-100": (TRAIN_100, DEV, TEST),
    "librispeech-460": (TRAIN_100, TRAIN_360, DEV, TEST),
    "librispeech-960": (TRAIN_100, TRAIN_360, TRAIN_500, DEV, TEST),
}


@dataclass(frozen=True)
class Source:
    """A corpus to read: a file, a folder or a download."""

    name: str  # also the name of its folder of results
    path: Path | None  # None for a download, which never changes once it is cached

    def reading(self, settings: PrepareSettings) -> Reading:
        """Read the rows, after downloading whatever the cache lacks.

        This is quick enough for planning: it opens no audio, and does not search for unread files.
        """
        if self.path:
            return read_path(self.path, settings)
        sets: Sets = {}
        finder = SetFinder(settings, built_in_only=True)
        for archive in DOWNLOADS[self.name]:
            sets |= finder.find_sets(fetch(archive))
        return read_sets(sets, self.name, settings)

    def survey(self, settings: PrepareSettings) -> Reading:
        """Read the rows for `prepare`: also settle their channels, and log the unread files."""
        # Planning a run needs neither of these.
        from stapes.corpus.channels import settle_channels
        from stapes.corpus.unread import unread_files

        reading = self.reading(settings)
        for name in sorted(reading.plugins):
            log.info("%s: read by the corpus format '%s', from a plugin.", self.path, name)
        settle_channels([row for row in reading.rows if isinstance(row, Entry)])
        if self.path and self.path.is_dir():
            reading.unread += unread_files(self.path, reading, settings)
        for unread in reading.unread[:MOST_LOGGED]:
            log.warning("%s: was not read: %s", unread.where, unread.reason)
        if len(reading.unread) > MOST_LOGGED:
            log.warning(
                "Nor were %d more, which the check lists.", len(reading.unread) - MOST_LOGGED
            )
        return reading

    def read(self, settings: PrepareSettings | None = None) -> list[Row]:
        """Return the rows of `survey`, under the default settings if none are given."""
        return self.survey(settings or PrepareSettings()).rows

    def fingerprint(self, settings: PrepareSettings) -> str:
        """Return a digest that tells the engines when `prepare` has to run again.

        It covers the listings' bytes, the audio files' sizes and times, and the rows and source
        code of any plugin that reads them. It opens no audio and downloads nothing.
        """
        if not self.path:
            return digest(self.name, str(cache_folder()))
        reading = self.reading(settings)
        return digest_each(
            chain(
                (f"{row.where} {row.id} {row.split}" for row in reading.rows),
                map(_content, reading.listings),
                (f"{file} {file_stamp(file)}" for file in reading.media),
                _rows_from_plugins(reading),
                map(FORMATS.code_digest, sorted(reading.plugins)),
            )
        )

    def content_digest(self, reading: Reading, settings: PrepareSettings, jobs: int) -> str:
        """Return a digest of the source's content, by which a training run is recognised.

        It covers the bytes of every file in `reading`, and stays the same if the corpus is moved.
        `jobs` threads hash the files.
        """
        if not self.path:
            return self.name
        contents = list(map(_content, reading.listings))
        # Audio whose duration is trusted is not read.
        describe = file_stamp if settings.trust_durations else _content
        with ThreadPoolExecutor(jobs) as pool:
            for start in range(0, len(reading.media), FILES_AT_ONCE):
                contents += pool.map(describe, reading.media[start : start + FILES_AT_ONCE])
        # File names decide ids and splits. A name outside the source is in a listing already.
        base = os.path.realpath(self.path)
        names = (file.removeprefix(base) if file.startswith(base) else "" for file in reading.files)
        files = map(" ".join, zip(names, contents, strict=True))
        return digest_each(chain(files, _rows_from_plugins(reading)))


def _rows_from_plugins(reading: Reading) -> Iterator[str]:
    """A line for each row, without its paths, if a plugin read any of the source.

    The files' bytes do not settle what a plugin yields: its code may change, and it may read files
    that it does not report.
    """
    if not reading.plugins:
        return
    numbers = {file: number for number, file in enumerate(reading.media)}
    for row in reading.rows:
        if isinstance(row, Entry):
            yield f"{numbers.get(row.audio)} {ENTRY_CONTENT(row)!a}"
        else:
            yield f"{row.id} {row.split}"


def _content(file: str) -> str:
    """The digest of a file's bytes, which a checkout that only renews its time leaves alone."""
    try:
        return file_digest(Path(file)) if os.path.isfile(file) else ""
    except OSError:  # its row is a rejection
        return ""


def find_source(corpus: str) -> Source:
    """Resolve a `corpus=` value, which is a known name or a path.

    A known name wins over a folder of the same name. Write `./name` for the folder.
    """
    if corpus in DOWNLOADS:
        return Source(corpus, None)
    if corpus in EMBEDDED:
        return Source(corpus, shipped(f"data/{corpus}").absolute())
    path = Path(os.path.abspath(os.path.expanduser(corpus)))
    if not corpus or not path.exists():
        names = suggest(corpus, [*EMBEDDED, *DOWNLOADS])
        raise StapesError(
            f"corpus '{corpus}' does not exist (looked for {path}). "
            f"Give the path of a folder or a file, or a known name. {names}"
        )
    if path.is_dir():
        return Source(path.name, path)
    stem = path.name.partition(".")[0]
    generic = stem.lower() in ("data", "metadata", "manifest", "cuts", "wav", "feats", "")
    return Source(path.parent.name if generic else stem, path)
