"""Optimizers, by their names in a recipe."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from stapes.errors import StapesError
from stapes.training.optim.config import OptimizerSettings
from stapes.training.optim.layerwise import Lamb, NovoGrad
from stapes.training.optim.muon import Muon

Groups = list[dict[str, Any]]


class Optimizer:
    """One or more torch optimizers that step together over one set of parameters."""

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        settings: OptimizerSettings,
        lr_factors: Mapping[nn.Parameter, float],
        hidden_matrices: Collection[nn.Parameter] = (),
        bfloat16: bool = False,
    ) -> None:
        self.parameters, self.settings, self.lr_factors = list(parameters), settings, lr_factors
        self.parts: list[torch.optim.Optimizer] = []
        rest = self.parameters
        if settings.name == "muon":
            hidden = set(hidden_matrices).intersection(rest)
            matrices, rest = [p for p in rest if p in hidden], [p for p in rest if p not in hidden]
            if matrices:
                dtype = torch.bfloat16 if bfloat16 else torch.float32
                self.parts.append(Muon(self._groups(matrices), 0.0, 0.0, dtype=dtype))
            elif not hidden_matrices:
                raise StapesError(
                    "this model has no matrices for Muon. Use another train.optimizer.name."
                )
        if rest:
            self.parts.append(_build(self._groups(rest), settings))
        self.plain_sgd = torch.optim.SGD(self._groups(self.parameters), 0.0)

    def _groups(self, parameters: Sequence[nn.Parameter]) -> Groups:
        alike = defaultdict(list)
        for parameter in parameters:
            decays = parameter.dim() > 1 or self.settings.decay_vectors
            alike[self.lr_factors.get(parameter, 1), decays].append(parameter)
        return [
            {"params": group, "factor": factor, "weight_decay": decays * self.settings.weight_decay}
            for (factor, decays), group in alike.items()
        ]

    def step(self, lr: float, plain_sgd: bool = False) -> None:
        for part in [self.plain_sgd] if plain_sgd else self.parts:
            for group in part.param_groups:
                group["lr"] = lr * group["factor"]
            part.step()

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> list[dict[str, Any]]:
        """The moments alone; the settings come from the recipe."""
        return [{str(i): state for i, state in p.state_dict()["state"].items()} for p in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, saved in zip(self.parts, states, strict=True):
            state = {int(index): moments for index, moments in saved.items()}
            part.load_state_dict({**part.state_dict(), "state": state})


def _build(groups: Groups, settings: OptimizerSettings) -> torch.optim.Optimizer:
    betas, eps = settings.betas, settings.eps
    match settings.name:
        case "adamw" | "muon":
            return torch.optim.AdamW(groups, 0.0, betas, eps, fused=True)
        case "adam":
            return torch.optim.Adam(groups, 0.0, betas, eps, fused=True)
        case "sgd":
            return torch.optim.SGD(groups, 0.0, settings.momentum)
        case "adadelta":
            return torch.optim.Adadelta(groups, 0.0, settings.momentum, eps)
        case "novograd":
            return NovoGrad(groups, betas, eps, settings.gradient_averaging)
        case "lamb" | "lamb_capped":
            return Lamb(groups, betas, eps, capped=settings.name == "lamb_capped")
