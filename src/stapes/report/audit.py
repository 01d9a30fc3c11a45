"""The page on which a user listens to the doubtful utterances of an audit, and corrects them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from rapidfuzz.distance import Levenshtein

from stapes.audio.blocks import write_blocks
from stapes.audio.reading import read_clip
from stapes.corpus.manifest import Utterance
from stapes.report.data import verbatim_template
from stapes.text.wording import letters_of

SHOWN = 300  # utterances on the page
CLIP_NAMES = "clip-[0-9][0-9][0-9][0-9].flac"
UNSURE = 0.5  # below this confidence, the page calls the audio hard


class Audited(TypedDict):
    """A line of `audit.jsonl`."""

    id: str
    text: str  # the label
    hypothesis: str
    doubt: float  # 0 if they agree, and higher the likelier the label is wrong
    confidence: float  # the model's, in its hypothesis: from 0 to 1, and low for hard audio


def write_clips(utterances: Sequence[Utterance], folder: Path) -> list[str]:
    """Write each utterance's audio into the folder, and return the files' names."""
    names = [f"clip-{rank:04}.flac" for rank in range(1, len(utterances) + 1)]
    for name, utterance in zip(names, utterances, strict=True):
        samples, rate = read_clip(utterance.clip)
        write_blocks(folder / name, [samples], rate)
    return names


def render_audit(source: str, rows: Sequence[Audited], clips: Sequence[str], language: str) -> str:
    """The page, for the first rows: those that have a clip, at these relative addresses."""
    shown = [
        {**row, "clip": clip, "is_hard": row["confidence"] < UNSURE, **_marked(row, language)}
        for row, clip in zip(rows, clips, strict=False)
    ]
    doubted = sum(row["doubt"] > 0 for row in rows)
    return verbatim_template("audit.html").render(
        source=source, rows=shown, total=len(rows), doubted=doubted
    )


def _marked(row: Audited, language: str) -> dict[str, list[tuple[str, bool]]]:
    """The words of the label and of the hypothesis, each with whether the other lacks it."""
    written, heard = row["text"].split(), row["hypothesis"].split()
    letters = ([letters_of(word, language) for word in words] for words in (written, heard))
    marked: dict[str, list[tuple[str, bool]]] = {"written": [], "heard": []}
    for block in Levenshtein.opcodes(*letters):
        differs = block.tag != "equal"
        marked["written"] += [(w, differs) for w in written[block.src_start : block.src_end]]
        marked["heard"] += [(w, differs) for w in heard[block.dest_start : block.dest_end]]
    return marked
