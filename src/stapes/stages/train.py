"""Train under torchrun. The same command resumes an interrupted run, and reuses a finished one."""

import logging
import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.config import CmvnSettings
from stapes.audio.store import FeatureStore, audio_digest
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.files import check_replaceable, digest, file_digest
from stapes.pipeline.graph import STAGES
from stapes.provenance import describe_environment, source_digest
from stapes.stages.options import add_paths, add_recipe, recipe_for
from stapes.text.config import VocabSettings
from stapes.text.vocabulary import Vocabulary
from stapes.training import runs
from stapes.training.config import HOW_TO_RUN
from stapes.training.launch import die_with_launcher, launch, under_torchrun

if TYPE_CHECKING:
    from stapes.training.world import World

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    out = ("DIR", "where the finished run's weights and record go")
    add_paths(parser, "data", "features", "cmvn", "vocab", out=out)
    parser.add_argument(
        "--runs",
        type=Path,
        metavar="DIR",
        help="where live runs stay (default: runs, beside --out)",
    )
    add_recipe(parser)


def run(options: Namespace) -> None:
    job = _Job(options)
    if under_torchrun():
        die_with_launcher()
        job.work()
    elif runs.is_finished(folder := runs.find_run(job.runs, job.key, job.code)):
        job.reuse(folder)
    else:
        launch(options.arguments, job.recipe.train)


class _Job:
    """The stage's inputs, checked against each other, and the key of the run that they define."""

    def __init__(self, options: Namespace) -> None:
        self.data, self.out = options.data, options.out
        self.runs = options.runs or Path(os.path.abspath(options.out)).parent / "runs"
        self.store = FeatureStore(options.features)
        self.cmvn = CmvnStatistics.load(options.cmvn)
        self.vocabulary = Vocabulary.load(options.vocab)
        check_replaceable(self.out, runs.RESULT_FILES)
        if len(self.cmvn.sums) != self.store.settings.bins:
            raise StapesError(f"{options.cmvn}: is for other features. Run `stapes cmvn` on these.")

        # The earlier stages' sections come from what they wrote, not from the recipe.
        earlier = {
            "features": self.store.settings,
            "cmvn": CmvnSettings(utterance_mean=self.cmvn.utterance_mean),
            "vocab": VocabSettings(type=self.vocabulary.kind, size=len(self.vocabulary)),
        }
        self.recipe = recipe_for("train", options).model_copy(update=earlier)
        self.recipe.check_speeds()

        settings = self.recipe.sections(*STAGES["train"].sections, "features")
        settings["train"] = {k: v for k, v in settings["train"].items() if k not in HOW_TO_RUN}
        self.inputs = {}
        for split in ("train", "dev"):
            utterances = read_split(self.data, split)
            if audio_digest(utterances) != self.store.audio[split]:
                raise StapesError(
                    f"{options.features}: is for other audio. Run `stapes features` on {self.data}."
                )
            self.inputs[split] = digest([(u.id, u.checksum, u.text) for u in utterances])
        self.inputs |= {"cmvn": file_digest(options.cmvn), "vocab": self.vocabulary.digest}
        self.key = digest(settings, self.inputs)
        self.code = source_digest()

    def reuse(self, folder: Path) -> None:
        log.info("Reusing the finished run in %s", folder)
        runs.Training.load(folder).publish(self.out)

    def work(self) -> None:
        from stapes.training.world import join_world

        with join_world() as world, ExitStack() as held:
            if world.leads:
                held.enter_context(runs.locked(self.runs, self.key))
            else:
                logging.getLogger("stapes").setLevel(logging.ERROR)
            folder = runs.find_run(self.runs, self.key, self.code)
            folder, finished = world.gather((folder, runs.is_finished(folder)))[0]
            if not finished:
                self._train(folder, world)
            elif world.leads:
                self.reuse(folder)

    def _train(self, folder: Path, world: "World") -> None:
        import torch

        from stapes.batching.speech import SpeechData
        from stapes.bundle import Blueprint
        from stapes.families import load_family
        from stapes.training.loop import Trainer

        recipe = self.recipe
        torch.manual_seed(recipe.train.seed)
        torch.set_flush_denormal(True)  # they are many times slower, and too small to matter
        blueprint = Blueprint(recipe, self.vocabulary, self.cmvn)
        data = SpeechData(self.data, self.store, self.vocabulary, recipe.batch, recipe.augment)
        task = load_family(recipe.family).build_task(
            blueprint.build_model(), recipe.model, recipe.loss, data
        )
        trainer = Trainer(task, recipe.train, world, folder)

        parameters = sum(parameter.numel() for parameter in task.model.parameters())
        precision = str(trainer.updater.dtype).removeprefix("torch.")
        hardware = f"{world.size} × {world.describe()}, {precision}"
        log.info("Training %s parameters on %s", f"{parameters:,}", hardware)
        log.info("Checkpoints and TensorBoard logs: %s", folder)
        for key, reason in task.excluded.items():
            log.warning("Left out of training: %s: %s", key, reason)
        if world.leads:
            blueprint.save(folder / "inputs")
            code = runs.note_code(folder, self.code)

        history = trainer.run()
        if world.leads:
            record = {
                "key": self.key,
                "code": code,
                "inputs": self.inputs,
                "environment": describe_environment() | {"hardware": hardware},
                "parameters": parameters,
                "excluded": task.excluded,
                "epochs": [asdict(epoch) for epoch in history],
            }
            training = runs.Training(folder, {"version": runs.VERSION, **record})
            training.save()
            training.publish(self.out)
