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
from stapes.io.files import is_locked, read_json, replacing
from stapes.io.layout import FROZEN, PLAN, RECIPE, RESULTS_LOCK, RUNS
from stapes.io.records import StageRecord, record_file
from stapes.pipeline.graph import STAGES, TRACKED
from stapes.pipeline.job import Job, settings_file
from stapes.report.about import FIRST_FILE
from stapes.runs.inputs import CHECKSUMS
from stapes.runs.listing import corpus_folders, results_folders, run_folders
from stapes.runs.naming import forget_deleted_runs
from stapes.training import run_folder, status
from stapes.training.run_folder import Training

POOL = "shared/archives"
SHARED_FOLDER = re.compile(r"(?P<stage>[a-z]+)-[0-9a-f]{8}")
ARCHIVE = "[0-9a-f]" * 16 + ".ark"
# What training writes into a run's folder, besides its inputs and its weights.
RUN_FILES = (
    *(run_folder.RECORD, run_folder.REQUEST, "curves.csv", *run_folder.LOGS, run_folder.JOURNAL),
    *(run_folder.FACTS, run_folder.MODULES, run_folder.CONTROL_FILE, run_folder.CODE),
    *(run_folder.PAUSE, status.FILE, f"{run_folder.TENSORBOARD}/events.out.tfevents.*"),
)
EPOCH_WEIGHTS = re.compile(r"epoch-\d+(-step-\d+)?\.safetensors")
CHECKPOINTS = re.compile(r"(checkpoint|best-train-\d+)\.safetensors")  # to go on, and to roll back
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
        everything: Also free what only saves time: the features of finished experiments, the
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
    notes = [f"{file} is damaged, so no run was deleted." for file in survey.damaged]
    notes += [f"{folder} is in use, and was left alone." for folder in sorted(live)]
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
        self.jobs = [*_jobs_of(experiments)]
        # Of the shared stages, only `prepare` reads others that no later stage does.
        self.jobs += _jobs_of({job.needs["prepare"] for job in self.jobs if "prepare" in job.needs})
        self.named = _names_in_use(corpus)
        self.outputs: dict[Path, list[Path]] = defaultdict(list)  # each run's copies in results
        self.damaged: list[Path] = []  # the records that would have said which run they hold
        for output in filter(run_folder.is_finished, (each / "train" for each in experiments)):
            try:
                self.outputs[corpus / RUNS / Training.load(output).record["key"]].append(output)
            except StapesError:
                self.damaged.append(output / run_folder.RECORD)
        # These three may be links to another disk, which `_files_under` would not follow.
        roots = corpus, *filter(Path.is_symlink, (corpus / RUNS, corpus / "shared"))
        found = (file for root in roots for path in root.glob("*") for file in _files_under(path))
        self.files = {file: stat for file in found if (stat := _stat(file))}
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
            plan.unneeded += self._unneeded_archives(plan.unneeded, everything)
            if len(self.finished) == len(self.runs):
                plan.unneeded += (self.corpus / RUNS / FROZEN).glob("*/*.safetensors")
        plan.unneeded = [file for file in dict.fromkeys(plan.unneeded) if file in self.files]
        return plan

    def _plan_finished_run(self, run: Path, everything: bool, plan: _Plan) -> None:
        try:
            training = Training.load(run)
        except StapesError:  # it takes the user to say what is to become of it
            return
        epochs = [file for file in run.iterdir() if EPOCH_WEIGHTS.fullmatch(file.name)]
        if everything and self.named.isdisjoint([run.name, *training.weights_checksums.values()]):
            plan.unneeded += (file for file in run.iterdir() if CHECKPOINTS.fullmatch(file.name))
            # An experiment that has yet to take its copy, as after a kill, still needs the run.
            results = self.corpus / status.Status.of(run).name
            is_awaited = (results / PLAN).is_dir() and not run_folder.is_finished(results / "train")
            is_kept = self.outputs[run] or any(run.glob(run_folder.kept_checkpoint("*")))
            if not (is_kept or is_awaited or self.live or self.damaged):
                # Weights first: a run left with its records alone is trained again if wanted.
                plan.unneeded += [*epochs, *_inputs_of(training)]
                plan.unneeded += (file for pattern in RUN_FILES for file in run.glob(pattern))
                return
        for output in (each for each in self.outputs[run] if each.parent not in self.live):
            for weights in epochs:
                if self._is_copy(copy := output / weights.name, weights):
                    plan.copies[copy] = weights

    def _is_copy(self, copy: Path, original: Path) -> bool:
        ours, theirs = self.files.get(copy), self.files.get(original)
        if not (ours and theirs) or ours.st_dev != theirs.st_dev or ours.st_ino == theirs.st_ino:
            return False
        return filecmp.cmp(copy, original, shallow=False)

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
            if match and folder.name not in needed | self.named:
                stage = match["stage"]
                if record := StageRecord.find(folder, stage):
                    yield from (folder / name for name in record.outputs)
                    yield from folder.glob(f"{PLAN}/{stage}.*")
                    yield from folder.glob(f"logs/{stage}*.log")
                    yield record_file(folder, stage)  # last, so that an interrupted clean goes on

    def _unneeded_archives(self, deleted: Iterable[Path], everything: bool) -> Iterator[Path]:
        """The pool's archives to which no feature store and no run will be left with a link."""
        links = Counter(self.files[file].st_ino for file in {*deleted} if file in self.files)
        tracked = None if everything else StageRecord.find(TRACKED, "features")  # DVC has copies
        in_dvc = {Path(name).name for name in tracked.outputs} if tracked else set()
        for archive in (self.corpus / POOL).glob(ARCHIVE):
            stat = self.files.get(archive)
            if stat and stat.st_nlink - links[stat.st_ino] == 1 and archive.name not in in_dvc:
                yield from (archive, archive.with_suffix(".json"))

    def freed_by(self, plan: _Plan) -> Counter[str]:
        """The bytes that a plan frees, by kind. A file is freed only with its last link."""
        stats = [self.files[file] for file in (*plan.unneeded, *plan.copies)]
        links, freed = Counter(stat.st_ino for stat in stats), Counter[str]()
        for stat in {stat.st_ino: stat for stat in stats}.values():
            if links[stat.st_ino] == stat.st_nlink:
                freed[self.kinds[stat.st_ino]] += stat.st_size
        return freed


def _jobs_of(folders: Iterable[Path]) -> Iterator[Job]:
    return filter(None, (Job.find(folder, stage) for folder in folders for stage in STAGES))


def _names_in_use(corpus: Path) -> set[str]:
    """The folders' names and the weights' digests that a plan or an unfinished run refers to.

    A warm start, say, may come from another corpus's folder, so all of those beside this one count.
    Runs and shared folders are named by digests, so a name is enough, however its path was spelt.
    """
    own, names = Path(os.path.abspath(corpus)), set[str]()
    corpora = {own, *corpus_folders(own.parent)}
    for job in _jobs_of([TRACKED, *(each for c in corpora for each in results_folders(c))]):
        for _, value in flattened(job.settings):
            if isinstance(value, str) and "/" in value:
                names.update(Path(os.path.realpath(os.path.expanduser(value))).parts)
    for run in (run for c in corpora for run in run_folders(c) if not run_folder.is_finished(run)):
        for file in (run / run_folder.REQUEST, run / "inputs" / RECIPE):
            with suppress(OSError):
                names.update(re.findall(r"[\w-]+", file.read_text("utf-8", "replace")))
    return names


def _inputs_of(training: Training) -> list[Path]:
    """A finished run's copies of its inputs, as far as it has recorded them."""
    files = [training.folder / name for name in training.checksums]
    with suppress(StapesError):
        listing = training.folder / run_folder.BEGAN_WITH / CHECKSUMS
        kept = read_json(listing, needs={"checksums": dict[str, str]})["checksums"]
        files += [*(listing.parent / name for name in kept), listing]
    return files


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
