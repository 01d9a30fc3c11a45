"""Settings of the `train` and `average` stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings

Count = Annotated[int, Field(ge=1)]


class OptimizerSettings(Settings):
    name: Literal["adamw", "muon"] = "adamw"
    """`muon` is Muon for the hidden matrices and AdamW for the rest."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (
        0.9,
        0.98,
    )
    """AdamW's decay rates for the first and second moments."""
    weight_decay: float = Field(0.01, ge=0)
    """Weight decay, on weights of two or more dimensions."""


class ScheduleSettings(Settings):
    """The rate rises linearly, holds, then falls linearly to zero."""

    warmup: float = Field(0.1, ge=0, le=1)
    """Length of the warm-up, as a share of the run."""
    hold: float = Field(0.2, ge=0, le=1)
    """How long the rate stays at its peak, as a share of the run."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.warmup + self.hold > 1:
            raise ValueError("keep train.schedule.warmup plus hold within 1, the whole run.")
        return self


class TrainSettings(Settings):
    max_epochs: Count = 30
    """Passes over the training set."""
    seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds the weights, the batches, augmentation and dropout."""
    lr: float = Field(1e-3, gt=0)
    """Peak learning rate."""
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    accumulate: Count = 1
    """Batches in one step."""
    clip_norm: float = Field(5, ge=0)
    """Largest norm of the gradient; 0 for no limit."""
    ema: float = Field(0, ge=0, lt=1)
    """Decay of a moving average of the weights, which is then what is validated and saved; 0 for
    none."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 where the hardware computes it natively."""
    compile: bool = False
    """Run the model through torch.compile. On a CPU that needs a C++ compiler."""
    metric: str = "loss"
    """The dev metric that says which epochs are best: `loss`, or for a recogniser `wer`."""
    keep_last: Count = 5
    """Keep the weights of this many latest epochs."""
    keep_best: Count = 5
    """Keep the weights of this many best epochs."""

    processes: Count | Literal["auto"] = "auto"
    """Processes on each node. `auto` is one for each visible GPU, or else one."""
    workers: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"
    """Loader processes for each training process. `auto` is none on a CPU and up to 4 for a GPU."""
    log_every_steps: Count = 50
    """Steps between entries in the logs."""


# Changing one of these continues the same run, on the same batches. With another number of
# processes, its dropout masks and rounding differ from then on.
HOW_TO_RUN = frozenset({"processes", "workers", "log_every_steps"})


class AverageSettings(Settings):
    choose: Literal["best", "last"] = "best"
    """Average the best epochs by `train.metric`, or the last."""
    count: Count = 5
    """Number of epochs to average; all of them if the run had fewer."""
