"""Durations within training, such as a warm-up, and intervals, such as between validations."""

import math
import re
from contextlib import suppress
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stapes.config import Settings


def split_span(span: float | str) -> tuple[float, str]:
    """Split a duration such as `0.1`, `6epochs` or `4000steps` into its amount and its unit.

    Returns:
        The amount, and `run` (for a fraction of the whole run), `epochs` or `steps`.

    Raises:
        ValueError: It is none of those.
    """
    if not isinstance(span, str):
        if 0 <= span <= 1:
            return span, "run"
    elif match := re.fullmatch(r"(\d+(?:\.\d+)?) *(epoch|step)s?", span.strip()):
        return float(match[1]), f"{match[2]}s"
    raise ValueError("give a share of the run up to 1, or a length like 6epochs or 4000steps")


def _checked_span(span: float | str) -> float | str:
    amount, unit = split_span(span)
    return amount if unit == "run" else f"{amount:.15g} {unit}"


Span = Annotated[float | str, AfterValidator(_checked_span)]


def split_interval(interval: int | str) -> tuple[float, str]:
    """Split an interval such as `5`, `0.25epochs` or `500steps` into its amount and its unit."""
    return split_span(interval) if isinstance(interval, str) else (interval, "epochs")


def _checked_interval(value: object) -> int | str:
    """The one spelling of an interval. Whole epochs are a bare number, and so is 0, for never."""
    text = str(value).strip()
    with suppress(ValueError):
        amount, unit = split_span(f"{text} epochs" if re.fullmatch(r"\d+(\.0*)?", text) else text)
        if amount == int(amount):
            return f"{amount:.0f} steps" if amount and unit == "steps" else int(amount)
        if unit == "epochs":
            return f"{amount:.15g} epochs"
    raise ValueError("give a whole number of epochs, or an interval like 0.25epochs or 500steps")


Interval = Annotated[int | str, BeforeValidator(_checked_interval)]


class Progress(NamedTuple):
    """How far a run has come. `epochs` is 1.5 halfway through the second epoch."""

    steps: int = 0
    epochs: float = 0

    def passed(self, interval: int | str, since: "Progress") -> bool:
        """Whether a multiple of the interval lies after `since`, and not after this point."""
        amount, unit = split_interval(interval)
        if not amount:
            return False
        before, now = (since.steps, self.steps) if unit == "steps" else (since.epochs, self.epochs)
        slack = 1e-9  # 0.3 / 0.1 is just below 3
        return math.floor(now / amount + slack) > math.floor(before / amount + slack)


class RunLength(NamedTuple):
    """How long a run is, for converting durations to optimizer steps."""

    epochs: float = 1  # a fraction only with `train.max_steps`
    steps_per_epoch: int = 1  # as counted in the first epoch

    def steps_in(self, span: float | str) -> float:
        """The number of steps, not rounded, that a duration comes to in this run."""
        amount, unit = split_span(span)
        if unit == "steps":
            return amount
        return amount * (self.epochs if unit == "run" else 1) * self.steps_per_epoch


class Ramp(Settings):
    """A value, such as a loss weight, that is 0 at first and then rises linearly."""

    value: float = Field(0, ge=0)
    """The final value."""
    after: Span = 0.0
    """When the value starts to rise: a fraction of the run, or a length such as `6epochs` or
    `5000steps`."""
    over: Span = 0.0
    """How long the value takes to rise: a fraction of the run, or a length such as `6epochs` or
    `5000steps`."""

    def at(self, step: int, run: RunLength) -> float:
        """The value at an optimizer step."""
        elapsed, length = step - run.steps_in(self.after), run.steps_in(self.over)
        return self.value if elapsed >= length else self.value * max(elapsed, 0) / max(length, 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.value and (self.after or self.over):
            raise ValueError("`after` and `over` need a `value` above 0. Give one, or make them 0.")
        return self
