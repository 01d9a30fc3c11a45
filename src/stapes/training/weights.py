"""The weights that checkpoints store: all of a model's, or those that differ from its base model's.

A linear layer `NAME` with a LoRA adapter keeps `NAME.weight` as it was. Beside that it has
`NAME.lora_A` (rank, inputs), `NAME.lora_B` (outputs, rank) and the scalar `NAME.lora_scale`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from stapes.training.distributed.sharded_tensors import sharded_like

ADAPTER_PARTS = ("lora_A", "lora_B", "lora_scale")
PEFT_NAMES = {
    "base_layer.weight": "weight",
    "base_layer.bias": "bias",
    "lora_A.default.weight": "lora_A",
    "lora_B.default.weight": "lora_B",
}


@dataclass(frozen=True)
class Start:
    """Where a model's initial weights come from, by their names in its state dict.

    Attributes:
        published: Those that a published model supplies, and can supply again.
        warm: Those that `train.warm_start` loaded.
        branch: The checkpoint of `train.warm_start`, if more than its weights is to be carried.
    """

    published: frozenset[str] = frozenset()
    warm: frozenset[str] = frozenset()
    branch: Path | None = None

    @property
    def pretrained(self) -> frozenset[str]:
        """The weights that are not random."""
        return self.published | self.warm

    @property
    def reloadable(self) -> frozenset[str]:
        """The weights that need no storing unless they train."""
        return self.published - self.warm


class StoredWeights:
    """Takes the weights that are stored out of a model, and puts them back.

    Args:
        model: The model, in training mode, with everything thawed that will ever train.
        reloadable: The weights to leave out, unless they train.
    """

    def __init__(self, model: nn.Module, reloadable: Collection[str]) -> None:
        self.model, self.names = model, dict[str, str]()  # the model's name of each stored tensor
        weights = model.state_dict(keep_vars=True)
        renamed = {
            f"{layer}.{in_peft}": f"{layer}.{stored}"
            for layer in _adapted_layers(weights)
            for in_peft, stored in PEFT_NAMES.items()
        }
        for name, tensor in weights.items():
            stored_name = renamed.get(name, name)
            if stored_name not in reloadable or _trains(model, name, tensor):
                self.names[stored_name] = name

    def get(self, keep_vars: bool = False) -> dict[str, Tensor]:
        """The tensors, not copied, by their stored names. `keep_vars` is as in `state_dict`."""
        weights = self.model.state_dict(keep_vars=keep_vars)
        return {stored_name: weights[name] for stored_name, name in self.names.items()}

    def parameters(self) -> dict[str, Tensor]:
        """The stored tensors that are parameters. One that is tied has its first name only."""
        parameters = dict(self.model.named_parameters())
        return {
            stored: parameters[name] for stored, name in self.names.items() if name in parameters
        }

    def differences(self, weights: Mapping[str, Tensor]) -> list[str]:
        """The names that these weights lack or have in excess, or that have another shape there."""
        theirs, own = ({n: w.shape for n, w in each.items()} for each in (weights, self.get()))
        return sorted({name for name, _ in theirs.items() ^ own.items()})

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Copy what `get` returned into the model."""
        renamed = {
            self.names[stored_name]: sharded_like(weights[stored_name], present)
            for stored_name, present in self.get().items()
        }
        self.model.load_state_dict(renamed, strict=False)


def is_adapter(name: str) -> bool:
    """Whether the model's parameter of this name is one of an adapter's two matrices."""
    return name.endswith((".lora_A.default.weight", ".lora_B.default.weight"))


def _adapted_layers(weights: Mapping[str, Tensor]) -> list[str]:
    return [name.removesuffix(".lora_scale") for name in weights if name.endswith(".lora_scale")]


def _trains(model: nn.Module, name: str, tensor: Tensor) -> bool:
    if isinstance(tensor, nn.Parameter):
        return tensor.requires_grad
    return model.get_submodule(name.rpartition(".")[0]).training  # such as running statistics


def changed_names(weights: Mapping[str, Tensor]) -> list[str]:
    """The names of the model's tensors that stored weights replace, or change through adapters."""
    adapted = {
        f"{layer}.{part}": f"{layer}.weight"
        for layer in _adapted_layers(weights)
        for part in ADAPTER_PARTS
    }
    return list(dict.fromkeys(adapted.get(name, name) for name in weights))


def merged(name: str, weights: Mapping[str, Tensor], start: Mapping[str, Tensor]) -> Tensor:
    """One of the model's tensors, from `weights` or else `start`, with any adapter merged in."""
    tensor, layer = weights[name] if name in weights else start[name], name.removesuffix(".weight")
    if f"{layer}.lora_scale" not in weights:
        return tensor
    down, up, scale = (weights[f"{layer}.{part}"] for part in ADAPTER_PARTS)
    return tensor + scale * (up @ down)
