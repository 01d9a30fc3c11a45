"""What self-attention remembers of earlier batches, as in Transformer-XL (Dai et al., 2019).

A `past` lists which positions are real, (B, P), and then each layer's keys and values,
(B, H, P, 2, E). A state is the latest `slots` of those in one row for each sequence, so that rows
can be carried, saved and reordered. A row of zeros remembers nothing.
"""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    def __init__(self, slots: int, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.slots, self.shape = slots, [layers, heads, 2, width // heads]
        self.each = 1 + 2 * layers * width  # for one slot
        self.size = slots * self.each

    def recall(self, state: Tensor) -> list[Tensor]:
        slots = state.reshape(state.size(0), self.slots, self.each)
        past = [slots[:, :, 0] > 0]
        past.extend(slots[:, :, 1:].unflatten(2, self.shape).permute(2, 0, 3, 1, 4, 5).unbind(0))
        return past

    def keep(self, past: list[Tensor]) -> Tensor:
        """From what `recall` gave, followed by new positions and then any padding."""
        real, seen = past[0], torch.stack(past[1:]).detach().permute(1, 3, 0, 2, 4, 5).flatten(2)
        slots = torch.cat([real[:, :, None].float(), seen.float()], 2)
        new = real[:, self.slots :].sum(1, keepdim=True)
        latest = new + torch.arange(self.slots, device=real.device)
        return slots[torch.arange(real.size(0), device=real.device)[:, None], latest].flatten(1)
