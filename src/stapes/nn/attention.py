"""Scaled dot-product attention, and the positions and masks that go with it.

Shapes: B utterances, H heads, Q queries, K keys, E a head's width.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Queries (B, H, Q, E) to (B, Q, H * E). The mask says what is seen, or is added to scores."""
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        # On a CPU, torch's fused attention is several times slower in bfloat16.
        if mask.is_floating_point():
            mask = mask.float()
        with torch.autocast("cpu", enabled=False):
            mixed = F.scaled_dot_product_attention(
                queries.float(), keys.float(), values.float(), mask
            )
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).flatten(2)


def angles(first: int, count: int, width: int, device: torch.device) -> Tensor:
    """(count, width / 2) for the positions from `first` (Vaswani et al., 2017)."""
    pairs = width // 2
    frequencies = 1e4 ** (-torch.arange(pairs, device=device) / pairs)
    return torch.arange(first, first + count, device=device)[:, None] * frequencies


def sinusoids(first: int, count: int, width: int, device: torch.device) -> Tensor:
    """(count, width), with each sine before its cosine."""
    turns = angles(first, count, width, device)
    return torch.stack([turns.sin(), turns.cos()], 2).flatten(1)


def rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions (Su et al., 2021)."""
    real, imaginary = vectors.chunk(2, dim=-1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


def visible_frames(valid: Tensor, chunk: int, left_chunks: int) -> Tensor:
    """(B, 1, 1 or Q, K) from the frames (B, K) that are not padding."""
    if chunk <= 0:
        return valid[:, None, None, :]
    chunks = torch.arange(valid.size(1), device=valid.device) // chunk
    behind = chunks[:, None] - chunks
    near = (behind >= 0) & (behind <= (left_chunks if left_chunks >= 0 else valid.size(1)))
    # Padding sees everything, since a query that sees nothing has no softmax.
    return (near & valid[:, None, None, :]) | ~valid[:, None, :, None]


def visible_tokens(real: Tensor, queries: int, reach: int = -1) -> Tensor:
    """(B, 1, Q, K): the last Q of the keys (B, K) each see the real ones up to themselves.

    With `reach`, they see no more than that many earlier ones.
    """
    places = torch.arange(real.size(1), device=real.device)
    behind = places[real.size(1) - queries :, None] - places
    return (behind >= 0) & (behind <= (reach if reach >= 0 else real.size(1))) & real[:, None, None]
