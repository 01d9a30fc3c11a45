"""Cutting a recogniser into graphs that hold no search."""

from typing import Any

import torch
from torch import Tensor, nn

from stapes.export.graphs import Graph
from stapes.nn.cmvn import standardise_each

ROWS, FRAMES = 3, 203  # of the examples: nothing that a model would treat specially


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


def is_transducer(model: Any) -> bool:
    return hasattr(model, "predictor")


def predictor_sizes(model: Any) -> dict[str, int]:
    """The tokens that its decoder reads at once, and the size of the state that it carries."""
    predictor: Any = getattr(model, "predictor", None)
    state_size = predictor.lstm.state_size if hasattr(predictor, "lstm") else 0
    return {"context_size": getattr(predictor, "context", 1), "state_size": state_size}


def graphs_of(model: Any, vocabulary: int) -> dict[str, Graph]:
    """Under the names, and with the metadata, that sherpa-onnx reads."""
    heard = {
        "x": torch.randn(ROWS, FRAMES, len(model.cmvn.mean)),
        "x_lens": torch.full([ROWS], FRAMES),
    }
    if not is_transducer(model):
        return {
            "encoder": Graph(
                Encoder(model), heard, ("log_probs", "log_probs_lens"), {"vocab_size": vocabulary}
            )
        }
    sizes, width = predictor_sizes(model), model.output.in_features
    read, outputs = (
        {"y": torch.zeros(ROWS, sizes["context_size"], dtype=torch.long)},
        ["decoder_out"],
    )
    if sizes["state_size"]:
        read["state"], outputs = torch.zeros(ROWS, sizes["state_size"]), [*outputs, "next_state"]
    joined = {name: torch.zeros(ROWS, width) for name in ("encoder_out", "decoder_out")}
    return {
        # sherpa-onnx knows a transducer by this type, whatever its encoder.
        "encoder": Graph(
            Encoder(model), heard, ("encoder_out", "encoder_out_lens"), {"model_type": "conformer"}
        ),
        "decoder": Graph(
            Decoder(model.predictor), read, outputs, {"vocab_size": vocabulary, **sizes}
        ),
        "joiner": Graph(Joiner(model), joined, ("logit",), {"joiner_dim": width}),
    }
