"""Declared changes of results. Nothing else makes a new version of Stapes repeat a finished run.

Raise a stage's number, or a family's `REVISION`, when a wrong result of it is mended.
"""

from pathlib import Path

from stapes.bundle_files import RECIPE
from stapes.families import family_config
from stapes.pipeline.recipe import Recipe
from stapes.pipeline.stored import load_stored

STAGE_REVISIONS = {"prepare": 2}  # any other is 1
REASONS = {
    "family": "its family's results changed",
    "masks": "SpecAugment's masks were moved behind the normalisation",
}


def revisions_of(stage: str, recipe: Recipe) -> dict[str, int]:
    """Those above 1 that bear on what the stage makes for this recipe."""
    found = {stage: STAGE_REVISIONS.get(stage, 1)}
    if stage == "train":
        found["family"] = getattr(family_config(recipe.family), "REVISION", 1)
        augment = recipe.augment
        masks = augment.frequency_masks or augment.time_masks or augment.time_masks_per_second
        found["masks"] = 2 if masks and _normalises_by_own_statistics(recipe) else 1
    return {name: number for name, number in found.items() if number > 1}


def _normalises_by_own_statistics(recipe: Recipe) -> bool:
    """Those of the utterance or the speaker, in the model or in its teacher."""
    teacher = Path(getattr(recipe.loss, "teacher", "")).expanduser()
    is_built = teacher.name and (teacher / RECIPE).is_file()
    recipes = [recipe, load_stored(teacher)] if is_built else [recipe]
    return any(one.cmvn.scope != "global" for one in recipes)


def reason_for(name: str) -> str:
    """It completes 'The run was finished before ...'."""
    return REASONS.get(name, f"the results of the {name} stage changed")
