"""Applying `prepare.corrections`: the file of corrected labels that an audit's page saves."""

import logging
from collections import defaultdict
from pathlib import Path

from stapes.corpus.entry import Entry, Rejection, Row
from stapes.errors import StapesError
from stapes.io.files import Needs, parse_json
from stapes.io.text_files import numbered_lines
from stapes.text.normalise import clean

log = logging.getLogger(__name__)

VERSION = 1
NEEDS: Needs = {"id": str, "was?": str, "text?": str, "remove?": bool}
FORM = (
    'Write lines such as {"id": "a1", "text": "the right words"} or {"id": "a2", "remove": true}.'
)


def apply_corrections(rows: list[Row], file: Path) -> None:
    """Give rows their corrected texts, and turn the removed ones into rejections, in place.

    Of several lines with one id, each applies to the result of the one before. So the files of
    several audits can be joined.

    Raises:
        StapesError: A line is malformed, names no row, or was made for another label.
    """
    places, count = defaultdict(list), 0
    for index, row in enumerate(rows):
        places[row.id].append(index)
    for place, line in numbered_lines(file):
        correction = parse_json(line, place, VERSION, NEEDS, FORM)
        key, text = correction["id"], correction.get("text")
        if (text is None) != bool(correction.get("remove")):
            raise StapesError(f"{place}: needs either a text or remove. {FORM}")
        if len(places[key]) != 1:
            raise StapesError(
                f"{place}: the corpus has {len(places[key])} utterances called '{key}'. Remove the "
                "line, or audit the corpus again."
            )
        if not isinstance(entry := rows[places[key][0]], Entry):
            continue
        if clean(entry.text) not in (clean(correction.get("was", entry.text)), clean(text or "")):
            raise StapesError(
                f"{place}: corrects another label than the one at {entry.where}, which has changed "
                "since. Remove the line, or audit the corpus again."
            )
        count += 1
        if text is None:
            reason = f"line {place.rpartition(':')[2]} of prepare.corrections removes it."
            removed = Rejection(key, reason, entry.where, entry.split, subset=entry.subset)
            rows[places[key][0]] = removed
        else:
            entry.text = text
    log.info("Applied %d corrections from %s.", count, file)
