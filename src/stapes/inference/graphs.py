"""Cutting a recogniser into graphs that hold no search.

Shapes: B utterances, T frames, J joiner width, V vocabulary size.
"""

from fractions import Fraction
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from stapes.export.graphs import Graph
from stapes.nn.cmvn import standardise_each

ROWS, FRAMES = 3, 203  # of the examples: nothing that a model would treat specially
IMPOSSIBLE = -1e4  # a logit. It is finite, since a runtime subtracts scores from each other.

Count = TypeVar("Count", int, Tensor)


class Encoder(nn.Module):
    """From features before CMVN to the joiner's input, or else to CTC's log-probabilities."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.cmvn, self.splice, self.encoder = model.cmvn, model.splice, model.encoder
        self.head = (
            model.to_joiner if is_transducer(model) else nn.Sequential(model.ctc, nn.LogSoftmax(2))
        )

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.cmvn.scope == "speaker":  # all that is known of each speaker is this utterance
            features = standardise_each(features, lengths)
        hidden, lengths = self.encoder(*self.splice(self.cmvn(features, lengths), lengths))
        return self.head(hidden), lengths


class StretchedEncoder(Encoder):
    """Gives `stretch` times as many frames, for a runtime that tells the time by counting them.

    Each of the model's frames takes the nearest place. The places between hold fillers, which an
    added last channel marks with 1.
    """

    def __init__(self, model: Any, stretch: Fraction) -> None:
        super().__init__(model)
        self.places, self.frames = stretch.as_integer_ratio()

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T × stretch, J + 1), and the lengths."""
        encoded, lengths = super().forward(features, lengths)
        places = torch.arange(self._place_of(encoded.size(1)))
        # The last frame whose place is not later.
        latest = (2 * self.frames * places + self.frames - 1) // (2 * self.places)
        is_filler = (self._place_of(latest) != places).to(encoded.dtype)
        marks = is_filler[None, :, None].expand(encoded.size(0), -1, -1)
        return torch.cat([encoded.index_select(1, latest), marks], 2), self._place_of(lengths)

    def _place_of(self, frame: Count) -> Count:
        return (2 * self.places * frame + self.frames) // (2 * self.frames)


def without_fillers(stretched: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The model's own frames (B, T, J + 1) and their counts, from a `StretchedEncoder`'s."""
    places = (stretched[0, :, -1] == 0).nonzero()[:, 0]
    return stretched[:, places], torch.searchsorted(places, lengths)


class Decoder(nn.Module):
    def __init__(self, predictor: Any) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, tokens: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        tokens = tokens.clamp_min(0)  # sherpa-onnx has -1 before the start
        return (self.predictor(tokens),) if state is None else self.predictor.resume(tokens, state)


class Joiner(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers = nn.Sequential(model.activation, model.output)

    def forward(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor]:
        return (self.layers(encoded + predicted),)


class StretchedJoiner(Joiner):
    """Is certain of a blank at a filler, so that no search's tokens or scores change there."""

    def forward(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor]:
        """(B, J + 1) and (B, J) to logits (B, V)."""
        [logits] = super().forward(encoded[:, :-1], predicted)
        certain_blank = torch.where(torch.arange(logits.size(1)) == 0, 0.0, IMPOSSIBLE)
        return (torch.where(encoded[:, -1:] > 0, certain_blank, logits),)


def is_transducer(model: Any) -> bool:
    return hasattr(model, "predictor")


def predictor_sizes(model: Any) -> dict[str, int]:
    """The tokens that its decoder reads at once, and the size of the state that it carries."""
    predictor: Any = getattr(model, "predictor", None)
    state_size = predictor.lstm.state_size if hasattr(predictor, "lstm") else 0
    return {"context_size": getattr(predictor, "context", 1), "state_size": state_size}


def graphs_of(model: Any, stretch: Fraction) -> dict[str, Graph]:
    """By the names of their files. A transducer's encoder gives `stretch` frames for each."""
    heard = {
        "x": torch.randn(ROWS, FRAMES, len(model.cmvn.mean)),
        "x_lens": torch.full([ROWS], FRAMES),
    }
    if not is_transducer(model):
        return {"encoder": Graph(Encoder(model), heard, ("log_probs", "log_probs_lens"))}
    sizes, width = predictor_sizes(model), model.output.in_features
    read = {"y": torch.zeros(ROWS, sizes["context_size"], dtype=torch.long)}
    outputs = ["decoder_out"]
    if sizes["state_size"]:
        read["state"], outputs = torch.zeros(ROWS, sizes["state_size"]), [*outputs, "next_state"]
    encoder, joiner, channels = Encoder(model), Joiner(model), width
    if stretch > 1:
        encoder, joiner = StretchedEncoder(model, stretch), StretchedJoiner(model)
        channels += 1
    joined = {"encoder_out": torch.zeros(ROWS, channels), "decoder_out": torch.zeros(ROWS, width)}
    return {
        "encoder": Graph(encoder, heard, ("encoder_out", "encoder_out_lens")),
        "decoder": Graph(Decoder(model.predictor), read, outputs),
        "joiner": Graph(joiner, joined, ("logit",)),
    }


def sherpa_metadata(model: Any) -> dict[str, dict[str, object]]:
    """For each graph of a transducer. Without it, sherpa-onnx refuses to load them."""
    return {
        "encoder": {"model_type": "conformer"},  # its name for a transducer, whatever the encoder
        "decoder": {"vocab_size": model.output.out_features, **predictor_sizes(model)},
        "joiner": {"joiner_dim": model.output.in_features},
    }
