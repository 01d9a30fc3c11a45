"""`stapes.score`: the score of one set, whose texts may be in memory as well as in files."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from stapes.errors import StapesError
from stapes.io.files import write_json_lines
from stapes.scoring.scores import Scores
from stapes.stages import Overrides, StrPath, as_overrides, explaining_os_errors
from stapes.stages.score import score as score_files

Texts = StrPath | Mapping[str, str] | Iterable[str]


@explaining_os_errors()
def score(
    references: Texts,
    hypotheses: Texts,
    *,
    metric: str = "wer",
    unit: str = "word",
    style: str = "auto",
    settings: Overrides = (),
) -> Scores:
    """Score hypotheses against references, as `stapes score` does.

    Case and punctuation count, unless `settings` says otherwise.

    Args:
        references: A list of texts, a dictionary of texts by id, or the path of a file in any
            format that `stapes score` reads. A string is always a path.
        hypotheses: The same. Two lists are paired by position, and anything else by id. A reference
            with no hypothesis counts as deleted.
        metric: `wer` (with CER), `bleu` (with chrF), or any other of `stapes score --metric`.
        unit: What substitutions, deletions and insertions are counted in: `word`, `char` or
            `mixed`.
        style: Whose rules for case, tags and alignment costs apply: `plain`, `sclite` or `wenet`.
        settings: Settings of `prepare.text` for both sides, as `"prepare.text.case=lower"` or
            `{"prepare.text.case": "lower"}`.

    Returns:
        The fields of the command's JSON: `score(["a b"], ["a c"]).wer` is 50.

    Raises:
        StapesError: The texts cannot be read or paired, or an option is invalid.
    """
    sides = {"references": _in_memory(references), "hypotheses": _in_memory(hypotheses)}
    _check_pairing(*sides.values())
    with TemporaryDirectory() as work:
        files = [_as_file(texts, Path(work, name)) for name, texts in sides.items()]
        try:
            [result] = score_files(
                *files, metric=metric, unit=unit, style=style, overrides=as_overrides(settings)
            ).values()
        except StapesError as error:  # name the argument, and not its temporary file
            message = re.sub(rf"{re.escape(work)}/(\w+)\.jsonl", r"\1", str(error))
            raise StapesError(message) from None
    return Scores(result.metrics, str(result))


def _in_memory(texts: Texts) -> Path | list[str] | dict[str, str]:
    if isinstance(texts, str | os.PathLike):
        if not os.path.exists(texts):
            raise StapesError(
                f"{str(texts)[:200]}: there is no such file. Name one, or give texts in a list, "
                "even if there is only one."
            )
        return Path(texts)
    collected = dict(texts) if isinstance(texts, Mapping) else list(texts)
    for text in collected.values() if isinstance(collected, dict) else collected:
        if not isinstance(text, str):
            raise StapesError(f"{repr(text)[:200]} is no text. Give each utterance as one string.")
    return collected


def _check_pairing(*sides: Path | list[str] | dict[str, str]) -> None:
    sizes = [len(texts) for texts in sides if isinstance(texts, list)]
    if len(sizes) == 1:
        raise StapesError(
            "a list has no ids to pair it by. Give two lists, or else dictionaries or files."
        )
    if len(set(sizes)) > 1:
        raise StapesError(
            f"there are {sizes[0]} references and {sizes[1]} hypotheses. Give one for each."
        )


def _as_file(texts: Path | list[str] | dict[str, str], stem: Path) -> Path:
    """Write texts as a manifest, in which no character of theirs can be taken for a format."""
    if isinstance(texts, Path):
        return texts
    items = texts.items() if isinstance(texts, dict) else enumerate(texts)
    file = stem.with_suffix(".jsonl")
    write_json_lines(file, ({"id": str(key), "text": text} for key, text in items))
    return file
