"""What every recogniser's `decode` section has."""

from collections.abc import Mapping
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
    hotword_weight: float = Field(0.5, gt=0)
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
    def takes_hotwords(self) -> bool:
        return not self.is_greedy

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

    def changed(self, changes: Mapping[str, Any], place: str) -> Self:
        """Without `also`."""
        values = {**self.model_dump(exclude={"also"}), **changes}
        if isinstance(values["hotword_file"], Path):
            values["hotword_file"] = str(values["hotword_file"])
        return build(type(self), [Assignment((key,), own, place) for key, own in values.items()])

    def changes_of(self, name: str) -> dict[str, Any]:
        """What a search in `also` sets for itself."""
        changes = parse_overrides([self.also[name]], f"decode.also.{name}")
        return {".".join(one.key).removeprefix("decode."): one.value for one in changes}

    def variants(self) -> dict[str, Self]:
        """The searches in `also`. They inherit the hotwords only if they can use them."""
        variants = {}
        for name in self.also:
            place, changes = f"decode.also.{name}", self.changes_of(name)
            if shared := changes.keys() & {"nbest", "also"}:
                raise StapesError(f"{place}: only the main search has {min(shared)}. Remove it.")
            changes["nbest"] = 1
            plain = self.changed({"hotwords": (), "hotword_file": ""} | changes, place)
            variants[name] = self.changed(changes, place) if plain.takes_hotwords else plain
        return variants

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
        usual = SearchSettings().hotword_weight
        weighted = any(search.hotword_weight != usual for search in searches)
        if weighted and not any(search.has_hotwords for search in searches):
            raise StapesError(
                "decode.hotword_weight needs decode.hotwords or hotword_file. Set one."
            )
        return searches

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
