"""What the DVC stages ask of the graph.

dvc.yaml cannot compute a path from a corpus or from settings. So the stages work in the same
folders as under Snakemake, and DVC tracks hard links to their outputs in one fixed folder. Any
corpus, recipe or override then takes effect with no change to dvc.yaml, and `dvc exp show` finds
every experiment's metrics in the same column.
"""

import filecmp
from collections.abc import Callable, Iterable
from pathlib import Path

from stapes.files import link_all, replacing, write_text
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.graph import STAGES, TRACKED
from stapes.training.runs import BEGAN_WITH, Training, is_finished

UNUSED = '{"unused": "by this recipe"}\n'


def configure(experiment: Experiment) -> None:
    """Split params.yaml and the recipe into a file for each later stage."""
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
    """DVC insists on every output of dvc.yaml."""
    for name in STAGES[stage].outputs:
        with replacing(TRACKED / name) as scratch:
            write_text(scratch if Path(name).suffix else scratch / "unused.json", UNUSED)


def build_others(experiment: Experiment, stage: str, run: Callable[[list[str]], None]) -> None:
    """Bring the bundles that a stage reads up to date, in the folders of their own recipes."""
    for other in experiment.others_for(stage):
        for own in other.when_named:
            build_others(other, own, run)
            if other.is_stale(own):
                with other.lock():
                    run_stage(other, own, run)
                    other.write_receipt(own)


def run_stage(experiment: Experiment, stage: str, run: Callable[[list[str]], None]) -> None:
    experiment.write_settings([stage])
    experiment.receipt(stage).unlink(missing_ok=True)
    run(experiment.arguments(stage))


def take_outputs(experiment: Experiment, stages: Iterable[str]) -> None:
    """DVC vouches for its own copies, which may have come from its cache or from a remote."""
    for stage in stages:
        for output in experiment.outputs(stage):
            _mirror(TRACKED / output.name, output)
        experiment.write_receipt(stage)


def give_outputs(experiment: Experiment, stage: str) -> None:
    experiment.write_receipt(stage)
    for output in experiment.outputs(stage):
        with replacing(TRACKED / output.name) as scratch:
            link_all(output, scratch)


def adopt_pulled_run(experiment: Experiment) -> None:
    """Make a run that came with `dvc pull` known to the trainer, so that it is not repeated."""
    if is_finished(TRACKED / "train"):
        pulled = Training.load(TRACKED / "train")
        folder = experiment.runs / pulled.record["key"]
        if not folder.exists():
            pulled.publish(folder)
            if not (folder / BEGAN_WITH).exists() and (TRACKED / "data").is_dir():
                (folder / BEGAN_WITH).mkdir()  # a run of the first release is known by these
                link_all(TRACKED / "data", folder / BEGAN_WITH / "data")


def _mirror(source: Path, target: Path) -> None:
    """File by file, so that whatever else the user keeps in the target stays."""
    if source.is_dir():
        for child in source.iterdir():
            _mirror(child, target / child.name)
    elif not (target.exists() and filecmp.cmp(source, target)):
        with replacing(target) as scratch:
            link_all(source, scratch)
