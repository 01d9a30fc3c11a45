"""The `bundle` stage: an averaged model and a search, in one movable folder."""

import logging
import os
from pathlib import Path

from stapes.io.bundle_index import verify_bundle
from stapes.io.layout import SEARCH_FILES
from stapes.recipe import Recipe
from stapes.recipe.bundling import copy_model, refuse_starting_point, writing_bundle
from stapes.recipe.named import check_search, refuse_own_output
from stapes.recipe.stored import load_stored, recipe_for_bundle
from stapes.stages import StrPath, explaining_os_errors
from stapes.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

ANOTHER_OUT = "Give --out another folder."


@explaining_os_errors()
def bundle(model: StrPath, out: StrPath, recipe: Recipe | None = None) -> None:
    """Copy a bundle, and give the copy a search, with its language model, vocoder or hotwords.

    The result is the one that `average` would write if it were given that search.

    Args:
        model: A bundle, such as the output of `average`.
        out: The folder for the new bundle. It is replaced as a whole, and may be `model` itself.
        recipe: Its `decode` section becomes the new bundle's search. By default it is `model`'s.

    Raises:
        StapesError: If `model` is damaged, if the search does not suit it, or if `out` holds other
            files or a model that this one depends on.
    """
    model, out = Path(model), Path(out)
    search = recipe_for_bundle(model, recipe).decode
    index, recipe = verify_bundle(model), load_stored(model).with_search(search)
    is_in_place = out.is_dir() and out.samefile(model)
    if not is_in_place:
        refuse_own_output("--model", model, [out], ANOTHER_OUT)
        refuse_starting_point(out, index.provenance)
    carried = os.path.realpath(model / SEARCH_FILES)
    for setting, path in check_search(recipe, Vocabulary.load(model)).items():
        if not (is_in_place and Path(os.path.realpath(path)).is_relative_to(carried)):
            refuse_own_output(setting, path, [out], ANOTHER_OUT)
    with writing_bundle(out, recipe, index.provenance, index.weights) as scratch:
        copy_model(model, scratch)
    log.info("Wrote the bundle %s", out)
