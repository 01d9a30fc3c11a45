"""The language model. Token 0 stands before and after each sentence.

Shapes: B texts, U tokens, D width, V vocabulary size.
"""

from torch import Tensor, nn

from stapes.nn.dropout import Dropout
from stapes.nn.language.config import LanguageModelSettings, LstmNetworkSettings
from stapes.nn.language.networks import LstmNetwork, TransformerNetwork


class LanguageModel(nn.Module):
    def __init__(self, settings: LanguageModelSettings, vocabulary: int) -> None:
        super().__init__()
        network, self.backward = settings.network, settings.backward
        self.width = network.width
        self.embedding = nn.Embedding(vocabulary, self.width)
        nn.init.normal_(self.embedding.weight, std=self.width**-0.5)
        self.dropout = Dropout(network.dropout)
        self.network = (
            LstmNetwork(network)
            if isinstance(network, LstmNetworkSettings)
            else TransformerNetwork(network)
        )
        self.output = nn.Linear(self.width, vocabulary)
        if settings.tied:
            self.output.weight = self.embedding.weight

    def start(self, count: int) -> Tensor:
        return self.embedding.weight.new_zeros(count, self.network.state_size)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities (B, U, V) of what follows each token, and the state after them."""
        hidden, state = self.states(tokens, state)
        return self.output(hidden).float().log_softmax(2), state

    def states(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Likewise (B, U, D), before the output layer."""
        return self.network(self.dropout(self.embedding(tokens)), state)
