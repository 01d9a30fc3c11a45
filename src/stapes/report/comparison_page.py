"""A comparison of experiments as an HTML page: scores, overlaid curves, and what changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from stapes.config.assignments import spelt
from stapes.io.digests import digest
from stapes.io.files import write_text
from stapes.report.comparison import RunComparison
from stapes.report.comparison_text import short_names
from stapes.report.curves import SizedScore, draw_overlaid, draw_score_by_size
from stapes.report.privacy import portable_name, portable_value, shareable_templates
from stapes.report.runs import SEED, SHARE, TRAINING_DATA, Run
from stapes.scoring import bleu
from stapes.scoring.alignment import Alignment
from stapes.scoring.comparison import Comparison
from stapes.scoring.metrics import kind_of
from stapes.scoring.rules import Rules
from stapes.scoring.tables import TITLES

MOST_CHANGES = 10  # utterances shown that got better, and as many that got worse


class Changes(NamedTuple):
    """How one run's outputs differ from the baseline's.

    Each row has an utterance's id, the baseline's alignment and the run's, largest change first.
    """

    better: list[tuple[str, Alignment, Alignment]]
    worse: list[tuple[str, Alignment, Alignment]]


def write_comparison(page: Path, runs: Sequence[Run], comparison: RunComparison) -> None:
    """Write the page of `runs`, whose first is the baseline, and of what `compare` made of them."""
    shortened = short_names([str(run.folder) for run in runs])
    names = {str(r.folder): portable_name(shortened[str(r.folder)], r.settings) for r in runs}
    by_name = [(str(portable_value(names[str(run.folder)])), run) for run in runs]
    splits = [*comparison["runs"][0]["scores"]]
    text = (
        shareable_templates()
        .get_template("comparison.html")
        .render(
            **comparison,
            names=names,
            titles=TITLES,
            spelt=lambda value: spelt(portable_value(value)),
            curves=Markup(draw_overlaid([(name, run.history) for name, run in by_name])),
            by_size=Markup(_plot_by_size(by_name, splits)),
            split=splits[0],
            changes=_changes(by_name, splits[0]),
            most_changes=MOST_CHANGES,
        )
    )
    write_text(page, text)


def _plot_by_size(runs: Sequence[tuple[str, Run]], splits: Sequence[str]) -> str:
    """Each score against the amount of training data, if some runs differ only in that."""
    alike: dict[str, list[tuple[str, Run]]] = defaultdict(list)
    for name, run in runs:
        free = {SHARE, SEED, TRAINING_DATA, *run.fitted}
        others = {key: value for key, value in run.settings.items() if key not in free}
        alike[digest(others, list(map(run.pairing_key, splits)))].append((name, run))
    sweeps = [g for g in alike.values() if len({run.settings.get(SHARE) for _, run in g}) > 1]
    if not sweeps:
        return ""
    has_audio = all(run.hours for sweep in sweeps for _, run in sweep)
    panels: dict[str, list[tuple[str, list[SizedScore]]]] = defaultdict(list)
    for sweep in sweeps:
        label = max(sweep, key=lambda item: item[1].utterances)[0]
        for split in splits:
            metric = sweep[0][1].score_name(split)
            points = [
                SizedScore(
                    run.hours if has_audio else run.utterances,
                    *(run.number(split, metric + end) for end in ("", "_low", "_high")),
                )
                for _, run in sweep
            ]
            panels[f"{split.title()} {TITLES[metric]}"].append((label, points))
    return draw_score_by_size(panels, "hours of training audio" if has_audio else "training texts")


def _changes(runs: Sequence[tuple[str, Run]], split: str) -> list[tuple[str, Changes]]:
    """What changed in each run that is comparable with the baseline, if their outputs are text."""
    (_, baseline), *others = runs
    if kind_of(baseline.metrics[split]) not in ("wer", "bleu"):
        return []
    before, pairing, found = _alignments(baseline, split), baseline.pairing_key(split), []
    for name, run in others:
        if run.pairing_key(split) == pairing:
            rows = [(key, before[key], after) for key, after in _alignments(run, split).items()]
            rows.sort(key=lambda row: -abs(row[1].errors - row[2].errors))
            better = [row for row in rows if row[2].errors < row[1].errors]
            found.append((name, Changes(better, [r for r in rows if r[2].errors > r[1].errors])))
    return found


def _alignments(run: Run, split: str) -> Mapping[str, Alignment]:
    files = run.data / f"{split}.jsonl", run.folder / f"{split}.hyp"
    rules = Rules.of(run.metrics[split])
    if kind_of(run.metrics[split]) == "wer":
        return Comparison(*files, rules).alignments("mixed")
    pairs = bleu.read_pairs(*files, rules).items()
    return {key: Alignment.of(wanted, given or "", "mixed") for key, (wanted, given) in pairs}
