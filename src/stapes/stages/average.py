"""The `average` stage: checkpoint averaging, from a finished run to a bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path

from stapes.config import Settings, former_mark, former_value, leaves, stored_section
from stapes.config.assignments import Assignment, as_assignments
from stapes.corpus.config import PrepareSettings
from stapes.errors import StapesError
from stapes.io.digests import digest
from stapes.io.files import read_json
from stapes.recipe import Recipe, load_recipe
from stapes.recipe.bundling import refuse_starting_point
from stapes.recipe.named import check_search, refuse_own_output
from stapes.recipe.stored import load_stored, require_same_family
from stapes.stages import StrPath, explaining_os_errors
from stapes.text.config import TextSettings
from stapes.text.vocabulary import Vocabulary
from stapes.training.config import AverageSettings, TrainSettings
from stapes.training.history import ValidationPoint, best_points, last_points, starting_point
from stapes.training.run_folder import FACTS, RECORD, VERSION, Training, is_finished

log = logging.getLogger(__name__)


@explaining_os_errors()
def average(train: StrPath, out: StrPath, recipe: Recipe | None = None) -> list[float]:
    """Average a run's best or last checkpoints, and write the model as a bundle.

    If the run started from a whole published model that none of them beats on dev, the bundle is
    that model.

    Args:
        train: The output of `train`. Or one checkpoint in the folder of a run, which need not be
            finished: the bundle then has its weights alone.
        out: The folder for the bundle. It is replaced as a whole.
        recipe: Its `average` section is used, and its `decode` section becomes the bundle's search.
            By default it is `default_recipe(train)`. `bundle` changes the search afterwards.

    Returns:
        The numbers of the epochs that were averaged. A point inside the third is such as 2.5.
            It is empty if the bundle is the starting model, or one checkpoint.

    Raises:
        StapesError: If the recipe is of another family, if a checkpoint was not kept, or if `out`
            holds other files or a model that this one depends on.
    """
    train, out = Path(train), Path(out)
    training = _run_of(train)
    recipe = _bundle_recipe(training, recipe or default_recipe(train))
    refuse_starting_point(out, training.record)
    if recipe.average.interpolate and "base" not in training.record:
        raise StapesError(
            f"average.interpolate: the run in {train} did not start from a published model. "
            "Set it to 0."
        )
    if train.is_file():
        return _write_checkpoint(training, train, out, recipe)
    numbers, contest = write_average(training, out, recipe)
    if numbers:
        log.info("Averaged epochs %s", ", ".join(map(str, numbers)))
    if contest:
        log.log(logging.INFO if contest["was_beaten"] else logging.WARNING, contest["summary"])
    return numbers


def _run_of(train: Path) -> Training:
    """A finished run, or as much as is known of the run that a checkpoint lies in."""
    if not train.is_file():
        return Training.load(train)
    if (train.parent / FACTS).is_file():
        return Training(train.parent, read_json(train.parent / FACTS, VERSION, {"key": str}))
    if not is_finished(train.parent):
        raise StapesError(
            f"{train}: has no {FACTS} beside it. Name a checkpoint where its run saved it, or the "
            "output of `stapes train`."
        )
    return Training.load(train.parent)


def _write_checkpoint(training: Training, file: Path, out: Path, recipe: Recipe) -> list[float]:
    from stapes.bundle.writing import write_checkpoint
    from stapes.training.checkpoints import Checkpoint

    _check_search(training, out, recipe)
    checkpoint = Checkpoint.load(file)
    weights, step = checkpoint.validated_weights(file), checkpoint.learner["step"]
    write_checkpoint(training, weights, step, out, recipe)
    log.info("The bundle has the weights of step %d", step)
    return []


def chosen_points(
    training: Training, train: TrainSettings, settings: AverageSettings
) -> list[ValidationPoint]:
    """The validations of a run whose weights these settings average."""
    if settings.choose == "best":
        return best_points(training.history, train, settings.count)
    return last_points(training.history, settings.count)


def write_average(
    training: Training, out: Path, recipe: Recipe
) -> tuple[list[float], dict[str, object]]:
    """Write the bundle, with this recipe. Returns its epochs, and how the starting model fared."""
    points = chosen_points(training, recipe.train, recipe.average)
    contest = _contest_with_start(training, points, recipe)
    if contest.get("is_the_bundle"):
        points = []
    files = [training.weights_of(point) for point in points]
    _check_search(training, out, recipe)
    from stapes.bundle.writing import write_mean  # a mistake found above need not wait for torch
    from stapes.io.tensor_files import load_weights

    numbers = [point.epochs_done for point in points]
    request = digest(training.record.get("request", training.record["key"]), _asked(recipe.average))
    about: dict[str, object] = {"request": request, "epochs": numbers}
    if contest:
        about["starting_model"] = contest
    write_mean(training, [load_weights(file) for file in files], out, recipe, about)
    return numbers, contest


def _check_search(training: Training, out: Path, recipe: Recipe) -> None:
    for setting, path in check_search(recipe, Vocabulary.load(training.folder / "inputs")).items():
        refuse_own_output(setting, path, [out], "Give --out another folder.")


def _contest_with_start(
    training: Training, points: Sequence[ValidationPoint], recipe: Recipe
) -> dict[str, object]:
    """How the starting model fares on dev against these points; empty if it was not validated."""
    if not (start := starting_point(training.history)):
        return {}
    before, after = start.score(recipe.train), min(point.score(recipe.train) for point in points)
    was_beaten = after < before
    is_the_bundle = recipe.average.start_competes and not was_beaten
    summary = (
        f"The dev {recipe.train.metric} is {before:.4g} for the starting model, and {after:.4g} "
        "for the best of the chosen checkpoints."
    )
    if not was_beaten:
        summary = f"Fine-tuning did not help. {summary}"
    if is_the_bundle:
        summary += " So the bundle is the starting model, unchanged."
    return {"was_beaten": was_beaten, "is_the_bundle": is_the_bundle, "summary": summary}


def _asked(settings: AverageSettings) -> dict[str, object]:
    """The settings that identify a bundle. One that is new counts only if it changes something."""
    return {
        leaf.key[0]: leaf.value
        for leaf in leaves(settings)
        if not former_mark(leaf.field) or leaf.value != former_value(leaf.field)
    }


def default_recipe(train: StrPath, overrides: str | Sequence[Assignment] = ()) -> Recipe:
    """The recipe that `average` uses if none is named: `rnnt`'s averaging, and the default search.

    Args:
        train: The output of `train`.
        overrides: Changes to its `average` and `decode` sections, such as `"average.count=3"`.
    """
    inputs, changes = _run_of(Path(train)).folder / "inputs", as_assignments(overrides)
    to_average = [change for change in changes if change.key[0] == "average"]
    to_decode = [change for change in changes if change.key[0] == "decode"]
    averaging = load_recipe("rnnt", to_average).average
    return load_stored(inputs, to_decode).model_copy(update={"average": averaging})


def _bundle_recipe(training: Training, requested: Recipe) -> Recipe:
    """The recipe that the run was trained with, and the requested `average` and `decode`."""
    trained = load_stored(training.folder / "inputs")
    require_same_family(training.folder, trained, requested)
    sections: dict[str, Settings] = {"average": requested.average, "decode": requested.decode}
    if "text" in training.record:
        text = stored_section(TextSettings, training.record["text"], training.folder / RECORD)
        sections["prepare"] = PrepareSettings(text=text)
    return trained.model_copy(update=sections)
