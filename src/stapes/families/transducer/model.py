"""The transducer (RNN-T; Graves, 2012): an encoder, a prediction network and a joint network.

The code calls the last two the predictor and the joiner.

Shapes: B utterances, U labels, N states, S state size, J joiner width, V vocabulary size.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.transducer.config import (
    LossSettings,
    LstmPredictorSettings,
    ModelSettings,
    StatelessSettings,
)
from stapes.nn.cmvn import Cmvn
from stapes.nn.lstm import Lstm
from stapes.nn.sentences import prepend
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.heads import Predictor


class StatelessPredictor(Predictor):
    """The stateless prediction network (Ghodsi et al., 2020).

    It sums the embeddings of the last `context` tokens, with a separate table for each position.
    Its state is those tokens, oldest first, and starts as blanks.
    """

    offsets: Tensor  # (context,) the first row of each position's table in the embedding

    def __init__(
        self, vocab_size: int, settings: StatelessSettings, joiner: int, blank_id: int
    ) -> None:
        super().__init__()
        self.context, self.state_size, self.blank_id = settings.context, 0, blank_id
        self.embedding = nn.Embedding(self.context * vocab_size, joiner)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.register_buffer("offsets", torch.arange(self.context) * vocab_size, persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        """The predictions (..., J) of the states (..., context)."""
        return self.embedding(state + self.offsets).sum(-2)

    def start(self, count: int) -> Tensor:
        return self.offsets.new_full([count, self.context], self.blank_id)

    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        """The states (N, S) after the tokens (N,). A blank leaves its state as it was."""
        moved = torch.cat([state[:, 1:], token[:, None]], 1)
        return torch.where(token[:, None] != self.blank_id, moved, state)

    def along(self, targets: Tensor) -> Tensor:
        """The predictions (B, U + 1, J) before and after each of the labels (B, U)."""
        history = F.pad(targets, (self.context, 0), value=float(self.blank_id))
        return self.forward(history.unfold(1, self.context, 1))


class LstmPredictor(Predictor):
    """The LSTM prediction network of MLPerf's RNN-T.

    Its first input is a vector of zeros, so the blank needs no embedding. Its state is the latest
    prediction (J values), followed by the LSTM's hidden and cell states.
    """

    embedding_rows: Tensor  # (V,) each token's row of the embedding, which has none for the blank

    def __init__(
        self, vocab_size: int, settings: LstmPredictorSettings, joiner: int, blank_id: int
    ) -> None:
        super().__init__()
        width, self.joiner, self.blank_id = settings.width, joiner, blank_id
        ids = torch.arange(vocab_size)
        rows = torch.where(ids < blank_id, ids, ids - 1).clamp_min(0)
        self.register_buffer("embedding_rows", rows, persistent=False)
        self.embedding = nn.Embedding(vocab_size - 1, width)
        self.lstm = Lstm(width, width, settings.layers, settings.dropout, settings.initial_scale)
        self.to_joiner = nn.Linear(width, joiner)
        self.context, self.state_size = 1, self.lstm.state_size

    def forward(self, state: Tensor) -> Tensor:
        return state[..., : self.joiner]

    def start(self, count: int) -> Tensor:
        empty = self.embedding.weight.new_zeros(1, self.joiner + self.lstm.state_size)
        return self._step(empty, self.embedding_rows.new_full([1], self.blank_id)).repeat(count, 1)

    def advance(self, state: Tensor, token: Tensor) -> Tensor:
        emitting = (token != self.blank_id).nonzero()
        if emitting.numel() == 0:  # most frames are blanks, which cost nothing this way
            return state
        emitting = emitting[:, 0]
        return state.index_copy(0, emitting, self._step(state[emitting], token[emitting]))

    def along(self, targets: Tensor) -> Tensor:
        return self.to_joiner(self.lstm(self._embed(prepend(targets, self.blank_id))))

    def resume(self, tokens: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The predictions (N, J) after the tokens (N, 1), and the LSTM's next state."""
        output, memory = self.lstm.resume(self._embed(tokens), memory)
        return self.to_joiner(output[:, 0]), memory

    def _step(self, state: Tensor, token: Tensor) -> Tensor:
        return torch.cat(self.resume(token[:, None], state[:, self.joiner :]), 1).to(state.dtype)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(self.embedding_rows[tokens]) * (tokens != self.blank_id)[:, :, None]


class Transducer(SpeechModel):
    """An encoder, which `forward` runs, with the prediction and joint networks.

    Attributes:
        to_joiner: Projects the encoder's output to the joiner's width.
        predictor: The prediction network, whose output has that width too.
        output: The joiner's output layer.
        ctc: The auxiliary CTC head, if `loss.ctc_weight` is above 0.
        simple_acoustic: Projects the encoder's output to logits, for the simple loss of pruned
            RNN-T (Kuang et al., 2022). None with the exact loss.
        simple_language: Does the same for the prediction network's output.
    """

    def __init__(
        self,
        settings: ModelSettings,
        loss: LossSettings,
        cmvn: Cmvn,
        vocab_size: int,
        blank_id: int,
    ) -> None:
        super().__init__(settings, cmvn)
        width, predictor, self.blank_id = self.encoder.width, settings.predictor, blank_id
        self.to_joiner = nn.Linear(width, settings.joiner)
        self.predictor = (
            StatelessPredictor(vocab_size, predictor, settings.joiner, blank_id)
            if isinstance(predictor, StatelessSettings)
            else LstmPredictor(vocab_size, predictor, settings.joiner, blank_id)
        )
        self.activation = nn.ReLU() if settings.activation == "relu" else nn.Tanh()
        self.output = nn.Linear(settings.joiner, vocab_size)
        self.ctc = nn.Linear(width, vocab_size) if loss.ctc_weight else None
        if share := settings.initial_blank_share:
            for head in filter(None, (self.output, self.ctc)):
                head.bias.data[blank_id] = math.log((vocab_size - 1) * share / (1 - share))
        pruned = loss.type == "pruned"
        self.simple_acoustic = nn.Linear(width, vocab_size) if pruned else None
        self.simple_language = nn.Linear(settings.joiner, vocab_size) if pruned else None

    def join(self, encoded: Tensor, predicted: Tensor, blank_penalty: float = 0.0) -> Tensor:
        """The joint network: logits (..., V) from two (..., J) tensors that broadcast."""
        logits = self.output(self.activation(encoded + predicted))
        if blank_penalty > 0:
            logits.select(-1, self.blank_id).sub_(blank_penalty)
        return logits
