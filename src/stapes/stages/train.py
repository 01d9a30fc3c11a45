"""Train under torchrun. The same command resumes an interrupted run, and reuses a finished one."""

import logging
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.files import check_replaceable
from stapes.job import finding
from stapes.job.definition import RunDefinition
from stapes.job.inputs import InputPaths
from stapes.stages.options import PATHS, add_paths, add_recipe, recipe_for
from stapes.training import runs
from stapes.training.interrupts import Interrupts, on_signals
from stapes.training.launch import launch, under_launcher, under_torchrun
from stapes.training.slurm import nodes_of_step


def add_arguments(parser: ArgumentParser) -> None:
    out = ("DIR", "where the finished run's weights and record go")
    add_paths(parser, "data", out=out)
    for name in ("features", "cmvn", "vocab"):
        kind, meaning = PATHS[name]
        parser.add_argument(
            f"--{name}", type=Path, metavar=kind, help=f"{meaning}, if the model uses it"
        )
    parser.add_argument(
        "--runs",
        type=Path,
        metavar="DIR",
        help="where live runs stay (default: runs, beside --out)",
    )
    add_recipe(parser)


def run(options: Namespace) -> None:
    if under_torchrun():
        _work(options)
        return
    definition, nodes = _define(options), nodes_of_step()
    folder = finding.choose(definition).folder
    if not nodes and runs.is_finished(folder):
        with runs.run_lock(folder):
            finding.reuse(folder, definition)
    else:
        launch(options.arguments, definition.recipe.train, nodes)


def _work(options: Namespace) -> None:
    interrupts = Interrupts()
    with under_launcher(), on_signals(interrupts.note):
        from stapes.job.worker import work
        from stapes.training.world import join_world

        definition = _define(options)
        with join_world() as world:
            if not world.leads:
                logging.getLogger("stapes").setLevel(logging.ERROR)
            work(definition, world, interrupts)


def _define(options: Namespace) -> RunDefinition:
    check_replaceable(options.out, runs.RESULT_FILES)
    return RunDefinition(
        recipe_for("train", options).keeping_enough(),
        InputPaths(options.data, options.features, options.cmvn, options.vocab),
        runs_folder=options.runs or Path(os.path.abspath(options.out)).parent / "runs",
        out=options.out,
    )
