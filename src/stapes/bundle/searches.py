"""A bundle's decoding settings: the `decode` section that it carries, with a user's changes."""

from collections.abc import Mapping
from pathlib import Path

from stapes.config.assignments import Assignment
from stapes.errors import StapesError
from stapes.families.base import RecogniserFamily
from stapes.recipe import Recipe
from stapes.recipe.stored import changed_search
from stapes.search.config import STREAM_CHUNK, DecodingSettings, SearchSettings


def search_with(
    recipe: Recipe, decode: DecodingSettings | None, changes: Mapping[str, object]
) -> DecodingSettings:
    """Apply changes to a `decode` section, by default the recipe's, and check the result."""
    if decode is None:
        assignments = [
            Assignment((key,), str(value) if isinstance(value, Path) else value, "decode")
            for key, value in changes.items()
        ]
        return changed_search(recipe, assignments)
    decode = decode.changed(changes, "decode") if changes else decode
    recipe.with_search(decode).check_search()
    return decode


def stream_settings(recipe: Recipe, changes: Mapping[str, object]) -> SearchSettings:
    """Return an ASR model's settings for streaming. Raises StapesError if it cannot stream."""
    spec = recipe.spec
    assert isinstance(spec, RecogniserFamily)
    encoder = spec.model.encoder
    if reason := spec.why_not_streamable():
        raise StapesError(f"this model cannot stream: {reason}, and train it again; see u2pp.")
    chunk = spec.decode.chunk or (STREAM_CHUNK if encoder.attends else 0)
    decode = search_with(recipe, None, {"chunk": chunk, **changes})
    assert isinstance(decode, SearchSettings)
    if encoder.attends and not decode.chunk:
        raise StapesError(f"a stream attends in chunks. Give it a chunk such as {STREAM_CHUNK}.")
    if decode.nbest > 1 or decode.also:
        raise StapesError("a stream gives one text. Leave out nbest and also.")
    return decode
