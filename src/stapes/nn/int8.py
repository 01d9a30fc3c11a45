"""Linear layers in 8-bit integers (dynamic quantisation), for a CPU.

Each frame has its own scale and offset, where torch's own dynamic quantisation has one for the
whole batch. So an utterance's output does not depend on its batch, and an outlier in one frame
costs the others no precision.
"""

import torch
from torch import Tensor, nn

from stapes.errors import StapesError

INPUT_LEVELS = 255
# Without VNNI, a processor adds two products in 16 bits, and 2 × 255 × 64 is the most that fits.
WEIGHT_LEVELS = 64
SMALLEST_SCALE = 1e-12  # for a row that is constant


class Int8Linear(nn.Module):
    """Computes nearly what a linear layer with this weight (outputs, inputs) and bias does."""

    @torch.no_grad()
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.scales = (weight.abs().amax(1) / WEIGHT_LEVELS).clamp_min(SMALLEST_SCALE)
        integers = (weight / self.scales[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.row_sums = integers.sum(1) * self.scales
        self.bias = None if bias is None else bias.detach()

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        # A row is low + step × integers, so its product is low × row_sums + step × theirs.
        rows = inputs.flatten(0, -2).float()
        low = rows.amin(1, keepdim=True)
        step = ((rows.amax(1, keepdim=True) - low) / INPUT_LEVELS).clamp_min_(SMALLEST_SCALE)
        # The conversion truncates, so the half rounds.
        integers = (rows - (low - step / 2)).div_(step).to(torch.uint8)
        outputs = torch.ops.onednn.qlinear_pointwise(
            *(integers, 1.0, 0, self.packed, self.scales, self.zero_points, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        outputs.mul_(step).addcmul_(low, self.row_sums)
        if self.bias is not None:
            outputs += self.bias
        return outputs.unflatten(0, inputs.shape[:-1])


def require_int8(setting: str) -> None:
    """Raise StapesError, naming the setting that asks for int8, if this torch lacks oneDNN."""
    if not (torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qlinear_prepack")):
        raise StapesError(f"{setting} needs oneDNN, which this torch lacks. Set it to false.")


def quantise_linear_layers(network: nn.Module) -> None:
    """Replace each linear layer within a network by an `Int8Linear`.

    A convolution of kernel 1 counts as one, and must take its channels last too.

    Raises:
        StapesError: If this torch was built without oneDNN.
    """
    require_int8("decode.int8")
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear | nn.Conv1d) and layer.weight.shape[2:].numel() == 1:
            network.set_submodule(name, Int8Linear(layer.weight.flatten(1), layer.bias))
