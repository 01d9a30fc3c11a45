"""Compatibility with sherpa-onnx, which makes fixed assumptions about every model."""

import logging
from collections.abc import Mapping, Sequence
from fractions import Fraction

from stapes.audio.config import FeatureSettings
from stapes.errors import StapesError
from stapes.export.layout import TOKENS
from stapes.export.runtimes import Runner
from stapes.families.base import Family, RecogniserFamily
from stapes.search.config import STREAM_CHUNK
from stapes.text.spelling import is_bytes, spelling_of_byte, utf8_of
from stapes.text.tokenizer import Tokenizer
from stapes.text.vocabulary import SPACE, Vocabulary

log = logging.getLogger(__name__)

BLANK_ID = 0
SUBSAMPLING = 4
FRAME_SECONDS = Fraction(40, 1000)
CLOCK_ERROR = 0.005  # how much too fast or too slow a stream's timestamps may run
# In encoder frames: the chunk of a model with no attention, and what stands for "all earlier ones".
SHORT_CHUNK, LEFT_CONTEXT = 4, 128
# sherpa-onnx computes its own fbank. Only the sample rate and the number of bins can be chosen, and
# these settings must have their defaults.
FIXED_FEATURES = (
    *("type", "frame_ms", "hop_ms", "low_hz", "high_hz"),
    *("window", "preemphasis", "snip_edges", "scale"),
)
# A token in tokens.txt cannot hold a plain space, so this space of the same width replaces it.
OTHER_SPACE = "\N{FOUR-PER-EM SPACE}"


def why_not_sherpa_onnx(spec: RecogniserFamily, is_streaming: bool = False) -> str:
    """Return why sherpa-onnx would get this model's text or times wrong, or "" if it would not."""
    if is_streaming and (reason := _why_no_stream(spec)):
        return reason
    if spec.head == "transducer" and not (spec.has_stateless_predictor or is_streaming):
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


def _why_no_stream(spec: RecogniserFamily) -> str:
    if reason := spec.why_not_streamable():
        return reason
    if not spec.model.encoder.exports_streams:
        return "its encoder streams only in Stapes. Use another model.encoder.type"
    if spec.max_symbols > 1:
        return "the runtime emits one token at a frame. Set decode.max_symbols=1"
    if abs(chunk_stretch(spec) / frame_stretch(spec) - 1) > CLOCK_ERROR:
        multiple = frame_stretch(spec).limit_denominator(STREAM_CHUNK).denominator
        return f"a chunk must last a multiple of 40 ms. Make decode.chunk a multiple of {multiple}"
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
    """Say so if sherpa-onnx could not run an ONNX export.

    That is a warning for an offline export, which has other uses. For a stream it is a StapesError.
    """
    if not isinstance(spec, RecogniserFamily) or spec.input != "features":
        return
    for name in formats:
        if "streaming" in name and (reason := why_not_sherpa_onnx(spec, is_streaming=True)):
            raise StapesError(f"export.formats: {name} is impossible, since {reason}.")
    if {"onnx", "onnx_int8"} & {*formats} and (reason := why_not_sherpa_onnx(spec)):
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


def chunk_frames(spec: RecogniserFamily) -> tuple[int, int]:
    """Return the encoder frames in an exported chunk, and the earlier ones that it sees."""
    if not spec.model.encoder.attends:
        return SHORT_CHUNK, 0
    chunk, left_chunks = spec.decode.chunk or STREAM_CHUNK, spec.decode.left_chunks
    return chunk, chunk * (left_chunks if left_chunks >= 0 else -(-LEFT_CONTEXT // chunk))


def chunk_stretch(spec: RecogniserFamily) -> Fraction:
    """Return `frame_stretch`, rounded so that a stream's chunk makes whole frames."""
    chunk, _ = chunk_frames(spec)
    return Fraction(round(chunk * frame_stretch(spec)), chunk)


def _subsampling(spec: RecogniserFamily) -> int:
    return spec.model.fewest_frames(3) - spec.model.fewest_frames(2)


def runner_for(
    loader: str, graphs: Sequence[str], options: Mapping[str, str | bool | int]
) -> Runner:
    """How sherpa-onnx opens a folder with these graphs, by this loader and its other options."""
    files = {name if len(graphs) > 1 else "model": f"{name}.onnx" for name in graphs}
    options = {**files, "tokens": TOKENS, **options}
    return Runner(package="sherpa-onnx", loader=loader, options=options)


def token_table(
    spellings: Sequence[str], blank_id: int = BLANK_ID, blank: bytes = b"<blank>"
) -> bytes:
    """Return a `tokens.txt` with which sherpa-onnx gives the same words as `spellings` do.

    sherpa-onnx treats a token named `<unk>` as a blank, so ours is written between two
    `OTHER_SPACE`s. Their bytes also keep it from mistaking the table for byte-level BPE, which it
    does when the largest byte in the table is 0xC6.
    """
    symbols = list(map(_symbol, spellings))
    symbols[blank_id] = blank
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


def piece_table(tokenizer: Tokenizer) -> bytes:
    """Return a `bpe.vocab`, by whose scores sherpa-onnx cuts a hotword into tokens."""
    from sentencepiece import SentencePieceProcessor

    scores = {}  # without subwords, the fewest tokens are best
    if isinstance(tokenizer, Vocabulary) and tokenizer.piece_model:
        pieces = SentencePieceProcessor(model_proto=tokenizer.piece_model)
        scores = {pieces.id_to_piece(n): pieces.get_score(n) for n in range(len(pieces))}
    rows = zip(tokenizer.tokens, tokenizer.spellings, strict=True)
    return b"".join(
        b"%s\t%g\n" % (_symbol(spelling), scores.get(token, -1))
        for token, spelling in rows
        if spelling and not is_bytes(spelling)
    )


def _symbol(spelling: str) -> bytes:
    # sherpa-onnx reads SPACE only at the start of a token, and drops it before a tag like <unk>.
    is_tag = len(spelling) > 2 and spelling[0] == spelling[-1] == " "
    symbol = utf8_of(spelling)
    if symbol.startswith(b" ") and not is_tag:
        symbol = SPACE.encode() + symbol[1:]
    return symbol.replace(b" ", OTHER_SPACE.encode()) or OTHER_SPACE.encode()
