"""What a folder that is given as a model stands for. Only an unfinished run's imports torch."""

from collections.abc import Sequence
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.layout import INDEX, REFERENCES, RUNS, model_in
from stapes.runs.listing import list_runs
from stapes.stages import StrPath
from stapes.training.run_folder import BEGAN_WITH
from stapes.training.status import run_named_by


def model_at(path: Path) -> Path:
    """The bundle that an experiment's or a run's folder stands for, as `as_model` gives it."""
    if (path / INDEX).is_file() or not run_named_by(path):
        return model_in(path)
    from stapes.bundle.snapshot import as_model

    return as_model(path)


def models_in(given: StrPath) -> Sequence[StrPath]:
    """For a corpus's folder, such as `exp/an4`, each of its experiments that has weights."""
    if not ((path := Path(given)) / RUNS).is_dir() or model_in(path) != path:
        return [given]
    runs = [run for run in list_runs(path) if run.best is not None]
    models = [run.folder for run in runs if model_in(run.folder) != run.folder]
    for run in (run for run in runs if run.state != "finished" and run.folder == run.run_folder):
        named = path / run.name  # this reads better than a digest, if it stands for the run
        is_named = model_in(named) == named and run_named_by(named) == run.folder
        models.append(named if is_named else run.folder)
    return models or [given]


def data_of(model: Path) -> Path:
    """The manifests, with the dev set, that an experiment or a run keeps. Or else StapesError."""
    bundle, run = model_in(model), run_named_by(model)
    if (bundle / INDEX).is_file() and (references := bundle.parent / REFERENCES).is_dir():
        return references
    if run and (kept := run / BEGAN_WITH / "data").is_dir():
        return kept
    raise StapesError(f"{model}: has no dev set to check an export on. Name one with --data.")
