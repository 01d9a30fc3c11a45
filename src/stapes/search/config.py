"""What every recogniser's `decode` section has."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from stapes.config import Assignment, Settings, build, parse_overrides
from stapes.errors import StapesError
from stapes.files import file_digest
from stapes.nn.config import SpeechModelSettings


class SearchSettings(Settings):
    beam: int = Field(8, ge=1, le=256)
    """Hypotheses kept at each step. 1 is greedy search."""
    nbest: int = Field(1, ge=1)
    """Hypotheses in each n-best list."""
    hotwords: tuple[str, ...] = ()
    """Words or phrases to favour, written as in the transcripts."""
    hotword_file: str = ""
    """A file with more of them, one on each line."""
    hotword_weight: float = Field(2, gt=0)
    """Added to a hypothesis's log-probability for each token of each hotword in it."""
    chunk: int = Field(0, ge=0)
    """Limit the encoder's attention to chunks of this many of its frames, and what came before
    them, as in a stream; 0 for whole utterances."""
    left_chunks: int = Field(-1, ge=-1)
    """How many earlier chunks it sees; -1 for all."""
    also: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")], str] = Field(default={})
    """More searches to score beside this one, each as a name and what differs: `greedy: beam=1`.
    `off` removes one that a recipe has, or all of them."""

    @field_validator("also", mode="before")
    @classmethod
    def _drop_those_off(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: text for name, text in given.items() if text != "off"}
        return {} if given == "off" else given

    @property
    def is_greedy(self) -> bool:
        return self.beam == 1

    @property
    def has_hotwords(self) -> bool:
        return bool(self.hotwords or self.hotword_file)

    def file_digests(self) -> list[str]:
        """Of the files that these searches read."""
        files = [search.hotword_file for search in (self, *self.variants().values())]
        try:
            return [file_digest(Path(file).expanduser()) for file in files if file]
        except OSError as error:
            raise StapesError(
                f"{error.filename}: {error.strerror}. Set decode.hotword_file to a text file."
            ) from None

    def changed(self, changes: dict[str, Any], place: str) -> Self:
        own = self.model_dump(exclude={"also"})
        assignments = [Assignment((key,), value, place) for key, value in (own | changes).items()]
        return build(type(self), assignments)

    def variants(self) -> dict[str, Self]:
        """The searches in `also`. None inherits `nbest`, nor does a greedy one the hotwords."""
        variants = {}
        for name, text in self.also.items():
            place = f"decode.also.{name}"
            changes = {
                ".".join(change.key).removeprefix("decode."): change.value
                for change in parse_overrides([text], place)
            }
            without = {"nbest": 1, "hotwords": (), "hotword_file": ""}
            variant = self.changed(without | changes, place)
            variants[name] = (
                variant if variant.is_greedy else self.changed({"nbest": 1} | changes, place)
            )
        return variants

    def check_for(self, model: SpeechModelSettings) -> None:
        if self.chunk and not model.encoder.attends:
            raise StapesError(
                "decode.chunk limits self-attention, and this encoder has none. Set it to 0."
            )
        if self.left_chunks >= 0 and not self.chunk:
            raise StapesError("decode.left_chunks counts chunks. Set decode.chunk, or it to -1.")

    @model_validator(mode="after")
    def _check_beam(self) -> Self:
        if self.is_greedy and (self.has_hotwords or self.nbest > 1):
            raise ValueError(
                "hotwords and decode.nbest need a beam search, with decode.beam above 1."
            )
        if self.nbest > self.beam:
            raise ValueError(
                f"decode.nbest comes from the beam. Raise decode.beam to {self.nbest}."
            )
        return self
