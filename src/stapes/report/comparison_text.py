"""A comparison of experiments, as lines for a terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stapes.pipeline.sweeps import spelt
from stapes.scoring.details import columns
from stapes.scoring.tables import TITLES


def as_lines(comparison: dict[str, Any], most: int) -> Iterator[str]:
    """With up to `most` settings for each run."""
    runs, short = comparison["runs"], _short_names([row["run"] for row in comparison["runs"]])
    titles = [f"{split} {TITLES[own['name']]}" for split, own in runs[0]["scores"].items()]
    rows = [("run", *titles, "training")]
    for row in runs:
        scores = (
            f"{own['value']:.2f} ({own['low']:.2f} to {own['high']:.2f})"
            + f" {own['name']}" * (own["name"] != runs[0]["scores"][split]["name"])
            for split, own in row["scores"].items()
        )
        rows.append((short[row["run"]], *scores, f"{row['minutes']:.1f} min"))
    yield from columns(rows)
    for row in runs:
        for split, score in row["scores"].items():
            yield from (f"  {short[row['run']]}, {split}: {said}" for said in score["remarks"])

    if len(runs) > 1:
        yield f"\nWhat differs from {short[runs[0]['run']]}:"
        for row in runs[1:]:
            said = [
                f"{key}={spelt(own)} (not {spelt(comparison['baseline'][key])})"
                for key, own in row["differs"].items()
            ]
            said.sort(key=lambda text: not text.startswith("("))  # the data and the code come first
            rest = f", and {len(said) - most} more; --all shows them" if len(said) > most else ""
            yield f"  {short[row['run']]}: {', '.join(said[:most]) or 'nothing'}{rest}"

    if tests := comparison["tests"]:
        yield f"\nPaired tests against {' & '.join(short[own] for own in tests[0]['against'])}:"
        rows = [("  run", "set", "difference", "p", "verdict")]
        for test in tests:
            figures = ("", "")
            if "p" in test:
                figures = (
                    f"{test['difference']:+.2f} ({test['low']:+.2f} to {test['high']:+.2f})",
                    f"{test['corrected_p']:.3f}",
                )
            rows.append(
                (
                    "  " + " & ".join(short[own] for own in test["runs"]),
                    test["split"],
                    *figures,
                    test["verdict"],
                )
            )
        yield from columns(rows)
    if len(runs) > 1 and comparison["best_on_dev"]:
        among = ", of those that are comparable" * any("p" not in test for test in tests)
        yield f"\nBest on dev{among}: {comparison['best_on_dev']}"


def _short_names(folders: Sequence[str]) -> dict[str, str]:
    names = [Path(folder).absolute().name for folder in folders]
    return dict(zip(folders, names if len(set(names)) == len(names) else folders, strict=True))
