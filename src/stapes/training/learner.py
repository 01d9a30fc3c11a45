"""A model in training, with its optimizers, data loaders and learning-rate schedule.

All randomness is seeded from the position in the run. So a checkpoint holds counters and no RNG
state, and a resumed run takes exactly the steps that an uninterrupted one would. On a GPU the two
still differ by rounding, unless `train.deterministic` is set.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from stapes.config.spans import Progress
from stapes.errors import StapesError, needing_extra
from stapes.io.digests import digest
from stapes.nn.encoders.base import Encoder
from stapes.task import MAIN, Context, Picture, Rows, Task, Validation
from stapes.training.config import TrainSettings
from stapes.training.distributed.sharded_tensors import whole, whole_on_rank0
from stapes.training.distributed.sharding import ShardedModel
from stapes.training.distributed.world import World
from stapes.training.freezing import Freezer
from stapes.training.history import ValidationPoint
from stapes.training.int8 import frozen_linear_layers, in_int8
from stapes.training.loader import ResumableLoader
from stapes.training.meter import Meter, MeterState
from stapes.training.optim.ema import MovingAverage, copy_all
from stapes.training.optim.schedule import Plateau, Position, Schedule
from stapes.training.updater import Updater, UpdateResult, UpdaterState
from stapes.training.validation import DevResult, dev_batches, prefixed, validate, validate_batch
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
    # A checkpoint of Stapes 0.1 lacks these.
    averaged: NotRequired[dict[str, int]]  # each weight's index in `average`
    plateau: NotRequired[dict[str, float | None]]  # the fields of a `Plateau`
    micro_batches: NotRequired[int]


class Learner:
    """Takes training steps and validates. The `Trainer` decides when to do which.

    Creating one moves the task to the world's device, freezes the modules in `train.freeze`, adds
    any LoRA adapters, and shards and compiles the model if the settings say so.

    Attributes:
        step: The number of steps taken so far.
        lr: The learning rate of the latest step.
        weights: The model's weights that are stored.
        validates_start: Whether it starts as a whole published model, which is validated too.
        average: The exponential moving average (EMA) of the weights.
        main_loader: The loader of the main data stream. An epoch is one pass over it.
        last_batch: The plan of the latest step's last batch of that stream.
        plateau: The state of the `plateau` schedule.
        steered: What the objectives get as `Context.steered`.
    """

    last_batch: Rows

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
        is_published = start.reloadable.issuperset(task.model.state_dict())
        self.validates_start = is_published and not start.branch
        if settings.lora.rank:
            with needing_extra("pretrained", "train.lora"):
                from stapes.training.lora import add_adapters
            self.freezer.fixed_statistics = add_adapters(
                task.model, settings.lora, task.lora_modules(), start.pretrained, settings.seed
            )
        self.freezer.enter_training()
        self.sharded = None
        if settings.sharding == "full" and world.size > 1:
            self.sharded = ShardedModel(task, world, settings.gradient_compression)
        self.weights = StoredWeights(task.model, start.reloadable)
        uses_int8 = settings.int8 and world.device.type == "cpu"
        self.int8_layers = frozen_linear_layers(task.model) if uses_int8 else []
        if settings.compile:
            for module in task.compilable():
                module.compile(dynamic=True)
        self.updater = Updater(task, settings, world, self.sharded)
        self.average = MovingAverage(self.weights.get(keep_vars=True), settings.ema)
        self.meter = Meter()
        self.step, self.lr, self.plateau = 0, 0.0, Plateau()
        self.steered: Mapping[str, float] = {}
        self.use_micro_batches(1)
        self.new_encoders = [
            part
            for name, part in task.model.named_modules()
            if isinstance(part, Encoder)
            and start.pretrained.isdisjoint(part.state_dict(prefix=f"{name}."))
        ]
        self.move_to(0)
        for optimizer in self.updater.optimizers.values():
            if not any(parameter.requires_grad for parameter in optimizer.parameters):
                raise StapesError(
                    "train.freeze_for leaves nothing to train at first. Name fewer modules."
                )

    @property
    def progress(self) -> Progress:
        """The steps and epochs done so far."""
        return Progress(self.step, self.main_loader.epochs_done)

    @property
    def has_reached_its_length(self) -> bool:
        """Whether it has taken every step that the settings ask for."""
        if self.settings.max_steps:
            return self.step >= self.settings.max_steps
        return self.main_loader.epochs_done >= self.settings.total_epochs

    def use_micro_batches(self, for_auto: int) -> None:
        """Load each batch in `train.micro_batches` parts: in this many, if that is `auto`."""
        asked = self.settings.micro_batches
        for loader in self.loaders.values():
            loader.micro_batches = for_auto if asked == "auto" else asked
            loader.close()

    def use_settings(self, settings: TrainSettings) -> None:
        """Switch to these settings in the middle of a run, as for a new learning rate."""
        if settings.lr_factors != self.settings.lr_factors:
            for optimizer in self.updater.optimizers.values():
                optimizer.use_factors(self.updater.lr_factors(settings))
        self.settings, self.schedule = settings, replace(self.schedule, settings=settings)

    def set_length(self, steps: int) -> None:
        """Stretch the schedules over this many steps, as if `train.max_steps` had been set."""
        self.use_settings(self.settings.model_copy(update={"max_steps": steps, "minutes": 0.0}))
        self.freezer.at_first = self._frozen_at_first()
        self.move_to(self.step)

    def _frozen_at_first(self) -> dict[str, int]:
        run, spans = self.schedule.run_length, self.settings.freeze_for
        return {name: round(run.steps_in(span)) for name, span in spans.items()}

    def take_step(self) -> list[UpdateResult]:
        """Load the next batches, and run each of the task's updates on them.

        Returns:
            The result of each update, in the task's order.
        """
        loader = self.main_loader
        started, epochs_before = time.perf_counter(), loader.epochs_done
        context = self.context(self.step, loader.epoch + 1 if loader.exhausted else loader.epoch)
        updates = self.task.updates(context)
        streams = dict.fromkeys([MAIN, *(update.stream for update in updates)])
        inputs = {name: self.loaders[name].next_step() for name in streams}
        waited = time.perf_counter() - started

        midpoint = (epochs_before + loader.epochs_done) / 2
        position = Position(self.step + 1, context.epoch, midpoint)
        self.lr = self.schedule.rate(position, self.plateau.decays)
        self.move_to(self.step)
        self._seed_step()
        with in_int8(self.int8_layers):
            results = [
                self.updater.run(update, inputs[update.stream], context, self.lr, self.settings)
                for update in updates
            ]
        self.step, self.last_batch = self.step + 1, inputs[MAIN].planned[-1]
        self.average.update(self.step)
        self.meter.add_step(results, inputs[MAIN], self.lr, time.perf_counter() - started, waited)
        return results

    @contextmanager
    def evaluating(self, averaged: bool = True) -> Iterator[None]:
        """Inside the block, any rank can run the model by itself, in evaluation mode.

        All ranks must enter it together. If `averaged`, the model has its EMA weights, if any.
        """
        self.task.model.eval()
        with ExitStack() as stack:
            if averaged:
                stack.enter_context(self.average.applied())
            if self.sharded:
                stack.enter_context(self.sharded.gathered())
            if self.settings.compile:  # so that evaluation compiles no new graphs
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(torch.no_grad())
            yield
        self.freezer.enter_training(self.step)

    def validate_first_batch(self) -> list[Validation]:
        """Evaluate the largest dev batch on every rank."""
        first = dev_batches(self.task, self.settings.validation.batch_size)[0]
        device = self.world.device
        with self.evaluating(averaged=False):
            return self.world.run_on_all_ranks(
                lambda: validate_batch(self.task, first.stream.load, first.rows, device)
            )[0]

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
        is_start, settings = self.validates_start and not self.step, self.settings.validation
        batches = dev_batches(self.task, settings.batch_size)

        def measure() -> DevResult | None:
            if self.world.size > 1:  # each rank has its own running statistics; use rank 0's
                for buffer in self.updater.buffers:
                    torch.distributed.broadcast(buffer, 0)
            self._seed_step()
            with self.evaluating(averaged=False):
                return validate(self.task, batches, self.world, interrupted, is_start)

        with self.average.applied():
            result = measure()
            if result and not is_start:
                weights = whole_on_rank0(self.weights.get())
                self.world.run_on_rank0(lambda: save(weights))
        if result and settings.live:
            if not (live := measure()):
                return None
            result.details.update(prefixed("live", live.metrics))
        return result

    def pictures(self) -> Mapping[str, Picture]:
        """The task's plots, such as attention weights, for a few dev examples of median length.

        All ranks must call this together.
        """

        def draw() -> Mapping[str, Picture]:
            batches = self.task.dev.epoch_batches(0, 0)
            batch = self.task.dev.load(batches[len(batches) // 2][:PLOTTED_EXAMPLES])
            return self.task.pictures(batch.to(self.world.device))

        with self.evaluating():
            return self.world.run_on_rank0(draw)

    def move_to(self, step: int) -> None:
        """Freeze and thaw the modules, and set any new encoder's schedules, as that step needs."""
        self.freezer.move_to(step)
        for encoder in self.new_encoders:
            encoder.move_to(step, self.schedule.run_length)

    def context(self, step: int, epoch: int) -> Context:
        """What the task is told at that step."""
        return Context(step, epoch, {}, run=self.schedule.run_length, steered=self.steered)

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
            "model": whole(self.weights.get()),
            "average": whole(self.average.averages),
            "updater": self.updater.state_dict(),
            "averaged": self.average.places,
            "plateau": asdict(self.plateau),
            "micro_batches": self.main_loader.micro_batches,
        }

    def load_state_dict(self, state: LearnerState, history: Sequence[ValidationPoint]) -> None:
        """Resume from a checkpoint's state and its validations, including its place in the data."""
        self.step, self.lr = state["step"], state["lr"]
        for name, loader in self.loaders.items():
            loader.seek(*state["feeds"][name])
        self.use_micro_batches(state.get("micro_batches", 1))
        self.meter.load_state_dict(
            state["meter"], round(self.step * self.schedule.examples_per_step)
        )
        if "plateau" in state:
            self.plateau = Plateau(**state["plateau"])  # type: ignore[arg-type]
        else:
            self.replay_plateaus(history)
        self._load_model_and_optimizers(state)

    def note_score(self, point: ValidationPoint) -> None:
        """Tell the `plateau` schedule of a validation. That of a starting model does not count."""
        if point.step:
            score = point.score(self.settings)
            self.plateau = self.schedule.after_validation(
                self.plateau, point.progress.epochs, score
            )

    def replay_plateaus(self, history: Sequence[ValidationPoint]) -> None:
        """Give the `plateau` schedule the state that these validations lead to."""
        self.plateau = Plateau()
        for point in history:
            self.note_score(point)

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
