"""Carrying out one update: forward, backward, and an optimizer step."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.task import Context, Task, Update
from stapes.training.config import TrainSettings
from stapes.training.feed import Inputs, Share
from stapes.training.modules import parameters_in, rate_factors
from stapes.training.optim.ema import copy_all
from stapes.training.optim.loss_scale import LossScale
from stapes.training.optim.optimizer import Optimizer
from stapes.training.reducer import Reducer
from stapes.training.world import World, has_native_bfloat16

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass
class Result:
    """What came of an update. Every process gets the same."""

    name: str
    terms: dict[str, tuple[float, float]]  # each one's total and count
    loss: float
    preparing_seconds: float
    ids: list[str]  # of the examples; only those of processes whose loss was not finite, if any
    gradient_norm: float = math.nan
    faulty: list[str] = field(default_factory=list)  # parameters whose gradient is not finite
    overflowed: bool = False  # in float16, which a lower loss scale may cure

    @property
    def applied(self) -> bool:
        return math.isfinite(self.gradient_norm) and math.isfinite(self.loss)


@dataclass
class _Pass:
    """One process's forward and backward passes for an update."""

    ids: list[str] = field(default_factory=list)
    totals: dict[str, Any] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    preparing_seconds: float = 0
    too_large: list[str] = field(default_factory=list)  # the examples on which memory ran out


class Updater:
    def __init__(self, task: Task, settings: TrainSettings, world: World) -> None:
        self.model, self.world = task.model, world
        self.precision = settings.precision
        if self.precision == "auto":
            self.precision = "bf16" if has_native_bfloat16(world.device) else "fp32"
        factors = rate_factors(task.model, settings.lr_factors)
        self.clipped = parameters_in(
            task.model, settings.clip_value_in or ["*"], "train.clip_value_in"
        )
        self.optimizers, self.reducers, self.scales = {}, {}, {}
        for name, owned in task.optimized().items():
            if not (parameters := [parameter for parameter in owned if parameter.requires_grad]):
                raise StapesError("train.freeze leaves nothing to train. Name fewer modules.")
            self.optimizers[name] = Optimizer(
                parameters,
                settings.optimizer,
                factors,
                task.hidden_matrices(),
                self.precision == "bf16",
            )
            self.reducers[name] = Reducer(parameters, world, settings.gradient_compression)
            if self.precision == "fp16":
                self.scales[name] = LossScale()
        self.carried: dict[str, dict[str, Tensor]] = {}
        stored = task.model.state_dict().keys()
        self.statistics = [buffer for name, buffer in task.model.named_buffers() if name in stored]

    def run(
        self, update: Update, inputs: Inputs, at: Context, lr: float, settings: TrainSettings
    ) -> Result:
        optimizer, before = self.optimizers[update.optimizer], self._snapshot()
        result = self._differentiate(update, inputs, at, before)
        weights = [weight for weight in optimizer.parameters if weight.grad is not None]
        gradients: list[Any] = [weight.grad for weight in weights]
        if scale := self.scales.get(update.optimizer):
            torch._foreach_div_(gradients, scale.value)
        # Every process holds the same gradient by now, so all of them skip a bad one together.
        norm = nn.utils.get_total_norm(gradients)
        result.gradient_norm = norm.item()
        if result.applied:
            if settings.clip_norm:
                nn.utils.clip_grads_with_norm_(weights, settings.clip_norm, norm)
            if settings.clip_value and (clipped := self.clipped.intersection(weights)):
                nn.utils.clip_grad_value_(clipped, settings.clip_value)
            optimizer.step(lr, plain_sgd=0 < settings.sgd.from_epoch <= at.epoch)
        else:
            named = self.model.named_parameters()
            result.faulty = [n for n, p in named if p.grad is not None and not _finite(p.grad)]
            self._undo(before)
        if scale and math.isfinite(result.loss):
            result.overflowed = scale.update(result.applied)
        optimizer.clear_gradients()
        return result

    def rehearse(self, update: Update, inputs: Inputs, at: Context) -> None:
        """Compute a gradient, and change nothing."""
        before = self._snapshot()
        self._differentiate(update, inputs, at, before)
        self._undo(before)
        self.optimizers[update.optimizer].clear_gradients()

    def _differentiate(self, update: Update, inputs: Inputs, at: Context, before: Any) -> Result:
        pieces = 1
        while True:
            passes = self.world.gather(self._pass(update, inputs, pieces, at))
            if not (culprits := [one.too_large for one in passes if one.too_large]):
                return _combine(update.name, passes, inputs.counts, passes[self.world.rank])
            if len(ids := min(culprits, key=len)) == 1:
                raise StapesError(
                    f"memory ran out on {ids[0]} alone. Lower batch.max_seconds (for text, "
                    "max_tokens or window) to leave such examples out, or use a smaller model."
                )
            self._undo(before)
            self.optimizers[update.optimizer].clear_gradients()
            pieces *= 2
            log.warning(
                "Memory ran out on the batch of %s; trying it in %d pieces. If that happens "
                "often, lower batch.seconds (for text, tokens) and raise train.accumulate.",
                *(some_of(ids), pieces),
            )

    def _pass(self, update: Update, inputs: Inputs, pieces: int, at: Context) -> _Pass:
        done, shares = _Pass(), inputs.split(pieces)
        scale = self.scales[update.optimizer].value if self.scales else 1

        def loss_of(share: Share) -> Tensor:
            started = time.perf_counter()
            batch = share.batch.to(self.world.device)
            done.preparing_seconds += time.perf_counter() - started
            context = replace(at, carried=self.carried.get(update.name, {}), counts=inputs.counts)
            dtype = DTYPES[self.precision]
            with torch.autocast(self.world.device.type, dtype, dtype != torch.float32):
                outcome = update.objective(batch, context)
            if pieces == 1:
                self.carried[update.name] = {k: x.detach() for k, x in outcome.carried.items()}
            parts = []
            for name, term in outcome.terms.items():
                total = share.counted * term.total.detach().float()
                done.totals[name] = done.totals.get(name, 0) + total
                done.units[name], done.weights[name] = term.unit, term.weight
                # DDP averages over the processes, and the counts already include them all.
                weight = share.counted * term.weight * self.world.size * scale
                parts.append(weight / max(inputs.counts[term.unit], 1) * term.total.float())
            return torch.stack(parts).sum()

        if pieces > 1:  # the state belongs to the rows of a whole batch
            self.carried.pop(update.name, None)
        for share in shares:
            done.ids += share.batch.ids
            last = share is shares[-1]
            if not self.reducers[update.optimizer].backward(partial(loss_of, share), last):
                return _Pass(too_large=list(share.batch.ids))
        totals = torch.stack(list(done.totals.values())).tolist()
        done.totals = dict(zip(done.totals, totals, strict=True))
        return done

    def _snapshot(self) -> tuple[list[Tensor], dict[str, Any]]:
        """What a forward pass changes."""
        return [buffer.clone() for buffer in self.statistics], dict(self.carried)

    def _undo(self, snapshot: tuple[list[Tensor], dict[str, Any]]) -> None:
        copy_all(self.statistics, snapshot[0])
        self.carried = dict(snapshot[1])

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": {name: o.state_dict() for name, o in self.optimizers.items()},
            "scales": {name: asdict(scale) for name, scale in self.scales.items()},
            "carried": self.world.gather(
                {name: _moved(state, "cpu") for name, state in self.carried.items()}
            ),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        self.scales = {name: LossScale(**saved) for name, saved in state["scales"].items()}
        self.carried = {}
        if len(state["carried"]) == self.world.size:  # otherwise the rows are shared differently
            own = state["carried"][self.world.rank]
            self.carried = {name: _moved(saved, self.world.device) for name, saved in own.items()}


def _combine(name: str, passes: list[_Pass], counts: Mapping[str, float], own: _Pass) -> Result:
    totals: Counter[str] = Counter()
    units, weights = dict[str, str](), dict[str, float]()
    for one in passes:
        totals.update(one.totals)
        units |= one.units
        weights |= one.weights
    terms = {term: (float(total), counts[units[term]]) for term, total in totals.items()}
    loss = sum(weights[term] * total / max(count, 1) for term, (total, count) in terms.items())
    suspects = [one for one in passes if not all(map(math.isfinite, one.totals.values()))]
    ids = [key for one in suspects or passes for key in one.ids]
    return Result(name, terms, loss, own.preparing_seconds, ids)


def _finite(tensor: Tensor) -> bool:
    return bool(tensor.isfinite().all())


def _moved(tensors: Mapping[str, Tensor], device: Any) -> dict[str, Tensor]:
    return {name: tensor.to(device) for name, tensor in tensors.items()}
