"""Parsing the files that label stretches of a recording: TextGrid, ELAN, subtitles and STM."""

import html
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from stapes.corpus.formats.fields import seconds
from stapes.corpus.formats.stm import channel_number, read_stm
from stapes.errors import StapesError, some_of
from stapes.io.text_files import numbered_lines, read_text
from stapes.text.unspoken import without_descriptions, without_heading

LARGEST = 1 << 27  # characters
EXAMPLE = "00:01:02,500 --> 00:01:04,000"
ARROW = re.compile(r".*-->|\s*\d+:\d\d[\d:]*[.,]\d+\s*([-\u2013\u2014>]|\d+:)")  # or a mistyped one
CLOCK = r"((?:\d+:)?\d\d?:\d\d[.,]\d+)"
CUE_TIMES = re.compile(rf"\s*{CLOCK}\s*-->\s*{CLOCK}")
COMMENT = re.compile(r"\n\s*\nNOTE\s")
FLASH_SECONDS = 0.011  # rolling captions, which show each line twice, have such cues between them
VOICE = re.compile(r"<v(?:\.[^\s>]*)? ([^>]+)>")
MARKUP = re.compile(r"<rt>.*?</rt>|</?[a-zA-Z0-9][^<>]*>|\{\\[^{}]*\}")
ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")  # in an STM. The first is taken.


class Annotation(NamedTuple):
    """A stretch of a recording, in seconds, and what is said in it."""

    start: float
    end: float
    text: str
    speaker: str = ""
    channel: int | None = None  # from 0
    recording: str = ""  # its name, if that is not the label file's own
    tier: str = ""


def read_textgrid(path: Path, wanted: Sequence[str]) -> Iterator[Annotation]:
    """Praat's long or short text format. `wanted` is `prepare.tiers`."""
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    content, tiers = read_text(path, LARGEST), dict[str, list[Annotation]]()
    try:
        # praatio would take these words, inside a text, for the start of a tier or an interval.
        guarded = re.sub(r"(item|intervals|points) (?=\[(?!\d*\]:))", "\\1\xa0", content)
        grid = parseTextgridStr(guarded, includeEmptyIntervals=True)["tiers"]
        for tier in grid:
            if tier["class"] == "IntervalTier" and tier["entries"]:
                if float(tier["entries"][-1][1]) < float(tier["xmax"]) and tier is grid[-1]:
                    _require_every_interval(content, len(tier["entries"]))
                tiers.setdefault(tier["name"], []).extend(
                    Annotation(float(start), float(end), text, tier=tier["name"])
                    for start, end, text in tier["entries"]
                )
    except (PraatioException, ValueError, LookupError, TypeError, AttributeError):
        raise StapesError(
            f"{path}: is not a whole TextGrid. In Praat, use 'Save as text file'."
        ) from None
    chosen = _chosen(path, tiers, wanted)
    for name in chosen:
        # Tiers have names such as "A", which mean someone else in the next file.
        speaker = f"{path.stem}-{name}" if len(chosen) > 1 else ""
        yield from (annotation._replace(speaker=speaker) for annotation in tiers[name])


def _require_every_interval(content: str, found: int) -> None:
    """Raise ValueError if the last tier has fewer intervals than it says, as in a cut-off file."""
    last = content.rpartition('"IntervalTier"')[2]
    stated = re.search(r"size\s*=\s*(\d+)", last) or re.search(r'"\s+\S+\s+\S+\s+(\d+)', last)
    if stated and int(stated[1]) > found:
        raise ValueError


def read_elan(path: Path, wanted: Sequence[str]) -> Iterator[Annotation]:
    """ELAN's XML. Without `wanted`, one independent tier for each participant is taken."""
    try:
        document = ElementTree.fromstring(read_text(path, LARGEST).lstrip())
        origin = _origin(document, path)
        times = {
            slot.attrib["TIME_SLOT_ID"]: (origin + int(value)) / 1000
            for slot in document.iter("TIME_SLOT")
            if (value := slot.get("TIME_VALUE"))
        }
    except (ElementTree.ParseError, ValueError, KeyError) as error:
        raise StapesError(f"{path}: is no whole ELAN file ({error}). Save it again.") from None
    by_id = {each.get("ANNOTATION_ID"): each for each in document.iterfind("TIER/ANNOTATION/*")}

    def timed(element: ElementTree.Element, speaker: str) -> Annotation:
        text, aligned = element.findtext("ANNOTATION_VALUE") or "", element
        for _ in by_id:  # a dependent annotation has its parent's times
            if (parent := by_id.get(aligned.get("ANNOTATION_REF", ""))) is None:
                break
            aligned = parent
        start, end = (times.get(aligned.get(f"TIME_SLOT_REF{n}", ""), 0.0) for n in (1, 2))
        has_times = all(aligned.get(f"TIME_SLOT_REF{n}") in times for n in (1, 2))
        is_part = "PREVIOUS_ANNOTATION" in element.attrib or element.get("ANNOTATION_ID") in earlier
        return Annotation(start, end if has_times and not is_part else start, text, speaker)

    earlier = {each.get("PREVIOUS_ANNOTATION") for each in by_id.values()}
    elements = {tier.get("TIER_ID", ""): tier for tier in document.iter("TIER")}
    tiers = {
        name: [timed(each, tier.get("PARTICIPANT", "")) for each in tier.iterfind("ANNOTATION/*")]
        for name, tier in elements.items()
    }
    filled = _with_text(tiers)
    participants = {elements[name].get("PARTICIPANT") or None for name in filled}
    is_clear = not wanted and filled and len(participants - {None}) == len(filled)
    is_clear = is_clear and not any("PARENT_REF" in elements[name].attrib for name in filled)
    chosen = filled if is_clear else _chosen(path, tiers, wanted)
    for name in chosen:
        unnamed = f"{path.stem}-{name}" if len(chosen) > 1 else ""
        yield from (
            each._replace(speaker=each.speaker or unnamed, tier=name) for each in tiers[name]
        )


def _origin(document: ElementTree.Element, path: Path) -> int:
    """The milliseconds into the recording at which ELAN's clock starts."""
    media = [*document.iter("MEDIA_DESCRIPTOR")]
    own = [each for each in media if Path(each.get("MEDIA_URL", "")).stem == path.stem] or media
    if len(origins := {int(each.get("TIME_ORIGIN", 0)) for each in own}) > 1:
        raise StapesError(
            f"{path}: its media start at different times. In ELAN, link only the recording that "
            "is beside it."
        )
    return max(origins, default=0)


def is_tier(name: str, pattern: str) -> bool:
    """Whether an entry of `prepare.tiers` names a tier. Case does not count."""
    return name.casefold() == pattern.casefold() or fnmatchcase(name.casefold(), pattern.casefold())


def _with_text(tiers: Mapping[str, Sequence[Annotation]]) -> list[str]:
    return [name for name, tier in tiers.items() if any(each.text.strip() for each in tier)]


def _chosen(
    path: Path, tiers: Mapping[str, Sequence[Annotation]], wanted: Sequence[str]
) -> list[str]:
    """The tiers that are transcripts. Of several, any may hold phones, notes or a translation."""
    filled = _with_text(tiers)
    matching = [n for n in filled if any(is_tier(n, pattern) for pattern in wanted)]
    if filled and not matching and (wanted or len(filled) > 1):
        raise StapesError(
            f"{path}: has the tiers {some_of([repr(name) for name in filled], 12)}. List those "
            "that hold whole utterances in prepare.tiers."
        )
    return matching or filled


def read_subtitles(path: Path, _: Sequence[str]) -> Iterator[Annotation]:
    """SubRip (SRT) or WebVTT, without the markup, and with each line of rolling captions once."""
    cues, shown = [*_cues(read_text(path, LARGEST), path)], list[str]()
    is_rolling = any(0 < end - start <= FLASH_SECONDS for start, end, _ in cues)
    for start, end, text in cues:
        voices = set(VOICE.findall(text))
        plain = without_descriptions(html.unescape(MARKUP.sub("", text)).replace("\\N", "\n"))
        lines = [line for each in plain.split("\n") if (line := without_heading(each).strip())]
        new = lines[1:] if is_rolling and lines[:1] == shown[-1:] else lines
        shown = lines or shown
        yield Annotation(start, end, " ".join(new), voices.pop() if len(voices) == 1 else "")


def _cues(content: str, path: Path) -> Iterator[tuple[float, float, str]]:
    """Each cue's times and text. The libraries for this drop a last line that is a number."""
    lines = content.split("\n")
    places = [place for place, line in enumerate(lines) if ARROW.match(line)]
    if not places and len(re.split(r"\n\s*\n", content.strip())) > 1:  # more than a header
        raise StapesError(f"{path}: has no cue. Write times as {EXAMPLE}.")
    for place, following in pairwise([*places, len(lines)]):
        if not (times := CUE_TIMES.match(lines[place])):
            raise StapesError(f"{path}:{place + 1}: these times are broken. Write {EXAMPLE}.")
        own = lines[place + 1 : following]
        is_named = len(own) > 1 and not own[-2].strip()
        if following < len(lines) and own and (is_named or own[-1].strip().isdigit()):
            own.pop()  # the next cue's number or identifier
        start, end = (seconds(time, "time") or 0.0 for time in times.groups())
        yield start, end, COMMENT.split("\n".join(["", *own]))[0]


def read_segment_times(path: Path, _: Sequence[str]) -> Iterator[Annotation]:
    """NIST's STM, which may label many recordings."""
    lines = [line for line in numbered_lines(path) if not line[1].startswith(";;")]
    for (recording, name), segments in read_stm(lines).items():
        channel = int(number) - 1 if (number := channel_number(name)) in ("1", "2") else None
        for each in (segment for segment in segments if not segment.is_ignored):
            text = ALTERNATIVES.sub(lambda choice: choice[1].replace("@", ""), each.text)
            yield Annotation(each.start, each.end, text, each.speaker, channel, recording)


# By suffix, in order of precedence for a recording that has several.
READERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Annotation]]] = {
    ".textgrid": read_textgrid,
    ".eaf": read_elan,
    ".stm": read_segment_times,
    ".vtt": read_subtitles,
    ".srt": read_subtitles,
}
