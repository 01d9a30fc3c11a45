"""Attention: positional encodings, masks, self-attention with a cache, and its memory.

Shapes: B sequences, H heads, Q queries, K keys, P cached positions, D width, E a head's width.
"""

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional as F

from stapes.nn import flash
from stapes.nn.layers import Dropout


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Scaled dot-product attention, with the heads concatenated.

    Args:
        queries: (B, H, Q, E).
        keys: (B, H, K, E).
        values: (B, H, K, E).
        mask: Broadcasts to (B, H, Q, K). A boolean mask is true where a query may attend; a float
            mask is added to the scores.

    Returns:
        (B, Q, H * E).
    """
    if not is_scripting() and queries.is_cpu and queries.dtype == torch.bfloat16:
        # On a CPU, torch's fused attention is several times slower in bfloat16.
        if mask.is_floating_point():
            mask = mask.float()
        with torch.autocast("cpu", enabled=False):
            context = F.scaled_dot_product_attention(
                queries.float(), keys.float(), values.float(), mask
            )
    else:
        context = F.scaled_dot_product_attention(queries, keys, values, mask)
    return context.transpose(1, 2).flatten(2)


def self_attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """`attend` within one sequence, whose padding is at its end. A GPU may then need no mask."""
    if not is_scripting() and flash.applies(queries, keys, mask):
        context = flash.attend_within_lengths(queries, keys, values, mask[:, 0, 0])
        return context.transpose(1, 2).flatten(2)
    return attend(queries, keys, values, mask)


def angles(first: int, count: int, width: int, device: torch.device) -> Tensor:
    """The angles (count, width / 2) of the positional encodings, from position `first` on.

    In an exported stream, `first` is a tensor (B, 1), and the angles are (B, count, width / 2).
    """
    pairs = width // 2
    frequencies = 1e4 ** (-torch.arange(pairs, device=device) / pairs)
    return (torch.arange(count, device=device) + first).unsqueeze(-1) * frequencies


def sinusoids(first: int, count: int, width: int, device: torch.device) -> Tensor:
    """Sinusoidal positional encodings (count, width), from position `first` on.

    Sines and cosines alternate, as in Vaswani et al., 2017.
    """
    phases = angles(first, count, width, device)
    return torch.stack([phases.sin(), phases.cos()], -1).flatten(-2)


def rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply rotary position embeddings (RoPE; Su et al., 2021) to (..., positions, E)."""
    real, imaginary = vectors.chunk(2, dim=-1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


def visible_frames(valid: Tensor, chunk: int, left_chunks: int) -> Tensor:
    """An encoder's attention mask, true where a query may attend to a key.

    Args:
        valid: (B, K), true for the frames that are not padding.
        chunk: The chunk size in frames; 0 for full context.
        left_chunks: Earlier chunks that a frame sees besides its own; -1 for all.

    Returns:
        (B, 1, Q, K), or (B, 1, 1, K) with full context.
    """
    if chunk <= 0:
        return valid[:, None, None, :]
    chunks = torch.arange(valid.size(1), device=valid.device) // chunk
    chunks_behind = chunks[:, None] - chunks
    in_context = (chunks_behind >= 0) & (
        chunks_behind <= (left_chunks if left_chunks >= 0 else valid.size(1))
    )
    # Padded queries attend to everything, since a softmax over no keys is undefined.
    return (in_context & valid[:, None, None, :]) | ~valid[:, None, :, None]


def visible_tokens(valid: Tensor, queries: int, left_context: int = -1) -> Tensor:
    """A causal attention mask (B, 1, Q, K), true where a query may attend to a key.

    Args:
        valid: (B, K), true for the keys that are not padding.
        queries: Q. The queries are the last Q positions of the keys.
        left_context: The most earlier positions that a query sees; -1 for all.
    """
    positions = torch.arange(valid.size(1), device=valid.device)
    distance = positions[valid.size(1) - queries :, None] - positions
    return (
        (distance >= 0)
        & (distance <= (left_context if left_context >= 0 else valid.size(1)))
        & valid[:, None, None]
    )


class PlainScores(nn.Module):
    """Attention with no positional term, for inputs that had positional encodings added."""

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, first_key: int
    ) -> Tensor:
        return self_attend(queries, keys, values, visible)


class RotaryScores(nn.Module):
    """Attention with rotary position embeddings (RoPE)."""

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, first_key: int
    ) -> Tensor:
        # Only distances matter, so counting from 0 keeps a long stream's angles precise.
        phases = angles(0, keys.size(2), keys.size(3), keys.device)
        cos, sin = phases.cos().to(keys.dtype), phases.sin().to(keys.dtype)
        first_query = keys.size(2) - queries.size(2)
        return self_attend(
            rotate(queries, cos[first_query:], sin[first_query:]),
            rotate(keys, cos, sin),
            values,
            visible,
        )


class WenetScores(nn.Module):
    """WeNet's relative positional attention: Transformer-XL's, without the relative shift.

    A score is ((q + u)·k + (q + v)·Wp) / √E, where p is the sinusoid of the key's position.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width = width
        self.project = nn.Linear(width, width, bias=False)
        biases = [nn.init.xavier_uniform_(torch.empty(heads, width // heads)) for _ in "uv"]
        self.u, self.v = (nn.Parameter(bias.flatten()) for bias in biases)

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, first_key: int
    ) -> Tensor:
        _, heads, count, head_width = keys.shape
        positions = self.project(sinusoids(first_key, count, self.width, keys.device))
        u, v = (
            self.u.view(heads, 1, head_width).to(keys.dtype),
            self.v.view(heads, 1, head_width).to(keys.dtype),
        )
        position_scores = (
            (queries + v)
            @ positions.unflatten(-1, (heads, head_width)).movedim(-3, -1)
            * head_width**-0.5
        )
        return attend(
            queries + u, keys, values, position_scores.masked_fill(~visible, float("-inf"))
        )


class SelfAttention(nn.Module):
    """Pre-norm multi-head self-attention. The caller adds the residual connection.

    `positions` is `rotary`, `wenet`, or `sinusoid` for inputs that already hold their positions.
    """

    def __init__(self, width: int, heads: int, dropout: float, positions: str = "rotary") -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.scores: nn.Module = RotaryScores() if positions == "rotary" else PlainScores()
        if positions == "wenet":
            self.scores = WenetScores(width, heads)
        self.merge = nn.Linear(width, width)
        self.dropout = Dropout(dropout)

    def forward(
        self, hidden: Tensor, visible: Tensor, offset: int, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Attend to the cached positions and the new ones.

        Args:
            hidden: The new positions, (B, Q, D).
            visible: A boolean mask that broadcasts to (B, H, Q, P + Q).
            offset: The absolute position of the first query.
            past: The cached keys and values, (B, H, P, 2, E), or None.

        Returns:
            The output (B, Q, D), and the cache with the new positions, (B, H, P + Q, 2, E).
        """
        projected = self.project(self.norm(hidden)).unflatten(2, (3, self.heads, -1))
        queries, keys_values = projected.permute(0, 3, 1, 2, 4).split([1, 2], 3)
        if past is not None:
            keys_values, offset = (
                torch.cat([past.to(keys_values.dtype), keys_values], 2),
                offset - past.size(2),
            )
        keys, values = keys_values.unbind(3)
        context = self.scores(queries.squeeze(3), keys, values, visible, offset)
        return self.dropout(self.merge(context)), keys_values

    @torch.jit.unused
    def weights(self, hidden: Tensor, visible: Tensor) -> Tensor:
        """The attention weights (B, H, Q, Q) for `hidden` (B, Q, D), without a cache."""
        projected = self.project(self.norm(hidden)).unflatten(2, (3, self.heads, -1))
        queries, keys, _ = projected.permute(2, 0, 3, 1, 4).unbind(0)
        # With each position's value as a row of the identity, the output is the weights.
        identity = torch.eye(hidden.size(1), device=hidden.device).expand(*keys.shape[:2], -1, -1)
        by_query = self.scores(queries, keys, identity, visible, 0).unflatten(2, (self.heads, -1))
        return by_query.transpose(1, 2)


class Memory(nn.Module):
    """Transformer-XL's memory (Dai et al., 2019): the keys and values of the latest positions.

    It converts between two forms. A `past` is a list: a mask (B, P) of the positions that are not
    padding, then each layer's keys and values (B, H, P, 2, E). A state packs the latest `slots`
    positions into (B, size), so that rows can be carried, saved and reordered. A row of zeros is an
    empty memory.
    """

    def __init__(self, slots: int, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.slots, self.shape = slots, [layers, heads, 2, width // heads]
        self.slot_size = 1 + 2 * layers * width  # a validity flag, then all keys and values
        self.size = slots * self.slot_size

    def recall(self, state: Tensor) -> list[Tensor]:
        """Unpack a state (B, size) into a `past` of `slots` positions."""
        slots = state.reshape(state.size(0), self.slots, self.slot_size)
        past = [slots[:, :, 0] > 0]
        past.extend(slots[:, :, 1:].unflatten(2, self.shape).permute(2, 0, 3, 1, 4, 5).unbind(0))
        return past

    def keep(self, past: list[Tensor]) -> Tensor:
        """Pack the latest `slots` positions of a `past` into a state (B, size), detached.

        The `past` must hold what `recall` returned, then the new positions, then any padding.
        """
        valid, keys_values = (
            past[0],
            torch.stack(past[1:]).detach().permute(1, 3, 0, 2, 4, 5).flatten(2),
        )
        slots = torch.cat([valid[:, :, None].float(), keys_values.float()], 2)
        new_positions = valid[:, self.slots :].sum(1, keepdim=True)
        latest = new_positions + torch.arange(self.slots, device=valid.device)
        return slots[torch.arange(valid.size(0), device=valid.device)[:, None], latest].flatten(1)
