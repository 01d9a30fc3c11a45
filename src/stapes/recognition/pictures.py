"""Plots of a decoder's attention."""

from collections.abc import Sequence

from torch import Tensor

from stapes.corpus.manifest import Utterance
from stapes.nn.decoders.decoder import Decoder, Source
from stapes.task import Picture
from stapes.text.vocabulary import Vocabulary


def attention_pictures(
    decoder: Decoder,
    source: Source,
    targets: Tensor,
    utterances: Sequence[Utterance],
    vocabulary: Vocabulary,
) -> dict[str, Picture]:
    """Where it looks when it is given the right tokens."""
    pictures = {}
    for row, weights in enumerate(decoder.alignment(targets, source)):
        labels = [*(vocabulary.tokens[token] for token in targets[row].tolist() if token), "(end)"]
        values = weights[: len(labels), source.valid[row]].double().round(decimals=3).tolist()
        pictures[f"attention {utterances[row].id}"] = Picture(
            values=values, rows=labels, columns="encoder position"
        )
    return pictures
