"""Branching: beginning a run with more of another run's checkpoint than its weights."""

import logging
from dataclasses import replace
from pathlib import Path

from stapes.errors import StapesError, some_of
from stapes.io.tensor_files import holds_state
from stapes.training.checkpoints import Checkpoint
from stapes.training.config import TrainSettings
from stapes.training.history import ValidationPoint
from stapes.training.learner import Learner, LearnerState
from stapes.training.optim.ema import copy_all
from stapes.training.optim.loss_scale import LossScale

log = logging.getLogger(__name__)


def with_carried_rate(settings: TrainSettings, file: Path) -> TrainSettings:
    """The settings, with the checkpoint's learning rate if `train.warm_start.carry` asks for it."""
    if "rate" not in settings.warm_start.carry:
        return settings
    if not (rate := _load(file).learner["lr"]):
        raise StapesError(
            f"{file}: has no learning rate yet. Take rate off train.warm_start.carry."
        )
    return settings.model_copy(update={"lr": rate, "reference_batch": 0})  # it has that factor


def branch(learner: Learner, file: Path) -> list[ValidationPoint]:
    """Give a new learner what `train.warm_start.carry` lists, from a checkpoint.

    Returns:
        The validations that it inherits.

    Raises:
        StapesError: If the file is no checkpoint, or does not suit this run.
    """
    checkpoint, settings = _load(file), learner.settings
    state, history = checkpoint.learner, []
    log.info("Branching from step %d of %s", state["step"], file)
    if "optimizer" in settings.warm_start.carry:
        _carry_weights(learner, state, file)
        _carry_moments(learner, state, file)
    if "step" in settings.warm_start.carry:
        _carry_position(learner, state, file)
        scored = (replace(point, dev=point.details | point.dev) for point in checkpoint.history)
        names = dict.fromkeys([*learner.task.metrics, settings.metric])
        history = [
            replace(point, dev={name: point.dev[name] for name in names}, is_inherited=True)
            for point in scored
            if names.keys() <= point.dev.keys()
        ]
        learner.replay_plateaus(history)
        if "rate" in settings.warm_start.carry:  # it has had those decays
            learner.plateau = replace(learner.plateau, decays=0)
    return history


def _load(file: Path) -> Checkpoint:
    if not holds_state(file):
        raise StapesError(
            f"{file}: has only weights, and train.warm_start.carry needs a whole checkpoint. Name "
            "a file checkpoint*.safetensors in a run's folder."
        )
    return Checkpoint.load(file)


def _carry_weights(learner: Learner, state: LearnerState, file: Path) -> None:
    if differing := learner.weights.differences(state["model"]):
        raise StapesError(
            f"{file}: does not fit the model in {some_of(differing)}. Use its model's settings, or "
            "take optimizer off train.warm_start.carry."
        )
    learner.load_weights(state["model"])
    if state["average"] and learner.average.averages:
        copy_all(learner.average.averages, state["average"])


def _carry_moments(learner: Learner, state: LearnerState, file: Path) -> None:
    """Match them by the parameters' names. One that was frozen until now starts without any."""
    updater, saved = learner.updater, state["updater"]
    if "names" not in saved:
        raise StapesError(
            f"{file}: is from Stapes 0.1, which did not name the optimizer's state. Let that run "
            "save a new checkpoint, or take optimizer off train.warm_start.carry."
        )
    if saved["kind"] != updater.kind:
        raise StapesError(
            f"{file}: has the state of {saved['kind']}. Set train.optimizer.name to that, or take "
            "optimizer off train.warm_start.carry."
        )
    by_name = {
        names[int(index)]: moments
        for optimizer, parts in saved["optimizers"].items()
        for part, names in zip(parts, saved["names"][optimizer], strict=True)
        for index, moments in part.items()
    }
    for optimizer, orders in updater.parameter_names().items():
        updater.optimizers[optimizer].load_state_dict(
            [{str(i): by_name[n] for i, n in enumerate(names) if n in by_name} for names in orders]
        )
    for optimizer in updater.loss_scales.keys() & saved["scales"].keys():
        scale = updater.loss_scales[optimizer] = LossScale(**saved["scales"][optimizer])
        scale.keep_within(learner.settings.min_loss_scale, learner.settings.max_loss_scale)


def _carry_position(learner: Learner, state: LearnerState, file: Path) -> None:
    learner.step, learner.meter.examples = state["step"], state["meter"].get("examples", 0)
    for name in learner.loaders.keys() & state["feeds"].keys():
        loader, (epoch, batches_taken) = learner.loaders[name], state["feeds"][name]
        loader.seek(epoch, 0)
        loader.seek(epoch, min(batches_taken, len(loader.batches)))  # they may be larger now
    if learner.has_reached_its_length:
        length = "max_steps" if learner.settings.max_steps else "max_epochs"
        raise StapesError(
            f"{file}: is at step {learner.step}, in epoch {learner.main_loader.epoch}, so "
            f"nothing is left to train. Raise train.{length}, or do not carry the step."
        )
