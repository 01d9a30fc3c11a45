"""Optimizers, by their names in a recipe."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.training.optim.config import OptimizerSettings
from stapes.training.optim.layerwise import Lamb, NovoGrad
from stapes.training.optim.muon import Muon

Groups = list[dict[str, Any]]
Moments = dict[int, dict[str, object]]  # by a parameter's place in the groups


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
        rest, groups = self.parameters, partial(self._groups, decay_vectors=settings.decay_vectors)
        if settings.name == "muon":
            hidden = set(hidden_matrices).intersection(rest)
            matrices, rest = [p for p in rest if p in hidden], [p for p in rest if p not in hidden]
            if matrices:
                dtype = torch.bfloat16 if bfloat16 else torch.float32
                self.parts.append(Muon(groups(matrices), 0.0, 0.0, dtype=dtype))
            elif not hidden_matrices:
                raise StapesError(
                    "this model has no matrices for Muon. Use another train.optimizer.name."
                )
        if rest:
            self.parts.append(_build(groups(rest), settings))
        self.plain_sgd = torch.optim.SGD(groups(self.parameters), 0.0)

    def _groups(self, parameters: Sequence[nn.Parameter], decay_vectors: bool) -> Groups:
        alike = defaultdict(list)
        for parameter in parameters:
            decays = parameter.dim() > 1 or decay_vectors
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
        if not any(states):  # whatever optimizer saved them had taken no step
            states = [{} for _ in self.parts]
        for part, saved in zip(self.parts, states, strict=True):
            state = {int(index): moments for index, moments in saved.items()}
            if not self.settings.weight_decay:
                state = self._in_present_order(part, state)
            part.load_state_dict({**part.state_dict(), "state": state})

    def _in_present_order(self, part: torch.optim.Optimizer, state: Moments) -> Moments:
        """With no weight decay, a run may go on with another `decay_vectors`. All that it changes
        then is the groups, and so how the saved moments are numbered. Their shapes tell."""
        present = [weight for group in part.param_groups for weight in group["params"]]
        if all(
            moment.shape in ((), present[index].shape)
            for index, moments in state.items()
            for moment in moments.values()
            if isinstance(moment, Tensor)
        ):
            return state
        number = {weight: index for index, weight in enumerate(present)}
        weights = [weight for weight in self.parameters if weight in number]
        groups = self._groups(weights, not self.settings.decay_vectors)
        former = [weight for group in groups for weight in group["params"]]
        return {number[former[index]]: moments for index, moments in state.items()}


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
