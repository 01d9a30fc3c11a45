"""How today's manifests differ from those that a run began with.

Both come from the same source files, but a later release may read or split those differently.
Throughout, `began_with` is the folder of the manifests that the run has kept.
"""

from pathlib import Path

from stapes.corpus.config import MORE_TEXT, SPLITS
from stapes.corpus.leaked_text import leaked_text
from stapes.corpus.leaks import find_leaks
from stapes.corpus.manifest import (
    REJECTED,
    Utterance,
    read_more_text,
    read_split,
    read_training_text,
)
from stapes.io.files import read_json_lines
from stapes.runs.inputs import Inputs

SAME_SECONDS = 0.1  # audio decoders disagree by up to a frame or two at the ends of a file
LOSSLESS = (".wav", ".flac")  # for these, every decoder gives the same samples


def count_held_out(today: Inputs) -> int:
    """The number of utterances in today's dev and test sets."""
    return sum(len(read_split(today.paths.data, split)) for split in SPLITS[1:])


def held_out_now(began_with: Path, today: Inputs) -> list[str]:
    """The ids of the utterances that the run has trained on, and that are now in dev or test."""
    data = today.paths.data
    held_out = [utterance for split in SPLITS[1:] for utterance in read_split(data, split)]
    more_text = list(read_more_text(began_with)) if MORE_TEXT in today.splits else []
    if today.is_text:
        learnt = list(read_training_text(began_with))
        leaks = set(leaked_text(held_out, learnt, more_text))
    else:
        learnt = list(read_split(began_with, "train"))
        leaks = set(find_leaks(held_out, learnt, more_text))
    # Match by id as well: another decoder gives other checksums, and the files may have moved.
    texts = {utterance.id: utterance.text for utterance in held_out}
    rejected = read_json_lines(data / REJECTED)
    leaks |= {row["id"] for row in rejected if row.get("kind") == "held_out"}
    return [u.id for u in (*learnt, *more_text) if u.id in leaks or texts.get(u.id) == u.text]


def share_changed(began_with: Path, today: Path) -> float:
    """The share of training utterances that are new, gone, or differ by more than rounding."""
    former = {utterance.id: utterance for utterance in read_split(began_with, "train")}
    now = read_split(today, "train")
    shared = [(former[u.id], u) for u in now if u.id in former]
    alike = sum(_are_alike(*pair) for pair in shared)
    return 1 - alike / (len(former) + len(now) - len(shared))


def _are_alike(former: Utterance, now: Utterance) -> bool:
    labels = ("text", "translation", "language", "channel")
    return (
        all(getattr(former, name) == getattr(now, name) for name in labels)
        and abs(former.start - now.start) <= SAME_SECONDS
        and abs(former.duration - now.duration) <= SAME_SECONDS
        and (former.checksum == now.checksum or not now.audio.lower().endswith(LOSSLESS))
    )
