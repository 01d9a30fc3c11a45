"""One update: the forward and backward passes, gradient clipping and the optimizer step."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.task import Context, Task, Update
from stapes.training.config import TrainSettings
from stapes.training.cuda import choose_kernels
from stapes.training.distributed.reducer import GradientReducer
from stapes.training.distributed.world import World, has_native_bfloat16
from stapes.training.loader import LocalBatch, StepInputs
from stapes.training.modules import layer_decay_factors, lr_factors_by_parameter, parameters_in
from stapes.training.optim.ema import copy_all
from stapes.training.optim.loss_scale import INITIAL_SCALE, LossScale, LossScaleState
from stapes.training.optim.optimizer import Optimizer, OptimizerState
from stapes.training.weights import is_adapter

log = logging.getLogger(__name__)

AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# The tensors that each update, by name, carries over to its next batch: an RNN's state in
# truncated backpropagation through time, for example.
CarriedState = dict[str, dict[str, Tensor]]


class UpdaterState(TypedDict):
    """The part of a checkpoint that belongs to the `Updater`."""

    optimizers: dict[str, OptimizerState]
    scales: dict[str, LossScaleState]  # by optimizer; empty unless training in fp16
    carried: list[CarriedState]  # one for each rank


@dataclass
class UpdateResult:
    """The outcome of one update. Apart from the timing, it is the same on every rank.

    Attributes:
        name: The update's name.
        terms: For each loss term, its sum over the step and the count that it is divided by.
        loss: The weighted sum of the terms' means.
        preparing_seconds: This rank's time in `Batch.to`, which moves batches to the device.
        ids: The step's examples. If the loss was not finite on some ranks, only their examples.
        gradient_norm: The L2 norm of the gradient, before clipping.
        nonfinite_gradients: The names of the parameters whose gradient has an inf or a NaN.
        overflowed: Whether it was skipped for an fp16 overflow, which a lower loss scale may cure.
    """

    name: str
    terms: dict[str, tuple[float, float]]
    loss: float
    preparing_seconds: float
    ids: list[str]
    gradient_norm: float = math.nan
    nonfinite_gradients: list[str] = field(default_factory=list)
    overflowed: bool = False

    @property
    def applied(self) -> bool:
        """Whether the optimizer stepped. It does not if the loss or the gradient is not finite."""
        return math.isfinite(self.gradient_norm) and math.isfinite(self.loss)


@dataclass
class _RankResult:
    """The outcome of one rank's forward and backward passes. The dicts are by loss term."""

    ids: list[str] = field(default_factory=list)
    totals: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    gradient_norm: float = math.nan
    preparing_seconds: float = 0
    out_of_memory_ids: list[str] = field(default_factory=list)  # the batch that did not fit


class _Snapshot(NamedTuple):
    """What a forward pass changes, kept so that a skipped or repeated one can be undone."""

    buffers: list[Tensor]
    carried: CarriedState


class Updater:
    """Runs a task's updates, with mixed precision, gradient accumulation and DDP.

    A batch that runs out of memory is retried in smaller micro-batches. An update whose loss or
    gradient is not finite is skipped, and leaves the model as it was.
    """

    def __init__(self, task: Task, settings: TrainSettings, world: World) -> None:
        self.model, self.world = task.model, world
        self.precision = settings.precision
        if self.precision == "auto":
            self.precision = "bf16" if has_native_bfloat16(world.device) else "fp32"
        if world.device.type == "cuda":
            choose_kernels(self.precision, settings.deterministic)
        lr_factors = lr_factors_by_parameter(task.model, settings.lr_factors)
        decays = layer_decay_factors(task.layer_stacks(), settings.layer_decay)
        lr_factors |= {
            parameter: decay * lr_factors.get(parameter, 1) for parameter, decay in decays.items()
        }
        lr_factors |= {
            parameter: settings.lora.lr_factor * lr_factors.get(parameter, 1)
            for name, parameter in task.model.named_parameters()
            if is_adapter(name)
        }
        self.value_clipped = parameters_in(
            task.model, settings.clip_value_in or ["*"], "train.clip_value_in"
        )
        self.optimizers: dict[str, Optimizer] = {}
        self.reducers: dict[str, GradientReducer] = {}
        self.loss_scales: dict[str, LossScale] = {}
        for name, parameters in task.optimized().items():
            trainable = [parameter for parameter in parameters if parameter.requires_grad]
            if not trainable:
                raise StapesError("train.freeze leaves nothing to train. Name fewer modules.")
            self.optimizers[name] = Optimizer(
                trainable,
                settings.optimizer,
                lr_factors,
                task.hidden_matrices(),
                bfloat16=self.precision == "bf16",
            )
            self.reducers[name] = GradientReducer(trainable, world, settings.gradient_compression)
            if self.precision == "fp16":
                self.loss_scales[name] = LossScale(INITIAL_SCALE)
        self.carried: CarriedState = {}
        # The persistent buffers, such as batch normalisation's running statistics.
        persistent = task.model.state_dict().keys()
        self.buffers = [buffer for name, buffer in task.model.named_buffers() if name in persistent]

    @property
    def trained_parameters(self) -> int:
        """The number of values that the optimizers update."""
        parameters = {p for optimizer in self.optimizers.values() for p in optimizer.parameters}
        return sum(parameter.numel() for parameter in parameters)

    def run(
        self,
        update: Update,
        inputs: StepInputs,
        context: Context,
        lr: float,
        settings: TrainSettings,
    ) -> UpdateResult:
        """Compute the update's gradient, clip it, and step its optimizer.

        Args:
            update: The objective, and the name of the optimizer to step.
            inputs: This rank's batches, whose gradients are accumulated.
            context: The position in the run, which is passed on to the objective.
            lr: The learning rate, before `train.lr_factors`.
            settings: The settings now in force, for clipping and for the switch to SGD.

        Raises:
            StapesError: If a single example does not fit in memory.
        """
        optimizer, snapshot = self.optimizers[update.optimizer], self._snapshot()
        result = self._compute_gradients(update, inputs, context, snapshot)
        weights = [weight for weight in optimizer.parameters if weight.grad is not None]
        # After the all-reduce every rank has the same gradient, so all skip a bad one together.
        if result.applied:
            if 0 < settings.clip_norm < result.gradient_norm:
                norm = torch.full((), result.gradient_norm, device=self.world.device)
                nn.utils.clip_grads_with_norm_(weights, settings.clip_norm, norm)
            if settings.clip_value and (clipped := self.value_clipped.intersection(weights)):
                nn.utils.clip_grad_value_(clipped, settings.clip_value)
            optimizer.step(lr, plain_sgd=0 < settings.sgd.from_epoch <= context.epoch)
        else:
            result.nonfinite_gradients = [
                name
                for name, parameter in self.model.named_parameters()
                if parameter.grad is not None and not parameter.grad.isfinite().all()
            ]
            self._restore(snapshot)
        if (loss_scale := self.loss_scales.get(update.optimizer)) and math.isfinite(result.loss):
            result.overflowed = loss_scale.update(result.applied)
        optimizer.zero_grad()
        return result

    def dry_run(self, update: Update, inputs: StepInputs, context: Context) -> None:
        """Run forward and backward, and leave the model and the optimizer unchanged."""
        snapshot = self._snapshot()
        self._compute_gradients(update, inputs, context, snapshot)
        self._restore(snapshot)
        self.optimizers[update.optimizer].zero_grad()

    def _compute_gradients(
        self, update: Update, inputs: StepInputs, context: Context, snapshot: _Snapshot
    ) -> UpdateResult:
        """While any rank runs out of memory, all retry with twice as many micro-batches."""
        pieces = 1
        while True:
            by_rank = self.world.gather(self._forward_backward(update, inputs, pieces, context))
            too_large = [result.out_of_memory_ids for result in by_rank if result.out_of_memory_ids]
            if not too_large:
                return _combine_ranks(update.name, by_rank, inputs.counts, self.world.rank)
            if len(ids := min(too_large, key=len)) == 1:
                raise StapesError(
                    f"memory ran out on {ids[0]} alone. Lower batch.max_seconds (for text, "
                    "max_tokens or window) to leave such examples out, or use a smaller model."
                )
            self._restore(snapshot)
            self.optimizers[update.optimizer].zero_grad()
            pieces *= 2
            log.warning(
                "Memory ran out on the batch of %s; trying it in %d pieces. If that happens "
                "often, lower batch.seconds (for text, tokens) and raise train.accumulate.",
                some_of(ids),
                pieces,
            )

    def _forward_backward(
        self, update: Update, inputs: StepInputs, pieces: int, context: Context
    ) -> _RankResult:
        """Accumulate the gradient over this rank's batches, each split into `pieces`."""
        result, micro_batches = _RankResult(), inputs.split(pieces)
        totals: dict[str, Tensor] = {}  # kept on the device, which is waited for only once
        loss_scale = self.loss_scales[update.optimizer].value if self.loss_scales else 1

        def forward(local: LocalBatch) -> Tensor:
            started = time.perf_counter()
            batch = local.batch.to(self.world.device)
            result.preparing_seconds += time.perf_counter() - started
            carried = self.carried.get(update.name, {})
            batch_context = replace(context, carried=carried, counts=inputs.counts)
            dtype = AUTOCAST_DTYPES.get(self.precision)
            with torch.autocast(self.world.device.type, dtype, enabled=dtype is not None):
                outcome = update.objective(batch, batch_context)
            if pieces == 1:
                self.carried[update.name] = {
                    name: tensor.detach() for name, tensor in outcome.carried.items()
                }
            batch_weight = 0.0 if local.is_dummy else 1.0
            losses = []
            for name, term in outcome.terms.items():
                totals[name] = totals.get(name, 0) + batch_weight * term.total.detach().float()
                result.units[name], result.weights[name] = term.unit, term.weight
                # The counts already cover all ranks, so undo DDP's averaging over them.
                weight = batch_weight * term.weight * self.world.size * loss_scale
                losses.append(weight / max(inputs.counts[term.unit], 1) * term.total.float())
            return torch.stack(losses).sum()

        if pieces > 1:  # carried state is per row of a whole batch, so it does not fit a piece
            self.carried.pop(update.name, None)
        for local in micro_batches:
            result.ids += local.batch.ids
            is_last = local is micro_batches[-1]
            if not self.reducers[update.optimizer].backward(partial(forward, local), is_last):
                return _RankResult(out_of_memory_ids=list(local.batch.ids))
        weights = self.optimizers[update.optimizer].parameters
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        if self.loss_scales:
            torch._foreach_div_(gradients, loss_scale)
        norm = nn.utils.get_total_norm(gradients).to(self.world.device)
        result.gradient_norm, *sums = torch.stack([norm, *totals.values()]).tolist()
        result.totals = dict(zip(totals, sums, strict=True))
        return result

    def _snapshot(self) -> _Snapshot:
        return _Snapshot([buffer.clone() for buffer in self.buffers], dict(self.carried))

    def _restore(self, snapshot: _Snapshot) -> None:
        copy_all(self.buffers, snapshot.buffers)
        self.carried = dict(snapshot.carried)

    def state_dict(self) -> UpdaterState:
        """The state for a checkpoint. All ranks must call this together."""
        return {
            "optimizers": {
                name: optimizer.state_dict() for name, optimizer in self.optimizers.items()
            },
            "scales": {name: scale.state_dict() for name, scale in self.loss_scales.items()},
            "carried": self.world.gather(_to_device(self.carried, "cpu")),
        }

    def load_state_dict(self, state: UpdaterState) -> None:
        """Restore the state. If the world size has changed, the carried state is dropped."""
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        self.loss_scales = {name: LossScale(**saved) for name, saved in state["scales"].items()}
        self.carried = {}
        if len(state["carried"]) == self.world.size:  # otherwise each rank now gets other rows
            self.carried = _to_device(state["carried"][self.world.rank], self.world.device)


def _combine_ranks(
    name: str, by_rank: list[_RankResult], counts: Mapping[str, float], rank: int
) -> UpdateResult:
    totals: Counter[str] = Counter()
    units: dict[str, str] = {}
    weights: dict[str, float] = {}
    for result in by_rank:
        totals.update(result.totals)
        units |= result.units
        weights |= result.weights
    terms = {term: (float(total), counts[units[term]]) for term, total in totals.items()}
    loss = sum(weights[term] * total / max(count, 1) for term, (total, count) in terms.items())
    failed = [result for result in by_rank if not all(map(math.isfinite, result.totals.values()))]
    ids = [example for result in failed or by_rank for example in result.ids]
    own = by_rank[rank]
    return UpdateResult(name, terms, loss, own.preparing_seconds, ids, own.gradient_norm)


def _to_device(carried: CarriedState, device: torch.device | str) -> CarriedState:
    return {
        update: {name: tensor.to(device) for name, tensor in tensors.items()}
        for update, tensors in carried.items()
    }
