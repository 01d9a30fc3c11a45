"""One update: the forward and backward passes, gradient clipping and the optimizer step."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, NotRequired, TypedDict

import torch
from torch import Tensor, nn

from stapes.errors import StapesError, some_of
from stapes.task import Context, Task, Update
from stapes.training.config import TrainSettings
from stapes.training.cuda import choose_kernels
from stapes.training.distributed.reducer import GradientReducer
from stapes.training.distributed.sharded_tensors import local_part
from stapes.training.distributed.sharding import ShardedModel
from stapes.training.distributed.world import World, has_native_bfloat16
from stapes.training.loader import LocalBatch, StepInputs
from stapes.training.modules import layer_decay_factors, lr_factors_by_parameter, parameters_in
from stapes.training.optim.ema import copy_all
from stapes.training.optim.loss_scale import INITIAL_SCALE, LossScale, LossScaleState
from stapes.training.optim.optimizer import Optimizer, OptimizerState
from stapes.training.weights import is_adapter

log = logging.getLogger(__name__)

AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
NLL = ""  # the name under which `Outcome.nll` is summed beside the terms

# The tensors that each update, by name, carries over to its next batch: an RNN's state in
# truncated backpropagation through time, for example.
CarriedState = dict[str, dict[str, Tensor]]


class UpdaterState(TypedDict):
    """The part of a checkpoint that belongs to the `Updater`."""

    optimizers: dict[str, OptimizerState]
    scales: dict[str, LossScaleState]  # by optimizer; empty unless training in fp16
    carried: list[CarriedState]  # one for each rank
    # For a run that branches, and may group its parameters in another way: `train.optimizer.name`,
    # and for each optimizer the names of the parameters in its `orders`.
    kind: NotRequired[str]
    names: NotRequired[dict[str, list[list[str]]]]


@dataclass
class UpdateResult:
    """The outcome of one update. Apart from the timing and the ids, it is the same on every rank.

    Attributes:
        name: The update's name.
        terms: For each loss term, its sum over the step and the count that it is divided by.
        loss: The weighted sum of the terms' means.
        preparing_seconds: This rank's time in `Batch.to`, which moves batches to the device.
        ids: This rank's examples. For a skipped update, those of the ranks whose loss was not
            finite, or else of all.
        gradient_norm: The L2 norm of the gradient, before clipping.
        covered_norm: That of the part that `train.clip_norm` covers.
        clipping: The factor by which that part was scaled down; 1 if it was not.
        nll: The sum of `Outcome.nll` and the number of tokens, if the objective gives it.
        nonfinite_gradients: The names of the parameters whose gradient has an inf or a NaN.
        overflowed: Whether it was skipped for an fp16 overflow, which a lower loss scale may cure.
    """

    name: str
    terms: dict[str, tuple[float, float]]
    loss: float
    preparing_seconds: float
    ids: list[str]
    gradient_norm: float = math.nan
    covered_norm: float = math.nan
    clipping: float = 1
    nll: tuple[float, float] | None = None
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
    covered_norm: float = math.nan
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

    Args:
        task: The model, and what each optimizer trains.
        settings: The `train` section of the recipe.
        world: The ranks.
        sharded: The model, if its weights are divided among them.

    Attributes:
        carries_state: Whether an objective has carried state to its next batch.
    """

    def __init__(
        self, task: Task, settings: TrainSettings, world: World, sharded: ShardedModel | None = None
    ) -> None:
        self.task, self.model, self.world = task, task.model, world
        self.kind, self.carries_state = settings.optimizer.name, False
        self.precision = settings.precision
        if self.precision == "auto":
            self.precision = "bf16" if has_native_bfloat16(world.device) else "fp32"
        if world.device.type == "cuda":
            choose_kernels(self.precision, settings, world.device)
        lr_factors = self.lr_factors(settings)
        self.value_clipped = parameters_in(
            task.model, settings.clip_value_in or ["*"], "train.clip_value_in"
        )
        self.norm_clipped = parameters_in(task.model, settings.clip_norm_in, "train.clip_norm_in")
        self.optimizers: dict[str, Optimizer] = {}
        self.reducers: dict[str, GradientReducer | ShardedModel] = {}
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
                shared_among=world if settings.sharding == "optimizer" and world.size > 1 else None,
            )
            compression = settings.gradient_compression
            self.reducers[name] = sharded or GradientReducer(trainable, world, compression)
            if self.precision == "fp16":
                self.loss_scales[name] = LossScale(INITIAL_SCALE)
                self.loss_scales[name].keep_within(settings.min_loss_scale, settings.max_loss_scale)
        self.carried: CarriedState = {}
        # The persistent buffers, such as batch normalisation's running statistics.
        persistent = task.model.state_dict().keys()
        self.buffers = [buffer for name, buffer in task.model.named_buffers() if name in persistent]

    @property
    def trained(self) -> set[nn.Parameter]:
        """The parameters that the optimizers update."""
        return {p for optimizer in self.optimizers.values() for p in optimizer.parameters}

    @property
    def trained_parameters(self) -> int:
        """The number of values in those."""
        return sum(parameter.numel() for parameter in self.trained)

    def lr_factors(self, settings: TrainSettings) -> dict[nn.Parameter, float]:
        """Each parameter's multiplier of the learning rate, from all the settings that give one."""
        factors = lr_factors_by_parameter(self.model, settings.lr_factors)
        decays = layer_decay_factors(self.task.layer_stacks(), settings.layer_decay)
        factors |= {weight: decay * factors.get(weight, 1) for weight, decay in decays.items()}
        return factors | {
            weight: settings.lora.lr_factor * factors.get(weight, 1)
            for name, weight in self.model.named_parameters()
            if is_adapter(name)
        }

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
        result, _ = self._compute_gradients(update, inputs, context, snapshot)
        # After the all-reduce every rank has the same gradient, so all skip a bad one together.
        if result.applied:
            self._clip(optimizer.parameters, result, settings)
            optimizer.step(lr, plain_sgd=0 < settings.sgd.from_epoch <= context.epoch)
        else:
            result.nonfinite_gradients = [
                name
                for name, weight in self.model.named_parameters()
                if weight.grad is not None and not local_part(weight.grad).isfinite().all()
            ]
            self._restore(snapshot)
        if (loss_scale := self.loss_scales.get(update.optimizer)) and math.isfinite(result.loss):
            result.overflowed = loss_scale.update(
                result.applied, settings.min_loss_scale, settings.max_loss_scale
            )
        optimizer.zero_grad()
        return result

    def _clip(
        self, weights: Sequence[nn.Parameter], result: UpdateResult, settings: TrainSettings
    ) -> None:
        if 0 < settings.clip_norm < result.covered_norm:
            norm = torch.full((), result.covered_norm, device=self.world.device)
            factor = (settings.clip_norm / (norm + 1e-6)).clamp(max=1)  # as torch's own clipping
            torch._foreach_mul_(_gradients(self._covered(weights)), factor)
            result.clipping = settings.clip_norm / result.covered_norm
        clipped = [weight for weight in weights if weight in self.value_clipped]
        if settings.clip_value and (gradients := _gradients(clipped)):
            torch._foreach_clamp_min_(gradients, -settings.clip_value)
            torch._foreach_clamp_max_(gradients, settings.clip_value)

    def _covered(self, weights: Sequence[nn.Parameter]) -> Sequence[nn.Parameter]:
        """Those of the weights that `train.clip_norm` covers."""
        return [w for w in weights if w in self.norm_clipped] if self.norm_clipped else weights

    def dry_run(self, update: Update, inputs: StepInputs, context: Context) -> int:
        """Run forward and backward, and leave the model and the optimizer unchanged.

        Returns:
            The number of pieces in which each of the batches fitted in memory.
        """
        snapshot = self._snapshot()
        _, pieces = self._compute_gradients(update, inputs, context, snapshot, logging.INFO)
        self._restore(snapshot)
        self.optimizers[update.optimizer].zero_grad()
        return pieces

    def _compute_gradients(
        self,
        update: Update,
        inputs: StepInputs,
        context: Context,
        snapshot: _Snapshot,
        log_level: int = logging.WARNING,
    ) -> tuple[UpdateResult, int]:
        """The result, and the pieces: while any rank runs out of memory, all double them."""
        pieces = 1
        while True:
            by_rank = self._exchange(self._forward_backward(update, inputs, pieces, context))
            too_large = [result.out_of_memory_ids for result in by_rank if result.out_of_memory_ids]
            if not too_large:
                return _combine_ranks(update.name, by_rank, inputs.counts, self.world.rank), pieces
            if len(ids := min(too_large, key=len)) == 1:
                raise StapesError(
                    f"memory ran out on {ids[0]} alone. Lower batch.max_seconds (for text, "
                    "max_tokens or window) to leave such examples out, or use a smaller model."
                )
            self._restore(snapshot)
            self.optimizers[update.optimizer].zero_grad()
            pieces *= 2
            log.log(
                log_level,
                "Memory ran out on the batch of %s; trying it in %d pieces. If that happens "
                "often, raise train.micro_batches.",
                *(some_of(ids), pieces),
            )

    def _exchange(self, own: _RankResult) -> list[_RankResult]:
        """Every rank's result. Unless something went wrong, the others send only their sums."""
        is_usual = all(map(math.isfinite, [own.gradient_norm, *own.totals.values()]))
        meaning = (own.units, own.weights) if is_usual else None
        if not (by_rank := self.world.gather_numbers(meaning, [*own.totals.values()])):
            return self.world.gather(own)
        return [
            replace(own, ids=own.ids if rank == self.world.rank else [], totals=totals)
            for rank, totals in enumerate(dict(zip(own.totals, s, strict=True)) for s in by_rank)
        ]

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
            if outcome.carried and inputs.is_split:
                raise StapesError(
                    "this model carries state from each batch to the next, so its batches cannot "
                    "be divided. Set train.micro_batches=1, and make them smaller."
                )
            self.carries_state |= bool(outcome.carried)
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
            if outcome.nll is not None:
                totals[NLL] = totals.get(NLL, 0) + batch_weight * outcome.nll.detach().float()
                result.units[NLL], result.weights[NLL] = "tokens", 0
            return torch.stack(losses).sum()

        if pieces > 1:  # carried state is per row of a whole batch, so it does not fit a piece
            self.carried.pop(update.name, None)
        reducer = self.reducers[update.optimizer]
        for local in micro_batches:
            result.ids += local.batch.ids
            is_last = local is micro_batches[-1]
            if not reducer.backward(partial(forward, local), is_last):
                return _RankResult(out_of_memory_ids=list(local.batch.ids))
        weights = self.optimizers[update.optimizer].parameters
        if self.loss_scales:
            torch._foreach_div_(_gradients(weights), loss_scale)
        norm = reducer.norm(weights).to(self.world.device)
        covered = reducer.norm(self._covered(weights)).to(norm) if self.norm_clipped else norm
        numbers = torch.stack([norm, covered, *totals.values()]).tolist()
        result.gradient_norm, result.covered_norm, *sums = numbers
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
            "kind": self.kind,
            "names": self.parameter_names(),
        }

    def parameter_names(self) -> dict[str, list[list[str]]]:
        """For each optimizer, the names of the parameters in its `orders`."""
        names = {weight: name for name, weight in self.model.named_parameters()}
        return {
            name: [[names[weight] for weight in order] for order in optimizer.orders]
            for name, optimizer in self.optimizers.items()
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
    nll = terms.pop(NLL, None)
    loss = sum(weights[term] * total / max(count, 1) for term, (total, count) in terms.items())
    failed = [result for result in by_rank if not all(map(math.isfinite, result.totals.values()))]
    ids = [example for result in failed or by_rank for example in result.ids]
    own = by_rank[rank]
    norms = own.gradient_norm, own.covered_norm
    return UpdateResult(name, terms, loss, own.preparing_seconds, ids, *norms, nll=nll)


def _gradients(weights: Sequence[nn.Parameter]) -> list[Tensor]:
    """The gradients that exist, or this rank's part of each."""
    return [local_part(weight.grad) for weight in weights if weight.grad is not None]


def _to_device(carried: CarriedState, device: torch.device | str) -> CarriedState:
    return {
        update: {name: tensor.to(device) for name, tensor in tensors.items()}
        for update, tensors in carried.items()
    }
