"""What each process under torchrun does."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stapes.batching.data import SpeechData
from stapes.batching.libraries import check_libraries
from stapes.batching.segments import AudioData
from stapes.batching.text_data import TextData
from stapes.blueprint import Blueprint
from stapes.bundle import Bundle
from stapes.config import named_models
from stapes.corpus.manifest import read_split
from stapes.export.config import has_torchscript
from stapes.export.torchscript import try_scripting
from stapes.families import load_family
from stapes.files import write_json
from stapes.job import finding
from stapes.job.definition import RunDefinition
from stapes.job.finding import Choice
from stapes.job.inputs import InputPaths, Inputs, paths_to_go_on_with
from stapes.job.record import Record, recipe_with
from stapes.pipeline.named import check_bundle
from stapes.pipeline.recipe import Recipe
from stapes.provenance import describe_environment
from stapes.text import vocabulary
from stapes.training import runs, slurm
from stapes.training.config import JobSettings
from stapes.training.interrupts import Interrupts, Paused
from stapes.training.loop import Trainer
from stapes.training.warm_start import warm_start
from stapes.training.world import World, has_native_bfloat16

log = logging.getLogger(__name__)

PRECISION = "train.precision"


def work(run: RunDefinition, world: World, interrupts: Interrupts) -> None:
    interrupts.deadline = time.monotonic() + world.lead(lambda: _seconds_for(run.recipe.train.job))
    choice = world.lead(lambda: finding.choose(run))
    while True:
        with _locked(locked := choice.folder, world, interrupts):
            # Another job may have begun or finished a run since.
            choice = world.lead(lambda: finding.choose(run))
            if choice.folder != locked:
                continue
            if world.lead(partial(runs.is_finished, locked)):
                world.lead(partial(finding.reuse, locked, run))
            else:
                _train(run, choice, world, interrupts)
            return


def _seconds_for(job: JobSettings) -> float:
    return min(60 * job.minutes or math.inf, slurm.seconds_left() - job.margin_seconds)


@contextmanager
def _locked(folder: Path, world: World, interrupts: Interrupts) -> Iterator[None]:
    """All processes wait in short turns: a long one would outlast their connection."""
    lock, told = runs.run_lock(folder), False
    while not world.lead(lambda: runs.acquire_now(lock)):
        if not told:
            log.info("Another process is training %s; waiting for it to end", folder)
            told = True
        if any(world.each(interrupts.signalled)):
            raise Paused("the job was interrupted while it waited for the other to end.")
        time.sleep(0.5)
    try:
        yield
    finally:
        lock.release()


def _train(run: RunDefinition, choice: Choice, world: World, interrupts: Interrupts) -> None:
    folder = choice.folder
    record, paths = world.lead(lambda: _take_up(run, choice, world.device))
    inputs = Inputs(recipe_with(run.recipe, run.request.defaults_of_its_time(record)), paths)
    recipe = inputs.recipe
    torch.set_flush_denormal(True)  # they are many times slower, and too small to matter
    for key, _, mark in named_models(recipe):
        if bundle := paths.bundles.get(setting := ".".join(key)):
            check_bundle(setting, bundle, mark, recipe, inputs.vocabulary)
    named = {key.rpartition(".")[2]: Bundle.load(path) for key, path in paths.bundles.items()}
    fused = named["fused_lm"].blueprint.recipe.model if "fused_lm" in named else None
    blueprint = Blueprint(recipe, inputs.vocabulary, inputs.cmvn, fused)
    torch.manual_seed(recipe.train.seed)
    model, data = blueprint.build_model(), _data(inputs)
    models = {name: bundle.model for name, bundle in named.items()}
    task = load_family(recipe.family).build_task(model, recipe.model, recipe.loss, data, **models)
    # DistributedDataParallel would pass on only the weights that are trained.
    fates = world.each(lambda: _warm_start(run, blueprint, model))[0] if run.start else None
    code = world.lead(lambda: _set_up(run, folder, blueprint, model, fates))
    precision = record.resolved.get(PRECISION, recipe.train.precision)
    settings = recipe.train.model_copy(update={"precision": precision})
    trainer = Trainer(task, settings, world, folder, interrupts)

    parameters = sum(parameter.numel() for parameter in model.parameters())
    log.info("Training %s parameters on %s", f"{parameters:,}", trainer.setup)
    log.info("Checkpoints, TensorBoard logs and control.yaml: %s", folder)
    if isinstance(data, SpeechData) and inputs.vocabulary.of == "text":
        data.screen.held_out(read_split(paths.data, "test"))
    data.findings.tell()

    history = trainer.run(_data_facts(recipe) if recipe.hears else {}, recipe.refuse_idle_in_run)

    def conclude() -> None:
        other_models = {part: origin.made for part, origin in record.first.items() if "." in part}
        results = {
            "version": runs.VERSION,
            "key": folder.name,
            "code": code,
            "inputs": inputs.digests | record.first["train"].sources | other_models,
            "environment": describe_environment() | {"hardware": trainer.setup},
            "parameters": parameters,
            "longest_seconds": max(
                u.duration for u in read_split(paths.data, "train") if u.id not in task.excluded
            ),
            "excluded": task.excluded,
            "findings": data.findings.by_kind,
            "pictures": trainer.learner.pictures(),
            "epochs": [asdict(epoch) for epoch in history],
            "steering": runs.Training(folder, {}).steering,
        }
        runs.Training(folder, results).save()
        finding.publish(folder, run)

    world.lead(conclude)


def _take_up(run: RunDefinition, choice: Choice, device: torch.device) -> tuple[Record, InputPaths]:
    record = finding.take_up(choice, run)
    if run.recipe.train.precision == "auto" and PRECISION not in record.resolved:
        record.resolved[PRECISION] = "bf16" if has_native_bfloat16(device) else "fp32"
        record.save(choice.folder)
    return record, paths_to_go_on_with(choice.folder, run.inputs)


def _data(inputs: Inputs) -> SpeechData | AudioData | TextData:
    folder, batch, augment = inputs.paths.data, inputs.recipe.batch, inputs.recipe.augment
    if inputs.store and inputs.cmvn:
        speakers = inputs.cmvn.speakers
        return SpeechData(folder, inputs.store, inputs.vocabulary, batch, augment, speakers)
    if inputs.recipe.speaks:
        return AudioData(folder, batch, augment)
    return TextData(folder, inputs.vocabulary, batch)


def _set_up(
    run: RunDefinition,
    folder: Path,
    blueprint: Blueprint,
    model: nn.Module,
    fates: dict[str, str] | None,
) -> list[str]:
    """Describe the model in the run's folder, and return each code that has worked in it."""
    if run.recipe.train.rehearse and not (folder / runs.CHECKPOINT).exists():
        check_libraries(run.recipe.augment)
        if has_torchscript():
            try_scripting(Bundle(blueprint, model, {}).assembled())
    blueprint.save(folder / "inputs")
    if fates:
        write_json(folder / "inputs" / "warm_start.json", fates)
    return runs.note_code(folder, run.code)


def _warm_start(run: RunDefinition, blueprint: Blueprint, model: nn.Module) -> dict[str, str]:
    assert run.start
    places = (run.start.parent, run.start.parent / "inputs")
    known = [vocabulary.Vocabulary.load(at) for at in places if (at / vocabulary.INDEX).exists()]
    other_meaning = blueprint.tensors_unlike(known[0]) if known else set()
    return warm_start(model, run.start, run.recipe.train.warm_start, other_meaning)


def _data_facts(recipe: Recipe) -> dict[str, Any]:
    """Under MLPerf's names, misspelling included."""
    augment, batch = recipe.augment, recipe.batch
    speeds = augment.speeds(recipe.features.speeds)
    return {
        "data_train_max_duration": batch.max_seconds or None,
        "data_train_num_buckets": batch.buckets or None,
        "data_speed_perturbaton_min": min(speeds),
        "data_speed_perturbaton_max": max(speeds),
        "data_spec_augment_freq_n": augment.frequency_masks,
        "data_spec_augment_freq_min": 0,
        "data_spec_augment_freq_max": augment.frequency_width,
        "data_spec_augment_time_n": augment.time_masks,
        "data_spec_augment_time_min": 0,
        "data_spec_augment_time_max": augment.time_share,
    }
