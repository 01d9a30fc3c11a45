"""Which hypothesis goes with which reference: by id, by recording, by time or by line."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stapes.errors import StapesError, some_of
from stapes.scoring import timed
from stapes.scoring.transcripts import TranscriptFile, Transcripts
from stapes.text.normalise import IS_CJK, clean

log = logging.getLogger(__name__)

PairBy = Literal["auto", "id", "line"]

SCLITE_FORMS = ("trn", "stm", "ctm")
LIKE_AN_ID = re.compile(r"\d|\w[-_/.]\w")
SUFFIX = re.compile(r"\.[A-Za-z]\w*(?=(@[0-9.]+|-ch[0-9]+)?$)")  # before any start or channel
MANY_LINES = 20  # so many sentences seldom all start with different words
CHOOSE = "Say how to pair them, with --pair-by id or --pair-by line."


@dataclass(frozen=True)
class Paired:
    references: Transcripts
    hypotheses: dict[str, str]  # by the id of the reference; some may be lacking
    forms: tuple[str, str]  # of the two files
    by_line: bool = False


def read_paired(
    references: Path,
    hypotheses: Path,
    pair_by: PairBy = "auto",
    columns: Mapping[str, str] | None = None,
    may_be_sentences: bool = False,
) -> Paired:
    """Lines start with an id, unless `pair_by` is `line`, or they `may_be_sentences` and are."""
    said, heard = (
        TranscriptFile(references, False, columns),
        TranscriptFile(hypotheses, True, columns),
    )
    if pair_by == "line" or (pair_by == "auto" and may_be_sentences and _are_plain(said, heard)):
        return _by_line(said, heard)
    if said.form == "stm":
        return _by_time(said, heard)
    try:
        wanted, given = said.transcripts(), heard.transcripts()
        has_no_case = said.form in SCLITE_FORMS or heard.form in SCLITE_FORMS
        ids = _match(given, wanted, has_no_case, references, hypotheses)
    except StapesError as error:
        if pair_by == "auto" and heard.form == "lines" and not _look_like_ids(heard):
            raise StapesError(f"{error} For lines with no ids, give --pair-by line.") from None
        raise
    if pair_by == "auto" and said.form == "lines" and _start_like_sentences(wanted.texts):
        log.info("%s: taking each line's first word for its id. See --pair-by.", references)
    texts = {ids[key]: text for key, text in given.texts.items()}
    return Paired(wanted, texts, (said.form, heard.form))


def _match(
    given: Transcripts, known: Transcripts, has_no_case: bool, references: Path, hypotheses: Path
) -> dict[str, str]:
    """For each given id the known one that it means: itself, or the only one whose path fits.

    The id is tried first, and then its aliases in their order.
    """

    def paths(side: Transcripts, key: str) -> list[list[str]]:
        return [_path_parts(name, has_no_case) for name in (key, *side.aliases.get(key, ()))]

    matched = {key: key for key in given.texts if key in known.texts}
    if others := [key for key in given.texts if key not in matched]:
        by_last_name = defaultdict(list)
        for key in known.texts:
            for parts in paths(known, key):
                by_last_name[parts[-1]].append((parts, key))
        for key in others:
            for parts in paths(given, key):
                fits = defaultdict(set)  # by the number of names that they share
                for theirs, candidate in by_last_name.get(parts[-1], ()):
                    shared = min(len(parts), len(theirs))
                    if parts[-shared:] == theirs[-shared:]:
                        fits[shared].add(candidate)
                if fits and len(best := fits[max(fits)]) == 1:
                    matched[key] = best.pop()
                    break
    if strangers := [key for key in others if key not in matched]:
        raise StapesError(
            f"{hypotheses}: has ids that {references} lacks: "
            f"{some_of([repr(key[:200]) for key in strangers])}. Use files of the same set."
        )
    owners: dict[str, str] = {}
    for key, meant in matched.items():
        if owners.setdefault(meant, key) != key:
            raise StapesError(
                f"{hypotheses}: both '{owners[meant]}' and '{key}' could be '{meant}' of "
                f"{references}. Keep one."
            )
    return matched


def _path_parts(name: str, has_no_case: bool) -> list[str]:
    """Its folders and its last name, with no audio suffix, and with spaces as an id has them."""
    from stapes.corpus.ids import fit_id  # which ids that are equal need not wait for

    name = fit_id(clean(name).lower() if has_no_case else clean(name))
    if suffix := SUFFIX.search(name):
        from stapes.audio.reading import SUFFIXES

        if suffix[0].lower() in SUFFIXES:
            name = name[: suffix.start()] + name[suffix.end() :]
    parts = re.split(r"[/\\]", name)
    return [part for part in parts if part not in ("", ".", "..")] or [name]


def _by_time(said: TranscriptFile, heard: TranscriptFile) -> Paired:
    """An STM's segments, each with the words that a CTM has at its time."""
    if heard.form != "ctm" and heard.lines:
        raise StapesError(
            f"{heard.path}: has no times, and {said.path} is an STM. Give a CTM, as `stapes "
            "transcribe --format ctm` writes."
        )
    segments = timed.read_stm(said.lines)
    words = _by_channel(timed.read_ctm(heard.lines), segments, said.path, heard.path)
    references, hypotheses = Transcripts(), {}
    for (recording, channel), in_order in segments.items():
        texts = timed.words_by_segment(in_order, words.get((recording, channel), ()))
        for segment, text in zip(in_order, texts, strict=True):
            if segment.is_ignored:
                continue
            key = f"{recording}-{channel}-{segment.start:.3f}-{segment.end:.3f}"
            while key in references.texts:  # speakers who overlap exactly
                key += f"-{len(references.texts)}"
            references.texts[key], references.speakers[key] = segment.text, segment.speaker
            if (recording, channel) in words:
                hypotheses[key] = text
    return Paired(references, hypotheses, ("stm", "ctm"))


def _by_channel(
    words: Mapping[timed.Channel, list[timed.Word]],
    known: Collection[timed.Channel],
    references: Path,
    hypotheses: Path,
) -> dict[timed.Channel, list[timed.Word]]:
    """The words under the STM's names for their channels, where A and B are also 1 and 2."""
    channels = defaultdict(list)
    for recording, channel in known:
        channels[recording].append(channel)
    given = Transcripts({recording: "" for recording, _ in words})
    wanted = Transcripts(dict.fromkeys(channels, ""))
    recordings = _match(given, wanted, True, references, hypotheses)
    found = {}
    for (written, channel), in_order in words.items():
        names = channels[recording := recordings[written]]
        alike = [n for n in names if timed.channel_number(n) == timed.channel_number(channel)]
        fits = [channel] if channel in names else alike
        if len(fits) != 1 or (recording, fits[0]) in found:
            raise StapesError(
                f"{hypotheses}: has the channel {channel} of {written}, where {references} has "
                f"{some_of(names)}. Name the channels alike."
            )
        found[recording, fits[0]] = in_order
    return found


def _by_line(said: TranscriptFile, heard: TranscriptFile) -> Paired:
    """A blank line is an empty text. A table's rows count in their order."""
    sides = []
    for file in (said, heard):
        if file.form == "table":
            sides.append(file.transcripts())
        else:
            sides.append(Transcripts({f"line-{number}": line for number, line in file.raw}))
    fewest = min(len(side.texts) for side in sides)
    for side in sides:  # an editor may have added blank lines at the end
        while len(side.texts) > fewest and not next(reversed(side.texts.values())).strip():
            side.texts.popitem()
    wanted, given = sides
    if len(wanted.texts) != len(given.texts):
        raise StapesError(
            f"{heard.path}: has {len(given.texts)} lines, and {said.path} {len(wanted.texts)}. "
            "Give a line for each reference. If they start with ids, give --pair-by id."
        )
    hypotheses = dict(zip(wanted.texts, given.texts.values(), strict=True))
    return Paired(wanted, hypotheses, ("lines", "lines"), by_line=True)


def _are_plain(said: TranscriptFile, heard: TranscriptFile) -> bool:
    """Whether the hypotheses are sentences with no ids. Raises StapesError if in doubt."""
    if heard.form != "lines" or not heard.raw:
        return False
    given = [key for _, key, _ in heard.ids_and_texts]
    if said.form != "lines":  # its ids are certain, and so show whether the hypotheses have any
        found = said.transcripts()
        has_ids = _look_like_ids(heard) or 2 * len(found.texts.keys() & given) > len(given)
        return not has_ids and said.form == "table"
    wanted = [key for _, key, _ in said.ids_and_texts]
    can_be_ids = len({*wanted}) == len(wanted) and len({*wanted} & {*given}) == len(given)
    if _look_like_ids(said) and (can_be_ids or _look_like_ids(heard)):
        return False
    if can_be_ids and said.path.name == "text":  # Kaldi's
        return False
    is_doubtful = len(wanted) >= MANY_LINES or _are_alike(wanted)
    if (can_be_ids and is_doubtful) or (_look_like_ids(said) and len(wanted) > 1):
        raise StapesError(
            f"{said.path}: its lines start with {some_of(wanted)}, which may be ids or words. "
            + CHOOSE
        )
    return True


def _look_like_ids(file: TranscriptFile) -> bool:
    """Whether each line starts with what no sentence would, or with something before a tab."""
    if all("\t" in line for _, line in file.lines):
        return True
    keys = [key for _, key, _ in file.ids_and_texts]
    has_texts = any(text for _, _, text in file.ids_and_texts)
    # Where words are not set apart, the first is the whole sentence.
    return all(LIKE_AN_ID.search(key) and (has_texts or not IS_CJK.search(key)) for key in keys)


def _are_alike(keys: Sequence[str]) -> bool:
    """As ids are that have only letters: a, b and c, or utta, uttb and uttc."""
    if all(len(key) == 1 and key.islower() for key in keys):
        return True
    return len(keys) > 1 and len({(key[:3], len(key)) for key in keys}) == 1


def _start_like_sentences(texts: Mapping[str, str]) -> bool:
    return all(key.isalpha() for key in texts) and not _are_alike(list(texts))
