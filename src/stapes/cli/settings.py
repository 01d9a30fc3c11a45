"""Turning `--recipe` and `--set` into the settings that a command runs with."""

from argparse import Namespace
from collections.abc import Sequence

from stapes.config.assignments import Assignment, parse_overrides
from stapes.errors import StapesError, suggest
from stapes.io.layout import require_bundle
from stapes.recipe import Recipe, load_recipe
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stored import load_stored


def recipe_for(stage: str, options: Namespace) -> Recipe:
    """Load `--recipe`, or without one the recipe of the bundle in `--model`, and apply `--set`.

    Raises:
        StapesError: If the settings are invalid, or if the stage would ignore an override.
    """
    overrides = parse_overrides(options.set, "--set")
    if "model" in options:
        require_bundle(options.model)
    if "model" in options and not options.recipe:
        recipe = load_stored(options.model, overrides)
    else:
        recipe = load_recipe(options.recipe, overrides)
    refuse_ignored(stage, overrides)
    return recipe


def refuse_ignored(stage: str, overrides: Sequence[Assignment], also: Sequence[str] = ()) -> None:
    """Raise StapesError for an override of a section that is not this stage's, nor in `also`."""
    for override in overrides:
        if (section := override.key[0]) not in Recipe.model_fields:
            advice = suggest(section, Recipe.model_fields)
            raise StapesError(f"--set: there is no section '{section}'. {advice}")
        if section not in (*SECTIONS[stage], *also):
            first_reader = next(name for name in SECTIONS if section in SECTIONS[name])
            command = section if section in SECTIONS else first_reader
            key = ".".join(override.key)
            raise StapesError(f"--set: {stage} does not use {key}. Give it to `stapes {command}`.")
