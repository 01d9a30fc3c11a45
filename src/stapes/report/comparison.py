"""Experiments side by side, each tested against the first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stapes.errors import StapesError
from stapes.report.runs import Run, by_seeds, differences, splits_of
from stapes.scoring.metrics import remarks
from stapes.scoring.paired import paired_test
from stapes.scoring.rules import Rules
from stapes.scoring.tables import HIGHER_IS_BETTER, Counted, counted

LEVEL = 0.05


def compare(runs: Sequence[Run]) -> dict[str, Any]:
    if not (splits := splits_of(runs)):
        raise StapesError("these runs have no scored set in common. Score dev or test for all.")
    groups = by_seeds(runs)
    if len(groups) == 1:  # then the question is what the seed does
        groups = [[run] for run in runs]
    tests = [
        {
            "runs": _names(group),
            "against": _names(groups[0]),
            "split": split,
            **_test(groups[0], group, split),
        }
        for split in splits
        for group in groups[1:]
    ]
    for split in splits:
        _correct(
            [test for test in tests if test["split"] == split and "p" in test],
            runs[0].score_name(split),
        )
    rows: list[dict[str, Any]] = [
        {
            "run": str(run.folder),
            "minutes": round(run.minutes, 2),
            "scores": {split: _score(run, split) for split in splits},
            "differs": differences(run, runs[0]),
        }
        for run in runs
    ]
    baseline = {key: runs[0].settings.get(key) for row in rows for key in row["differs"]}
    return {
        "runs": rows,
        "baseline": baseline,
        "tests": tests,
        "best_on_dev": _best(groups) if "dev" in splits else None,
    }


def _score(run: Run, split: str) -> dict[str, Any]:
    name, scores = run.score_name(split), run.metrics[split]
    return {
        "name": name,
        "value": scores[name],
        "low": scores[f"{name}_low"],
        "high": scores[f"{name}_high"],
        "utterances": scores["utterances"],
        "rejected": scores.get("rejected", 0),
        "remarks": remarks(scores),
    }


def _test(first: Sequence[Run], second: Sequence[Run], split: str) -> dict[str, Any]:
    if first[0].subject(split) != second[0].subject(split):
        return {"verdict": "not comparable: other utterances, references or score"}
    ours, theirs = ([_counts(run, split) for run in group] for group in (first, second))
    found = paired_test([own.table for own in ours], [own.table for own in theirs], ours[0].score)
    return {"difference": found.value, "low": found.low, "high": found.high, "p": found.p}


def _counts(run: Run, split: str) -> Counted:
    name = run.score_name(split)
    files = run.data / f"{split}.jsonl", run.folder / f"{split}.hyp"
    found = counted(name, *files, Rules.of(run.metrics[split]))
    if not np.isclose(found.score(found.table.sum(0)), run.metrics[split][name], atol=1e-3):
        raise StapesError(
            f"{run.folder}: its {split} set or hypotheses have changed since they were scored. "
            "Run it again."
        )
    return found


def _correct(tests: list[dict[str, Any]], name: str) -> None:
    """Holm's correction: among many variants, one would otherwise seem better by chance."""
    corrected = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p"])):
        test["corrected_p"] = corrected = max(corrected, min(1, test["p"] * (len(tests) - rank)))
        is_better = (test["difference"] > 0) == (name in HIGHER_IS_BETTER)
        test["verdict"] = (
            "may be chance" if corrected >= LEVEL else "better" if is_better else "worse"
        )


def _best(groups: Sequence[Sequence[Run]]) -> str:
    """The best seed of the best settings, among those that were scored as the first was."""
    first = groups[0][0]
    sign = -1 if (name := first.score_name("dev")) in HIGHER_IS_BETTER else 1

    def badness(run: Run) -> float:
        return sign * run.metrics["dev"][name]

    alike = (group for group in groups if group[0].subject("dev") == first.subject("dev"))
    return str(
        min(min(alike, key=lambda own: sum(map(badness, own)) / len(own)), key=badness).folder
    )


def _names(group: Sequence[Run]) -> list[str]:
    return [str(run.folder) for run in group]
