"""The folder that the `prepare` stage writes: a JSON line per utterance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from stapes.errors import StapesError
from stapes.files import numbered_lines, parse_json, read_json, write_json, write_json_lines

VERSION = 1
SUMMARY = "corpus.json"
SPLITS = ("train", "dev", "test")
MAIN_CORPUS = "main"


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: str  # an absolute path
    start: float  # seconds
    duration: float  # seconds
    text: str
    speaker: str
    checksum: str  # of the decoded samples, so it survives a move and notices an edit
    corpus: str = MAIN_CORPUS  # or its name in prepare.also


@dataclass(frozen=True)
class Rejection:
    id: str
    reason: str
    where: str  # file and line in the source
    split: str = "train"


def write_corpus(
    folder: Path, splits: Mapping[str, Sequence[Utterance]], rejected: Sequence[Rejection]
) -> None:
    for split, utterances in splits.items():
        write_json_lines(folder / f"{split}.jsonl", map(vars, utterances))
    summary = {
        split: {
            "utterances": len(utterances),
            "speakers": len({utterance.speaker for utterance in utterances}),
            "seconds": round(sum(utterance.duration for utterance in utterances), 2),
        }
        for split, utterances in splits.items()
    }
    write_json(folder / SUMMARY, {"version": VERSION, "splits": summary, "rejected": len(rejected)})


def read_split(folder: Path, split: str) -> list[Utterance]:
    if not (folder / SUMMARY).is_file():
        raise StapesError(f"{folder}: has no {SUMMARY}. Name the output of `stapes prepare`.")
    read_json(folder / SUMMARY, VERSION)
    names = [field.name for field in fields(Utterance) if field.name != "corpus"]
    utterances = []
    for place, line in numbered_lines(folder / f"{split}.jsonl"):
        row = parse_json(line, place)
        try:
            utterances.append(
                Utterance(**{n: row[n] for n in names}, corpus=row.get("corpus", MAIN_CORPUS))
            )
        except KeyError as missing:
            raise StapesError(f"{place}: lacks {missing}. Run `stapes prepare` again.") from None
    return utterances
