"""Recipes and published models: binding one to the other, and running a model as it is."""

from collections.abc import Sequence

from stapes.config import with_value
from stapes.config.assignments import Assignment, parse_overrides
from stapes.errors import StapesError
from stapes.pretrained.architectures import ARCHITECTURES
from stapes.pretrained.base import Base
from stapes.recipe import Recipe, recipe_of


def bound_to(recipe: Recipe, base: Base | None) -> Recipe:
    """The recipe with a pretrained encoder's settings told their model's files, for building."""
    if base and (encoder := recipe.pretrained_encoder):
        return with_value(recipe, ("model", "encoder"), encoder.bound_to(base))
    return recipe


def recipe_as_published(base: Base, overrides: Sequence[Assignment] = ()) -> Recipe:
    """The recipe of a published ASR model, with its own heads, tokenizer and usual search.

    Args:
        base: The model.
        overrides: Changes to the recipe, such as to `prepare.text.language`.

    Raises:
        StapesError: If the model is only an encoder.
    """
    whole = ARCHITECTURES[base.model_type].whole
    if not (settings := next((whole[name] for name in base.classes if name in whole), "")):
        raise StapesError(
            f"{base.name}: has no output layer that transcribes. Fine-tune it first: "
            f"train_ctc_pretrained, with model.encoder.pretrained={base.name}."
        )
    assignments = [
        Assignment(each.key, base.name if each.value == "MODEL" else each.value, base.name)
        for each in parse_overrides([settings], base.name)
    ]
    return recipe_of([*assignments, *overrides])
