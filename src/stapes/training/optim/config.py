"""Settings of the optimizer and of its schedule."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings
from stapes.spans import Span, split_span

Beta = Annotated[float, Field(ge=0, lt=1)]


def _refuse_unused(settings: Settings, section: str, users: Mapping[str, tuple[str, ...]]) -> None:
    values = dict(settings)
    for key, names in users.items():
        default = type(settings).model_fields[key].default
        if values["name"] not in names and values[key] != default:
            shown = list(default) if isinstance(default, tuple) else str(default).lower()
            raise ValueError(
                f"{section}.{key} is for {', '.join(names)}, and does nothing with "
                f"{values['name']}. Leave it at {shown}."
            )


class OptimizerSettings(Settings):
    name: Literal["adamw", "adam", "sgd", "adadelta", "novograd", "lamb", "lamb_capped", "muon"] = (
        "adamw"
    )
    """`lamb` is Apex's, and `lamb_capped` has no bias correction and caps a weight's norm at 10.
    `muon` is Muon for the hidden matrices and AdamW for the rest."""
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    """Decay rates of the first and second moments."""
    eps: float = Field(1e-8, gt=0)
    """Added to the divisor. It also sets the size of Adadelta's first steps."""
    momentum: Beta = 0.9
    """SGD's momentum, or Adadelta's rho."""
    gradient_averaging: bool = False
    """NovoGrad: scale each gradient by 1 minus the first beta."""
    weight_decay: float = Field(0.01, ge=0)
    """Weight decay. Adam, SGD and Adadelta add it to the gradient."""
    decay_vectors: bool = False
    """Also decay weights of one dimension: biases and gains."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        adaptive = ("adamw", "adam", "novograd", "lamb", "lamb_capped", "muon")
        users = {
            "betas": adaptive,
            "eps": (*adaptive, "adadelta"),
            "momentum": ("sgd", "adadelta"),
            "gradient_averaging": ("novograd",),
        }
        _refuse_unused(self, "train.optimizer", users)
        return self


class ScheduleSettings(Settings):
    """The rate rises linearly, holds at its peak, and then decays."""

    name: Literal[
        "polynomial", "cosine", "exponential", "inverse_sqrt", "noam", "settling", "plateau"
    ] = "polynomial"
    """How the rate decays after its hold."""
    warmup: Span = 0.1
    """Length of the warm-up: a share of the run, or such as `6epochs` or `4000steps`."""
    hold: Span = 0.0
    """How long the rate then stays at its peak, likewise."""
    start_lr: float = Field(0, ge=0)
    """The rate that the warm-up starts from."""
    min_lr: float = Field(0, ge=0)
    """The decay goes no lower."""
    power: float = Field(1, ge=0)
    """`polynomial`: 1 is a straight line to zero, and 0 a constant rate."""
    factor: float = Field(0.9, gt=0, le=1)
    """`exponential`, `plateau`: each decay multiplies the rate by this."""
    width: int = Field(256, ge=1)
    """`noam`: the model's width in the formula."""
    time_constant: Span = 0.2
    """`settling`: the time in which the distance to `min_lr` shrinks by a factor of e."""
    patience: int = Field(0, ge=0)
    """`plateau`: epochs without a new best `train.metric` that pass before one causes a decay."""
    cooldown: int = Field(0, ge=0)
    """`plateau`: epochs after a decay that do not count."""
    reload_best: bool = False
    """`plateau`: at each decay, go back to the best epoch's weights."""

    @property
    def has_end(self) -> bool:
        """Whether the decay is stretched to end with the run."""
        return self.name == "cosine" or (self.name == "polynomial" and self.power > 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        users = {
            "power": ("polynomial",),
            "factor": ("exponential", "plateau"),
            "width": ("noam",),
            "time_constant": ("settling",),
            **dict.fromkeys(("patience", "cooldown", "reload_best"), ("plateau",)),
        }
        _refuse_unused(self, "train.schedule", users)
        if sum(span for span in (self.warmup, self.hold) if not isinstance(span, str)) > 1:
            raise ValueError("keep train.schedule.warmup plus hold within 1, the whole run.")
        if self.name in ("inverse_sqrt", "noam") and not split_span(self.warmup)[0]:
            raise ValueError(f"{self.name} needs a warm-up. Set train.schedule.warmup=25000steps.")
        if not split_span(self.time_constant)[0]:
            raise ValueError("give train.schedule.time_constant a length above zero.")
        return self


class SgdSwitchSettings(Settings):
    from_epoch: int = Field(0, ge=0)
    """From this epoch on, use plain SGD, with the rate below in place of the schedule; 0 for
    never."""
    lr_factor: float = Field(1, gt=0)
    """SGD starts at `train.lr` times this."""
    decay: float = Field(0.5, gt=0, le=1)
    """Each later epoch multiplies its rate by this."""
