"""`stapes clean`: what takes the space in a corpus's folder, and freeing what nothing needs.

It deletes only files that Stapes is known to have written, one by one, so a user's file stays
wherever it lies. It holds the locks of the runs and the experiments while it works.
"""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from stapes.config.assignments import flattened
from stapes.errors import StapesError
from stapes.io.files import is_locked, replacing
from stapes.io.layout import FROZEN, PLAN, RESULTS_LOCK, RUNS
from stapes.io.records import StageRecord, record_file
from stapes.pipeline.graph import STAGES
from stapes.pipeline.job import Job, settings_file
from stapes.report.about import FIRST_FILE
from stapes.runs.listing import results_folders, run_folders
from stapes.runs.naming import forget_deleted_runs
from stapes.training import run_folder, status
from stapes.training.run_folder import Training

POOL = "shared/archives"
SHARED_FOLDER = re.compile(r"(?P<stage>[a-z]+)-[0-9a-f]{8}")
# All that training writes into a run's folder, as globs, but the checkpoints that a user asked for.
RUN_FILES = (
    *(run_folder.RECORD, run_folder.REQUEST, "curves.csv", *run_folder.LOGS, run_folder.JOURNAL),
    *(run_folder.EPOCH_FILES, run_folder.BEST_FILES, run_folder.CHECKPOINT, run_folder.FACTS),
    *(run_folder.MODULES, run_folder.CONTROL_FILE, run_folder.CODE, run_folder.PAUSE, status.FILE),
    *("inputs/**/*", f"{run_folder.BEGAN_WITH}/**/*", f"{run_folder.TENSORBOARD}/events.out.*"),
)
FEATURES, DATA = "features", "manifests, CMVN and vocabularies"
FINISHED, UNFINISHED = "finished runs", "unfinished runs"
RESULTS, OTHER = "results: weights, models, exports and scores", "other files"


@dataclass
class Usage:
    """The space that a corpus's folder takes, in bytes.

    Attributes:
        sizes: What each kind of file took before cleaning, largest first.
        freed: How much of each was freed, or in a dry run would be.
        spare: How much more `everything` would free.
        notes: Sentences on what was left alone, and why.
    """

    sizes: dict[str, int]
    freed: Counter[str]
    spare: int
    notes: list[str]


@dataclass
class _Plan:
    """The files to delete, in order, and the copies to replace by links to their originals."""

    unneeded: list[Path] = field(default_factory=list)
    copies: dict[Path, Path] = field(default_factory=dict)


def clean(corpus: Path, *, everything: bool = False, dry_run: bool = False) -> Usage:
    """Free what no result or unfinished run needs.

    Args:
        corpus: A corpus's folder, such as `exp/an4`.
        everything: Also free what only saves time: the features of finished experiments, the last
            checkpoints of finished runs, and the finished runs that no results folder holds.
        dry_run: Only measure. Nothing is written, and no lock is taken.
    """
    with ExitStack() as locks:

        def claim(lock_file: Path) -> bool:
            if dry_run:
                return not is_locked(lock_file)
            if is_free := run_folder.acquire_now(lock := FileLock(lock_file)):
                locks.callback(lock.release)
            return is_free

        experiments, runs = results_folders(corpus), run_folders(corpus)
        live = {run for run in runs if status.Status.of(run).state == "running"}
        # Attempts at one request share a lock.
        held = {lock for lock in {*map(run_folder.lock_file, runs)} if not claim(lock)}
        live |= {run for run in runs if run_folder.lock_file(run) in held}
        planned = (results for results in experiments if (results / PLAN).is_dir())
        live |= {results for results in planned if not claim(results / RESULTS_LOCK)}
        survey = _Survey(corpus, experiments, runs, live)
        plan = survey.plan(everything)
        freed = survey.freed_by(plan)
        spare = 0 if everything else survey.freed_by(survey.plan(True)).total() - freed.total()
        if not dry_run:
            _carry_out(plan, corpus)
    notes = [f"{folder} is in use, and was left alone." for folder in sorted(live)]
    if live:
        notes.append("So were the features and the manifests, until nothing runs on this corpus.")
    return Usage(dict(survey.sizes.most_common()), freed, spare, notes)


class _Survey:
    """A corpus's folder as it is now. `live` has the runs and the experiments that are in use."""

    def __init__(
        self, corpus: Path, experiments: list[Path], runs: list[Path], live: set[Path]
    ) -> None:
        self.corpus, self.experiments, self.runs, self.live = corpus, experiments, runs, live
        self.finished = set(filter(run_folder.is_finished, runs))
        self.jobs = [
            job for results in experiments for stage in STAGES if (job := Job.find(results, stage))
        ]
        self.named = self._named_paths()
        self.outputs: dict[Path, list[Path]] = defaultdict(list)  # each run's copies in results
        for results in experiments:
            with suppress(StapesError):
                key = Training.load(results / "train").record["key"]
                self.outputs[corpus / RUNS / key].append(results / "train")
        self.files = {file: stat for file in _files_under(corpus) if (stat := _stat(file))}
        self.kinds: dict[int, str] = {}  # by inode: a file with several links counts once
        self.sizes: Counter[str] = Counter()
        ranks = [FEATURES, DATA, RESULTS, UNFINISHED, FINISHED, OTHER]
        by_kind = [(self._kind_of(file), stat) for file, stat in self.files.items()]
        for kind, stat in sorted(by_kind, key=lambda item: ranks.index(item[0])):
            if stat.st_ino not in self.kinds:
                self.kinds[stat.st_ino] = kind
                self.sizes[kind] += stat.st_size

    def _kind_of(self, file: Path) -> str:
        top, inner, *_ = *file.relative_to(self.corpus).parts, ""
        if top == "shared":
            return FEATURES if inner.startswith(("features-", "archives")) else DATA
        if top == RUNS and inner == FROZEN:
            return FEATURES
        if top == RUNS and (run := self.corpus / RUNS / inner) in self.runs:
            return FINISHED if run in self.finished else UNFINISHED
        return RESULTS if self.corpus / top in self.experiments else OTHER

    def plan(self, everything: bool) -> _Plan:
        """Decide what to free. See `clean` for `everything`."""
        plan = _Plan()
        for run in sorted(self.finished - self.live):
            self._plan_finished_run(run, everything, plan)
        for run in sorted({*self.runs} - self.live):  # what a killed job was writing
            plan.unneeded += (
                file for path in run.glob(".*.partial") for file in _files_under(path)
            )
        if not self.live:
            plan.unneeded += self._unneeded_shared(everything)
            plan.unneeded += self._unneeded_archives(plan.unneeded)
            if len(self.finished) == len(self.runs):
                plan.unneeded += (self.corpus / RUNS / FROZEN).glob("*/*.safetensors")
        plan.unneeded = [
            file
            for file in dict.fromkeys(plan.unneeded)
            if file in self.files and not any(map(file.resolve().is_relative_to, self.named))
        ]
        return plan

    def _plan_finished_run(self, run: Path, everything: bool, plan: _Plan) -> None:
        is_named = any(path.is_relative_to(run.resolve()) for path in self.named)
        is_named |= any(run.glob(run_folder.kept_checkpoint("*")))
        # An experiment that has yet to take its copy, as after a kill, still needs the run.
        results = self.corpus / status.Status.of(run).name
        is_awaited = (results / PLAN).is_dir() and not run_folder.is_finished(results / "train")
        if everything and not (self.outputs[run] or is_named or is_awaited or self.live):
            # Weights first: a run that is left with its records alone is trained again if wanted.
            files = [file for pattern in RUN_FILES for file in run.glob(pattern)]
            plan.unneeded += sorted(files, key=lambda file: file.suffix != ".safetensors")
            return
        plan.unneeded += run.glob(run_folder.BEST_FILES)
        if everything:
            plan.unneeded.append(run / run_folder.CHECKPOINT)
        for output in (each for each in self.outputs[run] if each.parent not in self.live):
            for weights in run.glob(run_folder.EPOCH_FILES):
                if self._is_copy(copy := output / weights.name, weights):
                    plan.copies[copy] = weights

    def _is_copy(self, copy: Path, original: Path) -> bool:
        ours, theirs = self.files.get(copy), self.files.get(original)
        if not (ours and theirs) or ours.st_dev != theirs.st_dev or ours.st_ino == theirs.st_ino:
            return False
        return filecmp.cmp(copy, original, shallow=False)

    def _named_paths(self) -> set[Path]:
        """What the experiments' settings name in this folder, such as a warm start's weights."""
        values = (value for job in self.jobs for _, value in flattened(job.settings))
        paths = (
            Path(value).expanduser() for value in values if isinstance(value, str) and "/" in value
        )
        inside = self.corpus.resolve()
        return {real for path in paths if inside in (real := path.resolve()).parents}

    def _unneeded_shared(self, everything: bool) -> Iterator[Path]:
        """The files of the shared stages' folders that no experiment was planned with."""
        is_first_release = [not (run / run_folder.REQUEST).exists() for run in self.runs]
        is_first_release += [
            (results / FIRST_FILE).exists() and not settings_file(results, "train").exists()
            for results in self.experiments
        ]
        if any(is_first_release):  # its runs and results do not say which folders they need
            return
        needed = {
            folder.name
            for job in self.jobs
            for stage, folder in job.needs.items()
            if not (everything and stage == "features" and StageRecord.find(job.folder, "train"))
        }
        for folder in sorted((self.corpus / "shared").glob("*-*")):
            match = SHARED_FOLDER.fullmatch(folder.name)
            if match and folder.name not in needed:
                stage = match["stage"]
                if record := StageRecord.find(folder, stage):
                    yield from (folder / name for name in record.outputs)
                    yield from folder.glob(f"{PLAN}/{stage}.*")
                    yield from folder.glob(f"logs/{stage}*.log")
                    yield record_file(folder, stage)  # last, so that an interrupted clean goes on

    def _unneeded_archives(self, deleted: Iterable[Path]) -> Iterator[Path]:
        """The pool's archives to which no feature store and no run will be left with a link."""
        links = Counter(self.files[file].st_ino for file in {*deleted} if file in self.files)
        for archive in (self.corpus / POOL).glob("*.ark"):
            if (stat := self.files.get(archive)) and stat.st_nlink - links[stat.st_ino] == 1:
                yield from (archive, archive.with_suffix(".json"))

    def freed_by(self, plan: _Plan) -> Counter[str]:
        """The bytes that a plan frees, by kind. A file is freed only with its last link."""
        stats = [self.files[file] for file in (*plan.unneeded, *plan.copies)]
        links, freed = Counter(stat.st_ino for stat in stats), Counter[str]()
        for stat in {stat.st_ino: stat for stat in stats}.values():
            if links[stat.st_ino] == stat.st_nlink:
                freed[self.kinds[stat.st_ino]] += stat.st_size
        return freed


def _carry_out(plan: _Plan, corpus: Path) -> None:
    for file in plan.unneeded:
        file.unlink(missing_ok=True)
    emptied = {folder for file in plan.unneeded for folder in file.parents}
    for folder in sorted(emptied, reverse=True):
        if len(folder.parts) > len(corpus.parts) + 1:
            with suppress(OSError):  # it has a file of the user's
                folder.rmdir()
    forget_deleted_runs(corpus / RUNS)
    for copy, original in plan.copies.items():
        with replacing(copy) as scratch:
            os.link(original, scratch)


def _files_under(path: Path) -> Iterator[Path]:
    """Yield a file, or all the files in a folder. Symbolic links are not followed, or yielded."""
    if path.is_symlink():
        return
    if not path.is_dir():
        yield path
        return
    with suppress(OSError):  # a live run has just deleted it
        for child in path.iterdir():
            yield from _files_under(child)


def _stat(file: Path) -> os.stat_result | None:
    with suppress(OSError):
        return file.stat()
    return None
