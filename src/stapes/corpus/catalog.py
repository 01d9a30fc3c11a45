"""The corpora that have a name, and reading and fingerprinting whatever `corpus=` names."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.download import Archive, fetch
from stapes.corpus.entry import Entry, Row, Sets, Unread
from stapes.corpus.formats import listings
from stapes.corpus.formats.finding import FORMATS, SetFinder
from stapes.corpus.sets import Reading, read_path, read_sets
from stapes.corpus.unpulled import pointer_to, pull_command, unpulled_pointers
from stapes.errors import StapesError, suggest
from stapes.io.digests import digest, digest_each, file_stamp
from stapes.io.machine import cache_folder, usable_cores
from stapes.io.project import NO_PROJECT, ProjectPaths
from stapes.io.resources import shipped
from stapes.io.stamps import remembered_digests
from stapes.io.text_files import uncompressed_name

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
DEV_OTHER = _openslr(12, "dev-other", "c8d0bcc9cca99d4f8b62fcc847357931")
TEST_OTHER = _openslr(12, "test-other", "fb5a50374b501bb3bac4815ee91d3135")

# A corpus that does not exist yet is taken to be a file if its name ends like this.
FILE_SUFFIXES = (*listings.SUFFIXES, ".txt", ".scp", ".tar", ".tgz", ".src", ".tgt")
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
    "librispeech-960-all": (TRAIN_100, TRAIN_360, TRAIN_500, DEV, DEV_OTHER, TEST, TEST_OTHER),
}
LICENCES = {  # for model cards
    **dict.fromkeys(EMBEDDED, "synthetic speech by eSpeak NG, part of Stapes, under Apache 2.0"),
    **dict.fromkeys(DOWNLOADS, "LibriSpeech, by Panayotov, Chen, Povey and Khudanpur; CC BY 4.0"),
    "an4": "AN4, by Carnegie Mellon University, under its BSD-style licence",
}


@dataclass(frozen=True)
class Source:
    """A corpus to read: a file, a folder or a download."""

    name: str  # also the name of its folder of results
    path: Path | None  # None for a download, which never changes once it is cached

    @property
    def place(self) -> Path:
        """Its path, or for a download the cache."""
        return self.path or cache_folder()

    @property
    def is_embedded(self) -> bool:
        """Whether it is the embedded corpus of its name, whether named or given by its path."""
        return self.name in EMBEDDED and self.place.resolve() == _embedded(self.name).resolve()

    @property
    def location(self) -> str:
        """What tells it from another corpus of the same name, spelt as `corpus=` takes it.

        That is its known name, or else its path, which is relative if it is inside the working
        directory.
        """
        if not self.path or self.is_embedded:
            return self.name
        location = ProjectPaths(Path.cwd(), [self.path]).relative(str(self.path))
        return f"./{location}" if location in (*EMBEDDED, *DOWNLOADS) else location

    def reading(self, settings: PrepareSettings) -> Reading:
        """Read the rows, after downloading whatever the cache lacks.

        This is quick enough for planning: it opens no audio, and does not search for unread files.
        """
        if self.path:
            if not self.path.exists():
                raise _missing(self.location, self.path)
            try:
                return read_path(self.path, settings)
            except StapesError as error:
                error.args = (f"{error}{self.hint_to_pull()}",)
                raise
        return read_sets(self.sets(settings), self.name, settings)

    def sets(self, settings: PrepareSettings) -> Sets:
        """Find the source's sets, after downloading whatever the cache lacks. None is read yet."""
        if self.path:
            return SetFinder(settings).find_sets(self.path)
        sets: Sets = {}
        finder = SetFinder(settings, built_in_only=True)
        for archive in DOWNLOADS[self.name]:
            sets |= finder.find_sets(fetch(archive))
        return sets

    def hint_to_pull(self) -> str:
        """A line to add to an error, if DVC has not pulled something in the corpus's folder."""
        folder = self.path and (self.path if self.path.is_dir() else self.path.parent)
        if not (pointers := folder and unpulled_pointers(folder)):
            return ""
        missing = pointers[0].with_suffix("")
        return f"\nDVC tracks {missing}, which is missing: run `{pull_command(pointers)}`."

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
            for pointer in unpulled_pointers(self.path):
                reason = f"it is missing. {_remedy_for_unpulled(pointer)}"
                reading.unread.append(Unread(str(pointer.with_suffix("")), reason))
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

    def fingerprint(self, settings: PrepareSettings, project: Path | None = None) -> str:
        """Return a digest that tells the engines when `prepare` has to run again.

        It covers the bytes of the listings and the audio, their paths as `prepare` writes them, and
        the rows and source code of any plugin that reads them. It downloads nothing. Inside a
        `remembering` block, it reads only the audio whose stamp is new.

        Args:
            settings: The recipe's `prepare` section. With `trust_durations`, audio outside the
                project is not read: its sizes and times stand for its bytes.
            project: As for `prepare`. The digest is then the same in a clone in another folder.
        """
        paths = project_paths(project, [self])
        if not self.path:
            return digest(self.name, paths.relative(os.path.realpath(self.place)))
        reading = self.reading(settings)
        contents = _contents(reading, settings, usable_cores(), paths)
        return digest_each(
            chain(
                (f"{paths.relative(row.where)} {row.id} {row.split}" for row in reading.rows),
                map(" ".join, zip(map(paths.relative, reading.files), contents, strict=True)),
                _rows_from_plugins(reading),
                map(FORMATS.code_digest, sorted(reading.plugins)),
            )
        )

    def content_digest(
        self,
        reading: Reading,
        settings: PrepareSettings,
        jobs: int,
        paths: ProjectPaths = NO_PROJECT,
    ) -> str:
        """Return a digest of the source's content, by which a training run is recognised.

        It covers the bytes of every file in `reading`, and stays the same if the corpus is moved.
        `jobs` threads hash the files.
        """
        if not self.path:
            return self.name
        # File names decide ids and splits. A name outside the source is in a listing already.
        bases = os.path.realpath(self.path), str(self.path)
        names = (
            next((file.removeprefix(base) for base in bases if file.startswith(base)), "")
            for file in reading.files
        )
        files = map(" ".join, zip(names, _contents(reading, settings, jobs, paths), strict=True))
        return digest_each(chain(files, _rows_from_plugins(reading)))


def project_paths(project: Path | None, sources: Iterable[Source], *places: Path) -> ProjectPaths:
    """Return how paths are spelt relative to `project`, for these corpora and other `places`.

    An embedded corpus counts as inside, even if it is the copy that is installed with Stapes.
    """
    sources = list(sources)
    embedded = {f"data/{source.name}": source.place for source in sources if source.is_embedded}
    return ProjectPaths(project, [*(source.place for source in sources), *places], embedded)


def _contents(
    reading: Reading, settings: PrepareSettings, jobs: int, paths: ProjectPaths
) -> list[str]:
    """The digest of each of `reading.files`. It is empty for one that cannot be read."""
    if not settings.trust_durations:
        return remembered_digests(reading.files, jobs)
    # The time is all that shows an edit which keeps the size, such as a change of volume. But a
    # project's files have other times in each clone, so those are read after all.
    hashed = [*reading.listings, *filter(paths.is_inside, reading.media)]
    digests = dict(zip(hashed, remembered_digests(hashed, jobs), strict=True))
    return [digests[file] if file in digests else file_stamp(file) for file in reading.files]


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


def find_source(corpus: str, must_exist: bool = True) -> Source:
    """Resolve a `corpus=` value.

    Args:
        corpus: A known name or a path. A known name wins over a folder of the same name; write
            `./name` for the folder.
        must_exist: If false, the path may be one that is still to be made. Its suffix then says
            whether it will be a file or a folder, and so what its name is.

    Raises:
        StapesError: If the path must exist, and does not.
    """
    if corpus in DOWNLOADS:
        return Source(corpus, None)
    if corpus in EMBEDDED:
        return Source(corpus, _embedded(corpus))
    path = Path(os.path.abspath(os.path.expanduser(corpus)))
    if not corpus or (must_exist and not path.exists()):
        raise _missing(corpus, path)
    is_named_as_file = uncompressed_name(path).lower().endswith(FILE_SUFFIXES)
    if path.is_dir() or not (path.exists() or is_named_as_file):
        return Source(path.name, path)
    stem = path.name.partition(".")[0]
    generic = stem.lower() in ("data", "metadata", "manifest", "cuts", "wav", "feats", "")
    return Source(path.parent.name if generic else stem, path)


def _embedded(name: str) -> Path:
    return shipped(f"data/{name}").absolute()


def _remedy_for_unpulled(pointer: Path) -> str:
    return f"DVC tracks it: run `{pull_command([pointer])}`."


def _missing(corpus: str, path: Path) -> StapesError:
    if pointer := pointer_to(path):
        remedy = _remedy_for_unpulled(pointer)
    else:
        names = suggest(corpus, [*EMBEDDED, *DOWNLOADS])
        remedy = f"Give the path of a folder or a file, or a known name. {names}"
    return StapesError(f"corpus '{corpus}' does not exist (looked for {path}). {remedy}")
