"""WeNet's tar shards. Audio is read in place, by its offset, so nothing is ever unpacked."""

import os
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from stapes.audio.reading import SUFFIXES
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Unread
from stapes.corpus.locate import Locator
from stapes.errors import StapesError, some_of
from stapes.io.text_files import LONGEST_LINE, numbered_lines


def read_list(path: Path) -> Iterator[Item]:
    """Yield the rows of every shard that a list of tar files names."""
    locate = Locator(path)
    for place, line in numbered_lines(path):
        if not os.path.isfile(shard := locate(line)):
            # Not a rejection: one row would stand for a thousand utterances.
            raise StapesError(f"{place}: there is no shard {shard}. Copy it, or remove the line.")
        yield from read_shard(Path(shard), line)
    yield Listing(str(path))
    yield from locate.moves


def read_shard(path: Path, written: str = "") -> Iterator[Item]:
    """Yield a row for each pair of an audio file and a `.txt` file in one tar file.

    `written` is the shard's path as the list of shards spells it.
    """
    unread_members = []
    texts: dict[str, list[bytes]] = defaultdict(list)
    audio: dict[str, list[tuple[int, int]]] = defaultdict(list)
    try:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                key, suffix = os.path.splitext(member.name.removeprefix("./"))
                if member.isdir() or os.path.basename(key).startswith("."):
                    continue
                if not member.isfile() or member.issparse():
                    unread_members.append(member.name)
                elif suffix == ".txt" and (stream := tar.extractfile(member)):
                    texts[key].append(stream.read(LONGEST_LINE))
                elif suffix.lower() in SUFFIXES:
                    audio[key].append((member.offset_data, member.size))
                else:
                    unread_members.append(member.name)
            if path.stat().st_size < tar.offset + tarfile.BLOCKSIZE:  # it lacks its closing block
                raise tarfile.ReadError
    except tarfile.TarError:
        raise StapesError(
            f"{path}: not a whole, uncompressed tar file. Decompress it, or copy it again."
        ) from None
    # As for any audio, a link to the file is kept: its target may be in DVC's cache.
    yield Listing(file := os.path.join(os.path.realpath(path.parent), path.name))
    if unread_members:
        yield Unread(
            str(path), f"only audio and .txt files in it are read, not {some_of(unread_members)}."
        )
    for key in dict.fromkeys([*texts, *audio]):
        place = f"{path}, member {key}"
        if len(texts[key]) != 1 or len(audio[key]) != 1:
            counts = f"it has {len(texts[key])} text and {len(audio[key])} audio members"
            yield Rejection(key, f"{counts}. Pack one of each.", place)
            continue
        try:
            text = texts[key][0].decode("utf-8-sig")
            yield Entry(key, file, text, "", place, member=audio[key][0], written_path=written)
        except UnicodeDecodeError:
            yield Rejection(key, "its text is not UTF-8. Pack it as UTF-8.", place)
