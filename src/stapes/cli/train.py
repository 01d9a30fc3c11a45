"""Train a model under torchrun, with DDP if there are several processes. The same command resumes
an interrupted run from its checkpoint, and reuses a finished one."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from stapes.cli.options import STAGE_OUTPUTS, add_paths, add_recipe
from stapes.cli.settings import recipe_for
from stapes.stages.train import train
from stapes.training.distributed.launch import under_launcher, under_torchrun


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "the folder for the finished run's weights and logs"))
    for name in ("features", "cmvn", "vocab"):
        metavar, meaning = STAGE_OUTPUTS[name]
        parser.add_argument(
            f"--{name}", metavar=metavar, help=f"{meaning}; empty or left out if the model has none"
        )
    parser.add_argument(
        "--resolved",
        metavar="FILE",
        help="the output of `stapes resolve`, if any: a new run records what `auto` came to",
    )
    parser.add_argument(
        "--runs",
        type=Path,
        metavar="DIR",
        help="the folder in which every run keeps its checkpoints (default: runs, beside --out)",
    )
    parser.add_argument(
        "--name",
        default="",
        help="what `stapes runs` and TensorBoard call the run (default: after --out)",
    )
    add_recipe(parser)


def run(options: Namespace) -> None:
    # Each of torchrun's workers runs this same command, and leaves its errors to the launcher.
    with under_launcher() if under_torchrun() else nullcontext():
        train(
            options.data,
            options.out,
            recipe_for("train", options),
            features=options.features,
            cmvn=options.cmvn,
            vocab=options.vocab,
            resolved=options.resolved,
            runs=options.runs,
            name=options.name,
            worker_arguments=options.arguments,
        )
