"""A model beside the one that it was fine-tuned from, or taught by, with paired tests."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from stapes.corpus.manifest import Manifest
from stapes.io.layout import BEFORE, hypothesis_file
from stapes.report.comparison import SIGNIFICANCE_LEVEL
from stapes.report.runs import Scores
from stapes.scoring.paired import Difference, paired_test
from stapes.scoring.rules import Rules
from stapes.scoring.tables import counted

SEARCH_AIDS = {
    "decode.lm": "a language model",
    "decode.hotwords": "hotwords",
    "decode.hotword_file": "hotwords",
}


class Change(NamedTuple):
    """One set's error rate with the other model, and with this one."""

    name: str  # `dev`, `test`, or one of their subsets
    before: float
    after: float
    difference: Difference

    @property
    def verdict(self) -> str:
        if self.difference.p >= SIGNIFICANCE_LEVEL:
            return "may be chance"
        return "better" if self.after < self.before else "worse"


def changes(
    results: Path, data: Path, metrics: Mapping[str, Scores], other: str = BEFORE
) -> list[Change]:
    """The change on the dev and test sets and on each of their subsets.

    Args:
        results: The results folder.
        data: The folder of the manifests.
        metrics: Its scores. The list is empty unless they include the other model's.
        other: The name under which that was scored: `BEFORE` or `TEACHER`.
    """
    found = []
    for split in (name for name in ("dev", "test") if f"{name}-{other}" in metrics):
        references, rules = data / f"{split}.jsonl", Rules.of(metrics[split])
        # Mixed units are words, except in scripts without spaces, where they are characters.
        before, after = (
            counted("mer", references, results / hypothesis_file(split, search), rules)
            for search in (other, "")
        )
        subsets = [utterance.subset for utterance in Manifest(references)]
        sets = {split: list(range(len(subsets)))}
        for row, subset in enumerate(subsets):
            if subset:
                sets.setdefault(f"{split}: {subset}", []).append(row)
        for name, rows in sets.items():
            old, new = before.table[rows], after.table[rows]
            scores = before.score(old.sum(0)), after.score(new.sum(0))
            found.append(Change(name, *scores, paired_test([old], [new], before.score)))
    return found


def conclusion(found: list[Change], is_unchanged: bool = False) -> str:
    """A plain sentence on whether fine-tuning helped, by the test sets.

    With `is_unchanged` the bundle has the published weights, and only its search can have helped.
    """
    if is_unchanged:
        return "Fine-tuning did not help: the bundle has the published model's weights."
    tests = [change for change in found if change.name.startswith("test")]
    whole, *subsets = tests or found
    worse = [change.name for change in subsets if change.verdict == "worse"]
    if whole.verdict == "better":
        return f"Fine-tuning helped{', but not on ' + ', '.join(worse) if worse else ''}."
    if whole.after >= whole.before:
        return "Fine-tuning did not help: the published model is at least as good."
    return "Fine-tuning may not have helped: its gain is within chance."


def search_remark(settings: Mapping[str, object]) -> str:
    """Name what the bundle's search has and the published model's lacks, from dotted settings."""
    added = [name for key, name in SEARCH_AIDS.items() if settings.get(key)]
    if settings.get("decode.beam", 1) != 1:
        added.insert(0, "a beam search")
    if not added:
        return ""
    return (
        f"The published model was decoded greedily, and the bundle with "
        f"{' and '.join(dict.fromkeys(added))}, so the difference is not fine-tuning's alone."
    )
