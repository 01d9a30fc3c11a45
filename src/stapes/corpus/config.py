"""Settings of the `prepare` stage."""

from pydantic import Field

from stapes.config import Settings


class PrepareSettings(Settings):
    dev_share: float = Field(0.05, gt=0, lt=0.5)
    """Share of the training utterances held out as the dev set, if the source has none."""
    test_share: float = Field(0.1, gt=0, lt=0.5)
    """Likewise for the test set."""
    seed: int = Field(0, ge=0)
    """Chooses the speakers that are held out."""
    max_rejected_share: float = Field(0.5, ge=0, le=1)
    """The stage fails if it rejects more than this share of any split."""
