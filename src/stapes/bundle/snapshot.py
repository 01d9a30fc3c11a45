"""Using a run as a model while it trains, or is paused: a temporary bundle of its latest weights.

The run's folder is only read, and its lock is not taken.
"""

import logging
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from stapes.bundle.writing import write_checkpoint
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.io.layout import INDEX, model_in
from stapes.io.tensor_files import load_weights
from stapes.recipe.stored import load_stored
from stapes.training import run_folder
from stapes.training.status import run_named_by

log = logging.getLogger(__name__)


def as_model(path: Path) -> Path:
    """The bundle that an experiment's folder or a run's stands for. Other paths stay as they are.

    Raises:
        StapesError: If the run has saved no trained weights yet.
    """
    run = None if (path / INDEX).is_file() else run_named_by(path)
    if (bundle := model_in(path)) == path:
        if run and run != path and run_folder.is_finished(run):
            log.warning("%s: has no model/ yet, so these are its last weights, unaveraged.", path)
        return _snapshot(run) if run else path
    if run and not run_folder.is_finished(run):
        log.warning("%s: this is its finished model. For its unfinished run, name %s.", path, run)
    return bundle


@cache
def _scratch() -> TemporaryDirectory[str]:
    """Snapshots last as long as this process, since a model may read its files at any time."""
    return TemporaryDirectory(prefix="stapes-")


def _snapshot(run: Path) -> Path:
    from stapes.training.checkpoints import Checkpoint  # it brings the whole trainer

    folder = Path(mkdtemp(dir=_scratch().name))
    if run_folder.is_finished(run):
        training = run_folder.Training.load(run)
        weights = load_weights(training.weights_of(last := training.history[-1]))
        step, facts = last.step, training.record
    elif (file := run / run_folder.CHECKPOINT).exists():
        # The trainer may replace the file at any moment. An open one stays as it is.
        with file.open("rb") as opened, (copy := folder / file.name).open("wb") as target:
            shutil.copyfileobj(opened, target)
        checkpoint = Checkpoint.load(copy)
        copy.unlink()
        weights, step = checkpoint.validated_weights(file), checkpoint.learner["step"]
        has_facts = (run / run_folder.FACTS).exists()
        facts = read_json(run / run_folder.FACTS) if has_facts else {"key": run.name}
    else:
        step = 0
    if not step:
        raise StapesError(
            f"{run}: has saved no trained weights yet. Wait for the end of its first epoch, or "
            "have it save now with `stapes pause`."
        )
    recipe = load_stored(run / "inputs")
    write_checkpoint(run_folder.Training(run, facts), weights, step, folder / "model", recipe)
    log.info("Using the weights of step %d of the run in %s", step, run)
    return folder / "model"
