"""Settings of the `prepare` stage."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stapes.config import Formerly, Settings
from stapes.text.config import TextSettings

SPLITS = ("train", "dev", "test")
MAIN_CORPUS = "main"
MORE_TEXT = "more_text"  # a manifest beside those of the splits

Column = Literal[
    "id",
    "audio",
    "text",
    "speaker",
    "start",
    "end",
    "duration",
    "translation",
    "language",
    "document",
    "accent",
    "channel",
    "split",
]


class PlainTextSettings(Settings):
    unit: Literal["auto", "line", "sentence"] = "auto"
    """What an utterance of plain text is. `auto` takes sentences from prose that is wrapped at a
    margin, and else lines."""
    heading: str = r"(chapter|book|part|volume) ([0-9]+|[ivxlc]+)\.?|#+ .+|=[= ]* .+ [= ]*="
    """A line that matches this regular expression, in any case, starts a document."""

    @field_validator("heading")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            return re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(error.msg) from None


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
    more_text: tuple[str, ...] = ()
    """Text that only language models learn from, and a translator's decoder alone: paths of plain
    text or of any corpus. The vocabulary does not depend on it."""
    plain: PlainTextSettings = PlainTextSettings()
    suffixes: tuple[str, str] = ("src", "tgt")
    """Of two files whose lines translate each other: `[de, en]` for train.de and train.en."""
    reverse: bool = False
    """Exchange each written text and its translation."""
    columns: dict[Column, str] = Field(default={})
    """Where a table or a manifest has its own names, such as `text: Gloss`."""
    allow_pipes: bool = False
    """Run the shell commands that `wav.scp` or a Lhotse manifest gives for its recordings."""
    kaldi_features: bool = False
    """Read a Kaldi folder's `feats.scp` even if it has a `wav.scp`."""
    untranscribed: bool = False
    """Take audio even if it has no transcript, for a model that needs none."""
    blank_means_silence: Annotated[bool, Formerly(True)] = False
    """A blank transcript says that the audio has no speech, as for a clip of noise. Otherwise it
    says that the row is not labelled yet, and the row is rejected unless its audio is silent."""
    trust_durations: bool = False
    """Do not decode audio whose duration the source states. A damaged file then shows only when it
    is first used."""
    text: TextSettings = TextSettings()
    trim_db: float = Field(0, ge=0)
    """Trim an utterance's ends where they are this far below its loudest part; 0 for never."""
    max_seconds: float = Field(600, gt=0)
    """Reject a longer utterance."""
    max_clipped_share: float = Field(0.05, ge=0, le=1)
    """Reject a training utterance with more of its samples clipped."""
    max_rejected_share: Annotated[
        Annotated[float, Field(ge=0, le=1)] | Literal["auto"], Formerly(0.5)
    ] = "auto"
    """The stage fails if it rejects more than this share of any split. `auto` allows half, but
    none of a test set that the source has."""
    dev_share: float = Field(0.05, gt=0, lt=0.5)
    """Share of the training utterances held out as the dev set, if the source has none."""
    test_share: float = Field(0.1, gt=0, lt=0.5)
    """Likewise for the test set."""
    hold_out: Literal["speakers", "utterances"] = "speakers"
    """Whole speakers where that is possible, or utterances of any, so that a model that speaks
    knows every voice."""
    seed: int = Field(0, ge=0)
    """Chooses what is held out."""

    def rejectable_share(self, split: str) -> float:
        """What `max_rejected_share` comes to."""
        if self.max_rejected_share == "auto":
            return 0 if split == "test" else 0.5
        return self.max_rejected_share

    def for_other_corpus(self) -> Self:
        """For those in `also`: the lists of sets are the main corpus's."""
        return self.model_copy(update=dict.fromkeys(SPLITS, ()))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if taken := self.also.keys() & {MAIN_CORPUS, MORE_TEXT, *SPLITS}:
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
