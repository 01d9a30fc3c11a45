"""Corpora that go by a name, and how a `corpus=` value becomes rows."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.download import Archive, cache_folder, fetch
from stapes.corpus.entry import Entry, Row, Sets
from stapes.corpus.formats.finding import find_sets
from stapes.corpus.sets import Reading, read_path, read_sets
from stapes.digests import digest, digest_each, file_digest, file_stamp
from stapes.errors import StapesError, suggest
from stapes.resources import shipped

log = logging.getLogger(__name__)

TOLD = 20  # the most things that the log names as not read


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

FILES_AT_ONCE = 2000  # that wait to be digested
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
    name: str
    path: Path | None  # None for a download, which never changes once it is cached

    def reading(self, settings: PrepareSettings) -> Reading:
        """The rows and the files that they come from, after downloading what the cache lacks.

        It is quick: no audio is opened, and no folder is searched for what was not read.
        """
        if self.path:
            return read_path(self.path, settings)
        found: Sets = {}
        for archive in DOWNLOADS[self.name]:
            found |= find_sets(fetch(archive), settings)
        return read_sets(found, self.name, settings)

    def survey(self, settings: PrepareSettings) -> Reading:
        """The reading to prepare from: its `unread` is complete, and is told in the log."""
        # Planning a run needs neither of these.
        from stapes.corpus.channels import settle_channels
        from stapes.corpus.unread import unread_files

        reading = self.reading(settings)
        settle_channels([row for row in reading.rows if isinstance(row, Entry)])
        if self.path and self.path.is_dir():
            reading.unread += unread_files(self.path, reading, settings)
        for unread in reading.unread[:TOLD]:
            log.warning("%s: was not read: %s", unread.where, unread.reason)
        if len(reading.unread) > TOLD:
            log.warning("Nor were %d more, which the check lists.", len(reading.unread) - TOLD)
        return reading

    def read(self, settings: PrepareSettings | None = None) -> list[Row]:
        """The rows of its `survey`."""
        return self.survey(settings or PrepareSettings()).rows

    def fingerprint(self, settings: PrepareSettings) -> str:
        """Changes when any of the source's files does. Opens no audio and downloads nothing."""
        if not self.path:
            return digest(self.name, str(cache_folder()))
        reading = self.reading(settings)
        return digest_each(
            chain(
                (f"{row.where} {row.id} {row.split}" for row in reading.rows),
                map(_content, reading.listings),
                (f"{file} {file_stamp(file)}" for file in reading.media),
            )
        )

    def content_digest(self, reading: Reading, settings: PrepareSettings, jobs: int) -> str:
        """Of the bytes of every file that the rows come from, wherever the corpus lies."""
        if not self.path:
            return self.name
        contents = list(map(_content, reading.listings))
        # Audio whose duration is trusted is not read.
        describe = file_stamp if settings.trust_durations else _content
        with ThreadPoolExecutor(jobs) as pool:
            for start in range(0, len(reading.media), FILES_AT_ONCE):
                contents += pool.map(describe, reading.media[start : start + FILES_AT_ONCE])
        # Names make ids and splits. Those of files that lie elsewhere are in the listings.
        base = os.path.realpath(self.path)
        names = (file.removeprefix(base) if file.startswith(base) else "" for file in reading.files)
        return digest_each(map(" ".join, zip(names, contents, strict=True)))


def _content(file: str) -> str:
    """By its bytes, so that a checkout that only renews its time changes nothing."""
    try:
        return file_digest(Path(file)) if os.path.isfile(file) else ""
    except OSError:  # its row is a rejection
        return ""


def find_source(corpus: str) -> Source:
    """A known name wins over a folder of that name, which `./name` still reaches."""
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
