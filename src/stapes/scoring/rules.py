"""How two files are compared, and what a score says of that and of the set that it is of."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from stapes.files import read_json, read_json_lines
from stapes.scoring.normalisation import Normalisation, Settings
from stapes.scoring.pairing import PairBy

SUMMARY, REJECTED = "corpus.json", "rejected.jsonl"  # beside a prepared set


@dataclass(frozen=True)
class Rules:
    style: str = "auto"  # sclite for a reference in one of its formats, and else plain
    deletable_words: bool = False  # those in round brackets, as with sclite's -D
    normalisation: Normalisation = field(default_factory=Normalisation)
    pair_by: PairBy = "auto"
    columns: Mapping[str, str] = field(default_factory=dict)  # as `prepare.columns`

    def as_metrics(self) -> dict[str, Any]:
        """What a score must keep for `of`, beside its style."""
        kept: dict[str, Any] = {"deletable_words": True} if self.deletable_words else {}
        if self.normalisation != Normalisation():
            kept["normalisation"] = asdict(self.normalisation)
        return kept

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> Self:
        """Those that gave a prepared set this score, so that its errors can be counted again."""
        applied = Normalisation(**metrics.get("normalisation", {}))
        return cls(metrics.get("style", "auto"), "deletable_words" in metrics, applied, "id")


def prepared_split(references: Path) -> tuple[Path, str] | None:
    """The folder that `prepare` wrote and the split, if the file is one of its manifests."""
    for file in (references, references.resolve()):
        if file.suffix == ".jsonl" and (file.parent / SUMMARY).is_file():
            return file.parent, file.stem
    return None


def corpus_settings(references: Path) -> Settings:
    """The normalisation that `prepare` gave these references. Empty for any other file."""
    if not (prepared := prepared_split(references)):
        return {}
    return read_json(prepared[0] / SUMMARY, needs={"text?": dict}).get("text", {})


def with_rejections(scores: dict[str, Any], references: Path) -> dict[str, Any]:
    """The scores, with how many rows of their set and of each subset `prepare` rejected, if any."""
    if not (prepared := prepared_split(references)) or not (prepared[0] / REJECTED).is_file():
        return scores
    lost = Counter(
        row.get("subset", "")
        for row in read_json_lines(prepared[0] / REJECTED)
        if row.get("split") == prepared[1] and row.get("kind", "fault") == "fault"  # not a repeat
    )
    for name, of_subset in scores.get("subsets", {}).items():
        if lost[name]:
            of_subset["rejected"] = lost[name]
    return scores | {"rejected": lost.total()} if lost else scores
