"""Guessing which columns of a table hold text, and which hold scores, ids or labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from stapes.corpus.formats.columns import Columns, plain, roles
from stapes.errors import StapesError, suggest

Rows = Sequence[Sequence[str]]

MOST = 0.9  # the share of a column's cells that must fit a pattern
FEWEST = 5  # in fewer cells, repeated values do not show that they are labels
NUMBER = re.compile(  # also matches dates and times
    r"[-+\u2212]?[.,]?\d[\d.,:/-]*([ T]\d\d:[\d.:+]+)?([eE][-+]?\d+|[%Z])?|nan|NaN|N/?A|\\N"
)
IDENTIFIER = re.compile(r"(?=.*[0-9_])[#\w][\w.:/#@+-]*(?<![.:])|https?://[!-~]+", re.ASCII)
LABEL = re.compile(r"[\w-]+|<[\w-]+>|>>[\w-]+<<", re.ASCII)
LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-_][A-Za-z]{2,4})?")
LANGUAGES = """
    ar ara arabic bg bul bulgarian bn ben bengali ca cat catalan cs ces czech cy cym welsh da dan
    danish de deu ger german deutsch el ell greek en eng english eo epo esperanto es spa spanish
    español et est estonian eu eus basque fa fas persian fi fin finnish fr fra fre french français
    ga gle irish he heb hebrew hi hin hindi hr hrv croatian hu hun hungarian hy hye armenian id ind
    indonesian is isl icelandic it ita italian ja jp jpn japanese 日本語 ka kat georgian kk kaz
    kazakh ko kor korean la lat latin lt lit lithuanian lv lav latvian ms msa malay nl nld dutch no
    nb nob nor norwegian pl pol polish pt por portuguese ro ron romanian ru rus russian русский sk
    slk slovak sl slv slovenian sr srp serbian sv swe swedish sw swa swahili ta tam tamil te tel
    telugu th tha thai tr tur turkish uk ukr ukrainian ur urd urdu vi vie vietnamese yue cantonese
    zh cn zho chi cmn chinese mandarin 中文 英文
"""
# One such cell proves that a row is a header. "no" or "hi" would not, as they may be sentences.
SURE_HEADINGS = re.compile(r"en|eng|english|src|tgt|trg|(text|sentence|lang)(\d|_\w{1,3})")
HEADINGS = {*LANGUAGES.split(), "source", "target", "input", "output", "original", "translation"}
AFTER_HEADING = re.compile(r"[-_(]| (?:sentence|text|language|translation)s?$")
REMEDY = "To choose, start the file with a header that has 'text', and for pairs 'translation'."


def is_heading(rows: Rows, chosen: Columns) -> bool:
    """Whether the first row names the columns, as `en`, `zh` or `score`, `source`, `target` do."""
    if len(rows) < 2:
        return False
    first = [cell.casefold() for cell in rows[0] if cell]
    if any(len(cell) > 30 or NUMBER.fullmatch(cell) for cell in first):
        return False
    if list(map(_without_digits, rows[0])) == list(map(_without_digits, rows[1])):
        return False
    named = {role for role, _ in roles(first, chosen)}
    columns = _columns(rows[1:])
    # A language's name at the top of a column of languages is just another label.
    above_text = [
        cell.casefold()
        for cell, cells in zip(rows[0], columns, strict=False)
        if not non_text_kind(cells)
    ]
    languages = sum(AFTER_HEADING.split(cell)[0].strip() in HEADINGS for cell in above_text)
    above_numbers = any(
        LABEL.fullmatch(cell) and len(cells) >= FEWEST and all(map(NUMBER.fullmatch, cells))
        for cell, cells in zip(rows[0], columns, strict=False)
    )
    return (
        languages >= 2
        or any(map(SURE_HEADINGS.fullmatch, above_text))
        or ("text" in named and (len(named) > 1 or all(map(LABEL.fullmatch, first))))
        or bool(chosen.keys() & named)
        or (above_numbers and not any(re.search(r"[.!?]|( \w+){2}", cell) for cell in first))
    )


def text_columns(
    rows: Rows, header: Sequence[str], chosen: Columns, file: Path
) -> tuple[list[int], dict[int, str]]:
    """Choose the columns that hold a text and its translation.

    Args:
        rows: A sample of the table's rows, without the header.
        header: The columns' names, or an empty list if the table has none.
        chosen: The user's `prepare.columns`.
        file: The table, for messages.

    Returns:
        The indices of the one or two columns to read; and for each other index, why that column is
            not read.
    """
    columns = _columns(rows)
    kinds = {index: non_text_kind(cells) for index, cells in enumerate(columns) if cells}
    texts = [index for index, kind in kinds.items() if not kind]
    if not header or "audio" in chosen:  # then the choice is meant for a corpus of speech
        chosen = {}
    if missing := [name for name in chosen.values() if plain(name) not in map(plain, header)]:
        raise StapesError(
            f"{file}: has no '{missing[0]}' for prepare.columns. {suggest(missing[0], header)}"
        )
    named = {role: header.index(name) for role, name in roles(header[: len(columns)], chosen)}
    varied = [index for index in texts if not is_repetitive(columns[index])]
    if "text" in named and plain(header[named["text"]]) not in ("source", "src"):
        texts = [named["text"], *(index for index in varied if index != named["text"])]
        if chosen or len(texts) > 2:
            texts = texts[:1]
    elif len(varied) >= 2:
        # "Line 1", "Line 2" and so on are ids, provided that two other text columns remain.
        worded = [n for n in varied if not is_repetitive(list(map(_without_digits, columns[n])))]
        texts = worded if len(worded) >= 2 else varied
    elif varied and len(texts) > 1:
        label = next(index for index in texts if index not in varied)
        raise StapesError(
            f"{file}: column {label + 1} repeats a few values, such as {columns[label][0][:40]!r}, "
            f"so it may be a label and no text. {REMEDY}"
        )
    elif not texts:  # as when the words are written as codes
        texts = [index for index, kind in kinds.items() if kind != "numbers"] or [0, 1]
    others = {
        index: f"it holds {kind or 'further text'}, such as {columns[index][0][:40]!r}. {REMEDY}"
        for index, kind in kinds.items()
        if index not in texts[:2]
    }
    return texts[:2], others


def non_text_kind(cells: Sequence[str]) -> str:
    """Return `numbers`, `ids` or `labels` if a column's filled cells are those; empty for text."""

    def mostly(form: re.Pattern[str]) -> bool:
        return sum(bool(form.fullmatch(cell)) for cell in cells) >= MOST * len(cells)

    if mostly(NUMBER):
        return "numbers"
    if mostly(IDENTIFIER):
        return "ids"
    distinct = len(set(cells))
    if len(cells) >= 2 and mostly(LANGUAGE_CODE) and 2 * distinct <= len(cells):
        return "labels"
    if len(cells) >= FEWEST and mostly(LABEL) and 4 * distinct <= len(cells):
        return "labels"
    return ""


def is_repetitive(cells: Sequence[str]) -> bool:
    """Whether each value occurs ten times on average, as titles do and sentences do not."""
    return 10 * len(set(cells)) <= len(cells)


def _without_digits(cell: str) -> str:
    return re.sub(r"\d+", "", cell)


def _columns(rows: Rows) -> list[list[str]]:
    """The filled cells of each column."""
    width = max(map(len, rows), default=0)
    return [[row[n] for row in rows if n < len(row) and row[n]] for n in range(width)]
