"""Detecting the format of a file or a folder, and finding its sets."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from stapes.config.plugins import Registry
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Item, Sets
from stapes.corpus.formats import CorpusFormat, listings, sidecar, written
from stapes.corpus.formats.names import split_named
from stapes.corpus.formats.plugins import FormatError, checked_format
from stapes.errors import StapesError, suggest

FORMATS = Registry[CorpusFormat](
    "corpus_formats",
    {  # in order of precedence
        "kaldi": "stapes.corpus.formats.kaldi:FORMAT",
        "an4": "stapes.corpus.formats.an4:FORMAT",
        "aishell": "stapes.corpus.formats.aishell:FORMAT",
        "librispeech": "stapes.corpus.formats.librispeech:FORMAT",
        "ljspeech": "stapes.corpus.formats.ljspeech:FORMAT",
        "manifest": "stapes.corpus.formats.listings:FORMAT",
        "pairs": "stapes.corpus.formats.pairs:FORMAT",
        "parquet": "stapes.corpus.formats.parquet:FORMAT",
        "timed_labels": "stapes.corpus.formats.timed_labels:FORMAT",
        "audio_folder": "stapes.corpus.formats.sidecar:FORMAT",
        "text": "stapes.corpus.formats.written:FORMAT",
    },
    "a stapes.corpus.formats.CorpusFormat",
    lambda _, member: isinstance(member, CorpusFormat),
)
# These fit almost any folder, so they are tried only if no other format recognises a source.
FALLBACKS = ("audio_folder", "text")


class SetFinder:
    """Finds the sets of a source, whatever its format. It opens no audio.

    Where several built-in formats recognise a path, the first one reads it, and the others' files
    are later reported as unread. Where one of them is a plugin's, `prepare.prefer_formats` has to
    choose.

    Args:
        settings: The settings of `prepare`.
        built_in_only: Ignore plugins and preferences, as for a corpus that Stapes downloads.
    """

    def __init__(self, settings: PrepareSettings, built_in_only: bool = False) -> None:
        self.settings = settings
        self.preferred = () if built_in_only else settings.prefer_formats
        names = list(FORMATS.built_in if built_in_only else FORMATS)
        self.plugins = [name for name in names if name not in FORMATS.built_in]
        self.formats = {name: FORMATS[name] for name in FORMATS.built_in}
        self.formats |= {name: checked_format(name, FORMATS[name]) for name in self.plugins}
        if unknown := [name for name in self.preferred if name not in names]:
            raise StapesError(
                f"prepare.prefer_formats: there is no corpus format '{unknown[0]}'. "
                f"{suggest(unknown[0], names)}"
            )

    def find_sets(self, path: Path) -> Sets:
        """Return a reader for each set in a file, in a folder, or in the folder's subfolders.

        Raises:
            FormatError: If a plugin fails, or recognises a path that another format does too.
            StapesError: If no format recognises the path.
        """
        sets = self._direct_sets(path)
        if path.is_dir() and any(map(split_named, sets.keys() - {path.name})):
            sets |= self._missing_splits(path, sets)
        if not sets and path.is_dir():
            sets = self._sets_of_subfolders(path) or self._sets_of_subfolders(path / "data")
            sets = sets or sidecar.find_sets(path, self.settings)
        sets = sets or written.find_sets(path, self.settings)
        sets = sets or listings.unrecognised_file(path, self.settings)
        if not sets:
            layouts = "".join(f"\n  {known.description}" for known in self.formats.values())
            raise StapesError(
                f"{path}: not a corpus that Stapes knows. Name one of these:{layouts}"
                "\n  or a folder of such sets"
            )
        return sets

    def read_all(self, path: Path) -> Iterable[Item]:
        """Read all the sets at a path as if they were one."""
        return _read_all(partial(self.find_sets, path))

    def _direct_sets(self, path: Path) -> Sets:
        """The sets of the format that recognises this very path. Empty if none does."""
        for name in self.preferred:
            if sets := self.formats[name].find_sets(path, self.settings):
                return sets
        claims = {
            name: sets
            for name in self.plugins
            if (sets := self.formats[name].find_sets(path, self.settings))
        }
        if not claims:
            return self._built_in_claim(path)[1]
        # A built-in format that could only refuse the path is no alternative to a plugin's.
        with suppress(StapesError):
            name, sets = self._built_in_claim(path)
            if not all(map(listings.only_complains, sets.values())):
                claims[name] = sets
        first, *others = claims
        if others:
            names = " and as ".join(f"'{name}'" for name in claims)
            raise FormatError(
                f"{path}: can be read as the corpus format {names}. Choose one, as with "
                f"prepare.prefer_formats=[{first}]."
            )
        return claims[first]

    def _built_in_claim(self, path: Path) -> tuple[str, Sets]:
        """The name and the sets of the first built-in format that recognises the path, if any."""
        for name in FORMATS.built_in:
            if name not in FALLBACKS and (
                sets := self.formats[name].find_sets(path, self.settings)
            ):
                return name, sets
        return "", {}

    def _sets_of_subfolders(self, parent: Path) -> Sets:
        folders = sorted(path for path in parent.glob("[!.]*") if path.is_dir())
        by_folder = {folder: self._direct_sets(folder) for folder in folders}
        if not any(by_folder.values()):
            return {}
        sets: Sets = {}
        for folder, inner in by_folder.items():
            if split_named(folder.name):  # if it cannot be read, that must be an error
                sets[folder.name] = partial(self.read_all, folder)
            elif not inner and sidecar.has_transcripts(folder):
                find = partial(sidecar.find_sets, folder, self.settings)
                sets[folder.name] = partial(_read_all, find)
            elif len(inner) == 1 and not split_named(*inner):
                sets[folder.name] = next(iter(inner.values()))
            else:
                sets |= {f"{folder.name}/{name}": read for name, read in inner.items()}
        return sets

    def _missing_splits(self, folder: Path, sets: Sets) -> Sets:
        """Sets for the files and folders that are named after a split which `sets` lacks.

        They may be in any format. Each must be read or refused, and never silently ignored.
        """
        covered = {None, *map(split_named, sets)}
        return {
            child.name: partial(self.read_all, child)
            for child in sorted(folder.glob("[!.~]*"))
            if split_named(child.name) not in covered
            and (child.is_dir() or child.suffix.lower() in (".txt", ".tar", *listings.WORKBOOKS))
        }


def _read_all(find: Callable[[], Sets]) -> Iterable[Item]:
    return chain.from_iterable(read() for read in find().values())
