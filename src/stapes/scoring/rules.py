"""The options of a comparison, and what a score records about them and about its set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from stapes.io.files import read_json, read_json_lines
from stapes.scoring.normalisation import Normalisation, Settings, normalisation_of
from stapes.scoring.pairing import PairBy

if TYPE_CHECKING:  # `stapes score` starts without pydantic
    from pydantic import JsonValue

SUMMARY, REJECTED = "corpus.json", "rejected.jsonl"  # beside a prepared set


@dataclass(frozen=True)
class Rules:
    """How references and hypotheses are paired, normalised and aligned."""

    style: str = "auto"  # `auto` is sclite for references in trn, STM or CTM, and otherwise plain
    deletable_words: bool = False  # a word in round brackets is optional, as with sclite's -D
    normalisation: Normalisation = field(default_factory=Normalisation)
    pair_by: PairBy = "auto"
    columns: Mapping[str, str] = field(default_factory=dict)  # as `prepare.columns`

    def as_metrics(self) -> "dict[str, JsonValue]":
        """Return what a score must record, besides its style, for `of` to restore these rules."""
        kept: dict[str, JsonValue] = {"deletable_words": True} if self.deletable_words else {}
        if self.normalisation != Normalisation():
            kept["normalisation"] = asdict(self.normalisation)
        return kept

    @classmethod
    def of(cls, metrics: Mapping[str, object]) -> Self:
        """Restore the rules that a prepared set was scored by, to count its errors again."""
        style = str(metrics.get("style", "auto"))
        return cls(style, "deletable_words" in metrics, normalisation_of(metrics), "id")


def prepared_split(references: Path) -> tuple[Path, str] | None:
    """Return the folder and the split, if the file is a manifest that `prepare` wrote."""
    for file in (references, references.resolve()):
        if file.suffix == ".jsonl" and (file.parent / SUMMARY).is_file():
            return file.parent, file.stem
    return None


def corpus_settings(references: Path) -> Settings:
    """Return the text settings that `prepare` applied to a manifest; empty for another file."""
    if not (prepared := prepared_split(references)):
        return {}
    return read_json(prepared[0] / SUMMARY, needs={"text?": dict}).get("text", {})


def with_rejections(scores: "dict[str, JsonValue]", references: Path) -> "dict[str, JsonValue]":
    """Add `rejected` to the scores of a set and of its subsets, if `prepare` rejected rows."""
    if not (prepared := prepared_split(references)) or not (prepared[0] / REJECTED).is_file():
        return scores
    lost = Counter(
        row.get("subset", "")
        for row in read_json_lines(prepared[0] / REJECTED)
        if row.get("split") == prepared[1] and row.get("kind", "fault") == "fault"  # not a repeat
    )
    if isinstance(subsets := scores.get("subsets"), dict):
        for name, subset_scores in subsets.items():
            if lost[name] and isinstance(subset_scores, dict):
                subset_scores["rejected"] = lost[name]
    return scores | {"rejected": lost.total()} if lost else scores
