"""Settings of the `prepare` stage."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stapes.config import Formerly, Settings
from stapes.text.config import TextSettings

SPLITS = ("train", "dev", "test")
MAIN_CORPUS = "main"
MORE_TEXT = "more_text"  # the name of an extra manifest, beside train, dev and test

Column = Literal[
    "id",
    "audio",
    "noisy",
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
    "labelled_by_model",
]


class PlainTextSettings(Settings):
    """How a file of plain text is cut into utterances and documents."""

    unit: Literal["auto", "line", "sentence"] = "auto"
    """Whether each line or each sentence of plain text becomes an utterance. `auto` takes sentences
    from hard-wrapped prose, and lines from any other text."""
    heading: str = r"(chapter|book|part|volume) ([0-9]+|[ivxlc]+)\.?|#+ .+|=[= ]* .+ [= ]*="
    """A line that matches this regular expression, ignoring case, starts a new document."""

    @field_validator("heading")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            return re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(error.msg) from None


class SubtaskLabelSettings(Settings):
    """Labels for an auxiliary task, in place of the main transcripts."""

    transcripts: Annotated[str, Formerly("")] = ""
    """A file with this auxiliary task's own transcripts: on each line an id, a space and a text."""
    lexicon: Annotated[str, Formerly("")] = ""
    """A pronunciation lexicon, which converts this task's transcripts to phones while the main task
    keeps its words. Give the task's `vocab` the type `word`."""


class PrepareSettings(Settings):
    """The `prepare` section of a recipe: how a corpus is read, checked and split."""

    train: tuple[str, ...] = ()
    """The sets to train on, by their names in the corpus or by paths relative to it. If `train`,
    `dev` and `test` are all empty, each set's name decides its split."""
    dev: tuple[str, ...] = ()
    """The dev (validation) sets, named as in `train`."""
    test: tuple[str, ...] = ()
    """The test sets, named as in `train`. If there are several, each is also scored on its own."""
    also: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field(default={})
    """More corpora to train on, each as `name: path`. Only their training sets are read."""
    more_text: tuple[str, ...] = ()
    """Extra text-only training data, as paths of plain text or of any corpus. Only language models
    and a translation model's decoder learn from it. The vocabulary does not depend on it."""
    corrections: Annotated[str, Formerly("")] = ""
    """A file of corrected labels and removed utterances of the main corpus, as the page of
    [`stapes audit`](curating.md#how-to-find-wrong-labels) saves it."""
    plain: PlainTextSettings = PlainTextSettings()
    suffixes: tuple[str, str] = ("src", "tgt")
    """The suffixes of the source and target files of line-aligned parallel text: `[de, en]` for
    train.de and train.en."""
    reverse: bool = False
    """Swap the source and the target of parallel text, to translate in the other direction."""
    columns: dict[Column, str] = Field(default={})
    """The names of the columns in a CSV, TSV or JSON manifest, where they are not the usual ones,
    such as `text: Gloss`."""
    tiers: Annotated[tuple[str, ...], Formerly(())] = ()
    """The tiers of TextGrid or ELAN files that hold the utterances, by name or by a pattern such as
    `tx@*`. It is needed where a file has several, unless each is another participant's."""
    prefer_formats: Annotated[tuple[str, ...], Formerly(())] = ()
    """Corpus formats to try first, in this order. It is needed when a plugin's format and another
    both recognise a source. The built-in ones are `kaldi`, `an4`, `aishell`, `librispeech`,
    `ljspeech`, `manifest` (also for CSV and TSV), `pairs`, `parquet`, `timed_labels`,
    `audio_folder` and `text`."""
    allow_pipes: bool = False
    """Run the shell commands that `wav.scp` or a Lhotse manifest gives for its recordings."""
    kaldi_features: bool = False
    """Read a Kaldi folder's `feats.scp` even if it has a `wav.scp`."""
    untranscribed: bool = False
    """Accept audio that has no transcript, for a model that needs none, such as a vocoder."""
    cut_seconds: Annotated[float, Field(ge=0), Formerly(0)] = 0
    """With `untranscribed`: cut a longer recording into equal pieces of at most this many seconds,
    which have no transcript. Dev and test can then be held out of a single one. 0 cuts none."""
    blank_means_silence: Annotated[bool, Formerly(True)] = False
    """Take an empty transcript to mean that the audio has no speech, as for a clip of noise.
    Otherwise the row counts as not yet transcribed, and is rejected unless its audio is silent."""
    trust_durations: bool = False
    """Do not decode audio whose duration the source states. A damaged file then shows only when it
    is first used."""
    text: TextSettings = TextSettings()
    sub1: SubtaskLabelSettings = SubtaskLabelSettings()
    sub2: SubtaskLabelSettings = SubtaskLabelSettings()
    trim_db: float = Field(0, ge=0)
    """Trim leading and trailing silence that is this many dB below the utterance's loudest part.
    0 turns trimming off."""
    max_seconds: float = Field(600, gt=0)
    """Reject an utterance that lasts longer than this many seconds."""
    max_clipped_share: float = Field(0.05, ge=0, le=1)
    """Reject a training utterance if more than this share of its samples are clipped."""
    max_rejected_share: Annotated[
        Annotated[float, Field(ge=0, le=1)] | Literal["auto"], Formerly(0.5)
    ] = "auto"
    """The stage fails if it rejects more than this share of any split. `auto` allows half,
    except that a test set which comes with the source must lose no row."""
    dev_share: float = Field(0.05, gt=0, lt=0.5)
    """Share of the training utterances held out as the dev set, if the source has none."""
    test_share: float = Field(0.1, gt=0, lt=0.5)
    """Share of the training utterances held out as the test set, if the source has none."""
    train_share: Annotated[float, Field(gt=0, le=1), Formerly(1.0)] = 1.0
    """Train on only this share of the main corpus's training audio, or of its texts, to see whether
    more data would help. Each share is a subset of any larger one. Dev and test stay whole."""
    hold_out: Literal["speakers", "utterances"] = "speakers"
    """How missing dev and test sets are drawn. `speakers` holds out whole speakers where that is
    possible. `utterances` draws from all speakers, so that a TTS model trains on every voice."""
    seed: int = Field(0, ge=0)
    """The random seed that chooses the held-out speakers or utterances, and `train_share`."""
    licence: Annotated[str, Formerly("")] = ""
    """The corpus's licence or terms of use, such as `CC-BY-4.0`, for the model card. Stapes knows
    those of the corpora that have a name."""

    def rejectable_share(self, split: str) -> float:
        """Return `max_rejected_share` for one split, with `auto` resolved."""
        if self.max_rejected_share == "auto":
            return 0 if split == "test" else 0.5
        return self.max_rejected_share

    @property
    def subtasks(self) -> dict[str, SubtaskLabelSettings]:
        """The settings of the auxiliary tasks that have labels of their own, by name."""
        sections = {"sub1": self.sub1, "sub2": self.sub2}
        return {name: own for name, own in sections.items() if own.transcripts or own.lexicon}

    @property
    def other_corpora(self) -> list[str]:
        """The corpora that `also` and `more_text` name."""
        return [*self.also.values(), *self.more_text]

    def for_other_corpus(self) -> Self:
        """Return the settings for a corpus in `also` or `more_text`.

        They have no `train`, `dev` and `test` lists, since those name sets of the main corpus.
        """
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
        for name, own in self.subtasks.items():
            if self.text.lexicon and not own.transcripts:
                raise ValueError(
                    f"prepare.text.lexicon leaves no words for prepare.{name}.lexicon. Unset one."
                )
        if 0 < self.cut_seconds < 1:
            raise ValueError("prepare.cut_seconds is under a second. Raise it, or set it to 0.")
        if self.cut_seconds and not self.untranscribed:
            raise ValueError(
                "a transcript cannot be cut with its recording. Set prepare.cut_seconds=0, and see "
                "`stapes segment`."
            )
        if self.trim_db and self.trust_durations:
            raise ValueError(
                "prepare.trim_db has to decode the audio. Unset prepare.trust_durations."
            )
        return self
