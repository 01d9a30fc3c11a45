"""What the families' `decode` sections share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from stapes.assignments import Assignment, parse_overrides
from stapes.config import Formerly, NamesModel, Settings, build
from stapes.digests import file_digest
from stapes.errors import StapesError
from stapes.nn.config import SpeechModelSettings


class DecodingSettings(Settings):
    """What every family's has."""

    also: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], str] = Field(default={})
    """More searches to score beside this one, each as a name and what differs: `greedy: beam=1`.
    `off` removes one that a recipe has, or all of them."""

    @field_validator("also", mode="before")
    @classmethod
    def _drop_those_off(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: text for name, text in given.items() if text != "off"}
        return {} if given == "off" else given

    def file_digests(self) -> list[str]:
        """Of the files that these searches read, models aside."""
        return []

    def changed(self, changes: Mapping[str, Any], place: str) -> Self:
        """Without `also`."""
        values = {**self.model_dump(exclude={"also"}), **changes}
        values |= {key: str(own) for key, own in values.items() if isinstance(own, Path)}
        return build(type(self), [Assignment((key,), own, place) for key, own in values.items()])

    def changes_of(self, name: str) -> dict[str, Any]:
        """What a search in `also` sets for itself."""
        changes = parse_overrides([self.also[name]], f"decode.also.{name}")
        return {".".join(one.key).removeprefix("decode."): one.value for one in changes}

    def variants(self) -> dict[str, Self]:
        """The searches in `also`. Each inherits only what it can use."""
        variants = {}
        for name in self.also:
            place, changes = f"decode.also.{name}", self.changes_of(name)
            if shared := changes.keys() & {"nbest", "also", "lm", "vocoder", "recogniser"}:
                raise StapesError(f"{place}: only the main search has {min(shared)}. Remove it.")
            idle = self._idle_with(changes)
            defaults = {key: type(self).model_fields[key].default for key in idle}
            variants[name] = self.changed(defaults | changes, place)
        return variants

    def _idle_with(self, changes: Mapping[str, Any]) -> list[str]:
        return []


class BeamSettings(DecodingSettings):
    beam: int = Field(8, ge=1, le=256)
    """Hypotheses kept at each step. 1 is greedy search."""
    nbest: int = Field(1, ge=1)
    """Hypotheses in each n-best list."""
    length_bonus: float = 0
    """Added to a hypothesis's score for each token."""
    lm: Annotated[str, NamesModel(("lm",))] = ""
    """A language model: a recipe, which is built first, a bundle, or an ARPA file."""
    lm_weight: float = Field(0.3, ge=0)
    """Its log-probability is added to a hypothesis's score with this weight."""
    lm_use: Literal["fusion", "rescoring"] = "fusion"
    """Whether it steers the search token by token, or only ranks the final beam."""
    features_agree: Annotated[bool, Formerly(False)] = False
    """For a model that learnt from a corpus's own features: you know that the `features` settings
    compute the same ones. Until then, it refuses audio and is not exported."""

    @property
    def is_greedy(self) -> bool:
        return self.beam == 1

    def _idle_with(self, changes: Mapping[str, Any]) -> list[str]:
        guiding = ["nbest", "length_bonus", "lm", "lm_weight", "lm_use"]
        return guiding if self.model_copy(update=changes).is_greedy else ["nbest"]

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


class SearchSettings(BeamSettings):
    """A recogniser's."""

    hotwords: tuple[str, ...] = ()
    """Words or phrases to favour, written as in the transcripts."""
    hotword_file: str = ""
    """A file with more of them, one on each line."""
    hotword_weight: float = Field(0.5, gt=0)
    """Added to a hypothesis's log-probability for each token of each hotword in it."""
    chunk: int = Field(0, ge=0)
    """Limit the encoder's attention to chunks of this many of its frames, and what came before
    them, as in a stream; 0 for whole utterances."""
    left_chunks: int = Field(-1, ge=-1)
    """How many earlier chunks it sees; -1 for all."""

    @property
    def takes_hotwords(self) -> bool:
        return not self.is_greedy

    @property
    def has_hotwords(self) -> bool:
        return bool(self.hotwords or self.hotword_file)

    def file_digests(self) -> list[str]:
        files = [search.hotword_file for search in (self, *self.variants().values())]
        try:
            return [file_digest(Path(file).expanduser()) for file in files if file]
        except OSError as error:
            raise StapesError(
                f"{error.filename}: {error.strerror}. Set decode.hotword_file to a text file."
            ) from None

    def _idle_with(self, changes: Mapping[str, Any]) -> list[str]:
        deaf = not self.model_copy(update=changes).takes_hotwords
        return super()._idle_with(changes) + ["hotwords", "hotword_file"] * deaf

    def checked_searches(self, model: SpeechModelSettings) -> list[Self]:
        """This one and its variants."""
        searches = [self, *self.variants().values()]
        for search in searches:
            if search.chunk and not model.encoder.attends:
                raise StapesError(
                    "decode.chunk limits self-attention, and this encoder has none. Set it to 0."
                )
            if search.chunk and (obstacle := model.encoder.obstacle_to_streaming()):
                raise StapesError(
                    f"decode.chunk stands for a stream, and this encoder cannot stream: "
                    f"{obstacle}, or decode.chunk=0."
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
    def _check_hotwords(self) -> Self:
        if self.is_greedy and self.has_hotwords:
            raise ValueError("hotwords need a beam search, with decode.beam above 1.")
        return self
