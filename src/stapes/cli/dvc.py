"""Run one stage of dvc.yaml, with the recipe, corpus and overrides that params.yaml gives."""

from argparse import ArgumentParser, Namespace

from stapes.cli.commands import run_command
from stapes.pipeline import dvc
from stapes.pipeline.graph import STAGES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "stage", choices=["configure", *STAGES, "publish"], help="its name in dvc.yaml"
    )


def run(options: Namespace) -> None:
    if options.stage == "configure":
        dvc.configure()
    elif options.stage == "publish":
        print(dvc.publish())
    else:
        dvc.run_stage(options.stage, run_command)
