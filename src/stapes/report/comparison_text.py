"""Formatting a comparison of experiments for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from stapes.config.assignments import spelt
from stapes.io.console import columns
from stapes.report.comparison import PairedTest, RunComparison, RunRow
from stapes.scoring.tables import TITLES


def as_lines(comparison: RunComparison, max_settings: int) -> Iterator[str]:
    """The lines that `stapes compare` prints, with up to `max_settings` differences per run."""
    runs, tests = comparison["runs"], comparison["tests"]
    names = short_names([row["run"] for row in runs])
    yield from _score_lines(runs, names)
    if len(runs) > 1:
        yield from _difference_lines(comparison, names, max_settings)
    if tests:
        yield from _test_lines(tests, names)
    if len(runs) > 1 and comparison["best_on_dev"]:
        among = "" if all("p" in test for test in tests) else ", of those that are comparable"
        yield f"\nBest on dev{among}: {comparison['best_on_dev']}"


def _score_lines(runs: Sequence[RunRow], names: Mapping[str, str]) -> Iterator[str]:
    metrics = {split: score["name"] for split, score in runs[0]["scores"].items()}
    titles = [f"{split} {TITLES[metric]}" for split, metric in metrics.items()]
    table = [("run", *titles, "training")]
    for row in runs:
        cells = []
        for split, score in row["scores"].items():
            cell = f"{score['value']:.2f} ({score['low']:.2f} to {score['high']:.2f})"
            cells.append(cell if score["name"] == metrics[split] else f"{cell} {score['name']}")
        table.append((names[row["run"]], *cells, f"{row['minutes']:.1f} min"))
    yield from columns(table)
    for row in runs:
        for split, score in row["scores"].items():
            yield from (f"  {names[row['run']]}, {split}: {remark}" for remark in score["remarks"])


def _difference_lines(
    comparison: RunComparison, names: Mapping[str, str], max_settings: int
) -> Iterator[str]:
    baseline, *others = comparison["runs"]
    yield f"\nWhat differs from {names[baseline['run']]}:"
    for row in others:
        changes = [
            f"{key}={spelt(value)} (not {spelt(comparison['baseline'][key])})"
            for key, value in row["differs"].items()
        ]
        changes.sort(key=lambda text: not text.startswith("("))  # (code) and the like come first
        line = f"  {names[row['run']]}: {', '.join(changes[:max_settings]) or 'nothing'}"
        if len(changes) > max_settings:
            line += f", and {len(changes) - max_settings} more; --all shows them"
        yield line


def _test_lines(tests: Sequence[PairedTest], names: Mapping[str, str]) -> Iterator[str]:
    yield f"\nPaired tests against {' & '.join(names[run] for run in tests[0]['against'])}:"
    table = [("  run", "set", "difference", "p", "verdict")]
    for test in tests:
        difference = p_value = ""
        if "p" in test:
            difference = f"{test['difference']:+.2f} ({test['low']:+.2f} to {test['high']:+.2f})"
            p_value = f"{test['corrected_p']:.3f}"
        runs = " & ".join(names[run] for run in test["runs"])
        table.append((f"  {runs}", test["split"], difference, p_value, test["verdict"]))
    yield from columns(table)


def short_names(folders: Sequence[str]) -> dict[str, str]:
    """Each folder's last name, or the whole paths if those names are not all different."""
    names = [Path(folder).absolute().name for folder in folders]
    return dict(zip(folders, names if len(set(names)) == len(names) else folders, strict=True))
