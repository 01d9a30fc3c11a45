"""From a source to the folder of manifests, with an account of every row."""

import logging
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from stapes.corpus.catalog import find_source
from stapes.corpus.check import Checked, check
from stapes.corpus.config import MORE_TEXT, SPLITS, PrepareSettings
from stapes.corpus.entry import Entry, Row
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import NOTES, REJECTED, SUMMARY, VERSION, Note, Utterance, write_split
from stapes.corpus.split import complete_splits
from stapes.errors import StapesError
from stapes.files import write_json, write_json_lines

log = logging.getLogger(__name__)

EDGES = (0, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 20, 30, 60)  # of the histogram, in seconds


def write_corpus(source: str, settings: PrepareSettings, out: Path, jobs: int) -> dict[str, Any]:
    """The summary. If it has `faults`, only the lists of what is wrong are written."""
    checked, summary = _prepare(source, settings, out, jobs)
    for split, size in summary["splits"].items():
        spoken = f", {size['speakers']} speakers, {size['seconds'] / 60:.1f} min"
        log.info("%s: %d utterances%s", split, size["utterances"], spoken * bool(size["seconds"]))
    Findings(checked.notes).tell()
    if checked.rejected:
        log.warning("Rejected %d of %d utterances:", summary["rejected"], summary["read"])
        for rejection in checked.rejected[:10]:
            log.warning(
                "  %s", ": ".join(filter(None, (rejection.where, rejection.id, rejection.reason)))
            )
    (out / SUMMARY).unlink(missing_ok=True)  # without it, no stage takes older manifests
    if not summary["faults"]:
        for split, utterances in checked.splits.items():
            summary["splits"][split]["digests"] = write_split(out, split, utterances)
        write_json(out / SUMMARY, summary)
    return summary


def _prepare(
    source: str, settings: PrepareSettings, out: Path, jobs: int
) -> tuple[Checked, dict[str, Any]]:
    """The checked corpus and its summary. Any `faults` there say why it cannot be used."""
    rows = find_source(source).read(settings)
    for name, other in settings.also.items():
        for row in find_source(other).read(settings.for_other_corpus()):
            if row.split == "train":  # prefixed, as two corpora may use the same names
                row.id, row.split = f"{name}-{row.id}", name
                if isinstance(row, Entry):
                    row.speaker = f"{name}-{row.speaker}"
                    row.document = row.document and f"{name}-{row.document}"
                rows.append(row)
    if settings.reverse:
        _reverse(rows)
    rows += _more_text(settings)
    read = len(rows)
    if settings.trust_durations:
        log.info("Audio of a stated duration is not decoded: faults and copies in it go unseen.")
    checked = check(rows, settings, out / "audio", jobs)
    faults = _too_many_rejected(checked, settings)
    splits = {split: checked.splits[split] for split in SPLITS}
    if not faults:
        for split in SPLITS[1:]:
            if not splits[split]:
                log.info("The source has no %s set, so one is held out of its training set.", split)
        splits = complete_splits(splits, settings)
        faults = [
            f"nothing is left for the {split} set. A corpus needs training utterances, and at "
            "least three in all."
            for split in SPLITS
            if not splits[split]
        ][:1]
    for name in settings.also:
        for utterance in checked.splits.get(name, ()):
            utterance.corpus = name
            splits["train"].append(utterance)
    if more := checked.splits.get(MORE_TEXT):
        splits[MORE_TEXT] = more
    checked.splits = splits
    checked.notes += _compare_with_training(splits, settings) + _overlaps(splits) + _leaks(splits)
    write_json_lines(out / REJECTED, map(asdict, checked.rejected))
    write_json_lines(out / NOTES, map(asdict, checked.notes))
    return checked, {
        "version": VERSION,
        "read": read,
        "kept": sum(map(len, splits.values())),
        "rejected": len(checked.rejected),
        "faults": faults,
        "text": checked.text.model_dump(exclude={"lexicon"}),
        "findings": Findings(checked.notes).by_kind,
        "splits": {split: _describe(utterances) for split, utterances in splits.items()},
    }


def _reverse(rows: list[Row]) -> None:
    for entry in (row for row in rows if isinstance(row, Entry)):
        if entry.audio or entry.language or not entry.translation:
            raise StapesError(
                f"{entry.where}: prepare.reverse is for written pairs that name no language. "
                "Unset it."
            )
        entry.text, entry.translation = entry.translation, entry.text


def _more_text(settings: PrepareSettings) -> Iterator[Row]:
    for number, source in enumerate(settings.more_text, 1):
        for row in find_source(source).read(settings.for_other_corpus()):
            if row.split != "train":
                continue
            key = f"more{number}-{row.id}"
            if isinstance(row, Entry):
                owner = f"more{number}-{row.document or row.speaker}"
                yield Entry(key, "", row.text, owner, row.where, split=MORE_TEXT)
            else:
                yield replace(row, id=key, split=MORE_TEXT)


def _too_many_rejected(checked: Checked, settings: PrepareSettings) -> list[str]:
    """Split by split, so that a broken test set is never replaced with training utterances."""
    faults = []
    for split, lost in Counter(rejection.split for rejection in checked.rejected).items():
        kept = len(checked.splits.get(split, ()))
        if not kept or lost > settings.max_rejected_share * (lost + kept):
            remedy = "Mend them, or raise prepare.max_rejected_share." if kept else "Mend them."
            if any("is also at" in rejection.reason for rejection in checked.rejected):
                remedy += " If one set repeats another, choose with prepare.train, dev and test."
            faults.append(f"{lost} {split} utterances were rejected, and {kept} kept. {remedy}")
    return faults


def _compare_with_training(
    splits: Mapping[str, Sequence[Utterance]], settings: PrepareSettings
) -> list[Note]:
    characters, speakers = {" "}, set()
    for utterance in splits["train"]:
        characters.update(utterance.text)
        speakers.add(utterance.speaker)
    notes = []
    for utterance in (*splits["dev"], *splits["test"]) if speakers else ():
        if unseen := set(utterance.text) - characters:
            notes.append(Note("unseen_characters", utterance.id, " ".join(sorted(unseen))))
        if utterance.speaker in speakers and settings.hold_out == "speakers":
            notes.append(Note("seen_speaker", utterance.id, utterance.speaker))
    return notes


def _leaks(splits: Mapping[str, Sequence[Utterance]]) -> list[Note]:
    """Short sentences recur by chance, and are not noted."""
    more = {utterance.text for utterance in splits.get(MORE_TEXT, ())}
    held_out = (*splits["dev"], *splits["test"]) if more else ()
    texts = ((u.id, text) for u in held_out for text in (u.text, u.translation))
    return [
        Note("in_more_text", key, text) for key, text in texts if len(text) > 30 and text in more
    ]


def _overlaps(splits: Mapping[str, Sequence[Utterance]]) -> list[Note]:
    """Held-out segments whose middle lies in a training segment of the same recording."""

    def middle(utterance: Utterance) -> float:
        return utterance.start + utterance.duration / 2

    held_out = defaultdict(list)
    for utterance in sorted((*splits["dev"], *splits["test"]), key=middle):
        if utterance.audio and utterance.member is None and utterance.matrix is None:
            held_out[utterance.audio, utterance.channel].append(utterance)
    notes = []
    for trained in splits["train"]:
        if waiting := held_out.get((trained.audio, trained.channel)):
            ends = trained.start, trained.start + trained.duration
            covered = slice(*(bisect(waiting, end, key=middle) for end in ends))
            notes += [Note("overlapping", u.id, f"with {trained.id}") for u in waiting[covered]]
            del waiting[covered]
    return notes


def _describe(utterances: Sequence[Utterance]) -> dict[str, Any]:
    durations = np.array([utterance.duration for utterance in utterances])
    counts = np.bincount(np.digitize(durations, EDGES) - 1, minlength=len(EDGES))
    return {
        "utterances": len(utterances),
        "speakers": len({utterance.speaker for utterance in utterances}),
        "seconds": round(float(durations.sum()), 2),
        "durations": {f"{edge:g}": int(count) for edge, count in zip(EDGES, counts, strict=True)},
    }
