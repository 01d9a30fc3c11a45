"""Pairing each hypothesis with its reference: by id, by recording, by time or by line."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stapes.corpus.formats import stm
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
    """References and hypotheses under the same ids."""

    references: Transcripts
    hypotheses: dict[str, str]  # by the id of the reference; some may be missing
    forms: tuple[str, str]  # the formats of the reference file and of the hypothesis file
    by_line: bool = False


def read_paired(
    references: Path,
    hypotheses: Path,
    pair_by: PairBy = "auto",
    columns: Mapping[str, str] | None = None,
    may_be_sentences: bool = False,
) -> Paired:
    """Read a file of references and a file of hypotheses, and pair their texts.

    Args:
        references: The file of references, in any format that `TranscriptFile` reads.
        hypotheses: The file of hypotheses, in any such format.
        pair_by: `id` if each plain line starts with an id, or `line` to pair by line number.
        columns: The user's `prepare.columns`, for tables.
        may_be_sentences: Whether `auto` should detect lines that have no ids, as is usual for BLEU.
            Otherwise `auto` pairs by id.

    Raises:
        StapesError: If a hypothesis has no reference, or the pairing would be a guess.
    """
    reference_file, hypothesis_file = (
        TranscriptFile(references, False, columns),
        TranscriptFile(hypotheses, True, columns),
    )
    if pair_by == "line" or (
        pair_by == "auto" and may_be_sentences and _are_plain(reference_file, hypothesis_file)
    ):
        return _by_line(reference_file, hypothesis_file)
    if reference_file.form == "stm":
        return _by_time(reference_file, hypothesis_file)
    try:
        reference_texts, hypothesis_texts = (
            reference_file.transcripts(),
            hypothesis_file.transcripts(),
        )
        ignore_case = reference_file.form in SCLITE_FORMS or hypothesis_file.form in SCLITE_FORMS
        ids = _match(hypothesis_texts, reference_texts, ignore_case, references, hypotheses)
    except StapesError as error:
        if (
            pair_by == "auto"
            and hypothesis_file.form == "lines"
            and not _look_like_ids(hypothesis_file)
        ):
            raise StapesError(f"{error} For lines with no ids, give --pair-by line.") from None
        raise
    if (
        pair_by == "auto"
        and reference_file.form == "lines"
        and _start_like_sentences(reference_texts.texts)
    ):
        log.info("%s: taking each line's first word for its id. See --pair-by.", references)
    texts = {ids[key]: text for key, text in hypothesis_texts.texts.items()}
    return Paired(reference_texts, texts, (reference_file.form, hypothesis_file.form))


def _match(
    hypothesis_texts: Transcripts,
    reference_texts: Transcripts,
    ignore_case: bool,
    references: Path,
    hypotheses: Path,
) -> dict[str, str]:
    """Map each hypothesis's id to a reference's: the same id, or the only one whose path fits.

    The id itself is tried first, and then its aliases in their order.
    """

    def paths(side: Transcripts, key: str) -> list[list[str]]:
        return [_path_parts(name, ignore_case) for name in (key, *side.aliases.get(key, ()))]

    matched = {key: key for key in hypothesis_texts.texts if key in reference_texts.texts}
    if inexact := [key for key in hypothesis_texts.texts if key not in matched]:
        by_last_name = defaultdict(list)
        for key in reference_texts.texts:
            for parts in paths(reference_texts, key):
                by_last_name[parts[-1]].append((parts, key))
        for key in inexact:
            for parts in paths(hypothesis_texts, key):
                fits = defaultdict(set)  # the candidates, by how many path components match
                for candidate_parts, candidate in by_last_name.get(parts[-1], ()):
                    shared = min(len(parts), len(candidate_parts))
                    if parts[-shared:] == candidate_parts[-shared:]:
                        fits[shared].add(candidate)
                if fits and len(best := fits[max(fits)]) == 1:
                    matched[key] = best.pop()
                    break
    if unmatched := [key for key in inexact if key not in matched]:
        raise StapesError(
            f"{hypotheses}: has ids that {references} lacks: "
            f"{some_of([repr(key[:200]) for key in unmatched])}. Use files of the same set."
        )
    claimed_by: dict[str, str] = {}
    for key, reference_id in matched.items():
        if claimed_by.setdefault(reference_id, key) != key:
            raise StapesError(
                f"{hypotheses}: both '{claimed_by[reference_id]}' and '{key}' could be "
                f"'{reference_id}' of {references}. Keep one."
            )
    return matched


def _path_parts(name: str, ignore_case: bool) -> list[str]:
    """The components of a path or an id, without an audio suffix and with `_` for spaces."""
    from stapes.corpus.ids import fit_id  # imported late: equal ids do not need it

    name = fit_id(clean(name).lower() if ignore_case else clean(name))
    if suffix := SUFFIX.search(name):
        from stapes.audio.reading import SUFFIXES

        if suffix[0].lower() in SUFFIXES:
            name = name[: suffix.start()] + name[suffix.end() :]
    parts = re.split(r"[/\\]", name)
    return [part for part in parts if part not in ("", ".", "..")] or [name]


def _by_time(reference_file: TranscriptFile, hypothesis_file: TranscriptFile) -> Paired:
    """Pair each segment of an STM with the words that a CTM has at that time."""
    if hypothesis_file.form != "ctm" and hypothesis_file.lines:
        raise StapesError(
            f"{hypothesis_file.path}: has no times, and {reference_file.path} is an STM. Give a "
            "CTM, as `stapes transcribe --format ctm` writes."
        )
    segments = stm.read_stm(reference_file.lines)
    words = _by_channel(
        timed.read_ctm(hypothesis_file.lines), segments, reference_file.path, hypothesis_file.path
    )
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
    words: Mapping[stm.Channel, list[timed.Word]],
    stm_channels: Collection[stm.Channel],
    references: Path,
    hypotheses: Path,
) -> dict[stm.Channel, list[timed.Word]]:
    """Key the CTM's words by the STM's names for the channels. A and B also match 1 and 2."""
    channels = defaultdict(list)
    for recording, channel in stm_channels:
        channels[recording].append(channel)
    in_ctm = Transcripts({recording: "" for recording, _ in words})
    in_stm = Transcripts(dict.fromkeys(channels, ""))
    recordings = _match(in_ctm, in_stm, True, references, hypotheses)
    renamed = {}
    for (ctm_recording, channel), in_order in words.items():
        names = channels[recording := recordings[ctm_recording]]
        alike = [n for n in names if stm.channel_number(n) == stm.channel_number(channel)]
        fits = [channel] if channel in names else alike
        if len(fits) != 1 or (recording, fits[0]) in renamed:
            raise StapesError(
                f"{hypotheses}: has the channel {channel} of {ctm_recording}, where {references} "
                f"has {some_of(names)}. Name the channels alike."
            )
        renamed[recording, fits[0]] = in_order
    return renamed


def _by_line(reference_file: TranscriptFile, hypothesis_file: TranscriptFile) -> Paired:
    """Pair by position. A blank line is an empty text, and a table's rows count in order."""
    sides = []
    for file in (reference_file, hypothesis_file):
        if file.form == "table":
            sides.append(file.transcripts())
        else:
            sides.append(Transcripts({f"line-{number}": line for number, line in file.raw}))
    fewest = min(len(side.texts) for side in sides)
    for side in sides:  # an editor may have added blank lines at the end
        while len(side.texts) > fewest and not next(reversed(side.texts.values())).strip():
            side.texts.popitem()
    references, outputs = sides
    if len(references.texts) != len(outputs.texts):
        raise StapesError(
            f"{hypothesis_file.path}: has {len(outputs.texts)} lines, and {reference_file.path} "
            f"{len(references.texts)}. Give a line for each reference. If they start with ids, "
            "give --pair-by id."
        )
    hypotheses = dict(zip(references.texts, outputs.texts.values(), strict=True))
    return Paired(references, hypotheses, ("lines", "lines"), by_line=True)


def _are_plain(reference_file: TranscriptFile, hypothesis_file: TranscriptFile) -> bool:
    """Whether the hypotheses are sentences with no ids. Raises StapesError if in doubt."""
    if hypothesis_file.form != "lines" or not hypothesis_file.raw:
        return False
    hypothesis_keys = [key for _, key, _ in hypothesis_file.ids_and_texts]
    if (
        reference_file.form != "lines"
    ):  # its ids are certain, and so show whether the hypotheses have any
        references = reference_file.transcripts()
        has_ids = _look_like_ids(hypothesis_file) or 2 * len(
            references.texts.keys() & hypothesis_keys
        ) > len(hypothesis_keys)
        return not has_ids and reference_file.form == "table"
    reference_keys = [key for _, key, _ in reference_file.ids_and_texts]
    can_be_ids = len({*reference_keys}) == len(reference_keys) and len(
        {*reference_keys} & {*hypothesis_keys}
    ) == len(hypothesis_keys)
    if _look_like_ids(reference_file) and (can_be_ids or _look_like_ids(hypothesis_file)):
        return False
    if can_be_ids and reference_file.path.name == "text":  # Kaldi's
        return False
    is_doubtful = len(reference_keys) >= MANY_LINES or _are_alike(reference_keys)
    if (can_be_ids and is_doubtful) or (_look_like_ids(reference_file) and len(reference_keys) > 1):
        raise StapesError(
            f"{reference_file.path}: its lines start with {some_of(reference_keys)}, which may be "
            f"ids or words. {CHOOSE}"
        )
    return True


def _look_like_ids(file: TranscriptFile) -> bool:
    """Whether every line starts with a word that no sentence would, or has a tab."""
    if all("\t" in line for _, line in file.lines):
        return True
    keys = [key for _, key, _ in file.ids_and_texts]
    has_texts = any(text for _, _, text in file.ids_and_texts)
    # In a script without spaces, the first "word" is the whole sentence.
    return all(LIKE_AN_ID.search(key) and (has_texts or not IS_CJK.search(key)) for key in keys)


def _are_alike(keys: Sequence[str]) -> bool:
    """Whether the keys look like ids made of letters alone: a, b, c or utta, uttb, uttc."""
    if all(len(key) == 1 and key.islower() for key in keys):
        return True
    return len(keys) > 1 and len({(key[:3], len(key)) for key in keys}) == 1


def _start_like_sentences(texts: Mapping[str, str]) -> bool:
    return all(key.isalpha() for key in texts) and not _are_alike(list(texts))
