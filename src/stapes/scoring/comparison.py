"""Aligning a file of hypotheses with its references, in the plain, sclite or WeNet style."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from stapes.errors import StapesError
from stapes.scoring import alternatives, weighted
from stapes.scoring.alignment import Alignment
from stapes.scoring.alternatives import Lattice
from stapes.scoring.normalisation import normaliser
from stapes.scoring.pairing import SCLITE_FORMS, read_paired
from stapes.scoring.rules import Rules
from stapes.scoring.units import UNITS, wenet_characters
from stapes.scoring.weighted import Costs
from stapes.text.languages import DOTLESS_I, fold_case, upper_case

STYLES = {"plain": Costs(), "sclite": Costs(4, 3, "sid", 0.001), "wenet": Costs(1, 1, "dis")}
# The most characters in one utterance, without its spaces. Alignment takes quadratic time.
LONGEST = {"plain": 1_000_000, "sclite": 200_000, "wenet": 200_000}

Sides = tuple[list[str], list[str]]  # the words of a reference, and those of its hypothesis


class Comparison:
    """A file of references and a file of hypotheses: paired, normalised and ready to align.

    `alignments(unit)` returns each reference's `Alignment` by its id, where `unit` is `word`,
    `char` or `mixed`. A reference with no hypothesis counts as wholly deleted.
    """

    def __init__(self, reference_file: Path, hypothesis_file: Path, rules: Rules | None = None):
        self.files, self.rules = (reference_file, hypothesis_file), rules or Rules()
        paired = read_paired(*self.files, self.rules.pair_by, self.rules.columns)
        self.references, self.hypotheses = paired.references, paired.hypotheses
        self.style = self.rules.style
        if self.style == "auto":
            self.style = "sclite" if paired.forms[0] in SCLITE_FORMS else "plain"
        self._has_notation = self.style == "sclite" or bool({*paired.forms} & {*SCLITE_FORMS})

        applied = self.rules.normalisation
        self._normalisers = (
            normaliser(applied.references, self.references.texts.values()),
            normaliser(applied.hypotheses, self.references.texts.values()),
        )
        # The normalised words by id. Where a text has alternatives, those that aligned best.
        self.words: dict[str, Sides] = {}
        self._lattices: dict[str, tuple[Lattice, Lattice]] = {}
        for key, reference in self.references.texts.items():
            self._read_words(key, reference, self.hypotheses.get(key, ""))
        aligned = alternatives.align_lattices([*self._lattices.values()], STYLES[self.style])
        self._chosen = dict(zip(self._lattices, map(Alignment, map(tuple, aligned)), strict=True))
        self.words |= {key: _sides(alignment) for key, alignment in self._chosen.items()}
        self.alignments = cache(self._alignments)

    def _read_words(self, key: str, *texts: str) -> None:
        for file, text in zip(self.files, texts, strict=True):
            if len(text) - text.count(" ") > LONGEST[self.style]:
                raise StapesError(
                    f"{file}: {key} has over {LONGEST[self.style]:,} characters, the most for the "
                    f"style {self.style}. Cut it into shorter utterances."
                )
        language, both = self.rules.normalisation.language, "".join(texts)
        if not language and DOTLESS_I in both and "I" not in both:
            language = "tr"  # safe, since only a capital I is ambiguous between i and dotless i
        splitters = [partial(self._words, normalise, language) for normalise in self._normalisers]
        if not any(map(self._offers_choices, texts)):
            self.words[key] = splitters[0](texts[0]), splitters[1](texts[1])
            return
        reference, hypothesis = map(partial(self._lattice, key), self.files, texts, splitters)
        if len(reference) * len(hypothesis) > alternatives.MOST_CELLS:
            raise StapesError(
                f"{self.files[0]}: {key} has {len(reference):,} words and marks, and its "
                f"hypothesis {len(hypothesis):,}. With alternatives, their product may be up to "
                f"{alternatives.MOST_CELLS:,}. Cut it into shorter utterances."
            )
        self._lattices[key] = reference, hypothesis

    def _offers_choices(self, text: str) -> bool:
        if self.rules.deletable_words and "(" in text:
            return True
        return self._has_notation and ("{" in text or ("@" in text and "@" in text.split()))

    def _lattice(
        self, key: str, file: Path, text: str, words_of: Callable[[str], list[str]]
    ) -> Lattice:
        try:
            return alternatives.parse(text, words_of, self.rules.deletable_words)
        except ValueError:
            raise StapesError(
                f"{file}: the braces in {key} do not match, or are nested more than "
                f"{alternatives.DEEPEST} deep. Mend them."
            ) from None

    def _words(self, normalise: Callable[[str], str], language: str, text: str) -> list[str]:
        text = normalise(text)
        if self.style != "plain":
            text = fold_case(text, language)
        if self.style == "wenet":  # compute-wer.py prints in capitals
            text = upper_case(text, language)
        return text.split()

    def _alignments(self, unit: str) -> dict[str, Alignment]:
        return {key: self._align(key, unit) for key in self.references.texts}

    def _align(self, key: str, unit: str) -> Alignment:
        reference, hypothesis = (self._units(words, unit) for words in self.words[key])
        if (reference, hypothesis) == self.words[key]:
            if key in self._chosen:
                return self._chosen[key]
            if unit != "word":
                return self.alignments("word")[key]
        if reference == hypothesis or self.style == "plain":
            return Alignment.of_units(reference, hypothesis)
        return Alignment(tuple(weighted.align(reference, hypothesis, STYLES[self.style])))

    def _units(self, words: list[str], unit: str) -> list[str]:
        if self.style != "wenet":
            return UNITS[unit](words)
        units: Iterable[str] = words if unit == "word" else wenet_characters(words)
        units = filter(None, (re.sub("<[^>]*>?", "", token) for token in units))
        return UNITS["char"](units) if unit == "char" else list(units)


def _sides(alignment: Alignment) -> Sides:
    pairs = alignment.pairs
    return [word for word, _ in pairs if word], [word for _, word in pairs if word]
