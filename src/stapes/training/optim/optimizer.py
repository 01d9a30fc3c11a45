"""Building the optimizer that a recipe names."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.training.distributed.sharded_tensors import (
    is_sharded,
    on_host,
    sharded_like,
    whole_on_rank0,
)
from stapes.training.distributed.world import World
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
        shared_among: The ranks, if each is to keep the state of only some parameters (ZeRO).

    Attributes:
        orders: For each torch optimizer, its parameters in the order of a checkpoint. That order
            does not depend on any sharding.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        settings: OptimizerSettings,
        lr_factors: Mapping[nn.Parameter, float],
        hidden_matrices: Collection[nn.Parameter] = (),
        bfloat16: bool = False,
        shared_among: World | None = None,
    ) -> None:
        self.parameters, self.settings, self.lr_factors = list(parameters), settings, lr_factors
        self.shared_among = shared_among
        self.parts: list[torch.optim.Optimizer] = []
        self.orders: list[list[nn.Parameter]] = []
        rest = self.parameters
        if settings.name == "muon":
            hidden = set(hidden_matrices).intersection(rest)
            matrices, rest = [p for p in rest if p in hidden], [p for p in rest if p not in hidden]
            if matrices:
                dtype = torch.bfloat16 if bfloat16 else torch.float32
                self._add_part(matrices, lambda groups: Muon(groups, 0.0, 0.0, dtype=dtype))
            elif not hidden_matrices:
                raise StapesError(
                    "this model has no matrices for Muon. Use another train.optimizer.name."
                )
        if rest:
            self._add_part(rest, lambda groups: _build(groups, settings))
        self.plain_sgd = torch.optim.SGD(self._param_groups(self.parameters), 0.0)

    def _add_part(
        self,
        parameters: Sequence[nn.Parameter],
        build: Callable[[ParamGroups], torch.optim.Optimizer],
    ) -> None:
        groups = self._param_groups(parameters)
        if self.shared_among:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # a slow import

            self.parts.append(ZeroRedundancyOptimizer(groups, build))  # type: ignore[arg-type]
        else:
            self.parts.append(build(groups))
        self.orders.append(self._order(parameters, self.settings.decay_vectors))

    def _param_groups(self, parameters: Sequence[nn.Parameter]) -> ParamGroups:
        weight_decay = self.settings.weight_decay
        groups = self._group(parameters, self.settings.decay_vectors)
        return [
            {"params": alike, "factor": factor, "weight_decay": weight_decay if decays else 0.0}
            for (factor, decays), group in groups.items()
            for sharded in (False, True)  # a fused kernel cannot take both kinds of tensor
            if (alike := [weight for weight in group if is_sharded(weight) == sharded])
        ]

    def _order(self, parameters: Sequence[nn.Parameter], decay_vectors: bool) -> list[nn.Parameter]:
        return [w for group in self._group(parameters, decay_vectors).values() for w in group]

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

    def has_groups_for(self, lr_factors: Mapping[nn.Parameter, float]) -> bool:
        """Whether these factors can replace its own: the parameters of a group must share one."""
        groups = self.plain_sgd.param_groups
        return all(len({lr_factors.get(w, 1) for w in group["params"]}) == 1 for group in groups)

    def use_factors(self, lr_factors: Mapping[nn.Parameter, float]) -> None:
        """Replace the learning-rate factors with some that it `has_groups_for`."""
        for part in (*self.parts, self.plain_sgd):
            for group in part.param_groups:
                group["factor"] = lr_factors.get(group["params"][0], 1)

    def zero_grad(self) -> None:
        """Set every gradient to None."""
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> OptimizerState:
        """The moments, for a checkpoint. Hyperparameters are not saved: the recipe has them.

        All ranks must call this together. If the state is sharded, only rank 0 gets it all.
        """
        states: OptimizerState = []
        for part, order in zip(self.parts, self.orders, strict=True):
            state = self._local(part).state
            own = {
                str(index): whole_on_rank0(state[w]) for index, w in enumerate(order) if w in state
            }
            if self.shared_among:
                for others in self.shared_among.gather_on_rank0(on_host(own)):
                    own |= others
            states.append(own)
        return states

    def load_state_dict(self, states: OptimizerState) -> None:
        """Restore the moments from a checkpoint, however the run that saved it was sharded."""
        if not any(states):  # saved before any step, perhaps by another kind of optimizer
            states = [{} for _ in self.parts]
        for part, order, saved in zip(self.parts, self.orders, states, strict=True):
            saved_order = order if self.settings.weight_decay else self._saved_order(order, saved)
            moments_of = {saved_order[int(index)]: moments for index, moments in saved.items()}
            local = self._local(part)
            weights = (weight for group in local.param_groups for weight in group["params"])
            state = {
                index: {name: _laid_out(moment, w) for name, moment in moments_of[w].items()}
                for index, w in enumerate(weights)
                if w in moments_of
            }
            local.load_state_dict({**local.state_dict(), "state": state})

    def _local(self, part: torch.optim.Optimizer) -> torch.optim.Optimizer:
        """The optimizer that holds this rank's state."""
        return part.optim if self.shared_among else part  # type: ignore[attr-defined]

    def _saved_order(
        self, order: list[nn.Parameter], saved: Mapping[str, Moments]
    ) -> list[nn.Parameter]:
        """The order of saved moments, which the other value of `decay_vectors` may have given.

        Without weight decay that setting has no effect, so a run may resume with it changed. But it
        still changes the param groups, and so the index of each parameter. A mismatch between the
        shapes of the moments and of the parameters reveals this.
        """
        if all(
            moment.shape in ((), order[int(index)].shape)
            for index, moments in saved.items()
            for name, moment in moments.items()
            if isinstance(moment, Tensor) and name != NORMS
        ):
            return order
        members = set(order)
        weights = [weight for weight in self.parameters if weight in members]
        return self._order(weights, not self.settings.decay_vectors)


def _laid_out(moment: Tensor | int, weight: Tensor) -> Tensor | int:
    """A saved moment, sharded as its weight is. A count of steps stays as it is."""
    return sharded_like(moment, weight) if isinstance(moment, Tensor) and moment.dim() else moment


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
