"""The `pairs` format: a folder of clean speech, and its noisy copies in a folder beside it.

VoiceBank-DEMAND has `clean_testset_wav` beside `noisy_testset_wav`, and transcripts in
`testset_txt`. The DNS Challenge has `clean` beside `noisy`, and pairs its files by their `fileid`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from stapes.audio.reading import audio_files
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry, Item, Listing, Rejection, Sets
from stapes.corpus.formats import CorpusFormat
from stapes.corpus.formats.names import split_named
from stapes.corpus.formats.sidecar import transcript_of
from stapes.errors import StapesError
from stapes.io.text_files import read_text

DESCRIPTION = "for a denoiser, a folder of clean audio beside one of noisy, as in VoiceBank-DEMAND"
FILE_ID = re.compile(r"fileid_\d+$")
VCTK_SPEAKER = re.compile(r"p\d{3}(?=_)")

Files = Mapping[str, list[Path]]  # by the key that the two files of a pair share


def find_sets(path: Path, settings: PrepareSettings) -> Sets:
    """Return a set for each two such folders, or for each split that they have as a subfolder."""
    if not (settings.untranscribed and path.is_dir()):
        return {}
    folders = {f.name.lower(): f for f in sorted(path.resolve().iterdir()) if f.is_dir()}
    sets: Sets = {}
    for name, clean in folders.items():
        if "clean" not in name or not (noisy := folders.get(name.replace("clean", "noisy"))):
            continue
        name = name.replace("clean", "").strip("_- ")
        texts = folders.get(f"{name.removesuffix('wav')}txt")
        sets |= _sets_of(_by_key(clean), _by_key(noisy), texts, name, path.name)
    return sets


def _sets_of(clean: Files, noisy: Files, texts: Path | None, name: str, parent: str) -> Sets:
    """The sets of two folders, which are called `name`, or if that is empty, after their parent."""
    if not clean.keys() & noisy.keys():
        return {}
    keys, by_subfolder = sorted({*clean, *noisy}), defaultdict(list)
    for key in keys:
        by_subfolder[key.partition("/")[0] if "/" in key else ""].append(key)
    read = partial(_read, clean=clean, noisy=noisy, texts=texts)
    if not any(map(split_named, by_subfolder)):
        return {name or parent: partial(read, keys, depth=0)}
    return {
        "/".join(filter(None, (name, subfolder))) or ".": partial(read, own, depth=1)
        for subfolder, own in by_subfolder.items()
    }


def _by_key(folder: Path) -> Files:
    files = defaultdict(list)
    for file in audio_files(folder):
        name = found[0] if (found := FILE_ID.search(file.stem)) else file.stem
        files[file.relative_to(folder).with_name(name).as_posix()].append(file)
    return files


def _read(
    keys: list[str], clean: Files, noisy: Files, texts: Path | None, depth: int
) -> Iterator[Item]:
    """Read the pairs with these keys, whose first `depth` folders name their split."""
    for key in keys:
        files = [*clean.get(key, ()), *noisy.get(key, ())]
        if key not in clean or key not in noisy:
            reason = f"it has no {'noisy' if key in clean else 'clean'} copy. Add one, or move it."
            yield from (Rejection(file.stem, reason, str(file)) for file in files)
        elif len(files) > 2:
            reason = f"{len(files)} files have its name, and a pair is two. Remove the others."
            yield from (Rejection(file.stem, reason, str(file)) for file in files)
        else:
            yield from _pair(key.split("/", depth)[-1], files[0], files[1], texts)


def _pair(key: str, clean: Path, noisy: Path, texts: Path | None) -> Iterator[Item]:
    folder, slash, _ = key.partition("/")
    speaker = folder if slash else "".join(VCTK_SPEAKER.findall(key)[:1])
    entry = Entry("", str(clean), "", speaker, str(clean))
    entry.noisy = str(noisy)
    if transcript := transcript_of(clean) or (texts and transcript_of(texts / f"{key}.wav")):
        yield Listing(transcript)
        try:
            entry.text = read_text(Path(transcript), 1 << 20)
        except StapesError as error:
            yield Rejection(clean.stem, str(error), transcript)
            return
    yield entry


FORMAT = CorpusFormat(DESCRIPTION, find_sets)
