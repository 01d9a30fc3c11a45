"""The decoding settings that the families' `decode` sections share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from stapes.config import Formerly, NamesModel, Settings, build
from stapes.config.assignments import Assignment, parse_overrides
from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.nn.config import SpeechModelSettings

Tunable = Literal[
    "average", "lm", "lm_weight", "length_bonus", "blank_penalty", "ctc_weight", "beam"
]
STREAM_CHUNK = 16  # the default chunk size for streaming, in encoder frames
MAIN_SEARCH_ONLY = {"nbest", "also", "lm", "vocoder", "recogniser", "tune"}


class DecodingSettings(Settings):
    """What the `decode` section of every family has."""

    also: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], str] = Field(default={})
    """More searches to score beside the main one. Each has a name and the settings that differ, as
    in `greedy: beam=1`. The value `off` removes one that a recipe lists, or all of them."""

    @field_validator("also", mode="before")
    @classmethod
    def _drop_those_off(cls, also: object) -> object:
        if isinstance(also, dict):
            return {name: text for name, text in also.items() if text != "off"}
        return {} if also == "off" else also

    def file_digests(self) -> list[str]:
        """The hashes of the files that these searches read, other than models."""
        return []

    @property
    def tuned(self) -> Sequence[Tunable]:
        """What the `tune` stage chooses. If it is nothing, that stage is skipped."""
        return ()

    def changed(self, changes: Mapping[str, object], place: str) -> Self:
        """A validated copy with the changes, and without `also`. Errors name `place`."""
        values = {**self.model_dump(exclude={"also"}), **changes}
        values |= {key: str(value) for key, value in values.items() if isinstance(value, Path)}
        assignments = [Assignment((key,), value, place) for key, value in values.items()]
        return build(type(self), assignments)

    def changes_of(self, name: str) -> dict[str, object]:
        """The settings that the search of this name in `also` overrides."""
        changes = parse_overrides([self.also[name]], f"decode.also.{name}")
        return {".".join(change.key).removeprefix("decode."): change.value for change in changes}

    def variants(self) -> dict[str, Self]:
        """The searches in `also`, by name. Each inherits those of these settings that it uses."""
        variants = {}
        for name in self.also:
            place, changes = f"decode.also.{name}", self.changes_of(name)
            if shared := changes.keys() & MAIN_SEARCH_ONLY:
                raise StapesError(f"{place}: only the main search has {min(shared)}. Remove it.")
            idle = self._idle_with(changes)
            defaults = {key: type(self).model_fields[key].default for key in idle}
            variants[name] = self.changed(defaults | changes, place)
        return variants

    def _idle_with(self, changes: Mapping[str, object]) -> list[str]:
        """The settings that a search with these changes does not inherit."""
        return []


class BeamSettings(DecodingSettings):
    """The `decode` section of a model that writes text by beam search."""

    beam: int = Field(8, ge=1, le=256)
    """The beam size: how many hypotheses are kept at each step. 1 is greedy search."""
    nbest: int = Field(1, ge=1)
    """The number of hypotheses in each n-best list."""
    length_bonus: float = 0
    """The insertion bonus, which is added to a hypothesis's score for each token. A negative value
    is a length penalty."""
    lm: Annotated[str, NamesModel(("lm",))] = ""
    """An external language model (LM): a recipe, which is trained first, a bundle, or an n-gram
    model in an ARPA file."""
    lm_weight: float = Field(0.3, ge=0)
    """The LM weight (LM scale): the LM's log-probability times this is added to a score."""
    lm_use: Literal["fusion", "rescoring"] = "fusion"
    """`fusion` is shallow fusion, in which the LM scores each token during the search. `rescoring`
    only reranks the final n-best list."""
    features_agree: Annotated[bool, Formerly(False)] = False
    """For a model that was trained on a corpus's precomputed features: set this if you know that
    the `features` settings compute the same ones. Without it, the model refuses audio and is not
    exported."""

    @property
    def is_greedy(self) -> bool:
        """Whether the search keeps a single hypothesis."""
        return self.beam == 1

    def _idle_with(self, changes: Mapping[str, object]) -> list[str]:
        for_beams = ["nbest", "length_bonus", "lm", "lm_weight", "lm_use"]
        return for_beams if self.model_copy(update=changes).is_greedy else ["nbest"]

    @model_validator(mode="after")
    def _check_beam(self) -> Self:
        if self.is_greedy and (self.nbest > 1 or self.lm or self.length_bonus):
            raise ValueError(
                "decode.nbest, lm and length_bonus need a beam search, with decode.beam above 1."
            )
        if self.nbest > self.beam:
            raise ValueError(
                f"decode.nbest comes from the beam. Raise decode.beam to {self.nbest}."
            )
        if not self.lm and self.is_unusual("lm_weight", "lm_use"):
            raise ValueError("decode.lm_weight and lm_use need a language model. Set decode.lm.")
        return self


class EndingSettings(Settings):
    """What keeps the beam search of an attention decoder from favouring short hypotheses."""

    length_norm: Annotated[bool, Formerly(False)] = False
    """Length normalisation: rank hypotheses by their score for each token, with EOS counted."""
    eos_threshold: Annotated[float, Field(ge=0), Formerly(0.0)] = 0.0
    """A hypothesis may end only if the decoder's log-probability of EOS is above this many times
    that of the best other token, such as 1.5; 0 for no such rule."""


class SearchSettings(BeamSettings):
    """The `decode` section of an ASR model."""

    hotwords: tuple[str, ...] = ()
    """Contextual biasing: words or phrases to favour, written as in the transcripts."""
    hotword_file: str = ""
    """A text file with more hotwords, one on each line."""
    hotword_weight: float = Field(0.5, gt=0)
    """The bonus (context score) that a hypothesis gets for each token of each hotword in it."""
    chunk: int = Field(0, ge=0)
    """The decoding chunk size, in encoder frames. As in streaming, each frame then attends only to
    its own chunk and to earlier ones. 0 attends to the whole utterance."""
    left_chunks: int = Field(-1, ge=-1)
    """The left context: how many earlier chunks each frame attends to; -1 for all."""
    tune: Annotated[tuple[Tunable, ...], Formerly(())] = ()
    """What the `tune` stage chooses on the dev set, starting from the recipe's values. `average` is
    the checkpoints to average, `lm` is an n-gram model of the training text, and the others are
    settings of this section. Setting one of them later, as in `set`, takes it off the list."""

    @property
    def tuned(self) -> Sequence[Tunable]:
        return self.tune

    @classmethod
    def tunable(cls) -> tuple[Tunable, ...]:
        """All that `tune` can list for this family."""
        return tuple(name for name in get_args(Tunable) if name in ("average", *cls.model_fields))

    @property
    def takes_hotwords(self) -> bool:
        """Whether this search can use hotwords."""
        return not self.is_greedy

    @property
    def has_hotwords(self) -> bool:
        """Whether any hotwords are set."""
        return bool(self.hotwords or self.hotword_file)

    def file_digests(self) -> list[str]:
        files = [search.hotword_file for search in (self, *self.variants().values())]
        try:
            return [file_digest(Path(file).expanduser()) for file in files if file]
        except OSError as error:
            raise StapesError(
                f"{error.filename}: {error.strerror}. Set decode.hotword_file to a text file."
            ) from None

    def _idle_with(self, changes: Mapping[str, object]) -> list[str]:
        idle = super()._idle_with(changes)
        if self.model_copy(update=changes).takes_hotwords:
            return idle
        return [*idle, "hotwords", "hotword_file"]

    def checked_searches(self, model: SpeechModelSettings) -> list[Self]:
        """This search and its variants. Raises StapesError if one does not suit the model."""
        searches = [self, *self.variants().values()]
        for search in searches:
            if search.chunk and not model.encoder.attends:
                raise StapesError(
                    "decode.chunk limits self-attention, and this encoder has none. Set it to 0."
                )
            if search.chunk and (obstacle := model.encoder.why_not_streamable()):
                raise StapesError(
                    f"decode.chunk stands for a stream, and this encoder cannot stream: "
                    f"{obstacle}, or decode.chunk=0."
                )
            if search.chunk % (multiple := model.encoder.chunk_multiple):
                raise StapesError(
                    f"decode.chunk is {search.chunk}. Make it a multiple of {multiple}, so that it "
                    "has whole frames in each of this encoder's layers."
                )
            if search.left_chunks >= 0 and not search.chunk:
                raise StapesError(
                    "decode.left_chunks counts chunks. Set decode.chunk, or it to -1."
                )
        weighted = any(search.is_unusual("hotword_weight") for search in searches)
        if weighted and not any(search.has_hotwords for search in searches):
            raise StapesError(
                "decode.hotword_weight needs decode.hotwords or hotword_file. Set one."
            )
        return searches

    @model_validator(mode="after")
    def _check_hotwords_and_tuning(self) -> Self:
        if lacking := [name for name in self.tune if name not in self.tunable()]:
            raise ValueError(f"this family has no decode.{lacking[0]}. Take it off decode.tune.")
        if self.is_greedy and self.has_hotwords:
            raise ValueError("hotwords need a beam search, with decode.beam above 1.")
        return self
