"""The work of the `prepare` stage: read a source, check it, split it, and write its manifests.

Every row that was read ends up either in a manifest or in `rejected.jsonl`.
"""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from stapes.corpus.catalog import find_source
from stapes.corpus.check import Checked, check, refuse_model_labels
from stapes.corpus.config import MORE_TEXT, SPLITS, PrepareSettings
from stapes.corpus.corrections import apply_corrections
from stapes.corpus.cutting import cut_long
from stapes.corpus.entry import Entry, Rejection, Row, Unread
from stapes.corpus.findings import Findings
from stapes.corpus.leaked_text import leaked_text
from stapes.corpus.leaks import find_leaks
from stapes.corpus.manifest import (
    ABSOLUTE_VERSION,
    HELD_OUT_TEXT,
    NOTES,
    REJECTED,
    SUMMARY,
    UNREAD,
    VERSION,
    CorpusSummary,
    Note,
    SplitSummary,
    Utterance,
    write_split,
)
from stapes.corpus.sets import Reading
from stapes.corpus.split import beyond_share, complete_splits
from stapes.corpus.subtask_labels import add_subtask_labels
from stapes.errors import StapesError
from stapes.io.console import HEADLINE
from stapes.io.digests import digest
from stapes.io.files import write_json, write_json_lines
from stapes.io.layout import TEACHER
from stapes.io.project import NO_PROJECT, ProjectPaths

log = logging.getLogger(__name__)

EDGES = (0, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 20, 30, 60)  # of the duration histogram, in seconds


def write_corpus(
    source: str, settings: PrepareSettings, out: Path, jobs: int, paths: ProjectPaths = NO_PROJECT
) -> CorpusSummary:
    """Prepare a corpus, and log what was found.

    Args:
        source: The path of a file or a folder, or the name of a known corpus.
        settings: The recipe's `prepare` section.
        out: The folder for the manifests.
        jobs: How many threads decode the audio.
        paths: From `catalog.project_paths`. By default, every path that is written is absolute.

    Returns:
        The summary. If it has `faults`, the corpus cannot be used: the lists of rejected rows,
            unread files and notes are written, but no manifest and no `corpus.json`.
    """
    checked, summary = _prepare(source, settings, out, jobs, paths)
    for split, size in summary["splits"].items():
        spoken = f", {size['speakers']} speakers, {size['seconds'] / 60:.1f} min"
        count = f"{size['utterances']} utterances{spoken if size['seconds'] else ''}"
        log.info("%s: %s", split, count, extra=HEADLINE)
    Findings(checked.notes).tell()
    _log_rejected(checked.rejected, summary["read"])
    (out / SUMMARY).unlink(missing_ok=True)  # without it, no stage takes older manifests
    if not summary["faults"]:
        if MORE_TEXT not in checked.splits:
            (out / f"{MORE_TEXT}.jsonl").unlink(missing_ok=True)
        for split, utterances in checked.splits.items():
            if _make_relative(utterances, out, paths):
                summary["version"] = VERSION
            summary["splits"][split]["digests"] = write_split(out, split, utterances)
        write_json(out / SUMMARY, summary)
    return summary


def _make_relative(utterances: Sequence[Utterance], out: Path, paths: ProjectPaths) -> bool:
    """Name the project's audio from `out`, in place. Returns whether there was any."""
    if not paths.is_inside(os.path.abspath(out)):  # it would not move with the project
        return False
    from_out, is_any = cache(partial(paths.relative_from, out)), False
    for utterance in utterances:
        for field in ("audio", "noisy"):
            if (file := getattr(utterance, field)) and paths.is_inside(file):
                folder, name = os.path.split(file)
                setattr(utterance, field, f"{from_out(folder)}/{name}")
                is_any = True
    return is_any


def _log_rejected(rejected: Sequence[Rejection], read: int) -> None:
    held_out = [rejection for rejection in rejected if rejection.kind == "held_out"]
    faulty = [rejection for rejection in rejected if rejection.kind in ("fault", "repeat")]
    if outside := len(rejected) - len(held_out) - len(faulty):
        log.info("prepare.train_share leaves out %d utterances.", outside, extra=HEADLINE)
    for heading, rejections in (
        ("Rejected %d of %d utterances:", faulty),
        ("Left %d of %d utterances out of training, as the dev or test set has them:", held_out),
    ):
        if rejections:
            log.warning(heading, len(rejections), read)
        for rejection in rejections[:10]:
            log.warning(
                "  %s", ": ".join(filter(None, (rejection.where, rejection.id, rejection.reason)))
            )


def _prepare(
    source: str, settings: PrepareSettings, out: Path, jobs: int, paths: ProjectPaths
) -> tuple[Checked, CorpusSummary]:
    """The checked corpus and its summary. Any `faults` there say why it cannot be used."""
    rows, unread, sources = _read_sources(source, settings, jobs, paths)
    if settings.cut_seconds:
        rows = cut_long(rows, settings.cut_seconds, jobs)
    read = len(rows)
    checked = check(rows, settings, out / "audio", jobs, paths)
    for name in settings.also:
        for utterance in checked.splits.get(name, ()):
            utterance.corpus = name
    faults = _too_many_rejected(checked, settings) or _hold_out(checked, settings)
    if not faults:
        _keep_share(checked, settings)
    splits = checked.splits
    for name in settings.also:
        splits["train"] += splits.pop(name, ())
    for name in splits.keys() - {"dev", "test"}:  # only a report reads them, to group the errors
        for utterance in splits[name]:
            utterance.columns = None
    kept = {utterance.id for utterances in splits.values() for utterance in utterances}
    checked.notes = [note for note in checked.notes if note.id in kept]
    checked.notes += _repeats(splits) + _compare_with_training(splits, settings)
    checked.notes += _held_out_sentences(splits)
    labelled = (utterance for utterance in splits["train"] if utterance.labelled_by_model)
    checked.notes += (Note("model_labelled", u.id, f"by {u.labelled_by_model}") for u in labelled)
    if not faults:
        checked.notes += add_subtask_labels(splits, settings, checked.text)
    write_json_lines(out / REJECTED, (_as_row(rejection, paths) for rejection in checked.rejected))
    write_json_lines(out / UNREAD, (_as_row(item, paths) for item in unread))
    write_json_lines(out / NOTES, map(asdict, checked.notes))
    return checked, {
        "version": ABSOLUTE_VERSION,
        "sources": sources,
        "read": read,
        "kept": len(kept),
        "rejected": len(checked.rejected),
        "outside_share": sum(each.kind == "outside_share" for each in checked.rejected),
        "unread": len(unread),
        "faults": faults,
        "text": checked.text.model_dump(exclude={"lexicon"}),
        "findings": Findings(checked.notes).by_kind,
        "splits": {split: _summarise_split(split, checked, settings) for split in splits},
    }


def _as_row(item: Rejection | Unread, paths: ProjectPaths) -> dict[str, str]:
    kind = Rejection if isinstance(item, Rejection) else Unread
    row = {field.name: getattr(item, field.name) for field in fields(kind)}
    return row | {"where": paths.in_text(item.where), "reason": paths.in_text(item.reason)}


def _read_sources(
    source: str, settings: PrepareSettings, jobs: int, paths: ProjectPaths
) -> tuple[list[Row], list[Unread], str]:
    """Read the source, `prepare.also` and `prepare.more_text`.

    Returns the rows, what was not read, and a digest of all the files' bytes. A row from a corpus
    in `prepare.also` has that corpus's name as its split.
    """
    digests = []

    def survey(name: str, settings: PrepareSettings) -> Reading:
        reading = (corpus := find_source(name)).survey(settings)
        digests.append(corpus.content_digest(reading, settings, jobs, paths))
        return reading

    main = survey(source, settings)
    rows, unread = main.rows, main.unread
    refuse_model_labels(rows)
    if settings.corrections:
        apply_corrections(rows, Path(settings.corrections).expanduser())

    def training_rows(other: str) -> Iterator[Row]:
        reading = survey(other, settings.for_other_corpus())
        unread.extend(reading.unread)
        for split, count in Counter(row.split for row in reading.rows).items():
            if split != "train":
                reason = f"its {split} set, of {count} rows: only its training sets are used."
                log.info("%s: passing over %s", other, reason)
                unread.append(Unread(other, reason))
        return (row for row in reading.rows if row.split == "train")

    for name, other in settings.also.items():
        rows += (_of_other_corpus(row, name) for row in training_rows(other))
    if settings.reverse:
        reverse_pairs(rows)
    for number, other in enumerate(settings.more_text, 1):
        rows += (_as_more_text(row, f"more{number}") for row in training_rows(other))
    return rows, unread, digest(digests)


def _of_other_corpus(row: Row, name: str) -> Row:
    """Prefix the row's id, speaker and document, since two corpora may use the same names."""
    row.id, row.split = f"{name}-{row.id}", name
    if isinstance(row, Entry):
        if name != TEACHER:  # whose audio is the user's own, and may be of a test set's speakers
            row.speaker = f"{name}-{row.speaker}"
        row.document = row.document and f"{name}-{row.document}"
    return row


def _as_more_text(row: Row, prefix: str) -> Row:
    key = f"{prefix}-{row.id}"
    if isinstance(row, Rejection):
        return replace(row, id=key, split=MORE_TEXT)
    speaker = f"{prefix}-{row.document or row.speaker}"
    return Entry(key, "", row.text, speaker, row.where, split=MORE_TEXT)


def reverse_pairs(rows: list[Row]) -> None:
    """Swap each row's text and translation, in place, for `prepare.reverse`."""
    for entry in (row for row in rows if isinstance(row, Entry)):
        if entry.audio or entry.language or not entry.translation:
            raise StapesError(
                f"{entry.where}: prepare.reverse is for written pairs that name no language. "
                "Unset it."
            )
        entry.text, entry.translation = entry.translation, entry.text


def _too_many_rejected(checked: Checked, settings: PrepareSettings) -> list[str]:
    """A message for each split that has lost too many rows.

    Each split is judged alone, so that a broken test set is never replaced by training utterances.
    """
    faults = []
    for split, lost in Counter(r.split for r in checked.rejected if r.kind == "fault").items():
        kept = len(checked.splits.get(split, ()))
        if kept and lost <= settings.rejectable_share(split) * (lost + kept):
            continue
        if not kept:
            remedy = "Mend them."
        elif split == "test" and settings.max_rejected_share == "auto":
            enough = max(0.5, math.ceil(100 * lost / (lost + kept)) / 100)
            remedy = (
                "A test set is scored whole. Mend them, or score the rest with "
                f"prepare.max_rejected_share={enough}."
            )
        else:
            remedy = "Mend them, or raise prepare.max_rejected_share."
        if any("is also at" in r.reason and r.split == split for r in checked.rejected):
            remedy += " If one set repeats another, choose with prepare.train, dev and test."
        faults.append(f"{lost} {split} utterances were rejected, and {kept} kept. {remedy}")
    return faults


def _hold_out(checked: Checked, settings: PrepareSettings) -> list[str]:
    """Make the dev and test sets that the source lacks, and remove their leaks from training.

    Returns a message for each set of which nothing is left.
    """
    missing = [split for split in SPLITS[1:] if not checked.splits[split]]
    if len(missing) < 2:  # first, so that the held-out shares count only usable utterances
        _leave_out_leaks(checked)
    for split in missing:
        log.info("The source has no %s set, so one is held out of its training set.", split)
    if missing:
        checked.splits = complete_splits(checked.splits, settings)
        _leave_out_leaks(checked)
    leaked = Counter(r.split for r in checked.rejected if r.kind == "held_out")
    faults = [
        f"nothing is left for the {split} set: the dev or test set has the audio or the text of "
        f"{count} of its utterances. Give it others."
        for split, count in leaked.items()
        if split in SPLITS and not checked.splits[split]
    ]
    empty = [split for split in SPLITS if not checked.splits[split]]
    if empty == ["train"] and any(checked.splits.get(name) for name in settings.also):
        return faults
    if empty and any(utterance.labelled_by_model for utterance in checked.splits["train"]):
        faults.append(
            f"nothing is left for the {empty[0]} set, which cannot be model-labelled. Give a "
            "corpus with checked transcripts, however small, and name this one in prepare.also."
        )
    if empty and not faults:
        faults.append(
            f"nothing is left for the {empty[0]} set. A corpus needs training utterances, and at "
            "least three in all."
        )
    return faults


def _leave_out_leaks(checked: Checked) -> None:
    splits = checked.splits
    trained = [name for name in splits if name not in SPLITS[1:]]
    training = [u for name in trained if name != MORE_TEXT for u in splits[name]]
    leaks = find_leaks(splits["dev"] + splits["test"], training, splits.get(MORE_TEXT, ()))
    for name in trained:
        checked.rejected += [
            Rejection(u.id, leaks[u.id], checked.places[u.id], name, "held_out", u.subset)
            for u in splits[name]
            if u.id in leaks
        ]
        splits[name] = [utterance for utterance in splits[name] if utterance.id not in leaks]


def _keep_share(checked: Checked, settings: PrepareSettings) -> None:
    reason = f"it is outside prepare.train_share={settings.train_share:g}."
    left_out = {u.id for u in beyond_share(checked.splits["train"], settings)}
    checked.rejected += [
        Rejection(u.id, reason, checked.places[u.id], "train", "outside_share", u.subset)
        for u in checked.splits["train"]
        if u.id in left_out
    ]
    checked.splits["train"] = [u for u in checked.splits["train"] if u.id not in left_out]


def _repeats(splits: Mapping[str, Sequence[Utterance]]) -> list[Note]:
    """Note each utterance whose audio, or whose pair of texts, an earlier one has too."""
    by_checksum: dict[str, Utterance] = {}
    return [
        Note("repeated", u.id, f"the same {'audio' if u.audio else 'texts'} as {first.id}")
        for split in SPLITS
        for u in splits[split]
        if (first := by_checksum.setdefault(u.checksum + u.noisy_checksum, u)) is not u
    ]


def _compare_with_training(
    splits: Mapping[str, Sequence[Utterance]], settings: PrepareSettings
) -> list[Note]:
    """Note the dev and test utterances that have unseen characters, or a training speaker."""
    held_out = [*splits["dev"], *splits["test"]]
    untrained_characters = set().union(*(utterance.text for utterance in held_out)) - {" "}
    for utterance in splits["train"]:
        untrained_characters.difference_update(utterance.text)
        if not untrained_characters:
            break
    speakers, notes = {utterance.speaker for utterance in splits["train"]}, []
    for utterance in held_out if speakers else ():
        if unseen := untrained_characters.intersection(utterance.text):
            notes.append(Note("unseen_characters", utterance.id, " ".join(sorted(unseen))))
        if utterance.speaker in speakers and settings.hold_out == "speakers":
            notes.append(Note("seen_speaker", utterance.id, utterance.speaker))
    return notes


def _held_out_sentences(splits: Mapping[str, Sequence[Utterance]]) -> list[Note]:
    """Note the training transcripts that dev or test has too.

    Another recording of a held-out prompt is new to a speech model, but not to a language model.
    """
    spoken = [utterance for utterance in splits["train"] if utterance.audio]
    leaks = leaked_text([*splits["dev"], *splits["test"]], spoken) if spoken else {}
    return [Note(HELD_OUT_TEXT, key, reason) for key, reason in leaks.items()]


def _summarise_split(split: str, checked: Checked, settings: PrepareSettings) -> SplitSummary:
    utterances = checked.splits[split]
    durations = np.array([utterance.duration for utterance in utterances])
    counts = np.bincount(np.digitize(durations, EDGES) - 1, minlength=len(EDGES))
    names = {split, *settings.also} if split == "train" else {split}
    rejections = [rejection for rejection in checked.rejected if rejection.split in names]
    lost = Counter(rejection.subset for rejection in rejections if rejection.kind == "fault")
    kept = Counter(utterance.subset for utterance in utterances)
    return {
        "utterances": len(utterances),
        "speakers": len({utterance.speaker for utterance in utterances}),
        "seconds": round(float(durations.sum()), 2),
        "durations": {f"{edge:g}": int(count) for edge, count in zip(EDGES, counts, strict=True)},
        "rejected": lost.total(),
        "held_out": sum(rejection.kind == "held_out" for rejection in rejections),
        "subsets": {
            name: {"utterances": kept[name], "rejected": lost[name]} for name in kept + lost if name
        },
    }
