"""Parakeet's graphs, in the forms that sherpa-onnx loads NeMo's. It computes their features.

Shapes: B utterances, M mel bins, F feature frames, T encoder frames, J joiner width, L LSTM layers.
"""

import torch
from torch import Tensor, nn

from stapes.export.graphs import Graph
from stapes.export.recogniser_graphs import FRAMES, ROWS
from stapes.families.parakeet.model import LstmPredictor, Parakeet
from stapes.nn.padding import valid_frames
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.parakeet import FastConformer


class Encoder(nn.Module):
    """From normalised features (B, M, F) and their lengths, through the encoder and a head."""

    def __init__(self, model: SpeechModel, head: nn.Module) -> None:
        super().__init__()
        assert isinstance(model.encoder, FastConformer)
        self.encoder, self.new_layers, self.head = model.encoder, model.new_layers, head

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoder, image = self.encoder, features.mT[:, None]
        for layer in encoder.subsampling.layers:
            if (
                isinstance(layer, nn.Conv2d) and layer.stride[0] > 1
            ):  # it must read zeros past the end
                image = image * valid_frames(lengths, image.size(2), image.device)[:, None, :, None]
                lengths = (lengths + 1) // 2
            image = layer(image)
        hidden = encoder.subsampling.linear(image.transpose(1, 2).flatten(2)) * encoder.input_scale
        valid = valid_frames(lengths, hidden.size(1), hidden.device)
        distances = encoder.distances(hidden)
        for layer in encoder.layers:
            hidden = layer(hidden, None, valid, distances)
        if self.new_layers is not None:
            hidden = self.new_layers(hidden, lengths)
        return self.head(hidden), lengths


class TransducerEncoder(Encoder):
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the joiner's input (B, J, T), and its lengths."""
        encoded, lengths = self.encode(features, lengths)
        return encoded.mT, lengths


class CtcEncoder(Encoder):
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor]:
        """Returns log-probabilities (B, T, tokens). The runtime works out their lengths."""
        return (self.encode(features, lengths)[0].log_softmax(2),)


class Decoder(nn.Module):
    """From tokens (B, 1) and the LSTM's two states (L, B, J) to (B, J, 1) and the next states."""

    def __init__(self, predictor: LstmPredictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(
        self, tokens: Tensor, lengths: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        output, state = self.predictor.lstm(self.predictor.embedding(tokens), (hidden, cell))
        return self.predictor.decoder_projector(output).mT, lengths.clone(), *state


class Joiner(nn.Module):
    """From two tensors (B, J, 1) to the logits (B, 1, 1, ·) of the tokens and any durations."""

    def __init__(self, model: Parakeet) -> None:
        super().__init__()
        self.layers = nn.Sequential(model.joint.activation, model.joint.head)

    def forward(self, encoded: Tensor, predicted: Tensor) -> tuple[Tensor]:
        return (self.layers((encoded + predicted).mT)[:, None],)


def bins_of(model: SpeechModel) -> int:
    """The mel bins of a model with Parakeet's encoder."""
    assert isinstance(model.encoder, FastConformer)
    return model.encoder.features.filters.size(1)


def _encoder_graph(model: SpeechModel, encoder: Encoder, outputs: list[str]) -> Graph:
    inputs = {
        "audio_signal": torch.randn(ROWS, bins_of(model), FRAMES),
        "length": torch.full([ROWS], FRAMES),
    }
    return Graph(encoder, inputs, outputs, [[0, 2], [0]])


def ctc_graphs(model: SpeechModel, head: nn.Module) -> dict[str, Graph]:
    """The one graph, `encoder`, of Parakeet's encoder under a CTC head."""
    return {"encoder": _encoder_graph(model, CtcEncoder(model, head), ["logprobs"])}


def transducer_graphs(model: Parakeet) -> dict[str, Graph]:
    """The `encoder`, the `decoder` and the `joiner` of a TDT or an RNN-T."""
    width, layers = model.decoder.width, model.decoder.lstm.num_layers
    step = {
        "targets": torch.zeros(ROWS, 1, dtype=torch.int32),
        "target_length": torch.ones(ROWS, dtype=torch.int32),
    }
    step |= {name: torch.zeros(layers, ROWS, width) for name in ("hidden", "cell")}
    stepped = ["outputs", "prednet_lengths", "next_hidden", "next_cell"]
    pair = {name: torch.zeros(ROWS, width, 1) for name in ("encoder_outputs", "decoder_outputs")}
    encoder = TransducerEncoder(model, model.encoder_projector)
    return {
        "encoder": _encoder_graph(model, encoder, ["outputs", "encoded_lengths"]),
        "decoder": Graph(Decoder(model.decoder), step, stepped, [[0], [0], [1], [1]]),
        "joiner": Graph(Joiner(model), pair, ["outputs"], [[0], [0]]),
    }


def metadata_of(model: SpeechModel, tokens: int) -> dict[str, dict[str, object]]:
    """What sherpa-onnx needs in each graph, for a vocabulary of this size with the blank."""
    assert isinstance(model.encoder, FastConformer)
    metadata: dict[str, object] = {
        "model_type": "EncDecCTCModelBPE",
        "vocab_size": tokens,
        "subsampling_factor": model.encoder.factor // model.encoder.features.hop,
        "normalize_type": "per_feature",
        "feat_dim": bins_of(model),
    }
    if isinstance(model, Parakeet):
        metadata |= {
            "model_type": "EncDecRNNTBPEModel",
            "vocab_size": tokens - 1,
            "pred_rnn_layers": model.decoder.lstm.num_layers,
            "pred_hidden": model.decoder.width,
            "url": model.published.model_type,  # the runtime looks for "tdt" in it
        }
    return {"encoder": metadata}
