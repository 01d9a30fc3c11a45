"""Settings of the `prepare` stage."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stapes.config import Settings
from stapes.corpus.manifest import MAIN_CORPUS, SPLITS


class PrepareSettings(Settings):
    dev_share: float = Field(0.05, gt=0, lt=0.5)
    """Share of the training utterances held out as the dev set, if the source has none."""
    test_share: float = Field(0.1, gt=0, lt=0.5)
    """Likewise for the test set."""
    seed: int = Field(0, ge=0)
    """Chooses the speakers that are held out."""
    max_rejected_share: float = Field(0.5, ge=0, le=1)
    """The stage fails if it rejects more than this share of any split."""
    also: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field(default={})
    """More corpora to train on, each as `name: path`. Only their training sets are read."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if taken := self.also.keys() & {MAIN_CORPUS, *SPLITS}:
            raise ValueError(
                f"'{min(taken)}' has a meaning already. Use another name in prepare.also."
            )
        return self
