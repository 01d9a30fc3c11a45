"""Settings of the `train` and `average` stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import NamesModel, Settings
from stapes.spans import split_span
from stapes.training.optim.config import (
    OptimizerSettings,
    ScheduleSettings,
    SgdSwitchSettings,
)

Count = Annotated[int, Field(ge=1)]


class WarmStartSettings(Settings):
    path: Annotated[str, NamesModel()] = ""
    """Start from these weights: a recipe's, which is built first, or a bundle, a finished run, or a
    checkpoint or epoch file."""
    only: tuple[str, ...] = ()
    """Load only these modules, such as `[encoder]`; empty for all."""
    skip: tuple[str, ...] = ()
    """Do not load these modules."""
    whatever_fits: bool = False
    """Pass over tensors that are missing or do not fit, instead of stopping."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.path and (self.only or self.skip or self.whatever_fits):
            raise ValueError("a warm start needs weights. Set train.warm_start.path.")
        return self


class StopSettings(Settings):
    patience: int = Field(0, ge=0)
    """Finish after this many epochs without a new best `train.metric`; 0 for never."""
    target: float | None = None
    """Finish once `train.metric` is this low."""


class ExtraSettings(Settings):
    epochs: int = Field(0, ge=0)
    """Continue for this many epochs after `max_epochs`, from the finished run if there is one."""
    lr_factor: float = Field(1, gt=0)
    """Multiplies the rate in those epochs."""


class FaultSettings(Settings):
    max_skips: Count = 15
    """Stop after this many steps in a row with a gradient that is not finite."""
    explosion_factor: float = Field(20, ge=0)
    """A loss has exploded if it exceeds its rolling mean by this many times that mean's size,
    taken as at least 1; 0 for no such test."""
    max_loss: float | None = None
    """A loss above this has exploded too."""
    snapshot_steps: int = Field(0, ge=0)
    """Steps between candidates for the best checkpoint, beside each epoch's end; 0 for none."""
    max_rollbacks: int = Field(5, ge=0)
    """An explosion goes back to the best checkpoint's weights, at most this often in a run."""


class KeepSettings(Settings):
    """Averaging raises `last` or `best` to what it needs."""

    last: Count = 5
    """Keep the weights of this many latest epochs."""
    best: Count = 5
    """Keep the weights of this many best epochs."""
    every: int = Field(0, ge=0)
    """Also keep each epoch whose number is a multiple of this; 0 for none."""


class CheckpointSettings(Settings):
    every_epochs: int = Field(1, ge=0)
    """Epochs between checkpoints; 0 for no such rule."""
    every_steps: int = Field(0, ge=0)
    """Steps between checkpoints; 0 for no such rule."""
    every_minutes: float = Field(15, ge=0)
    """The longest time without a checkpoint; 0 for no limit."""


class JobSettings(Settings):
    epochs: int = Field(0, ge=0)
    """Save and pause after this many epochs in one job; 0 for no limit."""
    minutes: float = Field(0, ge=0)
    """Likewise after this long."""
    margin_seconds: int = Field(120, ge=1, le=65535)
    """Under SLURM, save and pause this long before the job's time limit."""


class LogSettings(Settings):
    every_steps: Count = 50
    """Steps between entries in the logs."""
    histogram_epochs: int = Field(5, ge=0)
    """Epochs between histograms of the weights; 0 for none."""
    picture_epochs: int = Field(5, ge=0)
    """Epochs between plots of a decoder's attention in TensorBoard; 0 for none."""
    profile_from_step: int = Field(0, ge=0)
    """Record a `torch.profiler` trace from this step; 0 for none."""
    profile_steps: Count = 3
    """Steps in that trace."""
    mllog: bool = False
    """Write MLPerf's `:::MLLOG` events to `mllog.txt`."""
    mllog_fields: dict[str, str] = Field(default={})
    """More events for its head, such as `submission_org: Acme`."""


class TrainSettings(Settings):
    max_epochs: Count = 30
    """Passes over the training set."""
    seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds the weights, the batches, augmentation and dropout."""
    lr: float = Field(1e-3, gt=0)
    """Peak learning rate; for `noam`, the formula's factor."""
    lr_factors: dict[str, Annotated[float, Field(gt=0)]] = Field(default={})
    """Multiplies the rate of named modules, such as `encoder: 0.1`. The longest name wins."""
    reference_batch: int = Field(0, ge=0)
    """If `lr` is meant for this many examples in a step, it is scaled by the square root of the
    actual mean over this; 0 for no scaling."""
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    sgd: SgdSwitchSettings = SgdSwitchSettings()
    accumulate: Count = 1
    """Batches in one step."""
    accumulate_tokens: int = Field(0, ge=0)
    """Instead, take batches until a step has this many tokens."""
    clip_norm: float = Field(5, ge=0)
    """Largest norm of the gradient; 0 for no limit."""
    clip_value: float = Field(0, ge=0)
    """Then, the largest size of each of its elements; 0 for no limit."""
    clip_value_in: tuple[str, ...] = ()
    """The modules that `clip_value` applies to; empty for all."""
    ema: float = Field(0, ge=0, lt=1)
    """Decay of a moving average of the weights, which is then what is validated and saved; 0 for
    none."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the hardware computes it natively. fp16 comes with loss scaling."""
    gradient_compression: Literal["none", "fp16", "bf16"] = "none"
    """The type in which processes exchange gradients."""
    compile: bool = False
    """Run the model through torch.compile. On a CPU that needs a C++ compiler."""
    freeze: tuple[str, ...] = ()
    """Modules that are not trained, and run without dropout or running statistics."""
    warm_start: WarmStartSettings = WarmStartSettings()
    metric: str = "loss"
    """The dev metric that says which epochs are best: `loss`, or a recogniser's `wer` or `cer`."""
    best_from_epoch: Count = 1
    """Once this epoch is reached, no earlier one counts as best."""
    stop: StopSettings = StopSettings()
    extra: ExtraSettings = ExtraSettings()
    faults: FaultSettings = FaultSettings()

    processes: Count | Literal["auto"] = "auto"
    """Processes on each node. `auto` is one for each visible GPU, or else one."""
    workers: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"
    """Loader processes for each training process. `auto` is none on a CPU and up to 4 for a GPU."""
    rehearse: bool = True
    """Before the first step, try the export, and the gradients of the largest batches."""
    keep: KeepSettings = KeepSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    job: JobSettings = JobSettings()
    log: LogSettings = LogSettings()

    @property
    def total_epochs(self) -> int:
        return self.max_epochs + self.extra.epochs

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.accumulate > 1 and self.accumulate_tokens:
            raise ValueError("set train.accumulate or train.accumulate_tokens, not both.")
        for idle, needs in (
            (self.sgd != SgdSwitchSettings() and not self.sgd.from_epoch, "sgd.from_epoch"),
            (self.extra.lr_factor != 1 and not self.extra.epochs, "extra.epochs"),
            (self.clip_value_in and not self.clip_value, "clip_value"),
            (self.log.mllog_fields and not self.log.mllog, "log.mllog"),
            (
                self.log.is_unusual("profile_steps") and not self.log.profile_from_step,
                "log.profile_from_step",
            ),
            (self.schedule.start_lr and not split_span(self.schedule.warmup)[0], "schedule.warmup"),
        ):
            if idle:
                raise ValueError(f"a setting beside train.{needs} does nothing without it. Set it.")
        return self


# Changing one of these continues the same run, on the same batches. With another number of
# processes, its dropout masks and rounding differ from then on.
HOW_TO_RUN = frozenset({"processes", "workers", "rehearse", "keep", "checkpoint", "job", "log"})


class AverageSettings(Settings):
    choose: Literal["best", "last"] = "best"
    """Average the best epochs by `train.metric`, or the last."""
    count: Count = 5
    """Number of epochs to average; all of them if the run had fewer."""
