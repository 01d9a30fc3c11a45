"""Recognising the columns of a table or a JSON manifest by their usual names.

A column's role is what it holds: `audio`, `text`, `speaker`, `start` and so on.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING

from stapes.corpus.entry import Unusable
from stapes.errors import StapesError, suggest

if TYPE_CHECKING:  # `score` starts without pydantic
    from stapes.corpus.config import PrepareSettings

Columns = Mapping[str, str]  # a column's name by its role, as in `prepare.columns`

# The usual names for each role, in lower case and without spaces or punctuation.
NAMES = {
    "id": "id key uttid utt utteranceid segmentid clipid",
    "audio": "audio audiofilepath audiopath audiofile audiofilename wav wavpath wavfile "
    "wavfilename path filepath file filename",
    "features": "featpath",
    "text": "text txt transcript transcription sentence wrd words",
    "speaker": "speaker speakerid speakername spk spkid clientid",
    "start": "start starttime begin begintime timestart timebegin offset startoffset onset "
    "onsettime from tmin xmin",
    "end": "end endtime stop stoptime timeend timestop endoffset to tmax xmax",
    "duration": "duration dur",
    "channel": "channel chan channelid channelindex channelnumber channelselector audiochannel",
    "split": "split",
    "translation": "translation tgttext targettext",
    "language": "language targetlanguage tgtlang",
    "document": "document documentid docid session conversation conversationid",
    "accent": "accent accents dialect",
    "labelled_by_model": "labelledbymodel",
}
# Only for text-only tables. Beside audio these may mean anything, such as where it was recorded.
WRITTEN_ROLES = dict.fromkeys(("source", "src", "srctext", "sourcetext"), "text")
WRITTEN_ROLES |= dict.fromkeys(("target", "tgt"), "translation")
# A denoiser's pairs. Alone, or beside other audio, such a column may only say which rows are noisy.
_FILES = ("", "audio", "file", "filepath", "filename", "path", "wav", "speech")
PAIR_ROLES = {f"clean{ending}": "audio" for ending in _FILES}
PAIR_ROLES |= {f"noisy{ending}": "noisy" for ending in _FILES}
# A fault in these rejects no row.
EXTRAS = ("translation", "language", "document", "accent", "labelled_by_model")
ROLES = {spelling: role for role, spellings in NAMES.items() for spelling in spellings.split()}
TIMES = ("start", "end", "duration")
UNITS = ("s", "sec", "secs", "seconds", "ms", "milliseconds")
ROLES |= {name + unit: role for name, role in ROLES.items() if role in TIMES for unit in UNITS}
# A column with such a name holds the split only if its values are train, dev and test.
SPLIT_LIKE = re.compile(r".*split.*|(sub|data)?set(name)?|part(ition)?|fold|usage|phase|group")
TIME_WORDS = {
    "start": re.compile("start|begin|onset"),
    "end": re.compile(r"(^|[\W_]|seg|segment|utt|clip)end|stop|until|finish"),
    "duration": re.compile(r"^(seg|segment|utt|clip|audio)?[\W_]?(len|dur)"),
}
# The words that the name of a time column is made of. `seg_begin` matches, `start_page` does not.
ABOUT_TIME = re.compile(
    r"(start|begin|onset|end|stop|finish|seg(ment)?|utt(erance)?|clip|audio|time(stamp)?"
    r"|sample|frame|m?sec(ond)?|millisecond|ms|in|at|s|t)+"
)


def chosen_columns(settings: "PrepareSettings") -> Columns:
    """Return `prepare.columns`: the column names that the user has chosen, by role."""
    return {str(role): name for role, name in settings.columns.items()}


@lru_cache(1024)
def plain(name: str) -> str:
    """Reduce a column's name to its letters, accents and digits, in lower case."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(character for character in folded if unicodedata.category(character)[0] in "LMN")


def roles(names: Iterable[str], chosen: Columns) -> list[tuple[str, str]]:
    """Return (role, name) for each name that has a role. The user's `chosen` names win."""
    names = list(names)
    known = {name: role for name, role in ROLES.items() if role not in chosen}
    known |= {plain(name): role for role, name in chosen.items()}
    present = {known.get(plain(name)) for name in names}
    if not present & {"audio", "features"}:
        taken = present | chosen.keys()
        written, paired = (
            {table.get(plain(name)) for name in names} | present
            for table in (WRITTEN_ROLES, PAIR_ROLES)
        )
        is_pair = paired >= {"audio", "noisy"} and not written >= {"text", "translation"}
        others = PAIR_ROLES if is_pair else WRITTEN_ROLES
        known = {name: role for name, role in others.items() if role not in taken} | known
    elif not present & {"text", "translation", "noisy"}:  # audio alone would be of no use
        known = {name: role for name, role in PAIR_ROLES.items() if role == "noisy"} | known
    return [(known[plain(name)], name) for name in names if plain(name) in known]


def is_header(names: Iterable[str], chosen: Columns, id_suffices: bool = False) -> bool:
    """Whether the names include a text column, and one for audio, features or a translation.

    With `id_suffices`, an id column may take the place of the second. Pairs of clean and noisy
    audio need no text.
    """
    present = {role for role, _ in roles(names, chosen)}
    if present >= {"audio", "noisy"} and not id_suffices:
        return True
    if id_suffices and "id" in present:
        return "text" in present
    return "text" in present and bool(present & {"audio", "features", "translation"})


def choose_columns(
    names: Iterable[str], place: str, chosen: Columns, id_suffices: bool = False
) -> dict[str, str]:
    """Decide which column has which role.

    Args:
        names: The names in a table's header, or the keys of a JSON object.
        place: The file and line, for messages.
        chosen: The user's `prepare.columns`.
        id_suffices: Accept ids and texts with no audio.

    Returns:
        The column's name for each role that is present.

    Raises:
        Unusable: If a required column is missing.
        StapesError: If the choice would be a guess.
    """
    names, columns = list(names), dict[str, str]()
    for role, name in roles(names, chosen):
        if role in columns and role not in (*EXTRAS, "channel"):
            raise StapesError(
                f"{place}: both '{columns[role]}' and '{name}' could be the {role}. Rename one, "
                f"or choose with prepare.columns.{role}."
            )
        if role not in columns or plain(name) == role:
            columns[role] = name
    for role, name in chosen.items():
        if role not in columns:
            raise Unusable(f"it has no '{name}' for prepare.columns.{role}. {suggest(name, names)}")
    if not is_header(names, chosen, id_suffices):
        role = "audio" if "text" in columns else "text"
        raise Unusable(f"it has no '{role}'. Add that, or name yours in prepare.columns.{role}.")
    if "audio" in columns:
        _require_both_times(columns, [n for n in names if n not in columns.values()], place)
    return columns


def _require_both_times(columns: Columns, unused: list[str], place: str) -> None:
    """Refuse a start without an end, or the reverse, if an unused column may be the other one.

    With only one of the two, each transcript would be paired with too much audio.
    """
    if "end" in columns and "start" not in columns:
        present, missing = "end", ["start"]
    elif "start" in columns and not columns.keys() & {"end", "duration"}:
        present, missing = "start", ["end", "duration"]
    else:
        return
    for role, name in product(missing, unused):
        if TIME_WORDS[role].search(name.lower()):
            raise StapesError(
                f"{place}: '{columns[present]}' is the {present}, and '{name}' may be the {role}. "
                f"Say so with prepare.columns.{role}, or remove that column."
            )


def possible_times(unused: Iterable[str]) -> list[str]:
    """Return two unused columns that are named like a start and an end, or an empty list."""
    times = [name for name in unused if ABOUT_TIME.fullmatch(plain(name))]
    starts = [name for name in times if TIME_WORDS["start"].search(name.lower())]
    ends = [name for name in times if re.search("end|stop|finish", name.lower())]
    return [starts[0], ends[0]] if starts and ends else []
