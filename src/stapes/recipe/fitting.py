"""Fitting an ASR recipe's `auto` settings to a corpus. It needs no torch and no features."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from stapes.config import build, leaves, with_value
from stapes.config.assignments import Assignment
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.nn.config import SpeechModelSettings
from stapes.recipe import Recipe
from stapes.recipe.auto import AUTO, SUBSAMPLING
from stapes.recipe.choices import value_and_default
from stapes.text.tokenizer import Tokenizer
from stapes.text.word_counts import WordCounts

log = logging.getLogger(__name__)

ENCODER, BLANK_SHARE, EPOCHS = "model.encoder.", "model.initial_blank_share", "train.max_epochs"
ARCHITECTURE = [key for key in AUTO if key.startswith(ENCODER) and key != ENCODER + "dropout"]
MOST_LEFT_OUT = 0.01  # of the utterances, for having fewer frames than their tokens need
SAMPLE = 20_000  # utterances, evenly spread, stand for a larger corpus
PLENTY_HOURS = 2  # with less, an open vocabulary overfits unless it is regularised as a closed one
LARGE_HOURS = 10  # from this, a GPU trains a larger model
# The exact loss finds alignments sooner, but past this mean length it outweighs the encoder.
MOST_EXACT_TOKENS = 40
FEWEST_STEPS = 1800  # that a closed vocabulary gets, within 50 epochs


class Choice(NamedTuple):
    """A value for an `auto` setting."""

    value: float | str
    reason: str


class Corpus(NamedTuple):
    """What the choices are made from."""

    sample: Sequence[Utterance]
    transcripts: Sequence[Sequence[int]]  # the sample's tokens
    words: WordCounts  # of the sample
    hours: float  # of the whole training set

    @property
    def mean_seconds(self) -> float:
        return sum(utterance.duration for utterance in self.sample) / len(self.sample)

    @property
    def tokens_per_second(self) -> float:
        return sum(map(len, self.transcripts)) / len(self.sample) / self.mean_seconds


def fit(
    recipe: Recipe,
    utterances: Sequence[Utterance],
    tokenizer: Tokenizer,
    start: Recipe | None = None,
    has_gpu: bool = False,
) -> dict[str, JsonValue]:
    """Decide each setting in `train.auto`, and log it with its reason.

    Args:
        recipe: The whole recipe.
        utterances: The training set.
        tokenizer: The model's.
        start: The recipe of the model that a warm start loads, whose architecture is then kept.
        has_gpu: Whether it is to train on GPUs.

    Returns:
        The values by dotted key.
    """
    sample = [utterances[at] for at in range(0, len(utterances), len(utterances) // SAMPLE + 1)]
    texts, seconds = [u.text for u in sample], sum(u.duration for u in sample) / len(sample)
    hours = seconds * len(utterances) / 3600
    corpus = Corpus(sample, tokenizer.encode_all(texts), WordCounts.of(texts), hours)
    log.info(
        "Fitting `auto` to %.3g hours of speech, with %.1f s to an utterance, %.1f tokens a "
        "second, and %s",
        *(hours, seconds, corpus.tokens_per_second, corpus.words.describe()),
    )
    choices = _for_closed(corpus) if corpus.words.is_closed else _for_open(corpus, has_gpu)
    inherited = _architecture_of(start, recipe) if start else {}
    values: dict[str, JsonValue] = {}
    by_reason: dict[str, list[str]] = {}
    for key in recipe.train.auto:
        if key == EPOCHS and (recipe.train.max_steps or recipe.train.minutes):
            continue
        so_far = fitted(recipe, values)
        if key in inherited:
            choice = Choice(inherited[key], "as in the model that it starts from")
        elif key == SUBSAMPLING:
            choice = _with_room(so_far, corpus, choices[key])
        elif key == BLANK_SHARE:
            choice = _blank_share(so_far, corpus)
        else:
            choice = choices[key]
        is_valid = _is_valid(so_far, {key: choice.value})
        if not is_valid or _leaves_idle(so_far, key, choice.value):
            choice = Choice(AUTO[key], f"{choice.value} would not suit the other settings")
        values[key] = choice.value
        by_reason.setdefault(choice.reason, []).append(f"{key}={choice.value}")
    for reason, settings in by_reason.items():
        log.info("  %s: %s", " ".join(settings), reason)
    return values


def fitted(recipe: Recipe, values: Mapping[str, JsonValue]) -> Recipe:
    """The recipe with the values that `fit` gave. Other keys among them are ignored."""
    for key in values.keys() & set(recipe.train.auto):
        recipe = with_value(recipe, tuple(key.split(".")), values[key])
    return with_value(recipe, ("train", "auto"), ())


def _for_closed(corpus: Corpus) -> dict[str, Choice]:
    """The choices for digits, commands or spelling, which the starting values suit."""
    choices = {key: Choice(value, "for a closed vocabulary") for key, value in AUTO.items()}
    steps_in_epoch = 3600 * corpus.hours / float(AUTO["batch.seconds"])
    epochs = max(min(_epochs_for(corpus.hours), 30), min(round(FEWEST_STEPS / steps_in_epoch), 50))
    return choices | {EPOCHS: Choice(epochs, "for a closed vocabulary, and that many hours")}


def _for_open(corpus: Corpus, has_gpu: bool) -> dict[str, Choice]:
    """The choices for speech about anything."""
    is_large = has_gpu and corpus.hours >= LARGE_HOURS
    size = f"for {LARGE_HOURS} hours or more on a GPU" if is_large else "for a CPU or a few hours"
    layers, width, batch = (8, 256, 120) if is_large else (4, 160, 20)
    for_utterances = min(10 * round(0.25 * corpus.mean_seconds), 60)
    choices = {
        SUBSAMPLING: Choice(4, "an open vocabulary's tokens are short, and come fast"),
        ENCODER + "channels": Choice(32, "the front end has one convolution less"),
        ENCODER + "kernel": Choice(9, "the frames are shorter"),
        ENCODER + "layers": Choice(layers, size),
        ENCODER + "width": Choice(width, size),
        ENCODER + "feed_forward": Choice(2 * width, size),
        "loss.type": Choice("exact", "the transcripts are short"),
        "batch.seconds": max(
            Choice(batch, size), Choice(for_utterances, "to hold several utterances")
        ),
        "batch.sorted_epochs": Choice(1, "short utterances show the alignment sooner"),
        "augment.time_width": Choice(8, "a wider mask hides tokens that no context can tell"),
        "augment.tempo": Choice(0.1, "the tokens leave few frames to spare"),
        EPOCHS: Choice(_epochs_for(corpus.hours), "for an open vocabulary, and that many hours"),
    }
    if corpus.tokens_per_second * corpus.mean_seconds > MOST_EXACT_TOKENS:
        choices["loss.type"] = Choice("ctc_guided", "long transcripts make the exact loss slow")
    lighter = {
        ENCODER + "dropout": 0.05,
        "loss.consistency_weight": 0,
        "train.optimizer.weight_decay": 0.1,
    }
    for key, value in lighter.items():
        choices[key] = Choice(AUTO[key], "so little speech is soon learnt by heart")
        if corpus.hours >= PLENTY_HOURS:
            choices[key] = Choice(value, "with so much speech, time is better spent on learning")
    return choices


def _epochs_for(hours: float) -> int:
    """Fewer for more speech: 55 for an hour, 20 for four hours, and 15 from six."""
    return min(max(round(55 / hours**0.7), 15), 55)


def _blank_share(recipe: Recipe, corpus: Corpus) -> Choice:
    assert isinstance(recipe.model, SpeechModelSettings)
    frames_per_token = recipe.model.fewest_frames(2) - recipe.model.fewest_frames(1)
    frames_per_second = 1000 / recipe.spec.front_end.hop_ms / frames_per_token
    share = 1 - corpus.tokens_per_second / frames_per_second
    return Choice(round(min(max(share, 0.5), 0.95), 2), "about that share of frames has no token")


def _is_valid(recipe: Recipe, values: Mapping[str, float | str]) -> bool:
    """Whether the recipe's other settings allow these values, by dotted key."""
    merged = {leaf.key: leaf.value for leaf in leaves(recipe) if leaf.key[0] in ("model", "loss")}
    merged |= {tuple(key.split(".")): value for key, value in values.items()}
    try:
        built = build(type(recipe), [Assignment(key, v, "auto") for key, v in merged.items()])
        recipe.model_copy(update={"model": built.model, "loss": built.loss}).spec.check()
    except StapesError:
        return False
    return True


def _leaves_idle(recipe: Recipe, key: str, value: float | str) -> bool:
    """Whether this value would take the effect from a setting, such as one for a later epoch."""
    newly_idle = (
        with_value(recipe, tuple(key.split(".")), value).idle().keys() - recipe.idle().keys()
    )
    pairs = (value_and_default(recipe, name) for name in newly_idle)
    return any(setting and setting != default for setting, default in pairs)


def _architecture_of(start: Recipe, recipe: Recipe) -> dict[str, float]:
    """Another model's values of the encoder's `auto` settings, if this encoder can have them."""
    if not isinstance(start.model, SpeechModelSettings):
        return {}
    assert isinstance(recipe.model, SpeechModelSettings)
    if (theirs := start.model.encoder).type != recipe.model.encoder.type:
        return {}
    keys = (key for key in ARCHITECTURE if key in recipe.train.auto)
    values = {key: getattr(theirs, key.removeprefix(ENCODER)) for key in keys}
    return values if _is_valid(recipe, values) else {}


def _with_room(recipe: Recipe, corpus: Corpus, most: Choice) -> Choice:
    """The largest subsampling up to `most` that leaves nearly every transcript enough frames.

    If none does, as when many transcripts are not of their audio, the one that leaves the most.
    """
    features, largest = recipe.spec.front_end, int(most.value)
    fastest = max(recipe.augment.speeds(features.speeds))
    frames = [
        features.frame_count(round(utterance.duration / fastest * features.sample_rate))
        for utterance in corpus.sample
    ]

    def share_left_out(factor: int) -> float:
        spec = with_value(recipe, tuple(SUBSAMPLING.split(".")), factor).spec
        needed = map(spec.fewest_frames, corpus.transcripts)
        return sum(has < needs for has, needs in zip(frames, needed, strict=True)) / len(frames)

    shares = {factor: share_left_out(factor) for factor in (8, 4, 2) if factor <= largest}
    best = min(shares, key=lambda factor: max(shares[factor], MOST_LEFT_OUT))
    reason = f"at {largest}, {shares[largest]:.1%} of the utterances are too short for their tokens"
    return most if best == largest else Choice(best, reason)
