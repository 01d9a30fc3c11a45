"""Parakeet's transducer: a FastConformer, an LSTM prediction network and a joint network.

Parameters have the names that transformers gives them.

Shapes: B utterances, U labels, N states, S state size, J joiner width.
"""

from typing import Literal

import torch
from pydantic import BaseModel, field_validator
from torch import Tensor, nn

from stapes.families.parakeet.config import ModelSettings
from stapes.nn.cmvn import Cmvn
from stapes.nn.layers import Dropout
from stapes.nn.sentences import prepend
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.linear import Linear
from stapes.pretrained.weights import skipping_initialisation
from stapes.recognition.heads import DurationHead, Predictor


class TransducerConfig(BaseModel):
    """Of config.json. The defaults are transformers'."""

    model_type: Literal["parakeet_rnnt", "parakeet_tdt"]
    vocab_size: int
    blank_token_id: int
    decoder_hidden_size: int = 640
    num_decoder_layers: int = 2
    hidden_act: Literal["relu", "tanh"] = "relu"
    max_symbols_per_step: int = 10
    durations: list[int] = [0, 1, 2, 3, 4]

    @field_validator("durations")
    @classmethod
    def _check_durations(cls, durations: list[int]) -> list[int]:
        if durations != list(range(max(len(durations), 2))):
            raise ValueError("they must be 0, 1, 2 and so on")
        return durations


class LstmPredictor(Predictor):
    """NeMo's prediction network, whose first input is the blank.

    Its state is the latest prediction, and then each layer's hidden and cell state: J values each.
    """

    def __init__(self, config: TransducerConfig, dropout: float) -> None:
        super().__init__()
        self.width, self.blank_id = config.decoder_hidden_size, config.blank_token_id
        self.embedding = nn.Embedding(config.vocab_size, self.width)
        self.lstm = nn.LSTM(self.width, self.width, config.num_decoder_layers, batch_first=True)
        self.dropout = Dropout(dropout)
        self.decoder_projector = Linear(self.width, self.width)
        self.context, self.state_size = 1, 2 * config.num_decoder_layers * self.width

    def forward(self, state: Tensor) -> Tensor:
        return state[..., : self.width]

    def start(self, count: int) -> Tensor:
        empty = self.embedding.weight.new_zeros(1, self.width + self.state_size)
        blank = torch.tensor([self.blank_id], device=empty.device)
        return self._step(empty, blank).repeat(count, 1)

    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        emitting = (token != self.blank_id).nonzero()[:, 0]
        if not len(emitting):
            return state
        return state.index_copy(0, emitting, self._step(state[emitting], token[emitting]))

    def along(self, targets: Tensor) -> Tensor:
        with torch.autocast(targets.device.type, enabled=False):  # for the reasons in `nn.lstm`
            outputs, _ = self.lstm(self.embedding(prepend(targets, self.blank_id)))
        return self.decoder_projector(self.dropout(outputs))

    def _step(self, state: Tensor, token: Tensor) -> Tensor:
        """One cell at a time, since on a CPU `nn.LSTM` would reorder its weights in every call."""
        before, after = state.split(self.width, 1)[1:], list[Tensor]()
        with torch.autocast(token.device.type, enabled=False):
            output = self.embedding(token)
            for layer, weights in enumerate(self.lstm.all_weights):
                output, cell = torch.lstm_cell(output, before[2 * layer : 2 * layer + 2], *weights)
                after += output, cell
            return torch.cat([self.decoder_projector(output), *after], 1)


class Joint(nn.Module):
    """The joiner's activation and output layer, which gives the tokens and then any durations."""

    def __init__(self, config: TransducerConfig, durations: int) -> None:
        super().__init__()
        self.activation = nn.ReLU() if config.hidden_act == "relu" else nn.Tanh()
        self.head = Linear(config.decoder_hidden_size, config.vocab_size + durations)


class Parakeet(SpeechModel):
    """An encoder, which `forward` runs, with the prediction and joint networks.

    No weight is initialised, since all are then loaded.

    Attributes:
        durations: The number of durations. 0 for an RNN-T.
        encoder_projector: Projects the encoder's output to the joiner's width.
        decoder: The prediction network, whose output has that width too.
    """

    def __init__(self, settings: ModelSettings, config: TransducerConfig, cmvn: Cmvn) -> None:
        super().__init__(settings, cmvn)
        self.published = config
        self.durations = len(config.durations) if config.model_type == "parakeet_tdt" else 0
        with skipping_initialisation():
            self.encoder_projector = Linear(self.encoder.width, config.decoder_hidden_size)
            self.decoder = LstmPredictor(config, settings.predictor_dropout)
            self.joint = Joint(config, self.durations)

    @property
    def head(self) -> DurationHead:
        """All that follows the encoder, as the searches and forced alignment take it."""
        layers = self.encoder_projector, self.decoder, self.joint.activation, self.joint.head
        return DurationHead(*layers, self.durations, self.published.max_symbols_per_step)
