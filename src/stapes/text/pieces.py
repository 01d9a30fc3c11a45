"""SentencePiece model files: reading one safely, and editing one for a bundle or an export."""

from collections.abc import Sequence
from pathlib import Path

from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor

from stapes.errors import StapesError


def read_piece_model(path: Path, remedy: str) -> bytes:
    """Read a SentencePiece model's bytes.

    Raises:
        StapesError: The file is missing, truncated or damaged. The message ends with `remedy`.
    """
    if not path.is_file():
        raise StapesError(f"{path}: there is no such file. {remedy}")
    model = path.read_bytes()
    try:
        # A file that ends between two pieces still loads, but lacks the normaliser that follows.
        is_whole = bool(
            model
            and len(SentencePieceProcessor(model_proto=model))
            and SentencePieceNormalizer(model_proto=model).serialized_normalizer_spec()
        )
    except (RuntimeError, ValueError):
        is_whole = False
    if not is_whole:
        raise StapesError(f"{path}: not a SentencePiece model, or not a whole one. {remedy}")
    return model


def without_paths(model: bytes) -> bytes:
    """A copy of a model without the paths of the files that its trainer read and wrote."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(model)
    for spec, fields in (
        (proto.trainer_spec, ("input", "model_prefix", "seed_sentencepieces_file")),
        (proto.normalizer_spec, ("normalization_rule_tsv",)),
        (proto.denormalizer_spec, ("normalization_rule_tsv",)),
    ):
        for field, _ in spec.ListFields():
            if field.name in fields:
                spec.ClearField(field.name)
    return bytes(proto.SerializeToString())


def renumbered(model: bytes, tokens: Sequence[str]) -> bytes:
    """A copy of a model that segments text the same way, with the positions in `tokens` as its ids.

    A token that the model lacks is added as a control piece, which encoding never produces. The
    model's pieces that are not in `tokens` come last.
    """
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto, piece_type = ModelProto.FromString(model), ModelProto.SentencePiece
    unplaced = {piece.piece: piece for piece in ModelProto.FromString(model).pieces}
    del proto.pieces[:]
    for token in tokens:
        proto.pieces.append(unplaced.pop(token, piece_type(piece=token, type=piece_type.CONTROL)))
    proto.pieces.extend(unplaced.values())
    return bytes(proto.SerializeToString())
