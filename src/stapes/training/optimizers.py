"""Optimizers, by their names in a recipe."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from stapes.errors import StapesError
from stapes.training.config import OptimizerSettings
from stapes.training.muon import Muon


class Optimizer:
    """One or more torch optimizers that step together over one set of parameters."""

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        hidden_matrices: Sequence[nn.Parameter],
        settings: OptimizerSettings,
        dtype: torch.dtype,
    ) -> None:
        self.parameters = list(parameters)
        self.parts: list[torch.optim.Optimizer] = []
        rest = self.parameters
        if settings.name == "muon":
            hidden = set(hidden_matrices).intersection(rest)
            if not hidden:
                raise StapesError(
                    "this model has no matrices for Muon. Use another train.optimizer.name."
                )
            matrices, rest = [p for p in rest if p in hidden], [p for p in rest if p not in hidden]
            self.parts.append(Muon(matrices, 0.0, settings.weight_decay, dtype=dtype))
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.dim() > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in rest if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self.parts.append(torch.optim.AdamW(groups, 0.0, settings.betas, fused=True))

    def step(self, lr: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = lr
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
