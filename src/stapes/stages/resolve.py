"""The `resolve` stage: decide the `auto` settings that depend on the corpus.

Those of the model and those that depend on the hardware are decided by `train`, and those of the
search by the family.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from stapes.corpus.manifest import read_split
from stapes.corpus.vocabularies import decide_auto
from stapes.errors import StapesError
from stapes.recipe import Recipe
from stapes.recipe.resolved import Resolved, holds_resolved
from stapes.recipe.sections import SECTIONS
from stapes.stages import StrPath, explaining_os_errors

log = logging.getLogger(__name__)

Decisions = Mapping[str, tuple[JsonValue, str]]  # by dotted key, a value and the reason for it


@explaining_os_errors()
def resolve(data: StrPath, out: StrPath, recipe: Recipe) -> Resolved:
    """Decide the `auto` settings that depend on the corpus, and log each with its reason.

    Those are the types and sizes of the vocabularies that are to be learnt.

    Args:
        data: The output of `prepare`.
        out: The JSON file to write.
        recipe: Its `vocab` section is used.

    Returns:
        The values and their reasons. There are none if no such setting is `auto`.

    Raises:
        StapesError: If the settings do not suit the corpus, or if `out` is a file of the user's.
    """
    data, out = Path(data), Path(out)
    recipe.refuse_idle(SECTIONS["resolve"])
    if out.is_file() and not holds_resolved(out):
        raise StapesError(f"{out}: was not written by resolve, and would be lost. Name a new file.")
    resolved = decide(data, recipe)
    resolved.save(out)
    if not resolved.values:
        log.info("No setting is left for the corpus to decide")
    return resolved


def decide(data: Path, recipe: Recipe) -> Resolved:
    """Make and log the decisions of `resolve` for the corpus in `data`, and write nothing."""
    decisions = _vocabularies(data, recipe)
    for key, (value, reason) in decisions.items():
        log.info("%s=auto comes to %s: %s", key, value, reason)
    return Resolved.of(decisions, data, recipe)


def _vocabularies(data: Path, recipe: Recipe) -> Decisions:
    if "vocab" not in recipe.spec.input_stages:
        return {}
    return decide_auto(read_split(data, "train"), recipe.vocab)
