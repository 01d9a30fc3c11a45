"""Settings of the `prepare` stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stapes.config import Settings
from stapes.text.config import TextSettings

SPLITS = ("train", "dev", "test")
MAIN_CORPUS = "main"

Column = Literal["id", "audio", "text", "speaker", "start", "end", "duration"]


class PrepareSettings(Settings):
    train: tuple[str, ...] = ()
    """The sets to train on: names that the corpus has, or paths from it. If none of the three
    lists is given, each set's name decides."""
    dev: tuple[str, ...] = ()
    """Likewise."""
    test: tuple[str, ...] = ()
    """Likewise. Each of several is also scored on its own."""
    also: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field(default={})
    """More corpora to train on, each as `name: path`. Only their training sets are read."""
    columns: dict[Column, str] = Field(default={})
    """Where a table or a manifest has its own names, such as `text: Gloss`."""
    allow_pipes: bool = False
    """Run the shell commands that `wav.scp` or a Lhotse manifest gives for its recordings."""
    kaldi_features: bool = False
    """Read a Kaldi folder's `feats.scp` even if it has a `wav.scp`."""
    trust_durations: bool = False
    """Do not decode audio whose duration the source states. It is then only checked to exist."""
    text: TextSettings = TextSettings()
    trim_db: float = Field(0, ge=0)
    """Trim an utterance's ends where they are this far below its loudest part; 0 for never."""
    max_seconds: float = Field(600, gt=0)
    """Reject a longer utterance."""
    max_clipped_share: float = Field(0.05, ge=0, le=1)
    """Reject a training utterance with more of its samples clipped."""
    max_rejected_share: float = Field(0.5, ge=0, le=1)
    """The stage fails if it rejects more than this share of any split."""
    dev_share: float = Field(0.05, gt=0, lt=0.5)
    """Share of the training utterances held out as the dev set, if the source has none."""
    test_share: float = Field(0.1, gt=0, lt=0.5)
    """Likewise for the test set."""
    seed: int = Field(0, ge=0)
    """Chooses the speakers that are held out."""

    def for_other_corpus(self) -> Self:
        """For those in `also`: the lists of sets are the main corpus's."""
        return self.model_copy(update=dict.fromkeys(SPLITS, ()))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if taken := self.also.keys() & {MAIN_CORPUS, *SPLITS}:
            raise ValueError(
                f"'{min(taken)}' has a meaning already. Use another name in prepare.also."
            )
        if (self.dev or self.test) and not self.train:
            raise ValueError(
                "with prepare.dev or prepare.test, list the training sets in prepare.train."
            )
        if self.trim_db and self.trust_durations:
            raise ValueError(
                "prepare.trim_db has to decode the audio. Unset prepare.trust_durations."
            )
        return self
