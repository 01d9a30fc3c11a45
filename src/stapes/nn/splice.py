"""Stacking, splicing and skipping frames."""

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.config import SpliceSettings
from stapes.nn.padding import valid_frames


class Splice(nn.Module):
    """Joins each frame with its neighbours, and keeps one frame in `every`."""

    def __init__(self, settings: SpliceSettings) -> None:
        super().__init__()
        self.before, self.after, self.every = settings.before, settings.after, settings.every

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, F) to (B, ceil(T / every), width * F) and its lengths. Both pad with zeros."""
        if self.before == 0 and self.after == 0 and self.every == 1:
            return features, lengths
        padded = F.pad(features, (0, 0, self.before, self.after))
        spliced = padded.unfold(1, self.before + 1 + self.after, self.every).mT.flatten(2)
        lengths = (lengths + self.every - 1) // self.every
        valid = valid_frames(lengths, spliced.size(1), spliced.device)
        return spliced * valid[:, :, None].to(spliced), lengths
