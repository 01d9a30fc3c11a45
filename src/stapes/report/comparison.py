"""Comparing experiments: their scores and settings, and paired tests against the first."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

from stapes.errors import StapesError
from stapes.report.runs import Run, common_splits, differences, group_by_settings
from stapes.scoring.metrics import remarks
from stapes.scoring.paired import paired_test
from stapes.scoring.rules import Rules
from stapes.scoring.tables import HIGHER_IS_BETTER, Counted, counted

SIGNIFICANCE_LEVEL = 0.05


class SplitScore(TypedDict):
    """One run's score on one split."""

    name: str  # of the metric, such as `wer`
    value: float
    low: float  # the ends of the 95% confidence interval
    high: float
    utterances: int
    rejected: int  # utterances of the split that `prepare` rejected, and that are not scored
    remarks: list[str]


class RunRow(TypedDict):
    """One run in a comparison."""

    run: str  # its results folder
    minutes: float  # that training took
    hours: float  # of audio in its training set
    scores: dict[str, SplitScore]  # by split
    differs: dict[str, object]  # its value of each setting that differs from the first run's


class Outcome(TypedDict):
    """What a paired test found.

    A finished test always has a verdict. It has no figures if the models are not comparable.
    """

    difference: NotRequired[float]  # their mean score minus the baseline's
    low: NotRequired[float]  # the ends of its 95% confidence interval
    high: NotRequired[float]
    p: NotRequired[float]
    corrected_p: NotRequired[float]  # after Holm's correction for multiple comparisons
    verdict: NotRequired[str]


class PairedTest(Outcome):
    """A test of some runs against the baseline's, on one split."""

    runs: list[str]  # several, if they differ only in their seed
    against: list[str]
    split: str


class RunComparison(TypedDict):
    """What `stapes compare --json` prints."""

    runs: list[RunRow]
    baseline: dict[str, object]  # the first run's value of each setting that differs in any run
    tests: list[PairedTest]
    best_on_dev: str | None  # a results folder; None unless every run has a dev score


def compare(runs: Sequence[Run]) -> RunComparison:
    """Compare runs with the first one, which is the baseline.

    Runs that differ only in their seed are pooled for the significance tests, unless that would
    leave a single group.

    Raises:
        StapesError: If no split is scored in all runs, or if a run's scores are out of date.
    """
    if not (splits := common_splits(runs)):
        raise StapesError("these runs have no scored set in common. Score dev or test for all.")
    groups = group_by_settings(runs)
    if len(groups) == 1:  # only the seed differs, so test the seeds against each other
        groups = [[run] for run in runs]
    tests: list[PairedTest] = []
    for split in splits:
        split_tests = [_test(groups[0], group, split) for group in groups[1:]]
        add_verdicts([test for test in split_tests if "p" in test], runs[0].score_name(split))
        tests += split_tests
    rows = [
        RunRow(
            run=str(run.folder),
            minutes=round(run.history[-1].seconds / 60, 2),
            hours=round(run.hours, 4),
            scores={split: _score(run, split) for split in splits},
            differs=differences(run, runs[0]),
        )
        for run in runs
    ]
    return {
        "runs": rows,
        "baseline": {key: runs[0].settings.get(key) for row in rows for key in row["differs"]},
        "tests": tests,
        "best_on_dev": _best_on_dev(groups) if "dev" in splits else None,
    }


def _score(run: Run, split: str) -> SplitScore:
    name, scores = run.score_name(split), run.metrics[split]
    return {
        "name": name,
        "value": run.number(split, name),
        "low": run.number(split, f"{name}_low"),
        "high": run.number(split, f"{name}_high"),
        "utterances": int(run.number(split, "utterances")),
        "rejected": int(run.number(split, "rejected")) if "rejected" in scores else 0,
        "remarks": remarks(scores),
    }


def _test(baseline: Sequence[Run], variant: Sequence[Run], split: str) -> PairedTest:
    test = PairedTest(runs=_folders(variant), against=_folders(baseline), split=split)
    if baseline[0].pairing_key(split) != variant[0].pairing_key(split):
        test["verdict"] = "not comparable: other utterances, references or score"
        return test
    baseline_counts = [_utterance_counts(run, split) for run in baseline]
    variant_counts = [_utterance_counts(run, split) for run in variant]
    result = paired_test(
        [counts.table for counts in baseline_counts],
        [counts.table for counts in variant_counts],
        baseline_counts[0].score,
    )
    test["difference"] = result.value
    test["low"], test["high"], test["p"] = result.low, result.high, result.p
    return test


def _utterance_counts(run: Run, split: str) -> Counted:
    """Score each utterance again, and check that together they give the stored score."""
    name = run.score_name(split)
    references, hypotheses = run.data / f"{split}.jsonl", run.folder / f"{split}.hyp"
    counts = counted(name, references, hypotheses, Rules.of(run.metrics[split]))
    if not np.isclose(counts.score(counts.table.sum(0)), run.number(split, name), atol=1e-3):
        raise StapesError(
            f"{run.folder}: its {split} set or hypotheses have changed since they were scored. "
            "Run it again."
        )
    return counts


def add_verdicts(tests: Sequence[Outcome], metric: str) -> None:
    """Apply Holm's correction, without which one of many variants would seem better by chance."""
    corrected = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p"])):
        test["corrected_p"] = corrected = max(corrected, min(1, test["p"] * (len(tests) - rank)))
        if corrected >= SIGNIFICANCE_LEVEL:
            test["verdict"] = "may be chance"
        elif (test["difference"] > 0) == (metric in HIGHER_IS_BETTER):
            test["verdict"] = "better"
        else:
            test["verdict"] = "worse"


def _best_on_dev(groups: Sequence[Sequence[Run]]) -> str:
    """The best run of the group with the best mean, among those comparable with the baseline."""
    baseline = groups[0][0]
    metric, pairing_key = baseline.score_name("dev"), baseline.pairing_key("dev")
    sign = -1 if metric in HIGHER_IS_BETTER else 1

    def cost(run: Run) -> float:
        return sign * run.number("dev", metric)

    comparable = [group for group in groups if group[0].pairing_key("dev") == pairing_key]
    best_group = min(comparable, key=lambda group: sum(map(cost, group)) / len(group))
    return str(min(best_group, key=cost).folder)


def _folders(group: Sequence[Run]) -> list[str]:
    return [str(run.folder) for run in group]
