"""The glue between DVC's stages and the graph.

dvc.yaml cannot compute a path from a corpus or from settings. So the stages work in the same
folders as under Snakemake, and DVC tracks hard links to their outputs in one fixed folder,
`dvc_outs/`. Any corpus, recipe or override then takes effect with no change to dvc.yaml, and
`dvc exp show` finds every experiment's metrics in the same column.
"""

import filecmp
from collections.abc import Callable, Iterable
from pathlib import Path

from stapes.io.files import link_all, replacing, write_text
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.graph import STAGES, TRACKED
from stapes.runs.finding import adopt

UNUSED = '{"unused": "by this recipe"}\n'


def configure(experiment: Experiment) -> None:
    """Split params.yaml and the recipe into one settings file for each later stage."""
    experiment.write_settings()
    adopt_pulled_run(experiment)
    with replacing(TRACKED / "settings") as scratch:
        scratch.mkdir()
        for stage in STAGES:
            if stage in experiment.stages:
                link_all(experiment.settings_file(stage), scratch / f"{stage}.yaml")
            else:
                write_text(scratch / f"{stage}.yaml", UNUSED)


def skip(stage: str) -> None:
    """Write placeholders for a stage that the recipe does not use: DVC requires every output."""
    for name in STAGES[stage].outputs:
        with replacing(TRACKED / name) as scratch:
            write_text(scratch if Path(name).suffix else scratch / "unused.json", UNUSED)


def build_others(experiment: Experiment, stage: str, run: Callable[[list[str]], None]) -> None:
    """Bring the other recipes' models that a stage reads, such as a language model, up to date.

    Each is built in its own recipe's folder. `run` runs `stapes` with a list of arguments.
    """
    for other in experiment.others_for(stage):
        for other_stage in other.when_named:
            build_others(other, other_stage, run)
            if other.is_stale(other_stage):
                with other.lock():
                    run_stage(other, other_stage, run)
                    other.write_receipt(other_stage)


def run_stage(experiment: Experiment, stage: str, run: Callable[[list[str]], None]) -> None:
    """Write a stage's settings, remove its receipt, and pass its arguments to `run`."""
    experiment.write_settings([stage])
    experiment.receipt(stage).unlink(missing_ok=True)
    run(experiment.arguments(stage))


def take_outputs(experiment: Experiment, stages: Iterable[str]) -> None:
    """Link these stages' outputs from `dvc_outs/` into the experiment's folders.

    DVC's copies are the ones to trust: they may have come from its cache or from a remote.
    """
    for stage in stages:
        for output in experiment.outputs(stage):
            _mirror(TRACKED / output.name, output)
        experiment.write_receipt(stage)


def give_outputs(experiment: Experiment, stage: str) -> None:
    """Record that a stage is done, and link its outputs into `dvc_outs/` for DVC to track."""
    experiment.write_receipt(stage)
    for output in experiment.outputs(stage):
        with replacing(TRACKED / output.name) as scratch:
            link_all(output, scratch)


def adopt_pulled_run(experiment: Experiment) -> None:
    """Make a run folder for a run that came with `dvc pull`, so that it is not trained again."""
    adopt(TRACKED / "train", TRACKED / "data", experiment.runs)


def _mirror(source: Path, target: Path) -> None:
    """Link file by file, so that any other files that the user keeps in `target` stay."""
    if source.is_dir():
        for child in source.iterdir():
            _mirror(child, target / child.name)
    elif not (target.exists() and filecmp.cmp(source, target)):
        with replacing(target) as scratch:
            link_all(source, scratch)
