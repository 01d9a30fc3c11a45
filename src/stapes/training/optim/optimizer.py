"""Building the optimizer that a recipe names."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.training.optim.config import OptimizerSettings
from stapes.training.optim.layerwise import Lamb, NovoGrad
from stapes.training.optim.muon import Muon
from stapes.training.optim.scaled_adam import NORMS, ScaledAdam

ParamGroups = list[dict[str, object]]
Moments = dict[str, Tensor | int]  # one parameter's state, such as Adam's `exp_avg`
# For each torch optimizer, the moments of each parameter, keyed by its index in the param groups.
OptimizerState = list[dict[str, Moments]]


class Optimizer:
    """One or more torch optimizers that step together, such as Muon and AdamW.

    Args:
        parameters: The parameters to train.
        settings: The optimizer's name and hyperparameters.
        lr_factors: A learning-rate multiplier for each parameter that has one.
        hidden_matrices: The parameters that Muon suits. Other optimizers ignore this.
        bfloat16: Whether Muon orthogonalises in bfloat16.
    """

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
                self.parts.append(Muon(self._param_groups(matrices), 0.0, 0.0, dtype=dtype))
            elif not hidden_matrices:
                raise StapesError(
                    "this model has no matrices for Muon. Use another train.optimizer.name."
                )
        if rest:
            self.parts.append(_build(self._param_groups(rest), settings))
        self.plain_sgd = torch.optim.SGD(self._param_groups(self.parameters), 0.0)

    def _param_groups(self, parameters: Sequence[nn.Parameter]) -> ParamGroups:
        weight_decay = self.settings.weight_decay
        groups = self._group(parameters, self.settings.decay_vectors)
        return [
            {"params": group, "factor": factor, "weight_decay": weight_decay if decays else 0.0}
            for (factor, decays), group in groups.items()
        ]

    def _group(
        self, parameters: Sequence[nn.Parameter], decay_vectors: bool
    ) -> dict[tuple[float, bool], list[nn.Parameter]]:
        """Group parameters by their learning-rate factor, and by whether they get weight decay."""
        groups = defaultdict(list)
        for parameter in parameters:
            decays = parameter.dim() > 1 or decay_vectors
            groups[self.lr_factors.get(parameter, 1), decays].append(parameter)
        return groups

    def step(self, lr: float, plain_sgd: bool = False) -> None:
        """Take a step at this learning rate. With `plain_sgd`, use SGD without momentum."""
        for part in [self.plain_sgd] if plain_sgd else self.parts:
            for group in part.param_groups:
                group["lr"] = lr * group["factor"]
            part.step()

    def zero_grad(self) -> None:
        """Set every gradient to None."""
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> OptimizerState:
        """The moments, for a checkpoint. Hyperparameters are not saved: the recipe has them."""
        return [
            {str(index): moments for index, moments in part.state_dict()["state"].items()}
            for part in self.parts
        ]

    def load_state_dict(self, states: OptimizerState) -> None:
        """Restore the moments from a checkpoint."""
        if not any(states):  # saved before any step, perhaps by another kind of optimizer
            states = [{} for _ in self.parts]
        for part, saved in zip(self.parts, states, strict=True):
            state = {int(index): moments for index, moments in saved.items()}
            if not self.settings.weight_decay:
                state = self._reindex(part, state)
            part.load_state_dict({**part.state_dict(), "state": state})

    def _reindex(
        self, part: torch.optim.Optimizer, state: dict[int, Moments]
    ) -> dict[int, Moments]:
        """Renumber saved moments, if they were saved with the other value of `decay_vectors`.

        Without weight decay that setting has no effect, so a run may resume with it changed. But it
        still changes the param groups, and so the index of each parameter. A mismatch between the
        shapes of the moments and of the parameters reveals this.
        """
        current_order = [weight for group in part.param_groups for weight in group["params"]]
        if all(
            moment.shape in ((), current_order[index].shape)
            for index, moments in state.items()
            for name, moment in moments.items()
            if isinstance(moment, Tensor) and name != NORMS
        ):
            return state
        index_of = {weight: index for index, weight in enumerate(current_order)}
        weights = [weight for weight in self.parameters if weight in index_of]
        saved_groups = self._group(weights, not self.settings.decay_vectors)
        saved_order = [weight for group in saved_groups.values() for weight in group]
        return {index_of[saved_order[index]]: moments for index, moments in state.items()}


def _build(groups: ParamGroups, settings: OptimizerSettings) -> torch.optim.Optimizer:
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
        case "scaled_adam":
            return ScaledAdam(groups, betas, eps)
