"""Files of transcripts: Kaldi's `id text` lines, or JSON lines with `id` and `text`."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from stapes.errors import StapesError
from stapes.files import numbered_lines, parse_json, write_text


def read_transcripts(path: Path) -> dict[str, str]:
    transcripts: dict[str, str] = {}
    lines = list(numbered_lines(path))
    if lines and all(re.search(r"\(\S*\d\S*\)$", line) for _, line in lines):
        raise StapesError(f"{path}: has its ids last, as sclite does. Put each before its words.")
    for place, line in lines:
        if path.suffix in (".jsonl", ".json") or line.startswith('{"'):
            row = parse_json(line, place)
            if "id" not in row or not isinstance(row.get("text"), str):
                raise StapesError(f"{place}: give each line an 'id', and a 'text' in quotes.")
            key, text = str(row["id"]), row["text"]
        else:
            key, *rest = line.split(maxsplit=1)
            text = "".join(rest)
        if key in transcripts:
            raise StapesError(f"{place}: '{key}' appears twice. Keep one line for each id.")
        transcripts[key] = unicodedata.normalize("NFC", text)
    return transcripts


def write_transcripts(path: Path, transcripts: Mapping[str, str]) -> None:
    write_text(path, "".join(f"{key} {text}".rstrip() + "\n" for key, text in transcripts.items()))
