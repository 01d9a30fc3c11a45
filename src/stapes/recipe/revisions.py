"""Revisions: how a release declares that it has changed a result.

When you fix a wrong result, raise that stage's number here, or the family's `revision`. Nothing
else makes a new version of Stapes repeat a finished run for the sake of its code.
"""

from pathlib import Path

from stapes.config import named_models
from stapes.io.code import code_digest
from stapes.io.layout import RECIPE
from stapes.io.resources import PACKAGE
from stapes.recipe import Recipe
from stapes.recipe.stored import load_stored

STAGE_REVISIONS = {"prepare": 2}  # every other stage's is 1
REASONS = {
    "family": "its family's results changed",
    "masks": "SpecAugment's masks were moved behind the normalisation",
}


def code_of(stage: str, recipe: Recipe) -> str:
    """The digest of the source code that decides a stage's output for this recipe."""
    return code_digest(sorted((PACKAGE / "stages").glob(f"{stage}.py")))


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
