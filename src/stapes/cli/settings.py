"""Turning `--recipe` and `--set` into the settings that a command runs with."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from stapes.config import build
from stapes.config.assignments import Assignment, parse_overrides
from stapes.errors import StapesError, suggest
from stapes.io.layout import require_bundle
from stapes.recipe import Recipe, load_recipe
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stored import load_stored
from stapes.text.config import TextSettings

LANGUAGE = ("prepare", "text", "language")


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


def decode_changes(texts: Sequence[str]) -> dict[str, object]:
    """Parse the `--set` of a command that runs a model: `decode.beam=4` gives `{"beam": 4}`."""
    return _decode_changes(parse_overrides(texts, "--set"))


def language_and_decode_changes(texts: Sequence[str]) -> tuple[str, dict[str, object]]:
    """Like `decode_changes`, for a command that also takes `prepare.text.language`."""
    overrides = parse_overrides(texts, "--set")
    spoken = [replace(o, key=o.key[2:]) for o in overrides if o.key == LANGUAGE]
    changes = _decode_changes([override for override in overrides if override.key != LANGUAGE])
    return build(TextSettings, spoken).language, changes


def _decode_changes(overrides: Sequence[Assignment]) -> dict[str, object]:
    if any(len(override.key) < 2 or override.key[0] != "decode" for override in overrides):
        raise StapesError("--set takes decode settings only, such as decode.beam=4.")
    changes = {".".join(override.key[1:]): override.value for override in overrides}
    if unused := [key for key in changes if key.startswith(("also", "recogniser", "nbest"))]:
        raise StapesError(f"--set: decode.{unused[0]} is for `stapes decode`. Leave it out.")
    return changes
