"""A model in training, with its optimizers, data loaders and learning-rate schedule.

All randomness is seeded from the position in the run. So a checkpoint holds counters and no RNG
state, and a resumed run takes exactly the steps that an uninterrupted one would. On a GPU the two
still differ by rounding, unless `train.deterministic` is set.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TypedDict

import torch
from torch import Tensor

from stapes.config.spans import Progress
from stapes.errors import StapesError, needing_extra
from stapes.io.digests import digest
from stapes.nn.encoders.base import Encoder
from stapes.task import MAIN, Context, Picture, Task
from stapes.training.config import TrainSettings
from stapes.training.distributed.world import World
from stapes.training.freezing import Freezer
from stapes.training.int8 import frozen_linear_layers, in_int8
from stapes.training.loader import ResumableLoader
from stapes.training.meter import Meter, MeterState
from stapes.training.optim.ema import MovingAverage, copy_all
from stapes.training.optim.schedule import Position, Schedule, Scores
from stapes.training.updater import Updater, UpdateResult, UpdaterState
from stapes.training.validation import DevResult, validate, validate_batch
from stapes.training.weights import Start, StoredWeights

PLOTTED_EXAMPLES = 3


class LearnerState(TypedDict):
    """The part of a checkpoint that belongs to the `Learner`."""

    step: int
    lr: float
    feeds: dict[str, list[int]]  # each data loader's epoch, and the batches taken in it
    meter: MeterState
    model: dict[str, Tensor]  # as `StoredWeights` gives them
    average: list[Tensor]  # the EMA of the weights; empty without `train.ema`
    updater: UpdaterState


class Learner:
    """Takes training steps and validates. The `Trainer` decides when to do which.

    Creating one moves the task to the world's device, freezes the modules in `train.freeze`, adds
    any LoRA adapters, and compiles the model if `train.compile` is set.

    Attributes:
        step: The number of steps taken so far.
        lr: The learning rate of the latest step.
        weights: The model's weights that are stored.
        validates_start: Whether it starts as a whole published model, which is validated too.
        average: The exponential moving average (EMA) of the weights.
        main_loader: The loader of the main data stream. An epoch is one pass over it.
    """

    def __init__(
        self, task: Task, settings: TrainSettings, world: World, start: Start | None = None
    ) -> None:
        self.task, self.settings, self.world = task, settings, world
        task.to(world.device)
        self.loaders = {
            name: ResumableLoader(stream, settings, world) for name, stream in task.streams.items()
        }
        self.main_loader = self.loaders[MAIN]
        steps, examples = self.main_loader.count_steps(), sum(map(len, self.main_loader.batches))
        self.schedule = Schedule(settings, steps, examples / steps)
        self.freezer = Freezer(task.model, settings.freeze, self._frozen_at_first())
        start = start or Start()
        self.validates_start = start.reloadable.issuperset(task.model.state_dict())
        if settings.lora.rank:
            with needing_extra("pretrained", "train.lora"):
                from stapes.training.lora import add_adapters
            self.freezer.fixed_statistics = add_adapters(
                task.model, settings.lora, task.lora_modules(), start.pretrained, settings.seed
            )
        self.freezer.enter_training()
        self.weights = StoredWeights(task.model, start.reloadable)
        uses_int8 = settings.int8 and world.device.type == "cpu"
        self.int8_layers = frozen_linear_layers(task.model) if uses_int8 else []
        if settings.compile:
            for module in task.compilable():
                module.compile(dynamic=True)
        self.updater = Updater(task, settings, world)
        self.average = MovingAverage(self.weights.get(keep_vars=True).values(), settings.ema)
        self.meter = Meter()
        self.step, self.lr = 0, 0.0
        self.new_encoders = [
            part
            for name, part in task.model.named_modules()
            if isinstance(part, Encoder)
            and start.pretrained.isdisjoint(part.state_dict(prefix=f"{name}."))
        ]
        self._move_to(0)
        for optimizer in self.updater.optimizers.values():
            if not any(parameter.requires_grad for parameter in optimizer.parameters):
                raise StapesError(
                    "train.freeze_for leaves nothing to train at first. Name fewer modules."
                )

    @property
    def progress(self) -> Progress:
        """The steps and epochs done so far."""
        return Progress(self.step, self.main_loader.epochs_done)

    def use_settings(self, settings: TrainSettings) -> None:
        """Switch to these settings in the middle of a run, for a new learning rate or clipping."""
        self.settings, self.schedule = settings, replace(self.schedule, settings=settings)

    def set_length(self, steps: int) -> None:
        """Stretch the schedules over this many steps, as if `train.max_steps` had been set."""
        self.use_settings(self.settings.model_copy(update={"max_steps": steps, "minutes": 0.0}))
        self.freezer.at_first = self._frozen_at_first()
        self._move_to(self.step)

    def _frozen_at_first(self) -> dict[str, int]:
        run, spans = self.schedule.run_length, self.settings.freeze_for
        return {name: round(run.steps_in(span)) for name, span in spans.items()}

    def take_step(self, metrics: Scores | None = None) -> list[UpdateResult]:
        """Load the next batches, and run each of the task's updates on them.

        Args:
            metrics: The dev scores so far, which the `plateau` schedule needs.

        Returns:
            The result of each update, in the task's order.
        """
        loader = self.main_loader
        started, epochs_before = time.perf_counter(), loader.epochs_done
        context = self._context(self.step, loader.epoch + 1 if loader.exhausted else loader.epoch)
        updates = self.task.updates(context)
        streams = dict.fromkeys([MAIN, *(update.stream for update in updates)])
        inputs = {name: self.loaders[name].next_step() for name in streams}
        waited = time.perf_counter() - started

        midpoint = (epochs_before + loader.epochs_done) / 2
        position = Position(self.step + 1, context.epoch, midpoint)
        self.lr = self.schedule.rate(position, metrics or {})
        self._move_to(self.step)
        self._seed_step()
        with in_int8(self.int8_layers):
            results = [
                self.updater.run(update, inputs[update.stream], context, self.lr, self.settings)
                for update in updates
            ]
        self.step += 1
        self.average.update(self.step)
        self.meter.add_step(results, inputs[MAIN].counts, time.perf_counter() - started, waited)
        return results

    def dry_run(self) -> None:
        """Run forward and backward on the largest batches, to learn early whether memory suffices.

        It tries the largest batch in each unit that a stream measures, such as frames and tokens,
        for each update of the run's first and last steps. It then validates the largest dev batch.
        The weights do not change.
        """
        run = self.schedule.run_length
        first_step = self._context(0, 1)
        last_step = self._context(round(run.steps_in(1.0)) - 1, math.ceil(run.epochs))
        updates = {
            update.name: (update, context)
            for context in (last_step, first_step)
            for update in self.task.updates(context)
        }
        self._move_to(last_step.step)  # when the most is trained
        for update, context in updates.values():
            loader = self.loaders[update.stream]
            sizes = [loader.stream.measure(rows) for rows in loader.batches]
            largest = {max(range(len(sizes)), key=lambda i: sizes[i][unit]) for unit in sizes[0]}
            for index in sorted(largest):
                with in_int8(self.int8_layers):
                    self.updater.dry_run(update, loader.load_alone(loader.batches[index]), context)
        if not self.validates_start:  # or else the whole dev set comes next
            self._validate_largest_batch()
        self.freezer.enter_training(self.step)

    def _validate_largest_batch(self) -> None:
        self.task.model.eval()
        with self.eager_mode():
            rows = self.task.dev.epoch_batches(0, 0)[0]
            self.world.run_on_all_ranks(lambda: validate_batch(self.task, rows, self.world.device))

    def validate(
        self, interrupted: Callable[[], object], save: Callable[[Mapping[str, Tensor]], None]
    ) -> DevResult | None:
        """Evaluate the model on the dev set, with its EMA weights if it has them.

        Args:
            interrupted: Called before each batch. A true result abandons the validation.
            save: Called on rank 0 with the weights that were evaluated, unless interrupted. The
                starting model's are not saved.

        Returns:
            The dev metrics and a few predictions, or None if a rank was interrupted.
        """
        with self.average.applied(), self.eager_mode():
            if self.world.size > 1:  # each rank has its own running statistics; use rank 0's
                for buffer in self.updater.buffers:
                    torch.distributed.broadcast(buffer, 0)
            self._seed_step()
            is_start = self.validates_start and not self.step
            result = validate(self.task, self.world, interrupted, is_start)
            if result and not is_start:
                self.world.run_on_rank0(lambda: save(self.weights.get()))
        self.freezer.enter_training(self.step)
        return result

    @torch.no_grad()
    def pictures(self) -> Mapping[str, Picture]:
        """The task's plots, such as attention weights, for a few dev examples of median length.

        One rank may call this without the others.
        """
        dev_batches = self.task.dev.epoch_batches(0, 0)
        batch = self.task.dev.load(dev_batches[len(dev_batches) // 2][:PLOTTED_EXAMPLES])
        self.task.model.eval()
        with self.average.applied(), self.eager_mode():
            pictures = self.task.pictures(batch.to(self.world.device))
        self.freezer.enter_training(self.step)
        return pictures

    def _move_to(self, step: int) -> None:
        """Freeze and thaw the modules, and set any new encoder's schedules, as that step needs."""
        self.freezer.move_to(step)
        for encoder in self.new_encoders:
            encoder.move_to(step, self.schedule.run_length)

    def _context(self, step: int, epoch: int) -> Context:
        return Context(step, epoch, {}, run=self.schedule.run_length)

    def eager_mode(self) -> AbstractContextManager[object]:
        """Switch torch.compile off inside the block, so that evaluation compiles no new graphs."""
        return torch.compiler.set_stance("force_eager") if self.settings.compile else nullcontext()

    def _seed_step(self) -> None:
        seed = int(digest(self.settings.seed, self.step, self.world.rank), 16)
        torch.default_generator.manual_seed(seed)
        if self.world.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def state_dict(self) -> LearnerState:
        """The state for a checkpoint. All ranks must call this together."""
        return {
            "step": self.step,
            "lr": self.lr,
            "feeds": {
                name: [loader.epoch, loader.batches_taken] for name, loader in self.loaders.items()
            },
            "meter": self.meter.state_dict(),
            "model": self.weights.get(),
            "average": self.average.averages,
            "updater": self.updater.state_dict(),
        }

    def load_state_dict(self, state: LearnerState) -> None:
        """Resume from a checkpoint's state, including its position in the data."""
        self.step, self.lr = state["step"], state["lr"]
        for name, loader in self.loaders.items():
            loader.seek(*state["feeds"][name])
        self.meter.load_state_dict(state["meter"])
        self._load_model_and_optimizers(state)

    def roll_back(self, state: LearnerState) -> None:
        """Load earlier weights and optimizer state, but keep the step and the data position."""
        self._load_model_and_optimizers(state)
        self.updater.carried = {}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load weights into the model and into its EMA. The optimizers keep their state."""
        self.weights.load(weights)
        copy_all(self.average.averages, self.average.live)

    def _load_model_and_optimizers(self, state: LearnerState) -> None:
        self.weights.load(state["model"])
        copy_all(self.average.averages, state["average"])
        self.updater.load_state_dict(state["updater"])

    def close(self) -> None:
        """Shut down the data loaders' worker processes."""
        for loader in self.loaders.values():
            loader.close()
