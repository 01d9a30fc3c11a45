"""Compatibility with sherpa-onnx, which makes fixed assumptions about every transducer."""

import logging
from collections.abc import Sequence
from fractions import Fraction

from stapes.audio.config import FeatureSettings
from stapes.families.base import Family, RecogniserFamily
from stapes.text.spelling import is_bytes, spelling_of_byte, utf8_of
from stapes.text.tokenizer import Tokenizer
from stapes.text.vocabulary import SPACE

log = logging.getLogger(__name__)

BLANK_ID = 0
SUBSAMPLING = 4
FRAME_SECONDS = Fraction(40, 1000)
# sherpa-onnx computes its own fbank. Only the sample rate and the number of bins can be chosen, and
# these settings must have their defaults.
FIXED_FEATURES = (
    *("type", "frame_ms", "hop_ms", "low_hz", "high_hz"),
    *("window", "preemphasis", "snip_edges", "scale"),
)
# A token in tokens.txt cannot hold a plain space, so this space of the same width replaces it.
OTHER_SPACE = "\N{FOUR-PER-EM SPACE}"


def why_not_sherpa_onnx(spec: RecogniserFamily) -> str:
    """Return why sherpa-onnx would get this model's text or times wrong, or "" if it would not."""
    if spec.head != "transducer":
        return "it is no transducer"
    if not spec.has_stateless_predictor:
        return "the runtime needs model.predictor.type=stateless"
    actual, required = spec.features.model_dump(), FeatureSettings().model_dump()
    # high_hz is either a frequency or an offset from Nyquist. Compare it as an offset.
    actual["high_hz"] = spec.features.top_hz - spec.features.sample_rate / 2
    if needed := [
        f"features.{name}={str(required[name]).lower()}"
        for name in FIXED_FEATURES
        if actual[name] != required[name]
    ]:
        return f"the runtime computes its own features, with {' '.join(needed)}"
    if _subsampling(spec) < SUBSAMPLING:
        return (
            "the runtime has room for one frame in 40 ms, which needs model.encoder.subsampling "
            f"of {SUBSAMPLING} or more"
        )
    return ""


def why_not_this_tokenizer(tokenizer: Tokenizer) -> str:
    """Return why sherpa-onnx would misread this tokenizer's ids, or "" if it would not."""
    if tokenizer.blank_id != BLANK_ID:
        return (
            f"the runtime takes token {BLANK_ID} for the blank, and this model's is "
            f"{tokenizer.blank_id}"
        )
    if "<unk>" in tokenizer.spellings:  # between spaces, it would get another name in the table
        return "the runtime drops a token that is spelled <unk> with no space on each side"
    return ""


def tell_if_unsuited(spec: Family, formats: Sequence[str]) -> None:
    """Warn if a transducer is to be exported to ONNX, and sherpa-onnx could not run it."""
    if not isinstance(spec, RecogniserFamily) or spec.head != "transducer":
        return
    to_onnx = any(name.startswith("onnx") for name in formats)
    if to_onnx and (reason := why_not_sherpa_onnx(spec)):
        warn_unsuited(reason)


def warn_unsuited(reason: str) -> None:
    """Tell the user that the ONNX export does not load in sherpa-onnx, and why."""
    log.warning(
        "This model's ONNX export is for Stapes and onnxruntime, and does not load in "
        "sherpa-onnx: %s.",
        reason,
    )


def frame_stretch(spec: RecogniserFamily) -> Fraction:
    """Return the encoder's frame shift as a multiple of sherpa-onnx's 40 ms, and at least 1."""
    features = spec.features
    seconds = Fraction(_subsampling(spec) * features.hop_samples, features.sample_rate)
    return max(Fraction(1), seconds / FRAME_SECONDS)


def _subsampling(spec: RecogniserFamily) -> int:
    return spec.model.fewest_frames(3) - spec.model.fewest_frames(2)


def token_table(spellings: Sequence[str]) -> bytes:
    """Return a `tokens.txt` with which sherpa-onnx gives the same words as `spellings` do.

    sherpa-onnx treats a token named `<unk>` as a blank, so ours is written between two
    `OTHER_SPACE`s. Their bytes also keep it from mistaking the table for byte-level BPE, which it
    does when the largest byte in the table is 0xC6.
    """
    symbols = list(map(_symbol, spellings))
    symbols[BLANK_ID] = b"<blank>"
    # sherpa-onnx reads byte fallback names such as <0x80> only if all 256 are there, in order.
    # Any other byte token is written as its raw bytes.
    every_byte = [spelling_of_byte(byte) for byte in range(256)]
    if every_byte[0] in spellings:
        first = spellings.index(every_byte[0])
        if list(spellings[first : first + 256]) == every_byte:
            for byte, spelling in enumerate(every_byte):
                if byte == 0 or is_bytes(spelling):
                    symbols[first + byte] = b"<0x%02X>" % byte
    return b"".join(b"%s %d\n" % (symbol, token) for token, symbol in enumerate(symbols))


def _symbol(spelling: str) -> bytes:
    # sherpa-onnx reads SPACE only at the start of a token, and drops it before a tag like <unk>.
    is_tag = len(spelling) > 2 and spelling[0] == spelling[-1] == " "
    symbol = utf8_of(spelling)
    if symbol.startswith(b" ") and not is_tag:
        symbol = SPACE.encode() + symbol[1:]
    return symbol.replace(b" ", OTHER_SPACE.encode()) or OTHER_SPACE.encode()
