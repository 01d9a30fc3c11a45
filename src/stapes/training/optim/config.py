"""Settings of the optimizer and of the learning-rate schedule."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Formerly, Settings
from stapes.config.spans import Span, split_span

Beta = Annotated[float, Field(ge=0, lt=1)]

# The schedules that read each setting which not all of them do.
SCHEDULES_USING: dict[str, tuple[str, ...]] = {
    "power": ("polynomial",),
    "factor": ("exponential", "plateau"),
    "width": ("noam",),
    "time_constant": ("settling",),
    **dict.fromkeys(("lr_batches", "lr_epochs"), ("eden",)),
    **dict.fromkeys(("patience", "cooldown", "reload_best"), ("plateau",)),
    **dict.fromkeys(("threshold", "threshold_mode"), ("plateau",)),
}


def _refuse_unused(
    settings: Settings, section: str, used_by: Mapping[str, tuple[str, ...]]
) -> None:
    """Refuse a changed setting that the chosen `name` ignores. `used_by` lists who uses each."""
    values = dict(settings)
    for key, names in used_by.items():
        default = type(settings).model_fields[key].default
        if values["name"] not in names and values[key] != default:
            shown = list(default) if isinstance(default, tuple) else str(default).lower()
            raise ValueError(
                f"{section}.{key} is for {', '.join(names)}, and does nothing with "
                f"{values['name']}. Leave it at {shown}."
            )


class OptimizerSettings(Settings):
    """The optimizer and its hyperparameters."""

    name: Literal[
        "adamw",
        "adam",
        "sgd",
        "adadelta",
        "novograd",
        "lamb",
        "lamb_capped",
        "muon",
        "scaled_adam",
    ] = "adamw"
    """The optimizer. `lamb` is LAMB as in Apex. `lamb_capped` is LAMB without bias correction, and
    with the weight norm in its trust ratio capped at 10. `muon` uses Muon for the hidden weight
    matrices, and AdamW for the other parameters. `scaled_adam` is Zipformer's ScaledAdam, whose
    learning rate is relative to each tensor's size."""
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    """Decay rates of the first and second moments."""
    eps: float = Field(1e-8, gt=0)
    """Epsilon, added to the denominator for numerical stability. It also sets the size of
    Adadelta's first steps."""
    momentum: Beta = 0.9
    """SGD's momentum, or Adadelta's rho."""
    gradient_averaging: bool = False
    """For NovoGrad: scale each gradient by `1 - betas[0]` as it enters the first moment."""
    weight_decay: float = Field(0.01, ge=0)
    """Weight decay. Adam, SGD and Adadelta add it to the gradient, as an L2 penalty."""
    decay_vectors: bool = False
    """Also apply weight decay to one-dimensional parameters: biases, and the gains of normalisation
    layers."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        adaptive = ("adamw", "adam", "novograd", "lamb", "lamb_capped", "muon", "scaled_adam")
        used_by = {
            "betas": adaptive,
            "eps": (*adaptive, "adadelta"),
            "momentum": ("sgd", "adadelta"),
            "gradient_averaging": ("novograd",),
        }
        _refuse_unused(self, "train.optimizer", used_by)
        return self


class ScheduleSettings(Settings):
    """The learning-rate schedule: a linear warm-up, a hold at the peak, and then a decay."""

    name: Literal[
        "polynomial", "cosine", "exponential", "inverse_sqrt", "noam", "settling", "plateau", "eden"
    ] = "polynomial"
    """How the learning rate decays after the warm-up and the hold."""
    delay: Annotated[Span, Formerly(0.0)] = 0.0
    """How long the learning rate stays at `start_lr` before the warm-up, in the same units as
    `warmup`. A run that branches at step 5000 warms up again with `5000steps`."""
    warmup: Span = 0.1
    """Length of the linear warm-up: a fraction of the run such as `0.1`, or a length such as
    `6epochs` or `4000steps`."""
    hold: Span = 0.0
    """How long the learning rate stays at its peak after the warm-up, in the same units as
    `warmup`."""
    start_lr: float = Field(0, ge=0)
    """The learning rate at the start of the warm-up."""
    min_lr: float = Field(0, ge=0)
    """The lowest learning rate that the decay may reach."""
    power: float = Field(1, ge=0)
    """For `polynomial`: the exponent. 1 is a linear decay to zero, and 0 a constant learning
    rate."""
    factor: float = Field(0.9, gt=0, le=1)
    """Multiplies the learning rate every epoch for `exponential`, and at each plateau for
    `plateau`."""
    width: int = Field(256, ge=1)
    """For `noam`: the model dimension (`d_model`) in the formula."""
    time_constant: Span = 0.2
    """For `settling`: the time in which the distance to `min_lr` shrinks by a factor of e, in the
    same units as `warmup`."""
    patience: int = Field(0, ge=0)
    """For `plateau`: how many validations without a new best `train.metric` are tolerated. The next
    one lowers the learning rate."""
    cooldown: int = Field(0, ge=0)
    """For `plateau`: how many validations after a decay do not count towards `patience`."""
    threshold: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """For `plateau`: the least improvement that counts as a new best. torch's default is 1e-4."""
    threshold_mode: Annotated[Literal["relative", "absolute"], Formerly("relative")] = "relative"
    """For `plateau`: whether `threshold` is a share of the best score, or in the metric's units."""
    reload_best: bool = False
    """For `plateau`: at each decay, reload the weights of the best validation."""
    lr_batches: Annotated[Span, Formerly("7500 steps")] = "7500 steps"
    """For `eden`: the rate has the factor `(1 + (step / lr_batches)²)^-0.25`. The default suits 960
    hours. For less, give a fraction of the run, such as `0.1`."""
    lr_epochs: Annotated[Span, Formerly("3.5 epochs")] = "3.5 epochs"
    """For `eden`: the rate also has the factor `(1 + (epochs / lr_epochs)²)^-0.25`."""

    @property
    def before_decay(self) -> tuple[float | str, ...]:
        """The lengths of the phases before the decay."""
        return self.delay, self.warmup, self.hold

    @property
    def has_end(self) -> bool:
        """Whether the decay is stretched to end with the run."""
        return self.name == "cosine" or (self.name == "polynomial" and self.power > 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _refuse_unused(self, "train.schedule", SCHEDULES_USING)
        if sum(span for span in self.before_decay if not isinstance(span, str)) > 1:
            raise ValueError("keep train.schedule.warmup plus hold within 1, with any delay.")
        if self.is_unusual("threshold_mode") and not self.threshold:
            raise ValueError("train.schedule.threshold_mode needs a threshold. Set that.")
        if self.name in ("inverse_sqrt", "noam") and not split_span(self.warmup)[0]:
            raise ValueError(f"{self.name} needs a warm-up. Set train.schedule.warmup=25000steps.")
        if self.name == "eden" and split_span(self.hold)[0]:
            raise ValueError("eden decays from the first step. Set train.schedule.hold=0.")
        for name in ("time_constant", "lr_batches", "lr_epochs"):
            if not split_span(getattr(self, name))[0]:
                raise ValueError(f"give train.schedule.{name} a length above zero.")
        return self


class SgdSwitchSettings(Settings):
    """Switching to plain SGD for the last epochs."""

    from_epoch: int = Field(0, ge=0)
    """Switch to plain SGD from this epoch on; 0 for never. `lr_factor` and `decay` then set the
    learning rate, in place of the schedule."""
    lr_factor: float = Field(1, gt=0)
    """SGD's first learning rate is `train.lr` times this."""
    decay: float = Field(0.5, gt=0, le=1)
    """Multiplies SGD's learning rate in each later epoch."""
