"""A file of hypotheses beside its references, under one scorer's conventions."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from stapes.errors import StapesError
from stapes.scoring import weighted
from stapes.scoring.alignment import Alignment
from stapes.scoring.transcripts import read_transcripts
from stapes.scoring.units import UNITS, wenet_characters
from stapes.scoring.weighted import Costs

STYLES = {"plain": Costs(), "sclite": Costs(4, 3, "sid"), "wenet": Costs(1, 1, "dis")}


class Comparison:
    """`style` is `auto` (sclite for a trn reference, else plain), or one of STYLES."""

    def __init__(self, reference_file: Path, hypothesis_file: Path, style: str = "auto") -> None:
        self.file, self.references = reference_file, read_transcripts(reference_file)
        hypotheses = read_transcripts(hypothesis_file, hypotheses=True)
        self.style = ("sclite" if self.references.is_trn else "plain") if style == "auto" else style
        self.hypotheses = hypotheses.texts
        if self.references.is_trn or hypotheses.is_trn:  # whose ids have no case
            spelt = {key.lower(): key for key in self.references.texts}
            self.hypotheses = {spelt.get(k.lower(), k): text for k, text in self.hypotheses.items()}
        if strangers := [key for key in self.hypotheses if key not in self.references.texts]:
            raise StapesError(
                f"{hypothesis_file}: {len(strangers)} ids, such as '{strangers[0]}', are not in "
                f"{reference_file}. Use files of the same set, with an id on each line."
            )
        self.alignments = cache(self._alignments)

    def _alignments(self, unit: str) -> dict[str, Alignment]:
        """A reference with no hypothesis counts as all deleted."""
        return {key: self._align(key, unit) for key in self.references.texts}

    def _align(self, key: str, unit: str) -> Alignment:
        said, heard = self.references.texts[key], self.hypotheses.get(key, "")
        has_choices = (self.references.is_trn or self.style == "sclite") and "{" in said
        if has_choices:  # the marks need no spaces around them
            said = _space_marks(said)
        if unit != "word" and has_choices:  # those that the words have chosen
            said, has_choices = (
                " ".join(word for word, _ in self.alignments("word")[key].pairs),
                False,
            )
        reference, hypothesis = self._units(said, unit), self._units(heard, unit)
        if unit != "word" and (words := self._same_by_words(key, reference, hypothesis)):
            return words
        if reference == hypothesis or (self.style == "plain" and not has_choices):
            return Alignment.of_units(reference, hypothesis)
        if len(reference) * len(hypothesis) > weighted.MOST_CELLS:
            raise StapesError(f"{self.file}: {key} is too long for this style. Use --style plain.")
        try:
            slots = weighted.parse_alternatives(reference) if has_choices else reference
        except ValueError:
            raise StapesError(
                f"{self.file}: the braces in {key} do not match. Mend them."
            ) from None
        return Alignment(tuple(weighted.align(slots, hypothesis, STYLES[self.style])))

    def _same_by_words(
        self, key: str, reference: list[str], hypothesis: list[str]
    ) -> Alignment | None:
        words = self.alignments("word")[key]
        sides = ([unit for unit in side if unit] for side in zip(*words.pairs, strict=True))
        return words if list(sides) == [reference, hypothesis] else None

    def _units(self, text: str, unit: str) -> list[str]:
        words = (text if self.style == "plain" else text.upper()).split()
        if self.style != "wenet":
            return UNITS[unit](words)
        units: Iterable[str] = words if unit == "word" else wenet_characters(words)
        units = filter(None, (re.sub("<[^>]*>?", "", one) for one in units))
        return UNITS["char"](units) if unit == "char" else list(units)


def _space_marks(text: str) -> str:
    """A slash outside braces belongs to its word."""
    depth, pieces = 0, []
    for character in text:
        depth += (character == "{") - (character == "}")
        is_mark = character in "{}" or (character == "/" and depth > 0)
        pieces.append(f" {character} " if is_mark else character)
    return "".join(pieces)
