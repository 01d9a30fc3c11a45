"""The settings of the CTC loss, and the input length that it needs. Imports no torch."""

from collections.abc import Sequence
from operator import eq
from typing import Annotated

from pydantic import Field

from stapes.config import Formerly, Settings
from stapes.config.spans import Span


class CtcLossSettings(Settings):
    """What the `loss` section of every model with a CTC head has."""

    consistency_weight: float = Field(0, ge=0)
    """The weight of consistency regularisation (CR-CTC). Above 0, each utterance is in its batch
    twice, with different augmentation, and the loss includes the KL divergence between the CTC
    head's two outputs. A step then costs twice as much."""
    consistency_warmup: Annotated[Span, Formerly(0.0)] = 0.0
    """How long that weight takes to rise from 0: a fraction of the run, or a length such as
    `2000steps`."""


def ctc_frames(tokens: Sequence[int]) -> int:
    """The fewest frames that CTC can align with the tokens: a repeat needs a blank before it."""
    return len(tokens) + sum(map(eq, tokens, tokens[1:]))
