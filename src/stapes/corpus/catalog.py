"""Corpora that go by a name, and how a `corpus=` value becomes a folder."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from stapes.corpus.download import Archive, cache_folder, fetch
from stapes.corpus.entry import Entry, Row, split_named
from stapes.corpus.formats import read_source
from stapes.errors import StapesError, suggest
from stapes.files import digest
from stapes.resources import shipped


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
    folder: Path | None  # None for a download, which never changes once it is cached

    def read(self) -> list[Row]:
        """The source's rows, after downloading whatever the cache lacks."""
        if self.folder:
            return read_source(self.folder)
        rows = []
        for archive in DOWNLOADS[self.name]:
            folder = fetch(archive)
            split = split_named(folder.name)
            for row in read_source(folder):
                rows.append(replace(row, split=split) if split else row)
        return rows

    def fingerprint(self) -> str:
        """Changes when a row or an audio file does. Opens no audio and downloads nothing."""
        if not self.folder:
            return digest(self.name, str(cache_folder()))
        rows = self.read()
        files = dict.fromkeys(row.audio for row in rows if isinstance(row, Entry))
        return digest(list(map(repr, rows)), list(map(_stamp, files)))


def _stamp(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def find_source(corpus: str) -> Source:
    """A known name wins over a folder of that name, which `./name` still reaches."""
    if corpus in DOWNLOADS:
        return Source(corpus, None)
    if corpus in EMBEDDED:
        return Source(corpus, shipped(f"data/{corpus}").absolute())
    folder = Path(os.path.abspath(os.path.expanduser(corpus)))
    if not corpus or not folder.exists():
        names = suggest(corpus, [*EMBEDDED, *DOWNLOADS])
        raise StapesError(
            f"corpus '{corpus}' does not exist (looked for {folder}). "
            f"Give the path of a folder, or a known name. {names}"
        )
    return Source(folder.name, folder)
