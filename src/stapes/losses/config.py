"""Settings and limits of the CTC loss, which several families use."""

from collections.abc import Sequence
from operator import eq

from pydantic import Field

from stapes.config import Settings


class CtcLossSettings(Settings):
    consistency_weight: float = Field(0, ge=0)
    """Above 0, each utterance is in its batch twice, distorted differently, and the CTC head's two
    outputs are pulled together with this weight. A step then costs twice as much."""


def ctc_frames(tokens: Sequence[int]) -> int:
    """The fewest frames that can spell them: CTC needs a blank between equal tokens."""
    return len(tokens) + sum(map(eq, tokens, tokens[1:]))
