"""Settings of the `train` and `average` stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Formerly, NamesModel, Settings
from stapes.config.spans import Interval, Span, split_span
from stapes.training.optim.config import (
    OptimizerSettings,
    ScheduleSettings,
    SgdSwitchSettings,
)

Count = Annotated[int, Field(ge=1)]
# These update each element by itself, so a rank can step on its slice of a tensor.
ELEMENTWISE_OPTIMIZERS = ("adamw", "adam", "sgd", "adadelta")


class WarmStartSettings(Settings):
    """Initialising the model from trained weights, as for fine-tuning."""

    path: Annotated[str, NamesModel()] = ""
    """Initialise the model from these weights, as for fine-tuning. Give a recipe's name (that
    recipe is trained first), or the path of a bundle, a finished run, a checkpoint or an epoch's
    weights."""
    only: tuple[str, ...] = ()
    """Load only these modules, such as `[encoder]`; empty for all."""
    skip: tuple[str, ...] = ()
    """Do not load these modules."""
    whatever_fits: bool = False
    """Skip tensors that are missing from the source or do not fit the model, instead of stopping
    with an error."""
    carry: Annotated[tuple[Literal["optimizer", "step", "rate"], ...], Formerly(())] = ()
    """Branching: what else to take from `path`, which must then be a checkpoint. `optimizer` is the
    moments, the EMA and the loss scale. `step` is the place in the schedule and in the data, with
    the dev scores so far. `rate` makes the checkpoint's learning rate the new `train.lr`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_partial = self.only or self.skip or self.whatever_fits
        if not self.path and (is_partial or self.carry):
            raise ValueError("a warm start needs weights. Set train.warm_start.path.")
        if is_partial and "optimizer" in self.carry:
            raise ValueError(
                "the optimizer is carried only with the whole model. Remove train.warm_start.only, "
                "skip and whatever_fits."
            )
        return self


class LoraSettings(Settings):
    """Low-rank adaptation (LoRA): training a small product of matrices beside frozen weights."""

    rank: Annotated[int, Field(ge=0), Formerly(0)] = 0
    """The rank r of LoRA's adapters; 0 for no LoRA. Only they, and weights that are not pretrained,
    then train. It needs `stapes[pretrained]`."""
    alpha: Annotated[int, Field(ge=0), Formerly(0)] = 0
    """An adapter's output is scaled by `alpha / rank`; 0 for twice the rank."""
    dropout: Annotated[float, Field(ge=0, lt=1), Formerly(0.05)] = 0.05
    """Dropout on the input of each adapter."""
    modules: Annotated[tuple[str, ...], Formerly(())] = ()
    """The modules whose linear layers get adapters, such as `["*.q_proj", "*.v_proj"]`; empty for
    the family's choice, which is usually all."""
    lr_factor: Annotated[float, Field(gt=0), Formerly(1.0)] = 1.0
    """Multiplies the adapters' learning rate. They need about ten times the usual one."""
    in_full: Annotated[tuple[str, ...], Formerly(())] = ()
    """Modules that train in full and get no adapters, like peft's `modules_to_save`."""


class ValidationSettings(Settings):
    """When to validate on the dev set. Each validation saves weights that averaging can choose."""

    every: Annotated[Interval, Formerly(1)] = 1
    """The validation interval: a number of epochs, or such as `0.25epochs` or `500steps`; 0 for
    none. A validation always follows the last step, and each of the extra epochs."""
    from_epoch: Annotated[Count, Formerly(1)] = 1
    """Skip the validations that would fall before this epoch."""
    search: Annotated[str, Formerly("")] = ""
    """For ASR: the search that `wer` and `cer` are measured with, such as `attention`, `joint` or
    `beam`. By default it is greedy, and uses the CTC head of an attention model."""
    batch_size: Annotated[int, Field(ge=0), Formerly(0)] = 0
    """Examples in a dev batch; 0 to go by the `batch` section, as training does."""
    live: Annotated[bool, Formerly(False)] = False
    """With `train.ema`, also measure the live weights, as `live/loss` and so on."""
    watch: Annotated[dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str], Formerly({})] = Field(
        default={}
    )
    """For ASR: further corpora to measure at each validation, each with a name, as in `calls:
    calls.csv`. They are only logged, and choose nothing."""


class StopSettings(Settings):
    """Early stopping."""

    patience: int = Field(0, ge=0)
    """Early stopping: finish after this many validations without a new best `train.metric`; 0
    for never."""
    target: float | None = None
    """Finish as soon as `train.metric` is at or below this value."""


class ExtraSettings(Settings):
    """Training on after `max_epochs`, without changing the schedule up to there."""

    epochs: int = Field(0, ge=0)
    """Train for this many more epochs after `max_epochs`. If that run has already finished, they
    continue from it."""
    lr_factor: float = Field(1, gt=0)
    """Multiplies the learning rate in the extra epochs."""


class FaultSettings(Settings):
    """Recovery from NaN or infinite gradients, and from loss explosions."""

    max_skips: Count = 15
    """A step whose loss or gradient is NaN or infinite is skipped. Stop with an error after this
    many such steps in a row."""
    explosion_factor: float = Field(20, ge=0)
    """A step's loss counts as an explosion if it is above `mean + explosion_factor × max(abs(mean),
    1)`, where `mean` is the rolling mean of the loss; 0 turns this test off."""
    max_loss: float | None = None
    """A loss above this value also counts as an explosion."""
    snapshot_steps: int = Field(0, ge=0)
    """The checkpoint to roll back to is renewed at the end of each epoch, if the rolling loss has
    improved. Also check every this many steps; 0 for epoch ends only."""
    max_rollbacks: int = Field(5, ge=0)
    """After an explosion, training rolls back to the checkpoint with the lowest rolling loss. An
    explosion after this many rollbacks stops the run with an error."""


class KeepSettings(Settings):
    """Which validated weights stay on disk. `last` or `best` is raised as averaging needs."""

    last: Count = 5
    """Keep the weights of this many most recent validations."""
    best: Count = 5
    """Keep the weights of this many best validations, by `train.metric`."""
    every: Interval = 0
    """Also keep the first validation at or after each multiple of this interval: a number of
    epochs, or such as `5000steps`; 0 for none."""


class CheckpointSettings(Settings):
    """When to save the checkpoint that an interrupted run resumes from."""

    every_epochs: int = Field(1, ge=0)
    """Save a checkpoint every this many epochs, and after each validation inside an epoch; 0 turns
    both off."""
    every_steps: int = Field(0, ge=0)
    """Save a checkpoint every this many steps; 0 turns this off."""
    every_minutes: float = Field(15, ge=0)
    """Save a checkpoint when this many minutes have passed since the last one; 0 turns this off."""
    keep_every: Annotated[Interval, Formerly(0)] = 0
    """Keep a whole checkpoint for good at this interval: a number of epochs, or such as
    `5000steps`; 0 for none. A run can branch from it, and `average` makes a bundle of it."""
    keep_epochs: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Formerly(())] = ()
    """Also keep one at the end of each of these epochs. 0 is before the first step."""


class JobSettings(Settings):
    """Limits on one job. At a limit the run is saved and paused, and the next job resumes it."""

    epochs: int = Field(0, ge=0)
    """Save and pause after this many epochs in one job; 0 for no limit."""
    minutes: float = Field(0, ge=0)
    """Save and pause after this many minutes in one job; 0 for no limit."""
    margin_seconds: int = Field(120, ge=1, le=65535)
    """Under SLURM, save and pause this many seconds before the job's time limit."""


class LogSettings(Settings):
    """What goes into TensorBoard, `log.jsonl` and the optional logs."""

    every_steps: Count = 50
    """Steps between entries in the logs."""
    histogram_epochs: Interval = 5
    """Epochs between histograms of the weights, or an interval such as `500steps`; 0 for none."""
    picture_epochs: Interval = 5
    """Epochs between plots of attention in TensorBoard, or a vocoder's or a denoiser's clips, or an
    interval such as `500steps`; 0 for none."""
    error_rate_every: Annotated[Interval, Formerly(0)] = 0
    """For ASR: decode a step's last batch at this interval, such as `200steps`, and log its WER
    with one reference and its hypothesis; 0 for never."""
    profile_from_step: int = Field(0, ge=0)
    """Record a `torch.profiler` trace from this step; 0 for none."""
    profile_steps: Count = 3
    """Number of steps in the profiler's trace."""
    mllog: bool = False
    """Write MLPerf's `:::MLLOG` events to `mllog.txt`."""
    mllog_fields: dict[str, str] = Field(default={})
    """More events for the head of the MLPerf log, such as `submission_org: Acme`."""
    wandb: Annotated[str, Formerly("")] = ""
    """Also log the settings and the curves to this Weights & Biases project; empty for none. It
    needs `stapes[wandb]`."""
    mlflow: Annotated[str, Formerly("")] = ""
    """Also log them to this MLflow experiment; empty for none. It needs `stapes[mlflow]`."""


class TrainSettings(Settings):
    """The `train` section of a recipe."""

    max_epochs: Count = 30
    """Number of epochs: passes over the training set."""
    max_steps: Annotated[int, Field(ge=0), Formerly(0)] = 0
    """The length of the run in optimizer steps, in place of `max_epochs`; 0 to go by that."""
    minutes: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """A time budget, in place of `max_epochs`; 0 for none. A few trial steps decide how many will
    fit, and the run keeps that number when it resumes."""
    seed: int = Field(0, ge=0, lt=1 << 63)
    """Random seed for the initial weights, the order of batches, augmentation and dropout."""
    attempt: Annotated[Count, Formerly(1)] = 1
    """Raise it to train again from scratch, where a run with the same settings would be reused or
    resumed. It changes nothing else, so on a CPU the weights come out the same."""
    lr: float = Field(1e-3, gt=0)
    """Peak learning rate. For the `noam` schedule, it is the constant factor in the formula
    instead."""
    lr_factors: dict[str, Annotated[float, Field(gt=0)]] = Field(default={})
    """Learning-rate multipliers for named modules, such as `encoder: 0.1`. If several names match a
    parameter, the longest wins."""
    layer_decay: Annotated[float, Field(gt=0, le=1), Formerly(1.0)] = 1.0
    """Layer-wise learning-rate decay (LLRD): each layer of an encoder or a decoder gets this
    fraction of the rate of the layer above it. It multiplies `lr_factors`; 1 for none."""
    reference_batch: int = Field(0, ge=0)
    """The batch size, in examples per step, that `lr` was tuned for. The learning rate is then
    scaled by `sqrt(mean examples per step / reference_batch)`; 0 for no scaling."""
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    sgd: SgdSwitchSettings = SgdSwitchSettings()
    accumulate: Count = 1
    """Gradient accumulation: the number of batches in one optimizer step."""
    accumulate_tokens: int = Field(0, ge=0)
    """Gradient accumulation by tokens: add batches to a step until it has this many tokens, or
    until it has `accumulate` batches if that is above 1; 0 turns this off."""
    clip_norm: float = Field(5, ge=0)
    """Gradient clipping: the largest allowed L2 norm of the gradient; 0 for no limit."""
    clip_norm_in: Annotated[tuple[str, ...], Formerly(())] = ()
    """The modules whose gradient `clip_norm` measures and clips; empty for all."""
    clip_value: float = Field(0, ge=0)
    """Gradient clipping by value, after `clip_norm`: the largest allowed magnitude of each element;
    0 for no limit."""
    clip_value_in: tuple[str, ...] = ()
    """The modules that `clip_value` applies to; empty for all."""
    ema: float = Field(0, ge=0, lt=1)
    """Decay of an exponential moving average (EMA) of the weights. The EMA is then what is
    validated and saved at each validation; 0 for none."""
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = "auto"
    """Automatic mixed precision (AMP). `auto` is bf16 where the hardware supports it natively, and
    fp32 elsewhere. fp16 uses dynamic loss scaling. tf32 is fp32, except that a GPU's tensor cores
    multiply with 10 bits of mantissa."""
    min_loss_scale: Annotated[float, Field(gt=0), Formerly(1.0)] = 1.0
    """For fp16: the floor of the dynamic loss scale. An overflow at the floor counts as a fault."""
    max_loss_scale: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """For fp16: the ceiling of the dynamic loss scale, such as MLPerf's 512; 0 for none."""
    deterministic: Annotated[bool, Formerly(False)] = False
    """On a GPU, use only deterministic kernels, so that a repeated or resumed run gives the same
    weights bit for bit. A CPU always does."""
    int8: Annotated[bool, Formerly(False)] = False
    """On a CPU, the training steps run frozen linear layers, such as those under LoRA's adapters,
    in 8-bit integers. Validation and the result use the exact weights, and so does a GPU."""
    gradient_compression: Literal["none", "fp16", "bf16"] = "none"
    """The dtype to which DDP compresses gradients for the all-reduce."""
    compile: bool = False
    """Compile the model with `torch.compile`. On a CPU, that needs a C++ compiler."""
    freeze: tuple[str, ...] = ()
    """Modules to freeze: they are not trained, use no dropout, and do not update their running
    statistics."""
    freeze_for: Annotated[dict[str, Span], Formerly({})] = Field(default={})
    """Modules to freeze at the start of the run, each with how long: a fraction of the run such as
    `encoder: 0.1`, or a length such as `2epochs` or `1000steps`."""
    warm_start: WarmStartSettings = WarmStartSettings()
    lora: LoraSettings = LoraSettings()
    validation: ValidationSettings = ValidationSettings()
    metric: str = "loss"
    """The dev metric that decides which checkpoints are best: `loss`, or for ASR also `wer` or
    `cer`. A term of the loss is named as in the log, such as `ctc_loss`."""
    best_from_epoch: Count = 1
    """Once this epoch is reached, earlier epochs no longer count among the best."""
    revert_to_best: Annotated[bool, Formerly(False)] = False
    """After each validation that is not a new best, go back to the best one's weights. The
    optimizer keeps its state."""
    stop: StopSettings = StopSettings()
    extra: ExtraSettings = ExtraSettings()
    faults: FaultSettings = FaultSettings()
    auto: Annotated[tuple[str, ...], Formerly(())] = ()
    """The settings that are written as `auto`, and that training [fits to the
    corpus](recognisers.md#defaults-that-fit-the-corpus). Stapes keeps this list. With `[]`, each
    has the value that it had in the `rnnt` of Stapes 0.1."""

    processes: Count | Literal["auto"] = "auto"
    """Training processes (DDP ranks) on each node. `auto` is one for each visible GPU, or one if
    there is no GPU."""
    workers: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"
    """DataLoader workers for each training process. `auto` is 0 on a CPU. On a GPU it is the
    process's share of the cores, less one, and at most 12."""
    micro_batches: Annotated[Count | Literal["auto"], Formerly(1)] = "auto"
    """Pass each batch through the model in this many parts, whose gradients are accumulated. That
    needs less memory, and keeps the global batch. `auto` is as few as the dry run finds to fit.
    With `sharding=full` it cannot try again, so there `auto` is 1."""
    sharding: Annotated[Literal["none", "optimizer", "full"], Formerly("none")] = "none"
    """For large models: `optimizer` divides the optimizer's state among the processes (ZeRO stage
    1), and `full` the weights, gradients and EMA too (FSDP2)."""
    cudnn_benchmark: Annotated[bool, Formerly(False)] = False
    """On a GPU, let cuDNN time its convolutions for each new shape, and take the fastest. Use it
    only with few shapes, as `batch.pad_step` gives."""
    rehearse: bool = True
    """Do a dry run before the first step: try the export, and run forward and backward on the
    largest batches, so that an export error or a lack of memory shows early."""
    keep: KeepSettings = KeepSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    job: JobSettings = JobSettings()
    log: LogSettings = LogSettings()

    @property
    def total_epochs(self) -> int:
        """`max_epochs` plus the extra epochs."""
        return self.max_epochs + self.extra.epochs

    @model_validator(mode="after")
    def _check(self) -> Self:
        for first, second, are_both_set in (
            ("int8", "compile", self.int8 and self.compile),
            ("int8", "sharding=full", self.int8 and self.sharding == "full"),
            ("deterministic", "cudnn_benchmark", self.deterministic and self.cudnn_benchmark),
        ):
            if are_both_set:
                raise ValueError(f"set train.{first} or train.{second}, not both.")
        if 0 < self.max_loss_scale < self.min_loss_scale:
            raise ValueError("train.max_loss_scale is below min_loss_scale. Raise it.")
        self._check_branching()
        self._check_sharding()
        lengths = {
            "max_steps": self.max_steps,
            "minutes": self.minutes,
            "extra.epochs": self.extra.epochs,
        }
        given = [name for name, length in lengths.items() if length]
        if len(given) > 1:
            raise ValueError(f"set train.{given[0]} or train.{given[1]}, not both.")
        starts_low = any(split_span(span)[0] for span in self.schedule.before_decay[:2])
        for has_no_effect, required in (
            (self.sgd != SgdSwitchSettings() and not self.sgd.from_epoch, "sgd.from_epoch"),
            (self.extra.lr_factor != 1 and not self.extra.epochs, "extra.epochs"),
            (self.clip_value_in and not self.clip_value, "clip_value"),
            (self.log.mllog_fields and not self.log.mllog, "log.mllog"),
            (
                self.log.is_unusual("profile_steps") and not self.log.profile_from_step,
                "log.profile_from_step",
            ),
            (self.schedule.start_lr and not starts_low, "schedule.warmup"),
        ):
            if has_no_effect:
                raise ValueError(
                    f"a setting beside train.{required} does nothing without it. Set it."
                )
        return self

    def _check_branching(self) -> None:
        carry, schedule = set(self.warm_start.carry), self.schedule
        if "step" in carry and self.minutes:
            raise ValueError("train.minutes plans a run from step 0. Use max_steps or max_epochs.")
        if "rate" in carry and schedule.name == "noam":
            raise ValueError("for noam, train.lr is no rate. Take rate off train.warm_start.carry.")
        decays_by_time = schedule.name != "plateau" and schedule.power and schedule.factor < 1
        if carry >= {"rate", "step"} and decays_by_time and not split_span(schedule.delay)[0]:
            raise ValueError(
                "the carried rate has decayed once, and at the carried step it would again. Set "
                "train.schedule.delay to that step, or carry only one of them."
            )

    def _check_sharding(self) -> None:
        name = self.optimizer.name
        if self.sharding != "none" and name == "scaled_adam":
            raise ValueError(
                "scaled_adam clips by the norm of all tensors, so it cannot be sharded. Set "
                "train.sharding=none, or use another train.optimizer.name."
            )
        if self.sharding == "full" and name not in ELEMENTWISE_OPTIMIZERS:
            raise ValueError(
                f"{name} needs whole tensors. Set train.sharding=optimizer, or use one of "
                f"{', '.join(ELEMENTWISE_OPTIMIZERS)}."
            )


# These settings of `train` do not identify a run: after changing one, the same run continues, on
# the same batches. If they are divided in another way, its dropout masks and rounding then differ.
HOW_TO_RUN = (
    *("processes", "workers", "micro_batches", "sharding", "cudnn_benchmark", "rehearse"),
    *("keep", "checkpoint", "job", "log"),
    *("validation.batch_size", "validation.live", "validation.watch"),
)


def says_how_to_run(key: str) -> bool:
    """Whether the setting with this dotted key is among `HOW_TO_RUN`."""
    return f"{key}.".startswith(tuple(f"train.{name}." for name in HOW_TO_RUN))


class AverageSettings(Settings):
    """The `average` section of a recipe: checkpoint averaging."""

    choose: Literal["best", "last"] = "best"
    """Which checkpoints to average: the best by `train.metric`, or the last ones."""
    count: Count = 5
    """Number of checkpoints to average, one for each validation; all if the run had fewer."""
    interpolate: Annotated[float, Field(ge=0, le=1), Formerly(0.0)] = 0.0
    """Against forgetting (WiSE-FT): the share of the published model's weights in the result. The
    rest is the average of the checkpoints."""
    start_competes: Annotated[bool, Formerly(True)] = True
    """If none of the chosen checkpoints beats the published model by `train.metric`, make the
    bundle from that model instead."""
