"""Plots of a decoder's attention."""

from collections.abc import Sequence

from torch import Tensor

from stapes.corpus.manifest import Utterance
from stapes.nn.decoders.decoder import Decoder, Source
from stapes.task import Picture
from stapes.text.tokenizer import Tokenizer


def attention_pictures(
    decoder: Decoder,
    source: Source,
    targets: Tensor,
    utterances: Sequence[Utterance],
    tokenizer: Tokenizer,
) -> dict[str, Picture]:
    """Plot each utterance's attention weights, in teacher forcing on `targets` (B, U)."""
    pictures = {}
    for row, weights in enumerate(decoder.alignment(targets, source)):
        tokens = [token for token in targets[row].tolist() if token != tokenizer.pad_id]
        labels = [*(tokenizer.tokens[token] for token in tokens), "(end)"]
        values = weights[: len(labels), source.valid[row]].double().round(decimals=3).tolist()
        pictures[f"attention {utterances[row].id}"] = Picture(
            values=values, rows=labels, columns="encoder position"
        )
    return pictures
