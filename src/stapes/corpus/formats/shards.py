"""WeNet's tar shards. Audio is read in place, by its offset, so nothing is ever unpacked."""

import os
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from stapes.audio.reading import SUFFIXES
from stapes.corpus.entry import Entry, Row
from stapes.corpus.locate import Locator
from stapes.corpus.manifest import Rejection
from stapes.errors import StapesError
from stapes.text_files import LONGEST_LINE, numbered_lines


def read_list(path: Path) -> Iterator[Row]:
    locate = Locator(path)
    for place, line in numbered_lines(path):
        if not os.path.isfile(shard := locate(line)):
            # Not a rejection: one row would stand for a thousand utterances.
            raise StapesError(f"{place}: there is no shard {shard}. Copy it, or remove the line.")
        yield from read_shard(Path(shard))


def read_shard(path: Path) -> Iterator[Row]:
    texts: dict[str, list[bytes]] = defaultdict(list)
    audio: dict[str, list[tuple[int, int]]] = defaultdict(list)
    try:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                key, suffix = os.path.splitext(member.name.removeprefix("./"))
                if (
                    not member.isfile()
                    or member.issparse()
                    or os.path.basename(key).startswith("._")
                ):
                    continue
                if suffix == ".txt" and (stream := tar.extractfile(member)):
                    texts[key].append(stream.read(LONGEST_LINE))
                elif suffix.lower() in SUFFIXES:
                    audio[key].append((member.offset_data, member.size))
            if path.stat().st_size < tar.offset + tarfile.BLOCKSIZE:  # it lacks its closing block
                raise tarfile.ReadError
    except tarfile.TarError:
        raise StapesError(
            f"{path}: not a whole, uncompressed tar file. Decompress it, or copy it again."
        ) from None
    file = os.path.realpath(path)
    for key in dict.fromkeys([*texts, *audio]):
        place = f"{path}, member {key}"
        if len(texts[key]) != 1 or len(audio[key]) != 1:
            found = f"it has {len(texts[key])} text and {len(audio[key])} audio members"
            yield Rejection(key, f"{found}. Pack one of each.", place)
            continue
        try:
            yield Entry(
                key, file, texts[key][0].decode("utf-8-sig"), "", place, member=audio[key][0]
            )
        except UnicodeDecodeError:
            yield Rejection(key, "its text is not UTF-8. Pack it as UTF-8.", place)
