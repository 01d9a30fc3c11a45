"""Lhotse's manifests: cuts, or supervisions with their recordings."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from stapes.corpus.entry import Entry, Item, Listing, Rejection, Row, Unread, Unusable
from stapes.corpus.formats.fields import Fields, seconds
from stapes.corpus.formats.json_rows import objects
from stapes.corpus.locate import Locator
from stapes.errors import StapesError

TOLERANCE = 0.01  # seconds by which a supervision may reach outside its cut
# The classes below describe what Lhotse writes. JSON of another shape raises one of these in use.
MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


class _AudioSource(TypedDict):
    type: str
    channels: list[int]
    source: str


class _Recording(TypedDict):
    sources: list[_AudioSource]
    transforms: NotRequired[list[dict[str, object]]]


class _Supervision(TypedDict):
    id: str
    start: float
    duration: float
    text: str
    speaker: NotRequired[str]
    channel: NotRequired[int | list[int]]


class _Cut(TypedDict):
    start: float
    duration: float


def read_cuts(path: Path) -> Iterator[Item]:
    """Yield a row for each supervision in a manifest of cuts."""
    locate = Locator(path)
    for item in objects(path):
        if isinstance(item, Rejection):
            yield item
            continue
        place, cut = item
        key, supervisions = str(cut.get("id", "")), cut.get("supervisions")
        if "tracks" in cut:
            yield Rejection(key, "it is a mix. Write it out with `CutSet.save_audios`.", place)
        elif not (supervisions and isinstance(supervisions, list)):
            yield Rejection(key, "it has no supervision. Add one, or remove the cut.", place)
        else:
            for supervision in supervisions:
                yield _row(supervision, cut.get("recording"), cut, place, locate)
    yield Listing(str(path))
    yield from locate.moves


def read_supervisions(path: Path) -> Iterator[Item]:
    """Yield a row for each supervision, with its audio from the recordings file beside it."""
    listing = _recordings_beside(path)
    items = [item for item in objects(listing) if not isinstance(item, Rejection)]
    recordings, locate = {str(row.get("id")): row for _, row in items}, Locator(listing)
    unsupervised = {str(row.get("id")): place for place, row in items}
    for item in objects(path):
        if isinstance(item, Rejection):
            yield item
        else:
            place, supervision = item
            unsupervised.pop(key := str(supervision.get("recording_id")), None)
            yield _row(supervision, recordings.get(key), None, place, locate)
    for key, place in unsupervised.items():
        yield Unread(place, f"{path.name} has no supervision of '{key}'. Add some.")
    yield from (Listing(str(path)), Listing(str(listing)))
    yield from locate.moves


def _recordings_beside(path: Path) -> Path:
    for word, other in (
        ("supervisions", "recordings"),
        ("supervisions", "audio"),
        ("sups", "recs"),
    ):
        if (
            word in path.name
            and (listing := path.with_name(path.name.replace(word, other))).exists()
        ):
            return listing
    raise StapesError(
        f"{path}: has supervisions, but their recordings are not beside it. Name the two files "
        "alike, as supervisions.jsonl.gz and recordings.jsonl.gz."
    )


def _row(
    supervision_json: object,
    recording_json: object,
    cut_json: Fields | None,
    place: str,
    locate: Locator,
) -> Row:
    """The JSON is not validated beforehand, for speed. A wrong shape rejects the row."""
    supervision, cut = cast(_Supervision, supervision_json), cast("_Cut | None", cut_json)
    recording, key = cast("_Recording | None", recording_json), ""
    try:
        key = str(supervision["id"])
        if not recording:
            raise Unusable("its recording is not listed. Add it.")
        # Resampling changes no time and no sound, and the features are made at their own rate.
        if any(each["name"] != "Resample" for each in recording.get("transforms") or ()):
            raise Unusable("its recording is a transform of another. Use the unperturbed manifest.")
        if not isinstance(supervision.get("text"), str):
            raise Unusable("it has no text. Add one.")
        start, duration = float(supervision["start"]), float(supervision["duration"])
        if cut and not -TOLERANCE <= start <= float(cut["duration"]) - duration + TOLERANCE:
            raise Unusable("it reaches outside its cut. Use `CutSet.trim_to_supervisions`.")
        start = seconds(max(0, start + float(cut["start"])) if cut else start, "start") or 0.0
        speaker = str(supervision.get("speaker") or "")
        entry = Entry(key, "", supervision["text"], speaker, place, start, start + duration)
        _choose_source(entry, recording["sources"], supervision.get("channel", 0), locate)
        return entry
    except Unusable as fault:
        return Rejection(key, str(fault), place)
    except MALFORMED:
        return Rejection(key, "it is not as Lhotse writes it. Run `lhotse validate`.", place)


def _choose_source(
    entry: Entry, sources: list[_AudioSource], channel: int | list[int], locate: Locator
) -> None:
    wanted = set(channel if isinstance(channel, list) else [channel])
    source = next((source for source in sources if wanted <= set(source["channels"])), None)
    if not source or len(wanted) not in (1, len(source["channels"])):
        raise Unusable("its channels are not one, nor all of one file. Choose one channel.")
    if source["type"] not in ("file", "command"):
        raise Unusable(f"its source is of the type {source['type']}. Save it as a file.")
    entry.piped = source["type"] == "command"
    if entry.piped:
        entry.audio = source["source"].strip()
    else:
        entry.written_path, entry.audio = source["source"], locate(source["source"])
    if len(wanted) < len(source["channels"]):
        entry.channel = source["channels"].index(*wanted)
