"""What the audio's paths reveal: the splits, and noisy copies beside clean speech."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from stapes.corpus.entry import Entry, RejectedFields, Row
from stapes.corpus.formats.names import split_named, words_of
from stapes.errors import StapesError

log = logging.getLogger(__name__)

# Words in a path. Some may be joined to other words, as in NoisySpeech or cleantrain.
NOISY = re.compile(
    r"noisy.*|.*noisy|noises?|mix(ed|tures?)?|degraded|corrupted|distorted|dirty|reverb.*|inputs?"
)
CLEAN = re.compile(r"clean.*|targets?|speech")


def follow_hints(rows: Sequence[Row]) -> None:
    """If no row names its split, set the splits from a column such as `set`, or from the paths.

    A Hugging Face audio folder, for example, has one listing for data/train, data/validation and
    data/test.
    """
    if any(row.split for row in rows):
        return
    hinted = [row for row in rows if isinstance(row, Entry | RejectedFields)]
    splits, evidence = [row.split_hint for row in hinted], "a column"
    if not _is_divided(splits):
        splits, evidence = _splits_by_path([_path_of(row) for row in hinted]), "the audio's paths"
    if _is_divided(splits):
        for row, split in zip(hinted, splits, strict=True):
            row.split = split
        counts = Counter(split or "train" for split in splits)
        log.info("Splits, from %s: %s", evidence, ", ".join(f"{n} {s}" for s, n in counts.items()))


def _is_divided(splits: Sequence[str]) -> bool:
    distinct = {split or "train" for split in set(splits)}
    return "train" in distinct and len(distinct) > 1


def _path_of(row: Entry | RejectedFields) -> str:
    if row.written_path or isinstance(row, RejectedFields):
        return row.written_path.replace("\\", "/")
    return "" if row.piped else row.audio


def _splits_by_path(paths: Sequence[str]) -> list[str]:
    """The split that each path names, or an empty string where it names none."""
    folders = [path.rpartition("/")[0] for path in paths]
    by_folder = _splits_of_folders(set(folders))
    if _is_divided(list(by_folder.values())):
        return [by_folder[folder] for folder in folders]
    by_name = []  # as in train_0.wav and test_0.wav; used only if every file's name has a split
    for path in paths:
        if not (split := split_named(os.path.basename(path))):
            return []
        by_name.append(split)
    return by_name


def _splits_of_folders(folders: Collection[str]) -> dict[str, str]:
    """The split of each folder, or an empty string.

    A name counts only if it has siblings, and it or one of them is named for training or is `test`.
    Elsewhere `dev` may be a speaker, or a user's home folder.
    """
    steps = {folder: _steps(folder) for folder in folders}
    all_steps = {step for path in steps.values() for step in path}
    children = Counter(parent for parent, _ in all_steps)
    parents = {parent for parent, name in all_steps if split_named(name) == "train"}
    parents |= {parent for parent, name in all_steps if name.lower() == "test"}
    dividing = {parent for parent in parents if children[parent] > 1}
    named = {
        folder: [split_named(name) for parent, name in path if parent in dividing]
        for folder, path in steps.items()
    }
    return {folder: next(filter(None, splits), "") for folder, splits in named.items()}


def _steps(folder: str) -> list[tuple[str, str]]:
    """Each component of a path, as (the path of its parent, its name)."""
    names = os.path.normpath(folder).split("/")
    return [("/".join(names[:depth]), name) for depth, name in enumerate(names)]


def refuse_noisy_copies(entries: Sequence[Entry], place: object) -> None:
    """Raise `StapesError` if a source of untranscribed audio has noisy files beside clean ones.

    A model that needs no text learns to reproduce its training audio, so all of it must be clean.
    """
    paths = list({entry.audio for entry in entries if entry.audio[:1] == "/" and not entry.piped})
    common = len(os.path.commonpath([min(paths), max(paths)])) if paths else 0
    if not _has_word("\n".join(path[common:] for path in paths), NOISY):
        return
    noisy = sorted(path for path in paths if _has_word(path[common:], NOISY))
    others = sorted(set(paths).difference(noisy))
    clean = [path for path in others if _has_word(path[common:], CLEAN)]
    if not clean:  # "noisy" may be a topic or a speaker, unless the file names recur elsewhere
        names = {os.path.basename(path) for path in noisy}
        clean = [path for path in others if os.path.basename(path) in names]
    if clean and 10 * len(noisy) >= len(clean):
        folders = sorted({_clean_folder(os.path.relpath(path, str(place))) for path in clean})
        raise StapesError(
            f"{place}: has noisy audio, such as {noisy[0]}, beside clean audio, such as "
            f"{clean[0]}. Stapes cannot pair them, and would take the noisy files for clean "
            "speech. List the pairs in a table with the columns clean and noisy. Or list the clean "
            f"folders alone, as in prepare.train=[{_training_folder(folders)}]: a denoiser then "
            "adds the noise itself, from augment.noise.folder."
        )


def _has_word(path: str, word: re.Pattern[str]) -> bool:
    return any(map(word.fullmatch, set(words_of(path))))


def _clean_folder(path: str) -> str:
    """The file's path, up to the folder whose name says that it is clean."""
    names = os.path.dirname(path).split("/")
    depth = next((n for n, name in enumerate(names) if _has_word(name, CLEAN)), 0)
    return "/".join(names[: depth + 1]) or "clean"


def _training_folder(names: Sequence[str]) -> str:
    return next((name for name in names if split_named(name) == "train"), names[0])
