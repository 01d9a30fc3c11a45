"""Run one stage of dvc.yaml, with the recipe, corpus and overrides that params.yaml gives."""

from argparse import ArgumentParser, Namespace

from stapes.cli.commands import run_command
from stapes.pipeline import dvc
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.graph import STAGES
from stapes.pipeline.params import load_params


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "stage", choices=["configure", *STAGES, "publish"], help="its name in dvc.yaml"
    )


def run(options: Namespace) -> None:
    params = load_params()
    experiment = Experiment(params, params.recipe)
    if options.stage == "configure":
        dvc.configure(experiment)
    elif options.stage == "publish":
        dvc.take_outputs(experiment, experiment.stages)
        _restore_clips(experiment)
        print(experiment.summary())
    elif options.stage not in experiment.stages:
        dvc.skip(options.stage)
    else:
        dvc.take_outputs(experiment, experiment.stages[options.stage].needs)
        dvc.build_others(experiment, options.stage, run_command)
        dvc.run_stage(experiment, options.stage, run_command)
        dvc.give_outputs(experiment, options.stage)


def _restore_clips(experiment: Experiment) -> None:
    """Rewrite the report's audio clips if they are missing. DVC tracks only the page itself."""
    from stapes.report.players import ClipFolder

    [page], [data] = experiment.outputs("report"), experiment.outputs("prepare")
    if not ClipFolder(page).serves(page.read_text("utf-8")):
        from stapes.report.page import write_clips  # slow to import, and seldom needed

        write_clips(page, experiment.results, data)
