"""The recipes that runs and bundles store, and the search that a bundle carries."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product
from pathlib import Path

from stapes.assignments import Assignment, Tree, read_assignments
from stapes.bundle_files import RECIPE, SEARCH_FILES
from stapes.config import build, build_stored, leaves
from stapes.errors import StapesError
from stapes.families import family_config, family_names
from stapes.pipeline.recipe import Recipe, recipe_class
from stapes.search.config import DecodingSettings

log = logging.getLogger(__name__)

# Settings of `decode` that say how an experiment is scored, and not how its model is used.
FOR_SCORING = ("also", "nbest", "recogniser", "noise", "snr_db")
# Those that name a file or a bundle, each with the name of the bundle's copy.
COPIED = {"lm": "lm", "vocoder": "vocoder", "hotword_file": "hotwords.txt"}
# Those that choose the kind of search, the weightiest first. The others only tune it.
CHOOSING = ("method", "vocoder", "griffin_lim", "lm", "hotwords", "hotword_file", "beam")


def load_stored(folder: Path, overrides: Sequence[Assignment] = ()) -> Recipe:
    """The recipe in a bundle, or in a run's `inputs/`, as it was meant when it was written."""
    if not (file := folder / RECIPE).is_file():
        raise StapesError(f"{folder}: has no {RECIPE}. Copy the whole folder again.")
    stored = [_with_path(assignment, folder) for assignment in read_assignments(file)]
    family = next((one.value for one in stored if one.key == ("family",)), None)
    if family not in family_names():
        raise StapesError(
            f"{file}: names no family that this Stapes has. Copy the folder again, or upgrade."
        )
    searching, others = [], []
    for override in overrides:
        if override.key[0] == "decode" and override.key[1:]:
            searching.append(replace(override, key=override.key[1:]))
        else:
            others.append(override)
    recipe = build_stored(recipe_class(family), [*stored, *others])
    if searching:
        return recipe.model_copy(update={"decode": changed_search(recipe, searching)})
    return recipe


def _with_path(assignment: Assignment, folder: Path) -> Assignment:
    """A bundle's paths start at the bundle."""
    if assignment.key[0] == "decode" and assignment.key[-1] in COPIED and assignment.value:
        return replace(assignment, value=str(folder.absolute() / str(assignment.value)))
    return assignment


def changed_search(recipe: Recipe, changes: Sequence[Assignment]) -> DecodingSettings:
    """The recipe's search with the changes, whose keys are such as `beam`.

    Its other settings yield to them: with `decode.beam=1`, its language model is left out.
    """
    changed = {change.key[0] for change in changes}
    if changes:
        changed.add("also")  # those are variants of the search as it was
    inherited = [
        Assignment(leaf.key, leaf.value, "the model's search")
        for leaf in leaves(recipe.decode)
        if leaf.value != leaf.field.default and leaf.key[0] not in changed
    ]
    ranks = {name: rank for rank, name in enumerate(CHOOSING)}
    inherited.sort(key=lambda one: ranks.get(one.key[0], len(ranks)))
    faults = []
    for keeps in product((True, False), repeat=len(inherited)):
        kept = list(compress(inherited, keeps))
        try:
            decode: DecodingSettings = build(type(recipe.decode), [*kept, *changes])
            family_config(recipe.family).check(recipe.model_copy(update={"decode": decode}))
        except StapesError as fault:
            faults.append(fault)
            continue
        if changes and (left := [f"decode.{one.key[0]}" for one in inherited if one not in kept]):
            log.info("This search has no use for the model's %s.", ", ".join(left))
        return decode
    raise faults[0]


def carry_search(recipe: Recipe, bundle: Path) -> Tree:
    """Copy what the recipe's search reads into the bundle, and return its `decode` section."""
    fields = type(recipe.decode).model_fields
    unscored = {name: fields[name].default for name in FOR_SCORING if name in fields}
    alone = recipe.model_copy(update={"decode": recipe.decode.model_copy(update=unscored)})
    section = changed_search(alone, []).model_dump(mode="json", exclude=set(FOR_SCORING))
    for setting, name in COPIED.items():
        if section.get(setting):
            source, section[setting] = Path(section[setting]).expanduser(), f"{SEARCH_FILES}/{name}"
            if source.is_file() and setting == "lm":
                section[setting] += ".arpa" + source.suffix.removeprefix(".arpa")
            (bundle / SEARCH_FILES).mkdir(exist_ok=True)
            copy = shutil.copytree if source.is_dir() else shutil.copyfile
            copy(source, bundle / section[setting])
    return section
