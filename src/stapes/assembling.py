"""Joining a model with its search or its vocoder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from stapes.assignments import Assignment
from stapes.blueprint import Blueprint
from stapes.config import build
from stapes.errors import StapesError
from stapes.families import family_config, load_family
from stapes.pipeline.stored import changed_search
from stapes.recognition.stream import Pacing, Stream
from stapes.search.config import BeamSettings, SearchSettings
from stapes.search.guide import Guide
from stapes.search.hotwords import Hotwords, load_hotwords
from stapes.synthesis.config import VocodingSettings
from stapes.synthesis.griffin_lim import GriffinLim
from stapes.text.vocabulary import Vocabulary

STREAM_CHUNK = 16


def checked(blueprint: Blueprint, decode: Any, changes: Mapping[str, Any]) -> Any:
    """A `decode` section, or else the search that the bundle carries, with the changes."""
    recipe = blueprint.recipe
    if decode is None:
        given = [
            Assignment((key,), str(value) if isinstance(value, Path) else value, "decode")
            for key, value in changes.items()
        ]
        return changed_search(recipe, given)
    decode = decode.changed(changes, "decode") if changes else decode
    family_config(recipe.family).check(recipe.model_copy(update={"decode": decode}))
    return decode


def assemble(blueprint: Blueprint, model: Any, decode: Any, helping: Any) -> Any:
    """`helping` is the language model or the vocoder that `decode` names, if it names one."""
    recipe, vocabulary = blueprint.recipe, blueprint.vocabulary
    if isinstance(decode, VocodingSettings):
        helper: Any = GriffinLim(recipe.features, decode.iterations, decode.seed)
        if helping:  # its features are this model's
            helper = load_family("waveglow").assemble(helping, recipe, vocabulary, decode, helper)
    else:
        helper = _guide(decode, vocabulary, helping)
    assembled = load_family(recipe.family).assemble(model, recipe, vocabulary, decode, helper)
    return assembled.to(next(model.parameters()).device).eval()


def _guide(decode: Any, vocabulary: Vocabulary, lm: Any) -> Guide:
    if not isinstance(decode, BeamSettings):
        return Guide.idle(len(vocabulary))
    hotwords = Hotwords([], len(vocabulary), 0)
    if isinstance(decode, SearchSettings):
        hotwords = load_hotwords(decode, vocabulary)
    fuses = decode.lm_use == "fusion"
    return Guide(hotwords, decode.length_bonus, lm if decode.lm else None, decode.lm_weight, fuses)


def stream_settings(blueprint: Blueprint, model: Any, changes: Mapping[str, Any]) -> Any:
    encoder = blueprint.recipe.model.encoder
    obstacle = encoder.obstacle_to_streaming()
    if model.cmvn.scope != "global" or model.cmvn.utterance_mean:
        obstacle = "its CMVN needs whole utterances. Set cmvn.scope=global and no utterance_mean"
    if obstacle:
        raise StapesError(f"this model cannot stream: {obstacle}, and train it again; see u2pp.")
    chunk = blueprint.recipe.decode.chunk or (STREAM_CHUNK if encoder.attends else 0)
    decode = checked(blueprint, None, {"chunk": chunk, **changes})
    if encoder.attends and not decode.chunk:
        raise StapesError(f"a stream attends in chunks. Give it a chunk such as {STREAM_CHUNK}.")
    if decode.nbest > 1 or decode.also:
        raise StapesError("a stream gives one text. Leave out nbest and also.")
    return decode


def open_stream(
    blueprint: Blueprint, recogniser: Any, decode: Any, given: Mapping[str, float]
) -> Stream:
    """`given` has the settings of its pacing."""
    family: Any = load_family(blueprint.recipe.family)
    pacing = build(Pacing, [Assignment((key,), own, "stream") for key, own in given.items()])
    follower = partial(family.build_follower, recogniser.model, decode)
    return Stream(recogniser, follower, blueprint.recipe.features, pacing)
