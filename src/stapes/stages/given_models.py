"""What a folder that is given as a model stands for. Only an unfinished run's imports torch."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

from stapes.errors import StapesError, some_of
from stapes.io.layout import INDEX, REFERENCES, RUNS, model_in, require_bundle
from stapes.recipe.named import has_weights
from stapes.recipe.stored import load_stored
from stapes.runs.listing import list_runs
from stapes.stages import StrPath
from stapes.training.run_folder import BEGAN_WITH
from stapes.training.status import run_named_by

log = logging.getLogger(__name__)


def model_at(path: Path) -> Path:
    """The bundle that an experiment's or a run's folder stands for, as `as_model` gives it."""
    if (path / INDEX).is_file() or not run_named_by(path):
        return model_in(path)
    from stapes.bundle.snapshot import as_model

    return as_model(path)


def models_in(given: StrPath) -> Sequence[StrPath]:
    """For a corpus's folder, such as `exp/an4`, its experiments that have weights and are alike.

    Those are its recognisers, or else the models of its commonest metric. Others are logged.
    """
    if not ((path := Path(given)) / RUNS).is_dir() or model_in(path) != path:
        return [given]
    metrics: dict[Path, str] = {}
    runs = list_runs(path)
    for run in runs:
        if (bundle := model_in(folder := run.folder)) != folder:
            metrics[folder] = load_stored(bundle).spec.metric
        elif run.state != "finished" and folder == run.run_folder and has_weights(folder):
            named = path / run.name  # this reads better than a digest, if it stands for the run
            is_named = model_in(named) == named and run_named_by(named) == folder
            metrics[named if is_named else folder] = load_stored(folder / "inputs").spec.metric
    if not metrics:
        return [given]
    chosen = "wer" if "wer" in metrics.values() else mode(metrics.values())
    models = [model for model, metric in metrics.items() if metric == chosen]
    used = {*models, *map(run_named_by, models)}
    if left_out := sorted({run.name for run in runs} - {r.name for r in runs if r.folder in used}):
        log.info("Left out, for no weights or no %s to compare: %s", chosen, some_of(left_out, 10))
    return models


def data_of(model: Path) -> Path:
    """The manifests, with the dev set, that an experiment or a run keeps. Or else StapesError."""
    bundle, run = model_in(model), run_named_by(model)
    if (bundle / INDEX).is_file() and (references := bundle.parent / REFERENCES).is_dir():
        return references
    if run and (kept := run / BEGAN_WITH / "data").is_dir():
        return kept
    require_bundle(bundle)
    raise StapesError(f"{model}: has no dev set to check an export on. Name one with --data.")
