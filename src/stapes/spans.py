"""Lengths of training, as a share of the run, in epochs or in steps."""

import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from stapes.config import Settings


def split_span(span: float | str) -> tuple[float, str]:
    """A length of training as a number and its unit: `run`, `epochs` or `steps`."""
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


class RunLength(NamedTuple):
    epochs: int = 1
    steps_per_epoch: int = 1  # the first epoch's

    def steps_in(self, span: float | str) -> float:
        amount, unit = split_span(span)
        if unit == "steps":
            return amount
        return amount * (self.epochs if unit == "run" else 1) * self.steps_per_epoch


class Ramp(Settings):
    """A value that is 0 at first, and then rises in a straight line."""

    value: float = Field(0, ge=0)
    """Where it ends."""
    after: Span = 0.0
    """When it starts to rise: a share of the run, or such as `6epochs` or `5000steps`."""
    over: Span = 0.0
    """How long it takes, likewise."""

    def at(self, step: int, run: RunLength) -> float:
        risen, length = step - run.steps_in(self.after), run.steps_in(self.over)
        return self.value if risen >= length else self.value * max(risen, 0) / max(length, 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.value and (self.after or self.over):
            raise ValueError("`after` and `over` need a `value` above 0. Give one, or make them 0.")
        return self
