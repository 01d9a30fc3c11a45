"""The part that Tacotron2 and the speech autoencoders share."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from stapes.nn.cmvn import Cmvn
from stapes.synthesis.decoder import FrameDecoder
from stapes.synthesis.voices import Voices


class FrameModel(nn.Module):
    if TYPE_CHECKING:  # TorchScript refuses a module as an annotation
        cmvn: Cmvn
        voices: Voices
        decoder: FrameDecoder
    # The longest input that it has trained on, in tokens or frames. Attention fails on longer ones.
    longest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("longest", torch.tensor(0))

    def _load_from_state_dict(self, *arguments: Any, **named: Any) -> None:
        """A warm start does not make it forget the length of its new corpus."""
        known = int(self.longest)
        super()._load_from_state_dict(*arguments, **named)
        self.longest.clamp_min_(known)
