"""The code behind a stage's result: its digest within a version, and its revisions across versions.

When you fix a wrong result, raise that stage's number here, or the family's `revision`. Nothing
else makes a new version of Stapes repeat a finished run for the sake of its code.
"""

from pathlib import Path

from stapes.config import named_models
from stapes.io.code import code_digest
from stapes.io.digests import digest
from stapes.io.layout import RECIPE
from stapes.recipe import Recipe
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stage_code import source_files
from stapes.recipe.stored import load_stored

STAGE_REVISIONS = {"prepare": 2}  # every other stage's is 1
# The stages that run a model's plugins.
MODEL_STAGES = ("train", "average", "tune", "bundle", "export", "decode")
REASONS = {
    "family": "its family's results changed",
    "masks": "SpecAugment's masks were moved behind the normalisation",
}


def code_of(stage: str, recipe: Recipe) -> str:
    """The digest of the source code that decides a stage's output, comments and docstrings aside.

    It covers the files that `stage_code.py` lists, and `plugins_of` the stage. The plugin that
    reads a corpus is not among them, since the source picks it: see the source's fingerprint.

    Raises:
        StapesError: If one of those files has a syntax error.
    """
    own, plugins = code_digest(source_files(stage)), plugins_of(stage, recipe)
    return digest(own, plugins) if plugins else own


def plugins_of(stage: str, recipe: Recipe) -> list[str]:
    """Digests of the plugins that a stage runs: the model's, and those of bundles that it loads."""
    if stage not in MODEL_STAGES:
        return []
    named = (
        Path(name).expanduser()
        for key, name, mark in named_models(recipe)
        if mark.roles and key[0] in SECTIONS.get(stage, ())
    )
    recipes = [recipe, *(load_stored(path) for path in named if (path / RECIPE).is_file())]
    return [plugin for each in recipes for plugin in each.plugin_digests]


def revisions_of(stage: str, recipe: Recipe) -> dict[str, int]:
    """The revisions that affect a stage's output for this recipe, by name. Any at 1 is left out."""
    revisions = {stage: STAGE_REVISIONS.get(stage, 1)}
    if stage == "train":
        revisions["family"] = recipe.spec.revision
        augment = recipe.augment
        masks = augment.frequency_masks or augment.time_masks or augment.time_masks_per_second
        revisions["masks"] = 2 if masks and _has_local_cmvn(recipe) else 1
    return {name: number for name, number in revisions.items() if number > 1}


def _has_local_cmvn(recipe: Recipe) -> bool:
    """Whether the model, or its teacher, has CMVN per utterance or per speaker."""
    teachers = (Path(name).expanduser() for _, name, _ in named_models(recipe.loss))
    recipes = [recipe, *(load_stored(path) for path in teachers if (path / RECIPE).is_file())]
    return any(each.cmvn.scope != "global" for each in recipes)


def reason_for(name: str) -> str:
    """What a revision changed, in words that complete "The run was finished before ..."."""
    return REASONS.get(name, f"the results of the {name} stage changed")
