"""Low-rank adaptation (LoRA) through peft. Import this module only if a run asks for it."""

from collections import Counter
from collections.abc import Collection, Sequence
from copy import copy

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.training.config import LoraSettings
from stapes.training.modules import parameters_in, select

ADAPTER = "default"


class _AdaptedLinear(Linear):
    """peft's layer, but its `weight` includes the adapter.

    Some code, such as a fused loss, reads a layer's weight instead of calling the layer.
    """

    @property
    def weight(self) -> Tensor:
        return self.get_base_layer().get_parameter("weight") + self.get_delta_weight(ADAPTER)


def add_adapters(
    model: nn.Module,
    settings: LoraSettings,
    default_modules: Sequence[str],
    pretrained: Collection[str],
    seed: int,
) -> list[nn.Module]:
    """Freeze a model's pretrained weights, and give adapters to some of its linear layers.

    Weights that are not pretrained, such as a new head's, go on training in full. A layer that is
    frozen, or that shares its weight with another, gets no adapter.

    Args:
        model: The model, which is changed in place.
        settings: The recipe's `train.lora`.
        default_modules: The patterns to use if `settings.modules` has none.
        pretrained: The names of its pretrained tensors.
        seed: Draws the adapters' initial weights, so that every rank and every job has the same.

    Returns:
        The modules with pretrained running statistics. They must stay in evaluation mode.

    Raises:
        StapesError: If no layer could get an adapter.
    """
    if not pretrained:
        raise StapesError(
            "train.lora: this model has no trained weights to adapt. Start from a published model, "
            "or set train.warm_start.path."
        )
    in_full = parameters_in(model, settings.in_full, "train.lora.in_full")
    adapted = {n for n, p in model.named_parameters() if n in pretrained and p not in in_full}
    layers = _chosen_layers(model, settings.modules or default_modules, adapted)
    for name, parameter in model.named_parameters():
        if name in adapted:
            parameter.requires_grad_(False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        _adapt_in_place(layers, settings)
    return [
        module for name, module in model.named_modules() if f"{name}.running_mean" in pretrained
    ]


def _chosen_layers(
    model: nn.Module, patterns: Sequence[str], pretrained: Collection[str]
) -> list[nn.Linear]:
    modules = dict(model.named_modules())
    uses = Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))
    adaptable = {
        name: layer
        for name, layer in modules.items()
        if isinstance(layer, nn.Linear)
        and f"{name}.weight" in pretrained
        and layer.weight.requires_grad
        and uses[model.get_parameter(f"{name}.weight")] == 1
    }
    chosen = select(modules, patterns, "train.lora.modules")
    if not (layers := [layer for name, layer in adaptable.items() if name in chosen]):
        raise StapesError(
            f"train.lora.modules: no linear layer in {', '.join(patterns)} is pretrained, unfrozen "
            "and untied. Name other modules, or freeze fewer."
        )
    return layers


def _adapt_in_place(layers: Sequence[nn.Linear], settings: LoraSettings) -> None:
    """Turn each layer into an adapted one, so that a search or a loss that holds it sees that too.

    peft would replace it only in its parent. So peft adapts copies, which share the weights.
    """
    copies = nn.ModuleDict({f"layer{index}": copy(layer) for index, layer in enumerate(layers)})
    alpha = settings.alpha or 2 * settings.rank
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=alpha,
        lora_dropout=settings.dropout,
        target_modules=list(copies),
    )
    inject_adapter_in_model(config, copies, ADAPTER)
    for layer, adapted in zip(layers, copies.values(), strict=True):
        device = layer.weight.device
        adapted.register_buffer("lora_scale", torch.tensor(alpha / settings.rank, device=device))
        vars(layer).clear()
        vars(layer).update(vars(adapted))
        layer.__class__ = _AdaptedLinear  # type: ignore[assignment]
