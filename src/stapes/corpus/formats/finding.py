"""Which layout a file or a folder has, and which sets."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path

from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Item, Sets
from stapes.corpus.formats import (
    aishell,
    an4,
    kaldi,
    librispeech,
    listings,
    ljspeech,
    sidecar,
    written,
)
from stapes.corpus.formats.names import split_named
from stapes.errors import StapesError

FORMATS = (kaldi, an4, aishell, librispeech, ljspeech, listings)


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """The sets of a corpus, whatever its layout. No audio is opened."""
    found = _own_sets(path, settings)
    if path.is_dir() and any(map(split_named, found.keys() - {path.name})):
        found |= _other_splits(path, found, settings)
    if not found and path.is_dir():
        found = _subfolders(path, settings) or _subfolders(path / "data", settings)
        found = found or sidecar.sets(path, settings)
    found = found or written.sets(path, settings) or listings.whatever_it_is(path, settings)
    if not found:
        layouts = "".join(f"\n  {layout.LAYOUT}" for layout in (*FORMATS, sidecar, written))
        layouts += "\n  or a folder of such sets"
        raise StapesError(f"{path}: not a corpus that Stapes knows. Name one of these:{layouts}")
    return found


def _own_sets(path: Path, settings: PrepareSettings) -> Sets:
    return next(filter(None, (layout.sets(path, settings) for layout in FORMATS)), {})


def _subfolders(parent: Path, settings: PrepareSettings) -> Sets:
    folders = sorted(path for path in parent.glob("[!.]*") if path.is_dir())
    inner = {folder: _own_sets(folder, settings) for folder in folders}
    if not any(inner.values()):
        return {}
    found: Sets = {}
    for folder, sets in inner.items():
        if split_named(folder.name):  # one that cannot be read must be reported, not passed over
            found[folder.name] = partial(read_all, partial(find_sets, folder, settings))
        elif not sets and sidecar.seems_so(folder):
            found[folder.name] = partial(read_all, partial(sidecar.sets, folder, settings))
        elif len(sets) == 1 and not split_named(*sets):
            found[folder.name] = next(iter(sets.values()))
        else:
            found |= {f"{folder.name}/{name}": read for name, read in sets.items()}
    return found


def _other_splits(folder: Path, found: Sets, settings: PrepareSettings) -> Sets:
    """What is named for a split that the others lack, in any form. It must be read or refused."""
    covered = {None, *map(split_named, found)}
    return {
        child.name: partial(read_all, partial(find_sets, child, settings))
        for child in sorted(folder.glob("[!.~]*"))
        if split_named(child.name) not in covered
        and (child.is_dir() or child.suffix.lower() in (".txt", ".tar", *listings.WORKBOOKS))
    }


def read_all(find: Callable[[], Sets]) -> Iterable[Item]:
    return chain.from_iterable(read() for read in find().values())
