"""A reader per corpus layout. Each module has `LAYOUT`, `matches(folder)` and `read(folder)`."""

from pathlib import Path

from stapes.corpus.entry import Row
from stapes.corpus.formats import an4, kaldi, librispeech
from stapes.errors import StapesError

FORMATS = (kaldi, an4, librispeech)


def read_source(folder: Path) -> list[Row]:
    """Every utterance that the source lists, whatever its layout. No audio is opened."""
    for layout in FORMATS:
        if folder.is_dir() and layout.matches(folder):
            return list(layout.read(folder))
    layouts = "".join(f"\n  {layout.LAYOUT}" for layout in FORMATS)
    raise StapesError(f"{folder}: not a corpus that Stapes knows. Name one of these:{layouts}")
