"""Files of transcripts: Kaldi's `id text` lines, sclite's `text (id)`, JSON lines or a table."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from stapes.errors import StapesError, some_of
from stapes.files import parse_json, write_lines
from stapes.text_files import numbered_lines

ID_LAST = re.compile(r"\(([^\s()]+)\)$")
ID_KEYS, TEXT_KEYS = ("id", "key", "utt_id", "audio_filepath"), ("text", "txt")
HYPOTHESIS_KEYS = ("pred_text", "hyp", "hypothesis", "prediction")

Rows = list[tuple[str, dict[str, Any]]]  # each after its place


@dataclass
class Transcripts:
    is_trn: bool = False
    texts: dict[str, str] = field(default_factory=dict)
    speakers: dict[str, str] = field(default_factory=dict)
    subsets: dict[str, str] = field(default_factory=dict)
    translations: dict[str, str] = field(default_factory=dict)


def read_transcripts(path: Path, hypotheses: bool = False) -> Transcripts:
    """As `hypotheses`, a file with a field such as NeMo's `pred_text` gives that."""
    lines = [(place, line) for place, line in numbered_lines(path) if not line.startswith(";;")]
    found = Transcripts(is_trn=path.suffix == ".trn" or _has_ids_last([line for _, line in lines]))
    if found.is_trn:
        entries = _from_trn(lines, found)
    elif rows := _named_fields(path, lines):
        entries = _from_fields(rows, hypotheses, found)
    else:
        entries = ((at, line.split()[0], " ".join(line.split()[1:])) for at, line in lines)
    for place, key, text in entries:
        if key in found.texts:
            raise StapesError(f"{place}: '{key}' appears twice. Keep one line for each id.")
        found.texts[key] = unicodedata.normalize("NFC", text)
    return found


def _has_ids_last(lines: list[str]) -> bool:
    """Kaldi's lines may end with a bracket too, such as (laughs), but not each with another."""
    ends = {match[1] for line in lines if (match := ID_LAST.search(line))}
    return len(ends) > len(lines) / 2 and (len(lines) > 1 or any(map(str.isdigit, "".join(ends))))


def _from_trn(lines: list[tuple[str, str]], found: Transcripts) -> Iterator[tuple[str, str, str]]:
    for place, line in lines:
        if not (match := ID_LAST.search(line)):
            raise StapesError(f"{place}: does not end with its id. Add it, in brackets.")
        key = match[1].lower()
        # sclite's conventions: the speaker stands before a dash, or in the first three places.
        found.speakers[key] = re.split("[-_]", key)[0] if re.search("[-_]", key) else key[:3]
        yield place, key, line[: match.start()]


def _named_fields(path: Path, lines: list[tuple[str, str]]) -> Rows:
    """JSON lines, or a table under a header. Empty for any other file."""
    first = lines[0][1] if lines else ""
    if path.suffix in (".jsonl", ".json") or re.match(r'\{\s*"', first):
        return [(place, parse_json(line, place)) for place, line in lines]
    for separator in "\t,;":
        names = [name.strip(' "').lower() for name in first.split(separator)]
        if set(names) & set(ID_KEYS) and set(names) & {*TEXT_KEYS, *HYPOTHESIS_KEYS}:
            rows = []
            for place, line in lines[1:]:
                [cells] = csv.reader([line], delimiter=separator)
                if len(cells) > len(names):
                    raise StapesError(f"{place}: has too many cells. Put its text in quotes.")
                if any(cells):
                    rows.append((place, dict(zip_longest(names, cells, fillvalue=""))))
            return rows
    if path.suffix == ".csv":
        raise StapesError(f"{path}: has no header. Start it with the line 'id,text'.")
    return []


def _from_fields(
    rows: Rows, hypotheses: bool, found: Transcripts
) -> Iterator[tuple[str, str, str]]:
    present = {name for _, row in rows for name in row}
    named = next((name for name in HYPOTHESIS_KEYS * hypotheses if name in present), None)
    for place, row in rows:
        key = next((str(row[name]) for name in ID_KEYS if name in row), None)
        if key and row.get("offset") and not row.keys() & set(ID_KEYS[:-1]):
            key += f"@{row['offset']}"  # one of a file's segments
        text = row.get(named) if named else next((row[n] for n in TEXT_KEYS if n in row), None)
        if named and text is None:
            continue  # it has no hypothesis
        if key is None or not isinstance(text, str):
            raise StapesError(f"{place}: give each line an 'id', and a 'text' in quotes.")
        for name, known in (
            ("speaker", found.speakers),
            ("subset", found.subsets),
            ("translation", found.translations),
        ):
            if row.get(name):
                known[key] = str(row[name])
        yield place, key, text


def write_transcripts(path: Path, transcripts: Mapping[str, str]) -> None:
    write_lines(path, (f"{key} {text}".rstrip() for key, text in transcripts.items()))


def require_pairs(
    wanted: Collection[str], given: Collection[str], references: Path, hypotheses: Path
) -> None:
    """For a score that has no value for a missing hypothesis."""
    if not wanted or (unpaired := sorted({*wanted} ^ {*given})):
        which = f"{some_of(unpaired)} is in one alone" if wanted else "that has none"
        raise StapesError(f"{hypotheses}: must have each id of {references}, but {which}.")
