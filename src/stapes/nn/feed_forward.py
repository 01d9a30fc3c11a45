"""The feed-forward module of a Transformer or a Conformer."""

from torch import Tensor, nn

from stapes.nn.dropout import Dropout


class FeedForward(nn.Module):
    """A residual branch: it normalises its input, and its output is to be added to that."""

    def __init__(self, width: int, inner: int, activation: nn.Module, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, inner)
        self.activation = activation
        self.contract = nn.Linear(inner, width)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.dropout(self.contract(self.activation(self.expand(self.norm(hidden)))))
