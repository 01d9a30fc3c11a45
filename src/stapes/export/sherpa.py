"""What sherpa-onnx assumes of a transducer, whatever its files say."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from stapes.audio.config import FeatureSettings
from stapes.text.spelling import byte_of, spelling_of_byte, utf8_of
from stapes.text.vocabulary import SPACE, SPECIALS

if TYPE_CHECKING:
    from stapes.pipeline.recipe import Recipe

log = logging.getLogger(__name__)

SUBSAMPLING = 4
FRAME_SECONDS = Fraction(40, 1000)
# It computes its own features. Only their rate and bins can be chosen; the rest are our defaults.
FIXED_FEATURES = (
    *("type", "frame_ms", "hop_ms", "low_hz", "high_hz"),
    *("window", "preemphasis", "snip_edges", "scale"),
)
# A token in its table can hold no plain space, so this one of the same width stands in.
OTHER_SPACE = "\N{FOUR-PER-EM SPACE}"


def why_not_sherpa_onnx(recipe: Recipe) -> str:
    """Why sherpa-onnx would not give this model's text and times; empty if it would."""
    if recipe.family != "transducer":
        return "it is no transducer"
    if recipe.model.predictor.type != "stateless":
        return "the runtime needs model.predictor.type=stateless"
    ours, theirs = recipe.features.model_dump(), FeatureSettings().model_dump()
    ours["high_hz"] = recipe.features.top_hz - recipe.features.sample_rate / 2  # however spelled
    if needed := [
        f"features.{name}={str(theirs[name]).lower()}"
        for name in FIXED_FEATURES
        if ours[name] != theirs[name]
    ]:
        return f"the runtime computes its own features, with {' '.join(needed)}"
    if _subsampling(recipe) < SUBSAMPLING:
        return (
            "the runtime has room for one frame in 40 ms, which needs model.encoder.subsampling "
            f"of {SUBSAMPLING} or more"
        )
    return ""


def tell_if_unsuited(recipe: Recipe, formats: Sequence[str]) -> None:
    """Whoever exports a transducer to ONNX may well mean it for sherpa-onnx."""
    to_onnx = recipe.family == "transducer" and any(name.startswith("onnx") for name in formats)
    if to_onnx and (reason := why_not_sherpa_onnx(recipe)):
        log.warning(
            "This model's ONNX export is for Stapes and onnxruntime, and does not load in "
            "sherpa-onnx: %s.",
            reason,
        )


def frame_stretch(recipe: Recipe) -> Fraction:
    """How many of the runtime's frames last as long as one of the model's; at least 1."""
    features = recipe.features
    seconds = Fraction(_subsampling(recipe) * features.hop_samples, features.sample_rate)
    return max(Fraction(1), seconds / FRAME_SECONDS)


def _subsampling(recipe: Recipe) -> int:
    return int(recipe.model.fewest_frames(3) - recipe.model.fewest_frames(2))


def token_table(spellings: Sequence[str]) -> bytes:
    """A `tokens.txt` from which the runtime joins the same words as `spellings` do.

    It takes a token named `<unk>` for a blank, so ours is written between two `OTHER_SPACE`s. Their
    bytes also keep it from taking the table for byte-level BPE, as it does when the largest byte in
    it is 0xC6.
    """
    symbols = [SPECIALS[0].encode(), *map(_symbol, spellings[1:])]
    # It knows bytes by name if all 256 are in order. Any others are written as the bytes they are.
    every_byte = [spelling_of_byte(byte) for byte in range(256)]
    if every_byte[0] in spellings:
        first = spellings.index(every_byte[0])
        if list(spellings[first : first + 256]) == every_byte:
            for byte, spelling in enumerate(every_byte):
                if byte == 0 or byte_of(spelling):
                    symbols[first + byte] = b"<0x%02X>" % byte
    return b"".join(b"%s %d\n" % (symbol, token) for token, symbol in enumerate(symbols))


def _symbol(spelling: str) -> bytes:
    if byte_of(spelling):
        return utf8_of(spelling)
    # It reads SPACE only at a token's start, and drops it before the bracket of a mark like <unk>.
    is_mark = len(spelling) > 2 and spelling[0] == spelling[-1] == " "
    if spelling.startswith(" ") and not is_mark:
        spelling = SPACE + spelling[1:]
    return (spelling.replace(" ", OTHER_SPACE) or OTHER_SPACE).encode()
