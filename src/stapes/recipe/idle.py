"""Idle settings: those that have no effect, given a recipe's other values.

Two recipes that differ only in idle settings share one run. So list a setting here only if training
takes exactly the same steps whatever its value is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stapes.batching.config import AugmentSettings
from stapes.config.curation import MODEL_SETTINGS
from stapes.config.spans import Ramp, Span, split_interval, split_span
from stapes.losses.config import CtcLossSettings
from stapes.training.config import TrainSettings

if TYPE_CHECKING:
    from stapes.recipe import Recipe

MOST_EPOCHS = 10**9  # stands for the length of a run with a time budget


@dataclass(frozen=True)
class Idle:
    """Settings that have no effect, all for one reason.

    Attributes:
        keys: Their dotted keys.
        reason: The words that follow "KEY does nothing: " in a message, ending with the remedy.
        neutral: The value that explicitly asks for no effect, if that is not the default.
    """

    keys: tuple[str, ...]
    reason: str
    neutral: object = None


@dataclass(frozen=True)
class RunSize:
    """The size of a run, which is known only when training starts. Until then both are None."""

    steps_per_epoch: int | None = None
    processes: int | None = None  # on all nodes together

    def epochs_in(self, span: Span, train: TrainSettings) -> float:
        """Convert a duration to epochs. One in steps gives 0 while `steps_per_epoch` is unknown."""
        amount, unit = split_span(span)
        if unit == "steps":
            return amount / self.steps_per_epoch if self.steps_per_epoch else 0
        return amount * train.max_epochs if unit == "run" else amount

    def in_epochs(self, train: TrainSettings) -> TrainSettings:
        """The settings with `max_steps` turned into `max_epochs`: an upper bound, if unknown."""
        if train.minutes:  # with a size, it is asked what the shortest run would leave idle
            epochs = 1 if self.steps_per_epoch else MOST_EPOCHS
            return train.model_copy(update={"max_epochs": epochs})
        if not train.max_steps:
            return train
        epochs = math.ceil(train.max_steps / (self.steps_per_epoch or 1))
        return train.model_copy(update={"max_epochs": epochs})

    def describe(self, train: TrainSettings) -> str:
        """Say when the run ends, for a message."""
        if train.minutes:
            return f"the run ends within {train.minutes:g} minutes"
        if train.max_steps:
            return f"the run ends with step {train.max_steps}"
        length = f"the run ends with epoch {train.total_epochs}"
        if not self.steps_per_epoch:
            return length
        return f"{length}, after about {train.total_epochs * self.steps_per_epoch} steps"


def find_idle(recipe: Recipe, size: RunSize) -> dict[str, Idle]:
    """Find every idle setting of a recipe, even those at their defaults, by dotted key."""
    spec, train = recipe.spec, size.in_epochs(recipe.train)
    groups = [
        *(Idle((key,), reason) for key, reason in spec.idle().items()),
        *_never_reached(recipe, size),
        *_in_augmentation(recipe.augment, spec.sample_rate),
        *_past_the_end(train, size),
        *_in_schedule(train, size),
        *_in_updates(train, size),
    ]
    if train.max_steps or train.minutes:
        length = "train.max_steps" if train.max_steps else "train.minutes"
        reason = f"{length} sets the run's length. Remove it, or set {length}=0."
        groups.append(Idle(("train.max_epochs",), reason))
    if isinstance(recipe.loss, CtcLossSettings) and not recipe.loss.consistency_weight:
        reason = "there is no consistency loss. Remove it, or set loss.consistency_weight."
        groups.append(Idle(("loss.consistency_warmup",), reason))
    if not (spec.plots_attention or spec.outputs_audio):
        reason = "this model has no attention to plot. Remove it."
        groups.append(Idle(("train.log.picture_epochs",), reason))
    if spec.output != "transcript":
        keys = _under("train", "log.error_rate_every", "validation.search", "validation.watch")
        groups.append(Idle(keys, "it is for ASR. Remove it."))
    for stage in MODEL_SETTINGS.keys() & recipe.skipped_sections:
        keys = _under(stage, *type(getattr(recipe, stage)).model_fields)
        groups.append(Idle(keys, f"{stage}.{MODEL_SETTINGS[stage]} is empty. Name a model there."))
    vocab = recipe.vocab
    if vocab.type != "auto" or vocab.size != "auto" or vocab.pieces:
        groups.append(Idle(("vocab.most_subwords",), "it is for an `auto` vocabulary. Remove it."))
    if not recipe.export.formats:
        groups.append(Idle(("export.check_utterances",), "export.formats is empty. Remove it."))
    return {key: idle for idle in groups for key in idle.keys}


def _under(section: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names)


def _in_augmentation(augment: AugmentSettings, sample_rate: int) -> Iterator[Idle]:
    if not augment.frequency_masks:
        yield Idle(
            _under("augment", "frequency_width", "frequency_min_width"),
            "there are no frequency masks. Remove it, or set augment.frequency_masks.",
        )
    if not (augment.time_masks or augment.time_masks_per_second):
        yield Idle(
            _under("augment", "time_width", "time_min_width", "time_share"),
            "there are no time masks. Remove it, or set augment.time_masks.",
        )
    if not augment.noise.chance:
        yield Idle(
            ("augment.noise.snr_db",),
            "the noise is never added. Remove it, or raise augment.noise.chance.",
        )
    for name, added in (("steady", augment.steady), ("babble", augment.babble)):
        if not added.chance:
            yield Idle(
                _under(f"augment.{name}", *type(added).model_fields.keys() - {"chance"}),
                f"it is never added. Remove it, or set augment.{name}.chance.",
            )
    if augment.lowest_rate >= sample_rate:
        yield Idle(
            ("augment.lowest_rate",),
            f"the audio has {sample_rate} Hz, so its band is not narrowed. Remove it, or lower it.",
        )


def _never_reached(recipe: Recipe, size: RunSize) -> Iterator[Idle]:
    """The settings of loss terms that would start only after the run has ended."""
    train, ends = size.in_epochs(recipe.train), size.describe(recipe.train)
    milestones = recipe.spec.milestones
    never = f"{train.total_epochs} epochs" if train.extra.epochs else 1.0
    for name, setting in recipe.loss:
        dependants = _under("loss", *milestones.get(name, ()))
        if isinstance(setting, Ramp):
            if size.epochs_in(setting.after, train) >= train.total_epochs:
                keys = _under(f"loss.{name}", "after", "over", "value") + dependants
                remedy = f"Lower loss.{name}.after, or in its place set loss.{name}.value=0."
                yield Idle(keys, f"{ends}. {remedy}")
        elif name in milestones and size.epochs_in(setting, train) >= train.total_epochs:
            yield Idle((f"loss.{name}",), f"{ends}. Lower it, or for never say {never!r}.", never)
            yield Idle(dependants, f"loss.{name} is never reached. Remove it, or lower that.")


def _past_the_end(train: TrainSettings, size: RunSize) -> Iterator[Idle]:
    """The settings of `train` that would first act after the run has ended."""
    last, ends = train.total_epochs, size.describe(train)
    too_late = f"{ends}. Remove it, or lower it."
    if train.sgd.from_epoch > last:
        yield Idle(
            _under("train.sgd", "from_epoch", "lr_factor", "decay"),
            f"{ends}. Lower train.sgd.from_epoch, or remove train.sgd.",
        )
    if train.sgd.from_epoch == last:
        yield Idle(("train.sgd.decay",), "SGD has only the last epoch. Remove it.")
    if train.best_from_epoch > last:
        yield Idle(("train.best_from_epoch",), too_late)
    if not train.validation.every:
        yield Idle(("train.validation.from_epoch",), "train.validation.every is 0. Remove it.")
    validates_by_epoch = isinstance(train.validation.every, int)
    if validates_by_epoch and train.best_from_epoch + train.stop.patience > last:
        yield Idle(("train.stop.patience",), too_late)
    for key, interval in (
        ("train.keep.every", train.keep.every),
        ("train.checkpoint.keep_every", train.checkpoint.keep_every),
        ("train.log.error_rate_every", train.log.error_rate_every),
    ):
        if size.epochs_in("{} {}".format(*split_interval(interval)), train) > last:
            yield Idle((key,), too_late)
    if min(train.checkpoint.keep_epochs, default=0) > last:
        yield Idle(("train.checkpoint.keep_epochs",), too_late)
    if size.epochs_in(f"{train.log.profile_from_step} steps", train) > last:
        yield Idle(_under("train.log", "profile_from_step", "profile_steps"), too_late)


def _in_schedule(train: TrainSettings, size: RunSize) -> Iterator[Idle]:
    """The settings of a learning rate schedule that is never used, or never decays."""
    schedule, sgd_from = train.schedule, train.sgd.from_epoch
    if schedule.reload_best:  # that changes the weights, whatever the learning rate does
        return
    if sgd_from == 1:
        yield Idle(
            _under("train.schedule", *type(schedule).model_fields),
            "SGD's own rate holds throughout. Remove it, or raise train.sgd.from_epoch.",
        )
        return
    last_scheduled = min(sgd_from - 1, train.total_epochs) if sgd_from else train.total_epochs
    before_decay = sum(size.epochs_in(span, train) for span in schedule.before_decay)
    at_plateau = "patience", "cooldown", "threshold", "threshold_mode"
    by_epochs = schedule.name in ("polynomial", "cosine", "exponential", "plateau")
    by_epochs &= train.max_epochs < MOST_EPOCHS
    if schedule.power == 0 or schedule.factor == 1:
        yield Idle(
            _under("train.schedule", "hold", "min_lr", *at_plateau),
            "this schedule never decays. Remove it, or change train.schedule.power or factor.",
        )
    elif by_epochs and last_scheduled <= min(round(before_decay, 6), train.max_epochs):
        yield Idle(
            _under("train.schedule", "name", "power", "factor", "min_lr", *at_plateau),
            f"the schedule ends with epoch {last_scheduled}, before the rate decays. Remove it, or "
            "shorten train.schedule.warmup or hold.",
        )


def _in_updates(train: TrainSettings, size: RunSize) -> Iterator[Idle]:
    """The idle settings of the optimizer, gradient clipping, rollbacks and DDP."""

    def is_frozen(module: str) -> bool:
        return any(f"{module}.".startswith(f"{frozen}.") for frozen in train.freeze)

    if train.sgd.from_epoch == 1:
        yield Idle(
            _under("train.optimizer", "name", "betas", "eps", "momentum", "gradient_averaging"),
            "plain SGD takes every step. Remove it, or raise train.sgd.from_epoch.",
        )
    if not train.optimizer.weight_decay:
        yield Idle(
            ("train.optimizer.decay_vectors",),
            "there is no weight decay. Remove it, or set train.optimizer.weight_decay.",
        )
    yield Idle(
        _under("train.lr_factors", *filter(is_frozen, train.lr_factors)),
        "that module is frozen. Remove it, or take the module out of train.freeze.",
    )
    yield Idle(
        _under("train.freeze_for", *filter(is_frozen, train.freeze_for)),
        "that module is frozen throughout. Remove it, or take the module out of train.freeze.",
    )
    if not train.lora.rank:
        yield Idle(
            _under("train.lora", "alpha", "dropout", "modules", "lr_factor", "in_full"),
            "there are no adapters. Remove it, or set train.lora.rank.",
        )
    clipping = _under("train", "clip_value", "clip_value_in")
    if 0 < train.clip_norm <= train.clip_value and not train.clip_norm_in:
        yield Idle(clipping, "train.clip_norm leaves no element so large. Remove it, or lower it.")
    elif train.clip_value_in and all(map(is_frozen, train.clip_value_in)):
        yield Idle(clipping, "the modules in train.clip_value_in are frozen. Remove both.")
    if not train.clip_norm:
        yield Idle(("train.clip_norm_in",), "train.clip_norm is 0. Remove it, or set that.")
    if train.precision != "fp16":
        yield Idle(
            _under("train", "min_loss_scale", "max_loss_scale"),
            "only fp16 scales the loss. Remove it, or set train.precision=fp16.",
        )
    if not train.ema:
        yield Idle(("train.validation.live",), "there is no EMA. Remove it, or set train.ema.")
    if "rate" in train.warm_start.carry:
        yield Idle(
            ("train.lr", "train.reference_batch"),
            "train.warm_start.carry has `rate`. Remove one of them.",
        )
    if not train.faults.explosion_factor and train.faults.max_loss is None:
        yield Idle(
            ("train.faults.max_rollbacks",),
            "no loss counts as exploded. Remove it, or set train.faults.explosion_factor.",
        )
    if size.processes == 1:
        yield Idle(
            ("train.gradient_compression",),
            "one process exchanges no gradients. Remove it, or raise train.processes.",
        )
        yield Idle(
            ("train.sharding",),
            "one process has nobody to share with. Remove it, or raise train.processes.",
        )
