"""What may be wrong with a finished experiment: a few findings, each with a setting to try.

Advice on the model and its search rests on the dev set alone, so following it leaves the test set
unspoilt. Each threshold is a rule of thumb, set so that a healthy run shows nothing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from stapes.corpus.manifest import REJECTED
from stapes.io.files import read_json_lines
from stapes.report.experiment import Reported
from stapes.report.runs import Scores
from stapes.scoring.metrics import compared_by, kind_of
from stapes.scoring.tables import TITLES
from stapes.training.history import ValidationPoint, trained_points

STILL_FALLING = 0.1  # of the dev metric, over the last quarter of the run
RISEN_AGAIN = 0.15  # of the dev metric, from its best quarter to its last
NEGLIGIBLE = 0.01  # of the metric's whole range: near zero, noise alone is a large share of it
DELETIONS, FEWEST_ERRORS = 0.6, 20  # their share of the errors, if there are so many
UNTRAINED = 50  # a WER, from which no search mends them
FAR_APART = 1.25  # the ratio of the dev and test scores
LEFT_OUT = 0.1  # of the training utterances

Settings = Mapping[str, object]  # by dotted key


class Diagnosis(NamedTuple):
    """One finding, in plain sentences. In `remedy`, a setting stands between backticks."""

    title: str
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} {self.remedy}"


def diagnose(experiment: Reported) -> list[Diagnosis]:
    """Find what holds an experiment back, or makes its score misleading."""
    return [
        *_from_curves(trained_points(experiment.training.history), experiment.settings),
        *_mostly_deletions(experiment.metrics.get("dev", {}), experiment.settings),
        *_dev_unlike_test(experiment.metrics),
        *_much_left_out(experiment),
    ]


def _from_curves(points: Sequence[ValidationPoint], settings: Settings) -> Iterator[Diagnosis]:
    metric = str(settings.get("train.metric", "loss"))
    scores = [point.dev.get(metric, math.nan) for point in points]
    if len(scores) < 2 or not all(map(math.isfinite, scores)):
        return
    # Means over a quarter of the run even out the noise of a small dev set.
    span = max(1, len(scores) // 4)
    means = {end: fmean(scores[end - span : end]) for end in range(span, len(scores) + 1)}
    last, best_end = means[len(scores)], min(means, key=means.__getitem__)
    whole_range = max(scores) - min(scores)
    # A likelihood or an SI-SDR may be negative. A change then counts against the whole range.
    scale = means[best_end] if min(scores) > 0 else whole_range
    name = f"The dev {metric.upper() if metric in ('wer', 'cer') else metric}"

    before = min(points[:-span], key=lambda point: point.dev[metric])
    if before.dev[metric] - last > max(STILL_FALLING * scale, NEGLIGIBLE * whole_range):
        yield Diagnosis(
            "Still improving",
            f"{name} fell from {before.dev[metric]:.3g} at {before.name} to {scores[-1]:.3g} at "
            f"{points[-1].name}, where training ended.",
            f"Train for longer: try `{_longer(points[-1], settings)}`.",
        )

    best = min(points[best_end - span : best_end], key=lambda point: point.dev[metric])
    was, now = best.main_loss, points[-1].main_loss
    if last - means[best_end] > max(RISEN_AGAIN * scale, NEGLIGIBLE * whole_range) and now < was:
        is_last = settings.get("average.choose") == "last"
        yield Diagnosis(
            "Overfitting",
            f"{name} rose from {best.dev[metric]:.3g} at {best.name} to {scores[-1]:.3g} at the "
            f"end, while the training loss fell from {was:.3g} to {now:.3g}.",
            f"Try {'`average.choose=best` or ' if is_last else ''}"
            f"`train.max_epochs={best.epoch}`; better, more data, augmentation or dropout.",
        )


def _longer(last: ValidationPoint, settings: Settings) -> str:
    if isinstance(minutes := settings.get("train.minutes"), int | float) and minutes:
        return f"train.minutes={2 * minutes:g}"
    if settings.get("train.max_steps") == last.step:
        return f"train.max_steps={2 * last.step}"
    return f"train.max_epochs={2 * last.epoch}"


def _mostly_deletions(dev: Scores, settings: Settings) -> Iterator[Diagnosis]:
    if not dev or kind_of(dev) != "wer":
        return
    counts = [_number(dev, name) for name in ("deletions", "substitutions", "insertions")]
    deletions, errors = counts[0], sum(counts)
    if errors < FEWEST_ERRORS or deletions < DELETIONS * errors:
        return
    remedy = "Raise `train.max_epochs`, and check that the audio has all of each transcript."
    for key in ("decode.blank_penalty", "decode.length_bonus"):
        if isinstance(value := settings.get(key), int | float) and _number(dev, "wer") < UNTRAINED:
            remedy = f"Have the search say more: try `{key}={max(value, 0) + 1:g}`."
            if isinstance(tuned := settings.get("decode.tune"), list) and key[7:] in tuned:
                remedy = "Tuning the search did not mend it, so raise `train.max_epochs`."
            break
    evidence = f"{deletions:,.0f} of the {errors:,.0f} errors on dev are words left out."
    yield Diagnosis("Mostly deletions", evidence, remedy)


def _dev_unlike_test(metrics: Mapping[str, Scores]) -> Iterator[Diagnosis]:
    if "dev" not in metrics or (name := compared_by(metrics["test"])) not in metrics["dev"]:
        return
    dev, test = (
        [_number(metrics[split], name + end) for end in ("", "_low", "_high")]
        for split in ("dev", "test")
    )
    (lower, _, lower_top), (upper, upper_bottom, _) = sorted([dev, test])
    if lower_top < upper_bottom and upper - lower > (FAR_APART - 1) * abs(lower):
        spelt = "{:.2f} ({:.2f} to {:.2f})".format
        yield Diagnosis(
            "Dev is unlike test",
            f"The {TITLES[name]} is {spelt(*dev)} on dev and {spelt(*test)} on test.",
            "What was chosen on dev may not suit test. Name a dev set with speakers and conditions "
            "like the test set's, in `prepare.dev`.",
        )


def _much_left_out(experiment: Reported) -> Iterator[Diagnosis]:
    corpus, left_out = experiment.corpus, experiment.training.record["findings"].get("left_out")
    train = corpus["splits"]["train"]
    rejected, unusable = train.get("rejected", 0), left_out["count"] if left_out else 0
    # The rejected count against all that was read, and the unusable against the share that is kept.
    read = train["utterances"] + rejected + corpus.get("outside_share", 0)
    lost = 1 - (1 - rejected / read) * (1 - unusable / train["utterances"])
    if lost < LEFT_OUT - 1e-9:
        return
    causes = [f"prepare rejected {rejected:,}"] if rejected else []
    causes += [f"the model cannot use {unusable:,}"] if unusable else []
    if unusable > rejected:
        remedy = f"One is {left_out['examples'][0].rstrip('.')}."
        if "frames" in remedy and "model.encoder.subsampling" in experiment.settings:
            remedy += " Try a smaller `model.encoder.subsampling`, or a larger `vocab.size`."
    else:
        rows = read_json_lines(experiment.data / REJECTED)
        faults = (r for r in rows if r["split"] == "train" and r.get("kind", "fault") == "fault")
        remedy = next((f"One is {row['id']}: {row['reason']}" for row in faults), "")
    evidence = f"Training lacks {lost:.0%} of its utterances: {', and '.join(causes)}."
    yield Diagnosis("Much was left out", evidence, remedy)


def _number(scores: Scores, name: str) -> float:
    return value if isinstance(value := scores.get(name), int | float) else math.nan
