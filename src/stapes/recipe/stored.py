"""The recipes that runs and bundles store, and the search (`decode` section) that a bundle has."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product
from pathlib import Path

from stapes.config import build, build_stored, leaves
from stapes.config.assignments import Assignment, Tree, as_assignments, read_assignments
from stapes.config.plugins import PLUGIN_ADVICE
from stapes.errors import StapesError
from stapes.families import FAMILIES
from stapes.io.files import read_json
from stapes.io.layout import HOTWORDS, INDEX, RECIPE, require_bundle
from stapes.recipe import Recipe, recipe_class
from stapes.recipe.batch_kinds import without_other_kinds
from stapes.search.config import DecodingSettings

log = logging.getLogger(__name__)

# The sections of a recipe that decide what is trained. They are stored with the model.
TRAINED = ("family", "features", "cmvn", "vocab", "model", "loss", "batch", "augment", "train")
# Settings of `decode` that name a file or a model, each with the name of its copy in the bundle.
COPIED = {"lm": "lm", "vocoder": "vocoder", "hotword_file": HOTWORDS}
# Settings of `decode` that choose the kind of search, most important first. The rest only tune it.
CHOOSING = ("method", "vocoder", "griffin_lim", "lm", "hotwords", "hotword_file", "beam")
TUNED = "tuned"  # the key of a bundle's provenance under which the `tune` stage says what it did


def stored_tree(recipe: Recipe) -> Tree:
    """The settings that a run or a bundle stores with its model, apart from the search."""
    skipped = recipe.spec.skipped_sections
    tree = recipe.sections(*(name for name in TRAINED if name not in skipped))
    return tree | {"prepare": {"text": recipe.prepare.text.model_dump(exclude={"lexicon"})}}


def load_stored(folder: str | Path, overrides: str | Sequence[Assignment] = ()) -> Recipe:
    """Read the recipe of a bundle or a run. A setting that it lacks has its former value.

    Args:
        folder: A bundle, or a run's `inputs/` folder.
        overrides: Changes to it, such as `"decode.beam=4"`. Those to `decode` are applied as by
            `changed_search`.

    Raises:
        StapesError: If the recipe is missing or invalid, or its family is not installed.
    """
    folder, overrides = Path(folder), as_assignments(overrides)
    if not (file := folder / RECIPE).is_file():
        raise StapesError(f"{folder}: has no {RECIPE}. Copy the whole folder again.")
    stored = [_with_path(assignment, folder) for assignment in read_assignments(file)]
    family = next((str(a.value) for a in stored if a.key == ("family",)), "")
    if family not in FAMILIES:
        raise StapesError(
            f"{file}: names no family that this Stapes has. Copy the folder again, or upgrade. "
            + PLUGIN_ADVICE
        )
    to_decode, others = [], []
    for override in overrides:
        if override.key[0] == "decode" and override.key[1:]:
            to_decode.append(replace(override, key=override.key[1:]))
        else:
            others.append(override)
    model = recipe_class(FAMILIES[family])
    recipe = build_stored(model, without_other_kinds([*stored, *others], model, family))
    if to_decode:
        return recipe.with_search(changed_search(recipe, to_decode))
    return recipe


def recipe_for_bundle(bundle: Path, recipe: Recipe | None) -> Recipe:
    """The recipe to run a bundle with: the given one, if it is of the same family, or its own.

    The settings in the given one's `decode.tune` get the values that the bundle was tuned to.
    """
    require_bundle(bundle)
    stored = load_stored(bundle)
    if recipe is None:
        return stored
    require_same_family(bundle, stored, recipe)
    if not recipe.decode.tuned:
        return recipe
    changed = tuned_changes(bundle)
    tuned: Tree = {
        name: getattr(stored.decode, name)
        for name in recipe.decode.tuned
        if f"decode.{name}" in changed
    }
    asked = [
        Assignment(leaf.key, leaf.value, "decode")
        for leaf in leaves(recipe.decode)
        if leaf.value != leaf.field.default and leaf.key[0] not in ("tune", *tuned)
    ]
    inherited = stored.with_search(type(stored.decode)().model_copy(update=tuned))
    return recipe.with_search(changed_search(inherited, asked))


def tuned_changes(bundle: Path) -> Tree:
    """The settings that the `tune` stage has changed in a bundle, by dotted key."""
    index = read_json(bundle / INDEX, needs={"provenance": {f"{TUNED}?": {"changes": dict}}})
    return index["provenance"].get(TUNED, {"changes": {}})["changes"]


def require_same_family(folder: Path, stored: Recipe, requested: Recipe) -> None:
    """Raise StapesError unless a recipe is of the family of the bundle or the run in `folder`."""
    if requested.family != stored.family:
        which = f"the recipe {requested.name}" if requested.name else "the recipe"
        raise StapesError(
            f"{folder}: is of the family {stored.family}, and {which} is of {requested.family}. "
            "Name the recipe that trained it, or none."
        )


def _with_path(assignment: Assignment, folder: Path) -> Assignment:
    """Make a path in a bundle's `decode` section absolute. It is stored relative to the bundle."""
    if assignment.key[0] == "decode" and assignment.key[-1] in COPIED and assignment.value:
        return replace(assignment, value=str(folder.absolute() / str(assignment.value)))
    return assignment


def changed_search(recipe: Recipe, changes: Sequence[Assignment]) -> DecodingSettings:
    """Apply changes to a recipe's `decode` section, and drop any settings that then conflict.

    With `beam=1`, for example, the recipe's language model is dropped, since greedy search cannot
    use one. The least important settings are dropped first, and the log says which were.

    Args:
        recipe: A trained model's recipe.
        changes: Their keys are relative to `decode`, such as `beam`.

    Raises:
        StapesError: If the changes are invalid whatever is dropped.
    """
    changed = {change.key[0] for change in changes}
    if changes:
        changed.add("also")  # its searches are variants of the unchanged one
    inherited = [
        Assignment(leaf.key, leaf.value, "the model's search")
        for leaf in leaves(recipe.decode)
        if leaf.value != leaf.field.default and leaf.key[0] not in changed
    ]
    ranks = {name: rank for rank, name in enumerate(CHOOSING)}
    inherited.sort(key=lambda setting: ranks.get(setting.key[0], len(ranks)))
    faults = []
    for keeps in product((True, False), repeat=len(inherited)):
        kept = list(compress(inherited, keeps))
        try:
            decode = build(type(recipe.decode), [*kept, *changes])
            recipe.with_search(decode).check_search()
        except StapesError as fault:
            faults.append(fault)
            continue
        dropped = [f"decode.{setting.key[0]}" for setting in inherited if setting not in kept]
        if changes and dropped:
            log.info("This search has no use for the model's %s.", ", ".join(dropped))
        return decode
    raise faults[0]
