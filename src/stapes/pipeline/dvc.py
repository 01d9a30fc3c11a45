"""What the DVC stages ask of the graph.

dvc.yaml cannot compute a path from a corpus or from settings. So the stages work in the same
folders as under Snakemake, and DVC tracks hard links to their outputs in one fixed folder. Any
corpus, recipe or override then takes effect with no change to dvc.yaml, and `dvc exp show` finds
every experiment's metrics in the same column.
"""

from collections.abc import Iterable
from pathlib import Path

from stapes.files import link_all, replacing
from stapes.pipeline.graph import STAGES, Experiment
from stapes.training.runs import Training, is_finished

TRACKED = Path("dvc_outs")


def configure(experiment: Experiment) -> None:
    """Split params.yaml and the recipe into a file for each later stage."""
    experiment.write_settings()
    adopt_pulled_run(experiment)
    with replacing(TRACKED / "settings") as scratch:
        scratch.mkdir()
        for stage in STAGES:
            link_all(experiment.settings_file(stage), scratch / f"{stage}.yaml")


def take_outputs(experiment: Experiment, stages: Iterable[str]) -> None:
    """DVC vouches for its own copies, which may have come from its cache or from a remote."""
    for stage in stages:
        for output in experiment.outputs(stage):
            _mirror(TRACKED / output.name, output)


def give_outputs(experiment: Experiment, stage: str) -> None:
    for output in experiment.outputs(stage):
        _mirror(output, TRACKED / output.name)


def adopt_pulled_run(experiment: Experiment) -> None:
    """Make a run that came with `dvc pull` known to the trainer, so that it is not repeated."""
    if is_finished(TRACKED / "train"):
        pulled = Training.load(TRACKED / "train")
        folder = experiment.runs / pulled.record["key"]
        if not folder.exists():
            pulled.publish(folder)


def _mirror(source: Path, target: Path) -> None:
    if _listing(source) != _listing(target):
        with replacing(target) as scratch:
            link_all(source, scratch)


def _listing(path: Path) -> set[tuple[Path, int, int]]:
    files = {file: file.stat() for file in (path, *path.glob("**/*")) if file.is_file()}
    return {(file.relative_to(path), s.st_size, s.st_mtime_ns) for file, s in files.items()}
