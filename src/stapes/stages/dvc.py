"""Run one stage for DVC, with the paths and settings that params.yaml leads to."""

from argparse import ArgumentParser, Namespace

from stapes.pipeline import dvc
from stapes.pipeline.graph import STAGES, Experiment
from stapes.pipeline.params import load_params
from stapes.stages import run_command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("stage", choices=["configure", *STAGES, "publish"])


def run(options: Namespace) -> None:
    params = load_params()
    experiment = Experiment(params, params.recipe)
    if options.stage == "configure":
        dvc.configure(experiment)
    elif options.stage == "publish":
        dvc.take_outputs(experiment, STAGES)
        print(experiment.summary())
    else:
        dvc.take_outputs(experiment, STAGES[options.stage].needs)
        experiment.write_settings([options.stage])
        experiment.receipt(options.stage).unlink(missing_ok=True)
        run_command(experiment.arguments(options.stage))
        dvc.give_outputs(experiment, options.stage)
