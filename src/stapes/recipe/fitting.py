"""Fitting an ASR recipe's `auto` settings to a corpus. It needs no torch and no features."""

import logging
from collections.abc import Mapping, Sequence

from pydantic import JsonValue, ValidationError

from stapes.config import with_value
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.families.base import RecogniserFamily
from stapes.nn.config import SpeechModelSettings
from stapes.recipe import Recipe
from stapes.recipe.auto import AUTO, SUBSAMPLING
from stapes.recipe.choices import value_and_default
from stapes.text.tokenizer import Tokenizer
from stapes.text.word_counts import WordCounts

log = logging.getLogger(__name__)

ENCODER = "model.encoder."
MOST_LEFT_OUT = 0.01  # of the utterances, for having fewer frames than their tokens need
SAMPLE = 20_000  # utterances, evenly spread, stand for a larger corpus


def fit(
    recipe: Recipe, utterances: Sequence[Utterance], tokenizer: Tokenizer, start: Recipe | None
) -> dict[str, JsonValue]:
    """Decide each setting in `train.auto`, and log it with its reason.

    Args:
        recipe: The whole recipe.
        utterances: The training set.
        tokenizer: The model's.
        start: The recipe of the model that a warm start loads, whose architecture is then kept.

    Returns:
        The values by dotted key.

    Raises:
        StapesError: If they leave a setting without effect, such as one for a later epoch.
    """
    sample = [utterances[at] for at in range(0, len(utterances), len(utterances) // SAMPLE + 1)]
    words = WordCounts.of([utterance.text for utterance in sample])
    inherited = _architecture_of(start, recipe) if start else {}
    log.info("Fitting the recipe to the corpus, which has %s", words.describe())
    values: dict[str, JsonValue] = {}
    for key in recipe.train.auto:
        if key == "train.max_epochs" and (recipe.train.max_steps or recipe.train.minutes):
            continue
        value, reason = AUTO[key].open, f"for an open vocabulary, as {AUTO[key].reason}"
        if words.is_closed:
            value, reason = AUTO[key].closed, "for a closed vocabulary"
        if key in inherited:
            value, reason = inherited[key], "as in the model that it starts from"
        elif key == SUBSAMPLING:
            value, reason = _with_room(recipe, sample, tokenizer, int(value), reason)
        log.info("%s=auto comes to %g: %s", key, value, reason)
        values[key] = value
    idle_before = recipe.idle()
    for key, why in fitted(recipe, values).idle().items():
        setting, default = value_and_default(recipe, key)
        if key not in idle_before and setting and setting != default:
            raise StapesError(f"with the values that `auto` came to, {key} does nothing: {why}")
    return values


def fitted(recipe: Recipe, values: Mapping[str, JsonValue]) -> Recipe:
    """The recipe with the values that `fit` gave. Other keys among them are ignored."""
    for key in values.keys() & set(recipe.train.auto):
        recipe = with_value(recipe, tuple(key.split(".")), values[key])
    return with_value(recipe, ("train", "auto"), ())


def _architecture_of(start: Recipe, recipe: Recipe) -> dict[str, float]:
    """Another model's values of the encoder's `auto` settings, if this encoder can have them."""
    if not isinstance(start.model, SpeechModelSettings):
        return {}
    assert isinstance(recipe.model, SpeechModelSettings)
    theirs, ours = start.model.encoder, recipe.model.encoder
    if theirs.type != ours.type:
        return {}
    names = [key.removeprefix(ENCODER) for key in recipe.train.auto if key.startswith(ENCODER)]
    values = {name: getattr(theirs, name) for name in names}
    try:
        type(ours).model_validate(ours.model_dump() | values)
    except ValidationError:
        return {}
    return {ENCODER + name: value for name, value in values.items()}


def _with_room(
    recipe: Recipe, utterances: Sequence[Utterance], tokenizer: Tokenizer, most: int, reason: str
) -> tuple[int, str]:
    """The largest subsampling up to `most` that leaves nearly every transcript enough frames.

    If none does, as when many transcripts are not of their audio, the one that leaves the most.
    """
    features = recipe.spec.front_end
    fastest = max(recipe.augment.speeds(features.speeds))
    frames = [
        features.frame_count(round(utterance.duration / fastest * features.sample_rate))
        for utterance in utterances
    ]
    transcripts = tokenizer.encode_all([utterance.text for utterance in utterances])

    def share_left_out(factor: int) -> float:
        spec = with_value(recipe, tuple(SUBSAMPLING.split(".")), factor).spec
        assert isinstance(spec, RecogniserFamily)
        needed = map(spec.fewest_frames, transcripts)
        return sum(has < needs for has, needs in zip(frames, needed, strict=True)) / len(frames)

    shares = {factor: share_left_out(factor) for factor in (8, 4, 2) if factor <= most}
    best = min(shares, key=lambda factor: max(shares[factor], MOST_LEFT_OUT))
    if best == most:
        return best, reason
    return best, f"at {most}, {shares[most]:.1%} of the utterances are too short for their tokens"
