"""Carrying out one update: forward, backward, and an optimizer step."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stapes.task import Context, Task, Update
from stapes.training.config import TrainSettings
from stapes.training.optimizers import Optimizer
from stapes.training.world import World, has_native_bfloat16


@dataclass(frozen=True)
class Inputs:
    """One step's batches from one stream, on the device."""

    batches: Sequence[Any]
    counted: Sequence[bool]
    counts: Mapping[str, float]  # over all of them, in all processes


@dataclass
class Result:
    totals: dict[str, Tensor]  # each term, summed over this process's batches
    units: dict[str, str]
    gradient_norm: float = math.nan  # if it is not finite, the update was skipped


class _Objectives(nn.Module):
    """Shows DistributedDataParallel one optimizer's parameters, and runs any objective."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(parameters)

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Updater:
    def __init__(self, task: Task, settings: TrainSettings, world: World) -> None:
        self.settings, self.world = settings, world
        native = settings.precision == "auto" and has_native_bfloat16(world.device)
        self.dtype = torch.bfloat16 if native or settings.precision == "bf16" else torch.float32
        self.optimizers = {
            name: Optimizer(parameters, task.hidden_matrices(), settings.optimizer, self.dtype)
            for name, parameters in task.optimized().items()
        }
        self.runners = {name: self._runner(o.parameters) for name, o in self.optimizers.items()}
        self.carried: dict[str, dict[str, Tensor]] = {}

    def _runner(self, parameters: Sequence[nn.Parameter]) -> nn.Module:
        if self.world.size == 1:
            return _Objectives(parameters)
        # Looking for unused parameters lets objectives differ from step to step. It also stops
        # DDP from reordering its buckets, which would change the rounding after a resume.
        return DistributedDataParallel(_Objectives(parameters), find_unused_parameters=True)

    def run(self, update: Update, inputs: Inputs, step: int, epoch: int, lr: float) -> Result:
        optimizer, runner = self.optimizers[update.optimizer], self.runners[update.optimizer]
        result = Result({}, {})

        def loss_of(batch: Any, counted: bool) -> Tensor:
            context = Context(step, epoch, self.carried.get(update.name, {}))
            with torch.autocast(
                self.world.device.type, torch.bfloat16, self.dtype == torch.bfloat16
            ):
                outcome = update.objective(batch, context)
            self.carried[update.name] = {key: x.detach() for key, x in outcome.carried.items()}
            parts = []
            for name, term in outcome.terms.items():
                result.totals[name] = result.totals.get(name, 0) + counted * term.total.detach()
                result.units[name] = term.unit
                # DDP averages over the processes, and the counts already include them all.
                scale = counted * term.weight * self.world.size / max(inputs.counts[term.unit], 1)
                parts.append(scale * term.total)
            return torch.stack(parts).sum()

        for index, (batch, counted) in enumerate(
            zip(inputs.batches, inputs.counted, strict=True), 1
        ):
            waits = isinstance(runner, DistributedDataParallel) and index < len(inputs.batches)
            with runner.no_sync() if waits else nullcontext():  # type: ignore[operator]
                runner(partial(loss_of, batch, counted)).backward(inputs=optimizer.parameters)

        # Every process holds the same gradient by now, so all of them skip a bad one together.
        limit = self.settings.clip_norm or math.inf
        result.gradient_norm = nn.utils.clip_grad_norm_(optimizer.parameters, limit).item()
        if math.isfinite(result.gradient_norm):
            optimizer.step(lr)
        optimizer.clear_gradients()
        return result
