"""Every run under an output folder, for `stapes runs` and `stapes clean`.

It reads the runs' JSON as it is, and imports neither torch nor pydantic, so that hundreds of runs
are listed at once. It writes nothing, and a damaged run gets a row too.
"""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.errors import StapesError
from stapes.io.console import last_words_in
from stapes.io.files import is_locked, read_json
from stapes.io.layout import DVC_OUTS, PLAN, RESULTS_LOCK, RUNS
from stapes.training import run_folder
from stapes.training.status import State, Status

if TYPE_CHECKING:
    from pydantic import JsonValue

Flat = dict[str, "JsonValue"]  # settings by dotted key
AUTO_LIST, DATA = "train.auto", "(data)"
ERROR = "stapes: error: "


@dataclass
class ListedRun:
    """One row of `stapes runs`. Experiments that share a run's weights have a row each.

    Attributes:
        name: The experiment's name.
        state: `running`, `paused`, `failed` or `finished`.
        folder: Its results folder once training has finished, and until then the run's own. Either
            can be given as a model.
        corpus: The name of the corpus's folder.
        run_folder: The folder with its checkpoints; None if there is none.
        epoch: How many epochs are done.
        epochs: How many are planned; None if that is not known.
        metric: What `best` measures: `wer` if validation has it, or else `train.metric`.
        best: The best dev score of any validation so far.
        seconds_left: The training time that remains; None if that is not known.
        bytes: The size of both folders, without the features that runs share.
        host: The machine that trains it, or last did.
        note: Why it paused or failed, or what else there is to know.
        differs: Its settings that are unusual among the runs on its corpus.
    """

    name: str
    state: State
    folder: Path
    corpus: str
    run_folder: Path | None = None
    epoch: float = 0
    epochs: float | None = None
    metric: str | None = None
    best: float | None = None
    seconds_left: int | None = None
    bytes: int = 0
    host: str = ""
    note: str = ""
    differs: Flat = field(default_factory=dict)


def corpus_folders(out: Path) -> list[Path]:
    """The folders, such as `exp/an4`, that hold runs or experiments: `out`, or those in it."""
    if not out.is_dir():
        raise StapesError(f"{out}: is no folder. Name the `out` of your runs, such as exp.")

    def is_corpus(folder: Path) -> bool:
        marks = (f"{RUNS}/*/{run_folder.REQUEST}", f"{RUNS}/*/inputs", f"*/{PLAN}", "shared/*/plan")
        return any(path.parent.name != DVC_OUTS for m in marks for path in folder.glob(m))

    return [out] if is_corpus(out) and out.name != "shared" else [*filter(is_corpus, _folders(out))]


def run_folders(corpus: Path) -> list[Path]:
    """The folders of a corpus's runs."""
    marks = run_folder.REQUEST, "inputs"  # a run of Stapes 0.1 has only the second
    return [run for run in _folders(corpus / RUNS) if any((run / m).exists() for m in marks)]


def results_folders(corpus: Path) -> list[Path]:
    """The folders of a corpus's experiments. Where stages were run by hand, that may be itself."""
    return [
        folder
        for folder in (corpus, *_folders(corpus))
        if (folder / PLAN / "train.yaml").exists()
        or (folder / RESULTS_LOCK).exists()
        or run_folder.is_finished(folder / "train")
    ]


def list_runs(out: Path) -> list[ListedRun]:
    """Every run under `out`, which is a project's output folder or one corpus's within it."""
    return [row for corpus in corpus_folders(out) for row in _rows_of(corpus)]


def _rows_of(corpus: Path) -> list[ListedRun]:
    runs = {folder.name: folder for folder in run_folders(corpus)}
    rows: list[tuple[ListedRun, Flat]] = []
    unused = dict(runs)
    untrained: list[ListedRun] = []  # experiments whose training has no run yet, or failed at once
    for results in results_folders(corpus):
        name, is_busy = Path(os.path.abspath(results)).name, is_locked(results / RESULTS_LOCK)
        stage, error = ("", "") if is_busy else _failure(results)
        if is_busy and not run_folder.is_finished(results / "train"):
            note = "It is preparing its data, or waiting for its turn to train."
            untrained.append(ListedRun(name, "running", results, corpus.name, note=note))
        elif stage == "train":
            untrained.append(ListedRun(name, "failed", results, corpus.name, note=error))
        if not (training := _read(results / "train" / run_folder.RECORD)):
            continue
        unused.pop(key := str(training.get("key")), None)
        row = ListedRun(name, "finished", results, corpus.name, runs.get(key))
        if is_busy and _modified(results, "report") < _modified(results, "train"):
            row.state, row.note = "running", "It is trained, and the later stages are to come."
        elif stage not in ("", "train"):
            row.state, row.note = "failed", f"It is trained, but {stage} failed: {error}"
        is_apart = row.run_folder and not row.run_folder.is_relative_to(results)
        row.bytes = size_of(results, runs[key]) if is_apart else size_of(results)
        settings = _settings(results / "train") | _later_settings(results)
        _add_scores(row, _validations(training), settings)
        rows.append((row, settings))
    for folder in unused.values():
        rows.append((_row_of_run(folder, corpus.name, settings := _settings(folder)), settings))
    at_work = {row.name for row, _ in rows if row.state != "finished"}
    rows += ((row, {}) for row in untrained if row.name not in at_work)
    _add_differences([(row, settings) for row, settings in rows if settings])
    return sorted((row for row, _ in rows), key=lambda row: (row.name, str(row.folder)))


def _failure(results: Path) -> tuple[str, str]:
    """The stage whose latest job ended with an error, and that error. Empty if none did."""
    for stage in sorted(file.stem for file in (results / PLAN).glob("*.yaml")):
        if not _modified(results, stage):
            words = last_words_in(results / "logs" / f"{stage}.log")
            if words.startswith(ERROR):
                return stage, words.removeprefix(ERROR)
    return "", ""


def _row_of_run(folder: Path, corpus: str, settings: Flat) -> ListedRun:
    status = Status.of(folder)
    row = ListedRun(status.name or folder.name, status.state, folder, corpus, folder)
    row.host, row.note, row.bytes = status.host, status.message, size_of(folder)
    if status.state == "finished":
        row.note = "No results folder holds it now."
        _add_scores(row, _validations(_read(folder / run_folder.RECORD)), settings)
        return row
    _add_scores(row, _logged_validations(folder), settings)
    row.epoch, row.epochs = round(status.epoch, 2) or row.epoch, status.epochs or None
    row.seconds_left = status.seconds_left
    return row


def _add_scores(row: ListedRun, validations: Sequence[Flat], settings: Flat) -> None:
    """Fill in the epoch and the best score. Each validation has its `epoch` and its metrics."""
    if not validations:
        return
    last = validations[-1]
    row.metric = metric = "wer" if "wer" in last else str(settings.get("train.metric", "loss"))
    scores = (validation.get(metric) for validation in validations)
    finite = (score for score in scores if isinstance(score, int | float) and math.isfinite(score))
    row.best = min(finite, default=None)
    if isinstance(epoch := last.get("epoch"), int | float):
        row.epoch = epoch


def _validations(training: Flat) -> list[Flat]:
    points = training.get("epochs")
    return [
        dev | {"epoch": point.get("epoch")}
        for point in (points if isinstance(points, list) else [])
        if isinstance(point, dict) and isinstance(dev := point.get("dev"), dict)
    ]


def _logged_validations(run: Path) -> list[Flat]:
    with suppress(OSError, ValueError), (run / run_folder.LOG).open("rb") as log:
        whole = (line for line in log if line.startswith(b'{"kind": "dev"') and line[-1:] == b"\n")
        return [json.loads(line) for line in whole]
    return []


def _settings(run: Path) -> Flat:
    """What a run was asked for, in the stages up to `train`. A digest stands for its data."""
    settings: Flat = {}
    origins = _read(run / run_folder.REQUEST).get("origins")
    for part, known in origins.items() if isinstance(origins, dict) else ():
        match known:
            case [{"settings": dict(asked), "sources": dict(sources)}, *_]:
                settings |= asked
                if part == "prepare" or "." in part:  # the second is another model, by its setting
                    source = str(next(iter(sources.values()), "")).split(" ")[-1][:8]
                    settings[DATA if part == "prepare" else part] = source
    fitted = settings.pop(AUTO_LIST, [])
    return settings | dict.fromkeys(map(str, fitted if isinstance(fitted, list) else []), "auto")


def _later_settings(results: Path) -> Flat:
    """The settings of averaging and of the search that an experiment's model was made with."""
    match _read(results / "records" / "bundle.json"):
        case {"lineage": {"settings": dict(sections)}}:
            return {
                f"{name}.{key}": value
                for name in ("average", "decode")
                if isinstance(section := sections.get(name), dict)
                for key, value in section.items()
            }
    return {}


def _add_differences(rows: Sequence[tuple[ListedRun, Flat]]) -> None:
    """Give each row the settings in which it departs from most runs of the same kind of model."""

    def kind_of(settings: Flat) -> Flat:
        return {key: settings[key] for key in ("family", "model.encoder.type") if key in settings}

    by_kind: dict[str, list[tuple[ListedRun, Flat]]] = defaultdict(list)
    for row, settings in rows:
        by_kind[repr(kind_of(settings))].append((row, settings))
    _note_unusual([(row, kind_of(settings)) for row, settings in rows])
    for alike in by_kind.values():
        _note_unusual(alike)


def _note_unusual(rows: Sequence[tuple[ListedRun, Mapping[str, "JsonValue"]]]) -> None:
    for key in dict.fromkeys(key for _, settings in rows for key in settings):
        # A run that lacks the key is older than the setting, or has not reached its stage.
        values = [(row, settings[key]) for row, settings in rows if key in settings]
        if any(value != values[0][1] for _, value in values):
            (usual, most), (_, next_most) = Counter(repr(v) for _, v in values).most_common(2)
            for row, value in values:
                if repr(value) != usual or most == next_most:
                    row.differs[key] = value


def size_of(*folders: Path) -> int:
    """The bytes of the files in these folders. Linked files count once, and runs' features not."""
    statuses = (status for folder in folders for status in _statuses(str(folder)))
    return sum({status.st_ino: status.st_size for status in statuses}.values())


def _statuses(folder: str) -> Iterator[os.stat_result]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):  # a live run has just deleted it
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.stat(follow_symlinks=False)
                elif not entry.path.endswith(f"{run_folder.BEGAN_WITH}/features"):
                    yield from _statuses(entry.path)


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("[!.]*") if path.is_dir())


def _read(file: Path) -> Flat:
    try:
        return read_json(file)
    except (StapesError, OSError):
        return {}


def _modified(results: Path, stage: str) -> float:
    """When a stage last ended in a results folder; 0 if it has no record."""
    try:
        return (results / "records" / f"{stage}.json").stat().st_mtime
    except OSError:
        return 0
