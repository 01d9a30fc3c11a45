"""The training worker: what each process (each DDP rank under torchrun) does in `train`."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from pydantic import JsonValue
from torch import nn

from stapes.audio.config import WaveformSettings
from stapes.batching.config import UtteranceBatchSettings
from stapes.batching.corpus import TrainingCorpus
from stapes.batching.libraries import check_libraries
from stapes.batching.screening import Screen
from stapes.bundle import Bundle
from stapes.bundle.blueprint import Blueprint
from stapes.config import named_models
from stapes.config.export import has_torchscript
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError, needing_extra, some_of
from stapes.export.torchscript import try_scripting
from stapes.families.building import Builder
from stapes.io.console import HEADLINE
from stapes.io.files import write_json
from stapes.io.layout import RECIPE
from stapes.io.provenance import describe_environment, portable
from stapes.nn.language.config import LanguageModelSettings
from stapes.recipe import Recipe
from stapes.recipe.fitting import fit, fitted
from stapes.recipe.named import check_bundle
from stapes.recipe.stored import load_stored
from stapes.runs import finding
from stapes.runs.definition import RunDefinition
from stapes.runs.finding import Choice
from stapes.runs.inputs import InputPaths, Inputs, paths_to_go_on_with
from stapes.runs.naming import name_in_tensorboard
from stapes.runs.output import remove_paths_from_recipe
from stapes.runs.record import Record, recipe_with
from stapes.stages.frozen_layers import frozen_layers
from stapes.stages.training_task import build_task
from stapes.text import vocabulary
from stapes.text.normalise import Normaliser
from stapes.text.tokenizer import Tokenizer
from stapes.training import run_folder
from stapes.training.callbacks.tracking import require_clients
from stapes.training.config import JobSettings
from stapes.training.distributed import slurm
from stapes.training.distributed.world import World, has_native_bfloat16
from stapes.training.health import quick_faults
from stapes.training.interrupts import Interrupts, Paused
from stapes.training.loop import Trainer
from stapes.training.memory import check_memory
from stapes.training.status import Status
from stapes.training.threads import sharing_cores
from stapes.training.warm_start import LOADED, warm_start
from stapes.training.weights import Start

log = logging.getLogger(__name__)

PRECISION, STEPS = "train.precision", "train.max_steps"  # keys of what a run resolves for itself
WEIGHTS_IN_CHECKPOINTS = 3 * 3  # three checkpoints, each with the weights and their two moments


def work(run: RunDefinition, world: World, interrupts: Interrupts) -> None:
    """Find and lock the run's folder, and then train, resume, or reuse a finished run.

    Every rank must call this.

    Args:
        run: The recipe and the inputs to train with.
        world: The group of training processes.
        interrupts: The signals that pause training. The job's deadline is set on it here.

    Raises:
        Paused: A signal or the deadline came first. The same command resumes the run.
    """
    interrupts.deadline = time.monotonic() + world.run_on_rank0(
        lambda: _time_limit_seconds(run.recipe.train.job)
    )
    choice = world.run_on_rank0(lambda: finding.choose(run))
    while True:
        with _locked(locked := choice.folder, world, interrupts):
            # Another job may have begun or finished a run since.
            choice = world.run_on_rank0(lambda: finding.choose(run))
            if choice.folder != locked:
                continue
            if world.run_on_rank0(partial(run_folder.is_finished, locked)):
                world.run_on_rank0(partial(finding.reuse, locked, run))
            else:
                record, paths = world.run_on_rank0(partial(_open_record, run, choice, world.device))
                status = Status(run.name)
                with sharing_cores(), status.kept_in(locked) if world.is_rank0 else nullcontext():
                    _train(run, locked, record, paths, status, world, interrupts)
            return


def _time_limit_seconds(job: JobSettings) -> float:
    """How long this job may train, by `train.job.minutes` and by SLURM's time limit."""
    return min(60 * job.minutes or math.inf, slurm.seconds_left() - job.margin_seconds)


@contextmanager
def _locked(folder: Path, world: World, interrupts: Interrupts) -> Iterator[None]:
    """Hold the run's lock. Rank 0 polls for it, as one long wait would time out the other ranks."""
    lock, has_logged = run_folder.run_lock(folder), False
    while not world.run_on_rank0(lambda: run_folder.acquire_now(lock)):
        if not has_logged:
            log.info(
                "Another process is training %s; waiting for it to end", folder, extra=HEADLINE
            )
            has_logged = True
        if any(world.run_on_all_ranks(interrupts.signalled)):
            raise Paused("the job was interrupted while it waited for the other to end.")
        time.sleep(0.5)
    try:
        yield
    finally:
        lock.release()


def _train(
    run: RunDefinition,
    folder: Path,
    record: Record,
    paths: InputPaths,
    status: Status,
    world: World,
    interrupts: Interrupts,
) -> None:
    started = time.monotonic()
    run.start = paths.start or run.start
    inputs = Inputs(recipe_with(run.recipe, run.request.defaults_of_its_time(record)), paths)
    if inputs.recipe.train.auto:
        record = world.run_on_rank0(partial(_fit_to_corpus, run, inputs, record, folder, world))
        inputs.recipe = fitted(inputs.recipe, record.resolved)
    recipe = inputs.recipe
    if recipe.train.lora.rank:  # now, before the slow work of loading a model and its data
        with needing_extra("pretrained", "train.lora"):
            import_module("peft")
    require_clients(recipe.train.log)
    torch.set_flush_denormal(True)  # denormals are many times slower, and too small to matter
    for key, _, mark in named_models(recipe):
        if bundle := paths.bundles.get(setting := ".".join(key)):
            check_bundle(setting, bundle, mark, recipe, inputs.vocabulary)
    named = {key.rpartition(".")[2]: Bundle.load(path) for key, path in paths.bundles.items()}
    fused_lm = _fused_lm_settings(recipe, named)
    blueprint = Blueprint(recipe, inputs.vocabulary, inputs.cmvn, fused_lm, run.base)
    for key, _, mark in named_models(recipe):
        if mark.same_tokens and (bundle := paths.bundles.get(setting := ".".join(key))):
            blueprint.require_same_tokenizer(named[key[-1]].blueprint, setting, bundle)
    builder = _build(blueprint, world)
    frozen = frozen_layers(blueprint, builder.model, run.runs, world, interrupts)
    corpus = replace(_corpus(inputs, blueprint.tokenizer), encode=frozen)
    if scored_as := recipe.scoring_text:
        text = recipe.prepare.text.model_copy(update=scored_as)
        corpus = replace(corpus, for_scoring=Normaliser(text))
    model = builder.model
    task = build_task(builder, corpus, named, recipe, world)
    warm_start_report = _warm_start(run, blueprint, model, world)
    untrained = Bundle(blueprint, builder, {})
    code = world.run_on_rank0(lambda: _set_up(run, folder, untrained, warm_start_report))
    precision = record.resolved.get(PRECISION, recipe.train.precision)
    settings = recipe.train.model_copy(update={"precision": precision})
    parameters = sum(parameter.numel() for parameter in model.parameters())
    start = _start_of(run, recipe, builder, warm_start_report)
    trainer = Trainer(task, settings, world, folder, interrupts, start, status)

    trained = trainer.learner.updater.trained_parameters
    count = f"{trained:,}" if trained == parameters else f"{trained:,} of {parameters:,}"
    log.info("Training %s parameters on %s", count, trainer.setup, extra=HEADLINE)
    log.info("Checkpoints, modules.txt and control.yaml: %s", folder, extra=HEADLINE)
    _warn_of_machine(trainer)
    spec = recipe.spec
    if (spec.uses_features or spec.output == "transcript") and inputs.vocabulary.of == "text":
        screen = Screen(blueprint.tokenizer, spec.front_end, corpus.findings)
        screen.held_out(read_split(paths.data, "test"))
    corpus.findings.tell()

    check_size: Callable[[int, int], None] = recipe.refuse_idle_in_run
    if settings.minutes:
        _fit_to_budget(trainer, record, started)
        check_size = partial(_warn_of_idle, recipe.model_copy(update={"train": trainer.settings}))

    def note_facts() -> dict[str, object]:
        other_models = {part: origin.made for part, origin in record.first.items() if "." in part}
        trained_on = [u for u in read_split(paths.data, "train") if u.id not in task.excluded]
        facts: dict[str, object] = {
            "version": run_folder.VERSION,
            "key": folder.name,
            "code": code,
            "inputs": inputs.digests | record.first["train"].sources | other_models,
            "resolved": record.resolved,
            "environment": describe_environment() | {"hardware": trainer.setup},
            "parameters": parameters,
            "longest_seconds": max(u.duration for u in trained_on),
        }
        if run.recipe.spec.output == "translation":  # longer sentences are translated in pieces
            facts["longest_characters"] = max(len(u.text) for u in trained_on)
        if run.base:
            facts["base"] = run.base.identity | {"name": portable(run.base.name)}
        write_json(folder / run_folder.FACTS, facts | {"corpus_features": run.has_corpus_features})
        return facts

    facts = world.run_on_rank0(note_facts)
    history = trainer.run(_mlperf_data_settings(recipe), check_size)
    pictures = trainer.learner.pictures()

    def save_results() -> None:
        results = facts | {
            "excluded": task.excluded,
            "findings": corpus.findings.by_kind,
            "pictures": pictures,
            "epochs": [asdict(epoch) for epoch in history],
            "steering": run_folder.Training(folder, {}).steering,
        }
        run_folder.Training(folder, results).save()
        finding.publish(folder, run)

    world.run_on_rank0(save_results)


def _warn_of_machine(trainer: Trainer) -> None:
    """Run the quick checks of `stapes doctor` on every rank, and log each fault once."""
    learner, world, keep = trainer.learner, trainer.world, trainer.settings.keep
    weights = sum(tensor.nbytes for tensor in learner.weights.get().values())
    needed = weights * (keep.last + keep.best + WEIGHTS_IN_CHECKPOINTS)
    workers, folder = learner.main_loader.workers, trainer.folder
    by_rank = world.gather(list(quick_faults(world, workers, folder, needed)))
    for fault in {fault.subject: fault for faults in by_rank for fault in faults}.values():
        log.warning("%s: %s. %s", *fault)


def _fit_to_corpus(
    run: RunDefinition, inputs: Inputs, record: Record, folder: Path, world: World
) -> Record:
    """Decide the settings in `train.auto` once, and record them."""
    if record.resolved.keys().isdisjoint(inputs.recipe.train.auto):
        stored = _stored_beside(run.start) if run.start else None
        start = load_stored(stored) if stored and (stored / RECIPE).exists() else None
        train = read_split(inputs.paths.data, "train")
        has_gpu = world.device.type == "cuda"
        record.resolved |= fit(inputs.recipe, train, inputs.vocabulary, start, has_gpu)
        record.save(folder)
    return record


def _stored_beside(weights: Path) -> Path | None:
    """The folder with the recipe and the vocabulary of a bundle's or a run's weights, if any."""
    places = (weights.parent, weights.parent / "inputs")
    return next((place for place in places if (place / vocabulary.INDEX).exists()), None)


def _fit_to_budget(trainer: Trainer, record: Record, started: float) -> None:
    """Give the run its length for `train.minutes`, which is decided once, and then recorded."""
    minutes = trainer.settings.minutes
    if not isinstance(steps := record.resolved.get(STEPS), int):
        if not (steps := trainer.steps_until(started + 60 * minutes)):
            raise StapesError(
                f"train.minutes is {minutes:g}, which leaves no time for a step and a validation. "
                "Raise it."
            )
        record.resolved[STEPS] = steps
        trainer.world.run_on_rank0(partial(record.save, trainer.folder))
    trainer.set_length(steps)
    epochs = trainer.learner.schedule.run_length.epochs
    log.info("train.minutes=%g comes to %s=%d, about %.3g epochs", minutes, STEPS, steps, epochs)


def _warn_of_idle(planned: Recipe, steps_per_epoch: int, processes: int) -> None:
    """Name a setting that a budget's run is too short for. A faster machine might reach it."""
    try:
        planned.refuse_idle_in_run(steps_per_epoch, processes)
    except StapesError as idle:
        log.warning("%s", idle)


def _build(blueprint: Blueprint, world: World) -> Builder:
    """Build the model to train. A published one is read only if every rank has room to train it."""
    base, settings = blueprint.base, blueprint.recipe.train
    if not base:
        torch.manual_seed(settings.seed)
        return blueprint.build()

    def check(model: nn.Module) -> None:
        world.run_on_all_ranks(partial(check_memory, model, base.name, settings, world))

    return blueprint.build_pretrained(check)


def _open_record(
    run: RunDefinition, choice: Choice, device: torch.device
) -> tuple[Record, InputPaths]:
    """Start or resume the run's record, and resolve `train.precision=auto` once for the run."""
    record = finding.take_up(choice, run)
    name_in_tensorboard(choice.folder, run.name)
    if run.recipe.train.precision == "auto" and PRECISION not in record.resolved:
        record.resolved[PRECISION] = "bf16" if has_native_bfloat16(device) else "fp32"
        record.save(choice.folder)
    return record, paths_to_go_on_with(choice.folder, run.inputs)


def _fused_lm_settings(recipe: Recipe, named: Mapping[str, Bundle]) -> LanguageModelSettings | None:
    """The settings of the language model that becomes a part of this model, if one does."""
    for key, _, mark in named_models(recipe.model):
        if mark.becomes_part:
            settings = named[key[-1]].blueprint.recipe.model
            assert isinstance(settings, LanguageModelSettings)
            return settings
    return None


def _corpus(inputs: Inputs, tokenizer: Tokenizer) -> TrainingCorpus:
    speakers = inputs.cmvn.speakers if inputs.cmvn else {}
    front_end, augment = inputs.recipe.spec.front_end, inputs.recipe.augment
    source = front_end if isinstance(front_end, WaveformSettings) else inputs.store
    return TrainingCorpus(
        inputs.paths.data, inputs.vocabulary, tokenizer, augment, source, speakers
    )


def _set_up(
    run: RunDefinition,
    folder: Path,
    untrained: Bundle,
    warm_start_report: dict[str, str] | None,
) -> list[str]:
    """Check a new run's augmentation data and export, and save the blueprint in its folder.

    Returns:
        The digest of each version of the code that has trained this run.
    """
    if run.recipe.train.rehearse and not (folder / run_folder.CHECKPOINT).exists():
        check_libraries(run.recipe.augment)
        if has_torchscript() and "torchscript" in untrained.spec.export_formats:
            try_scripting(
                untrained.for_inference(), untrained.spec, untrained.blueprint.input_tokenizer
            )
    untrained.blueprint.save(folder / "inputs")
    remove_paths_from_recipe(folder / "inputs")  # now, while the project is where they point
    if warm_start_report:
        write_json(folder / "inputs" / "warm_start.json", warm_start_report)
    return run_folder.note_code(folder, run.code)


def _warm_start(
    run: RunDefinition, blueprint: Blueprint, model: nn.Module, world: World
) -> dict[str, str] | None:
    """Load initial weights from another model, and return what happened to each tensor.

    Returns None if there is no such model, or if the trainer will load it with its optimizer.
    """
    if not run.start:
        return None
    unlike = world.run_on_rank0(partial(_tensors_for_other_tokens, run.start, blueprint))
    if "optimizer" not in blueprint.recipe.train.warm_start.carry:
        # Every rank loads it, since DDP would broadcast only the trainable weights.
        load = partial(warm_start, model, run.start, run.recipe.train.warm_start, unlike)
        return world.run_on_all_ranks(load)[0]
    if unlike:
        raise StapesError(
            f"{run.start}: was trained with another vocabulary, which {some_of(sorted(unlike))} "
            "depend on. Reuse that vocabulary, or take optimizer off train.warm_start.carry."
        )
    return None


def _start_of(
    run: RunDefinition, recipe: Recipe, builder: Builder, warm_start_report: dict[str, str] | None
) -> Start:
    """Which of the model's tensors begin already trained, and the checkpoint to branch from."""
    names, carry = frozenset(builder.model.state_dict()), recipe.train.warm_start.carry
    published = names.difference(builder.new_weights) if run.base else frozenset()
    warm = frozenset(name for name, fate in (warm_start_report or {}).items() if fate == LOADED)
    # The trainer loads these. With the step, an encoder's own schedules go on as for new weights.
    if "optimizer" in carry and not run.base and (recipe.train.lora.rank or "step" not in carry):
        warm = names
    return Start(published, warm, run.start if carry else None)


def _tensors_for_other_tokens(weights: Path, blueprint: Blueprint) -> set[str]:
    """The names of the tensors in a file that were trained with another vocabulary than this."""
    if not (folder := _stored_beside(weights)):
        return set()
    file = folder / vocabulary.TABLE  # it lists the tokens of that model's tokenizer
    table = file.read_text("utf-8", "replace") if file.exists() else None
    return blueprint.tensors_unlike(vocabulary.Vocabulary.load(folder), table)


def _mlperf_data_settings(recipe: Recipe) -> dict[str, JsonValue]:
    """The batching and augmentation settings for the MLPerf log, under its (misspelt) keys."""
    augment, batch = recipe.augment, recipe.batch
    if not (recipe.spec.uses_features and isinstance(batch, UtteranceBatchSettings)):
        return {}
    speeds = augment.speeds(recipe.features.speeds)
    return {
        "data_train_max_duration": batch.max_seconds or None,
        "data_train_num_buckets": batch.buckets or None,
        "data_speed_perturbaton_min": min(speeds),
        "data_speed_perturbaton_max": max(speeds),
        "data_spec_augment_freq_n": augment.frequency_masks,
        "data_spec_augment_freq_min": augment.frequency_min_width,
        "data_spec_augment_freq_max": augment.frequency_width,
        "data_spec_augment_time_n": augment.time_masks,
        "data_spec_augment_time_min": augment.time_min_width,
        "data_spec_augment_time_max": augment.time_share,
    }
