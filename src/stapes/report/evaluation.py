"""Describing what `stapes evaluate` found: one model's scores, or several side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from pydantic import JsonValue

from stapes.io.console import columns
from stapes.report.comparison import Outcome, add_verdicts
from stapes.scoring.metrics import SUMMARIES, kind_of
from stapes.scoring.normalisation import describe, normalisation_of
from stapes.scoring.paired import paired_test
from stapes.scoring.scores import Scores
from stapes.scoring.tables import HIGHER_IS_BETTER, TITLES, Counted

MUCH_FASTER = 1.5  # a smaller ratio between two timings may be the machine's noise


@dataclass(frozen=True)
class Evaluated:
    """One model's results."""

    model: str  # as the user named it
    fields: Mapping[str, JsonValue]  # its scores, speed and size

    def number(self, name: str) -> float:
        """Return a field that is a number."""
        return cast(float, self.fields[name])


def alone(result: Evaluated, about_source: Mapping[str, JsonValue]) -> Scores:
    """Return one model's evaluation, with the fields that describe the source."""
    fields = {**about_source, **result.fields}
    lines = [SUMMARIES[kind_of(fields)](fields), _speed_and_size(result), *_remarks(fields)]
    return Scores(fields, "\n  ".join(lines))


def side_by_side(
    results: Sequence[Evaluated],
    metric: str,
    counts: Sequence[Counted],
    about_source: Mapping[str, JsonValue],
) -> Scores:
    """Compare several models, and test each against the best.

    Args:
        results: Each model's results on the same utterances.
        metric: The field to compare them by, such as `wer`.
        counts: For each model, that metric's counts for each utterance.
        about_source: The fields that describe the source.
    """
    sign = -1 if metric in HIGHER_IS_BETTER else 1
    ranked = sorted(zip(results, counts, strict=True), key=lambda r: sign * r[0].number(metric))
    (best, best_counts), *others = ranked
    tests = []
    for _, other_counts in others:
        found = paired_test([best_counts.table], [other_counts.table], best_counts.score)
        tests.append(Outcome(difference=found.value, low=found.low, high=found.high, p=found.p))
    add_verdicts(tests, metric)
    tested = [(other, test) for (other, _), test in zip(others, tests, strict=True)]
    advice = _advice(best, tested, metric)
    fields: dict[str, JsonValue] = {
        **about_source,
        "metric": metric,
        "models": [alone(result, {}) for result in results],
        "tests": [
            {"model": other.model, "against": best.model, **cast(dict[str, JsonValue], test)}
            for other, test in tested
        ],
        "best": best.model,
        "advice": advice,
    }
    lines = [
        *_score_lines(results, metric),
        *_remarks({**about_source, **best.fields}),
        *_test_lines(best, tested),
        f"\n{advice}",
    ]
    return Scores(fields, "\n".join(lines))


def _advice(best: Evaluated, tested: Sequence[tuple[Evaluated, Outcome]], metric: str) -> str:
    extreme = "highest" if metric in HIGHER_IS_BETTER else "lowest"
    title = TITLES[metric].partition(",")[0]  # without its unit
    sentence = f"Start from {best.model}: it has the {extreme} {title}"
    close = [other for other, test in tested if test["verdict"] != "worse"]
    if not close:
        return f"{sentence}, by more than chance explains."
    sentence += f", but more data could favour {' or '.join(other.model for other in close)}"
    fastest = min(close, key=lambda other: other.number("decoding_seconds"))
    ratio = best.number("decoding_seconds") / fastest.number("decoding_seconds")
    if ratio < MUCH_FASTER:
        return f"{sentence}."
    return f"{sentence}, and {fastest.model} is {ratio:.1f} times as fast."


def _score_lines(results: Sequence[Evaluated], metric: str) -> Iterator[str]:
    first = results[0].fields
    second_metrics = {"wer": ["cer"], "mer": ["cer"], "bleu": ["chrf"]}.get(metric, [])
    titles = [{"cer": "CER", "chrf": "chrF"}[name] for name in second_metrics]
    has_audio = "real_time_factor" in first
    speed_title = "real-time factor" if has_audio else "seconds"
    table = [("model", f"{TITLES[metric]} (95% interval)", *titles, speed_title, "size")]
    for result in results:
        value, low, high = (result.number(metric + end) for end in ("", "_low", "_high"))
        seconds = result.number("real_time_factor" if has_audio else "decoding_seconds")
        second_scores = (f"{result.number(name):.2f}" for name in second_metrics)
        score = f"{value:.2f} ({low:.2f} to {high:.2f})"
        table.append((result.model, score, *second_scores, f"{seconds:.3g}", _size(result)))
    yield from columns(table)
    words = f", with {first['words']:,} words" if "words" in first else ""
    yield f"\nEach was scored on the same {first['utterances']:,} utterances{words}."


def _test_lines(best: Evaluated, tested: Sequence[tuple[Evaluated, Outcome]]) -> Iterator[str]:
    yield f"\nPaired tests against {best.model}:"
    table = [("  model", "difference", "p", "verdict")]
    for other, test in tested:
        difference = f"{test['difference']:+.2f} ({test['low']:+.2f} to {test['high']:+.2f})"
        table.append(
            (f"  {other.model}", difference, f"{test['corrected_p']:.3f}", test["verdict"])
        )
    yield from columns(table)


def _speed_and_size(result: Evaluated) -> str:
    speed = f"Decoded in {result.number('decoding_seconds'):.1f} s on {result.fields['device']}"
    if "real_time_factor" in result.fields:
        speed += f", a real-time factor of {result.number('real_time_factor'):.3g}"
    return f"{speed}. Size: {_size(result)}."


def _size(result: Evaluated) -> str:
    size = f"{_rounded(result.number('megabytes'))} MB"
    if "parameters" in result.fields:
        size += f", {_rounded(result.number('parameters') / 1e6)}M parameters"
    return size


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _remarks(fields: Mapping[str, JsonValue]) -> Iterator[str]:
    if applied := describe(normalisation_of(fields)):
        yield applied
    elif kind_of(fields) in ("wer", "bleu"):
        yield "The texts were not normalised, so case and punctuation count."
    if fields.get("rejected"):
        yield f"{fields['rejected']:,} of the {fields['rows']:,} rows could not be scored."
