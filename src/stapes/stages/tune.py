"""The `tune` stage: choosing an ASR model's search, and its checkpoint average, on the dev set."""

import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from stapes.config import with_value
from stapes.corpus.manifest import (
    Utterance,
    read_more_text,
    read_split,
    read_training_text,
    require_audio,
    require_waveforms,
)
from stapes.errors import StapesError
from stapes.io.bundle_index import verify_bundle
from stapes.recipe import Recipe
from stapes.recipe.bundling import copy_model, refuse_starting_point, writing_bundle
from stapes.recipe.named import check_search, refuse_own_output
from stapes.recipe.stored import (
    TUNED,
    changed_search,
    load_stored,
    require_same_family,
    tuned_changes,
)
from stapes.search.config import SearchSettings
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.average import chosen_points, write_average
from stapes.stages.decode import normalised_for_model
from stapes.text.vocabulary import Vocabulary
from stapes.training.config import AverageSettings
from stapes.training.run_folder import Training

log = logging.getLogger(__name__)

MOST_DEV_SECONDS = 900  # of a larger dev set, evenly spread utterances are used
MOST_LM_CHARACTERS = 3_000_000  # and likewise of a larger text, for the n-gram models
ANOTHER_OUT = "Give --out another folder."


@explaining_os_errors()
def tune(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    recipe: Recipe | None = None,
    *,
    train: StrPath | None = None,
) -> dict[str, object]:
    """Tune an ASR model's search on the dev set, and write a bundle that carries the result.

    Args:
        model: A bundle, such as the output of `average`.
        data: The output of `prepare`. Its test set is not read.
        out: The folder for the new bundle. It is replaced as a whole.
        recipe: Its `decode` section is the search to start from, and its `decode.tune` lists what
            may change. By default that is the bundle's own search, and everything.
        train: The output of `train` that `model` is an average of. With it, other averages of its
            checkpoints can be tried.

    Returns:
        The settings that were changed, by dotted key.

    Raises:
        StapesError: If the model is no recogniser, if the search or the data does not suit it, or
            if `out` holds other files or a model that this one depends on.
    """
    model, data, out = Path(model), Path(data), Path(out)
    index, stored = verify_bundle(model), load_stored(model)
    (start, tuned), earlier_changes = _search_to_tune(model, stored, recipe), tuned_changes(model)
    named = {"--model": model} | check_search(stored.with_search(start), Vocabulary.load(model))
    for setting, path in named.items():
        refuse_own_output(setting, path, [out], ANOTHER_OUT)
    refuse_starting_point(out, index.provenance)
    training = _run_behind(model, Path(train)) if train and "average" in tuned else None
    (require_waveforms if stored.spec.needs_waveforms else require_audio)(data)
    tries_lm = "lm" in tuned and not (start.lm or start.is_greedy)
    samples = {
        "dev": _sample(read_split(data, "dev"), MOST_DEV_SECONDS, lambda u: u.duration),
        "text": _sample(
            _lm_text(data) if tries_lm else [], MOST_LM_CHARACTERS, lambda u: len(u.text)
        ),
    }
    sets = normalised_for_model(samples, stored.prepare.text, data)
    utterances, texts = sets["dev"], [utterance.text for utterance in sets["text"]]

    # These import torch, which a mistake found above need not wait for.
    from stapes.bundle import Bundle
    from stapes.inference import tuning
    from stapes.recognition.inputs import best_device

    bundle = Bundle.load(model)
    bundle.model.to(best_device())
    if utterances[0].matrix is None:
        bundle.require_audio(start)
    dev = tuning.DevSet(bundle, utterances, start)
    first = dev.trial(start)
    log.info("Tuning on %d dev words, from a WER of %.2f", dev.words, dev.rate(first))
    with tempfile.TemporaryDirectory(prefix="stapes-") as name:
        scratch, lms = Path(name), list[Path]()
        averages = (
            _write_other_averages(training, model, recipe or stored, scratch) if training else {}
        )
        best, better = tuning.tune_average(dev, first, {f: a.epochs for f, a in averages.items()})
        if texts:
            lms = tuning.write_language_models(texts, bundle.blueprint.tokenizer, scratch)
        best = tuning.tune_search(dev, best, tuned, lms)

        changes = {f"decode.{k}": v for k, v in tuning.changes_from(start, best.decode).items()}
        if better:
            model, index, settings = better, verify_bundle(better), averages[better].settings
            changes = {"average.choose": settings.choose, "average.count": settings.count} | changes
        rates = {"before": round(dev.rate(first), 2), "after": round(dev.rate(best), 2)}
        all_changes = earlier_changes | changes
        record = {"settings": list(tuned), "changes": all_changes, "words": dev.words, **rates}
        provenance = index.provenance | {TUNED: record}
        with writing_bundle(out, stored.with_search(best.decode), provenance, index.weights) as new:
            copy_model(model, new)
    if not changes:
        log.info("No other setting was clearly better")
    return changes


def _search_to_tune(
    model: Path, stored: Recipe, recipe: Recipe | None
) -> tuple[SearchSettings, Sequence[str]]:
    """The search to start from, and what to tune, which is everything if nothing is listed."""
    require_same_family(model, stored, recipe := recipe or stored)
    if not isinstance(search := recipe.decode, SearchSettings):
        raise StapesError(f"{model}: is of the family {stored.family}. Name an ASR model.")
    alone = search.model_copy(update={"tune": (), "also": {}})
    start = changed_search(stored.with_search(alone), [])  # less what only `decode.also` used
    assert isinstance(start, SearchSettings)
    return start, search.tune or search.tunable()


def _run_behind(model: Path, train: Path) -> Training:
    training = Training.load(train)
    if training.record["key"] != verify_bundle(model).provenance.get("key"):
        raise StapesError(f"{model}: is no average of {train}. Name its own run, or none.")
    return training


class _Average(NamedTuple):
    settings: AverageSettings
    epochs: str


def _write_other_averages(
    training: Training, model: Path, recipe: Recipe, parent: Path
) -> dict[Path, _Average]:
    """Write a bundle of each average to try besides the model's, if the run kept its weights."""
    stored, own, written = load_stored(model), recipe.average, {}
    seen = [verify_bundle(model).provenance["epochs"]]
    for choose, count in (("last", own.count), ("best", own.count), ("last", 2), ("last", 1)):
        settings = own.model_copy(update={"choose": choose, "count": count})
        points = chosen_points(training, stored.train, settings)
        are_kept = all((training.folder / point.weights_file).exists() for point in points)
        if are_kept and (numbers := [point.epochs_done for point in points]) not in seen:
            seen.append([*numbers])
            folder, other = parent / f"{choose}-{count}", with_value(stored, ("average",), settings)
            write_average(training, folder, other)
            written[folder] = _Average(settings, ", ".join(f"{epoch:g}" for epoch in numbers))
    return written


def _lm_text(data: Path) -> list[Utterance]:
    """The text that a language model may learn from: none that is held out. It may be empty."""
    try:
        return [*read_training_text(data), *read_more_text(data)]
    except StapesError:  # every transcript is also a held-out one, as in a corpus of digits
        return []


def _sample(
    utterances: Sequence[Utterance], most: float, size: Callable[[Utterance], float]
) -> list[Utterance]:
    """Evenly spread utterances, whose sizes add up to about `most` at most."""
    step = max(sum(map(size, utterances)) / most, 1)
    return [
        utterances[min(int(n * step), len(utterances) - 1)]
        for n in range(math.ceil(len(utterances) / step))
    ]
