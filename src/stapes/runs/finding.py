"""Choosing the run for a request: a finished one to reuse, one to resume, or a new one."""

import itertools
import logging
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stapes import __version__
from stapes.corpus.config import MORE_TEXT
from stapes.corpus.manifest import copy_manifests
from stapes.errors import StapesError, some_of
from stapes.io.console import HEADLINE
from stapes.io.digests import digest
from stapes.io.files import replacing
from stapes.recipe import Recipe
from stapes.recipe.origin import WITH_CODE, split_digest
from stapes.recipe.revisions import code_of, reason_for
from stapes.recipe.stored import load_stored
from stapes.runs import first_release
from stapes.runs.definition import RunDefinition
from stapes.runs.drift import count_held_out, held_out_now, share_changed
from stapes.runs.inputs import free_kept_inputs, keep_inputs, kept_data, repair_kept_inputs
from stapes.runs.naming import name_in_tensorboard
from stapes.runs.output import copy_results, write_output
from stapes.runs.record import Record, Request, name_for
from stapes.text.vocabulary import Vocabulary
from stapes.training import run_folder

log = logging.getLogger(__name__)

# A request that differs from a finished run only in these may continue from that run's end.
EXTRA = {"train.extra.epochs", "train.extra.lr_factor"}
# A run is no longer used if a fix to `prepare` changes more than this share of its training set, or
# shows that it has trained on more than this share of the dev and test sets.
HARMLESS_SHARE = 0.01


@dataclass(frozen=True)
class Run:
    """An existing run: its folder and its record."""

    folder: Path
    record: Record

    @property
    def is_finished(self) -> bool:
        return run_folder.is_finished(self.folder)

    @property
    def has_begun(self) -> bool:
        """Whether it has saved any weights, and so has work that could be lost."""
        return any(self.folder.glob("*.safetensors"))


@dataclass(frozen=True)
class Choice:
    """The run that is to answer a request.

    Attributes:
        folder: The run's folder. For a new run it does not exist yet.
        why_afresh: For a new run, why the nearest existing one will not do. Empty if there is none.
        parent: For a new run, a finished one that it continues for `train.extra.epochs`.
    """

    folder: Path
    why_afresh: str = ""
    parent: Path | None = None


def choose(definition: RunDefinition) -> Choice:
    """Choose the run for a request.

    The first choice is a run that answers it, finished or not. The second is a new run that
    continues a shorter finished one, and the last is a new run from scratch.

    This writes nothing, except to migrate a run of Stapes 0.1 that turns out to match.
    """
    request, known = definition.request, _recorded_runs(definition.runs)
    differences = {run.folder: request.differences(run.record) for run in known}
    if all(differences.values()):
        for folder in first_release.unlinked_runs(definition.runs):
            record, differences[folder] = first_release.migrate(folder, definition, ignoring=EXTRA)
            known = [*(run for run in known if run.folder != folder), Run(folder, record)]
    known.sort(key=lambda run: (run.record.began, len(run.folder.name), run.folder.name))

    if same := [run for run in known if not differences[run.folder]]:
        # Take the latest, but prefer one made by this very code, in case an edit was undone.
        by_this_code = [
            run
            for run in same
            if run.record.code.get(__version__) == definition.code
            and run.record.plugins == definition.plugins
        ]
        objections: dict[Path, str] = {}
        for folder, run in {run.folder: run for run in (*by_this_code[::-1], same[-1])}.items():
            if not (objection := _objection(run, definition)):
                return Choice(folder)
            objections[folder] = f"{folder} {objection}"
        return Choice(_new_folder(definition), next(iter(objections.values())))
    shorter = [run for run in known if differences[run.folder].keys() <= EXTRA]
    if parent := _parent(shorter, definition):
        return Choice(_new_folder(definition), parent=parent)
    if not (begun := [run.folder for run in reversed(known) if run.has_begun]):
        return Choice(_new_folder(definition))
    nearest = min(
        begun, key=lambda folder: ("family" in differences[folder], len(differences[folder]))
    )
    in_words = some_of([*differences[nearest].values()])
    return Choice(_new_folder(definition), f"{nearest} differs in {in_words}")


def _recorded_runs(runs_folder: Path) -> list[Run]:
    folders = (file.parent for file in runs_folder.glob(f"[!.]*/{run_folder.REQUEST}"))
    return [Run(folder, Record.load(folder)) for folder in folders]


def _new_folder(definition: RunDefinition) -> Path:
    """A folder named by the request's digest."""
    return _free_folder(definition.runs, name_for(definition.request.parts))


def _free_folder(runs_folder: Path, name: str) -> Path:
    """The folder of this name, or with `-2`, `-3` and so on if that is taken."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(folder for name in names if not (folder := runs_folder / name).exists())


def _objection(run: Run, definition: RunDefinition) -> str:
    """Why a run cannot be used, though its record matches the request. Empty if it can."""
    if not run.has_begun:
        return ""
    leaks = _leaks(run, definition)
    if len(leaks) > HARMLESS_SHARE * count_held_out(definition.inputs):
        return f"has trained on what is now held out: {some_of(leaks)}"
    if not run.is_finished:
        return ""
    return _why_outdated(run, definition) or _damage(run, definition)


def _damage(run: Run, definition: RunDefinition) -> str:
    """Name a finished run's damaged files, except any that the stage's output can restore."""
    damaged = run_folder.Training.load(run.folder).damaged_files(spare=definition.out)
    return f"has missing or damaged files: {some_of(damaged)}" if damaged else ""


def _leaks(run: Run, definition: RunDefinition) -> list[str]:
    """The ids of the utterances that the run has trained on, and that are now held out."""
    began_with = kept_data(run.folder)
    if not began_with or "prepare" in _unchanged_parts(run.record, definition):
        return []
    return held_out_now(began_with, definition.inputs)


def _unchanged_parts(record: Record, definition: RunDefinition) -> set[str]:
    """The parts of the request whose content is still what the run began with."""
    first, asked = record.first, definition.request.parts
    unchanged = {part for part in asked if first[part].made == asked[part].made}
    # A text model skips the sentences that the test set has, so its data depends on that set too.
    if definition.inputs.is_text and first["prepare"] != asked["prepare"]:
        unchanged.discard("prepare")
    return unchanged


def _why_outdated(run: Run, definition: RunDefinition) -> str:
    """Why a finished run must be repeated: its code, a named model or its data has changed."""
    record, asked = run.record, definition.request.parts
    # A family of Stapes 0.1 that has since become a plugin has no digest on record.
    if record.plugins and record.plugins != definition.plugins:
        return "was finished before the source of its plugins was edited"
    if record.code.get(__version__, definition.code) != definition.code:
        return "was finished before the source of Stapes was edited"
    if edited := _edited_stages(record, definition.request):
        return f"was trained on inputs from before the source of the {edited[0]} stage was edited"
    revised = [
        name
        for part, origin in asked.items()
        for name, number in origin.revisions.items()
        if all(known.revisions.get(name, 1) < number for known in record.origins[part])
    ]
    if besides_prepare := [name for name in revised if name != "prepare"]:
        return f"was finished before {reason_for(besides_prepare[0])}"
    for setting in asked:
        if "." in setting and not record.has_seen(setting, asked[setting]):
            return f"was finished with other weights as {setting}"
    began_with = kept_data(run.folder)
    if began_with and not record.has_seen("prepare", asked["prepare"]):
        share = share_changed(began_with, definition.inputs.paths.data)
        # Within one version any change counts. Across an upgrade, it takes a declared revision of
        # `prepare` and a change that is not harmless.
        is_same_version = __version__ in record.code
        if (is_same_version and share > 0) or (revised and share > HARMLESS_SHARE):
            return f"read {share:.1%} of its training set otherwise than Stapes now does"
    return ""


def _edited_stages(record: Record, request: Request) -> list[str]:
    """The stages whose outputs now come from edited code, and so may not be what the run had.

    Each version of Stapes is compared with its own code as the run first saw it, so an upgrade is
    no edit. Nor is a change that leaves the output's content as it was.
    """
    edited = []
    for stage in filter(request.parts.__contains__, WITH_CODE):
        now = request.parts[stage]
        then = next((known for known in record.origins[stage] if known.stapes == now.stapes), now)
        if now.code != then.code and not (now.made and now.made == then.made):
            edited.append(stage)
    return edited


def _parent(shorter: list[Run], definition: RunDefinition) -> Path | None:
    """The longest finished run that the request can continue, of those that differ only in `EXTRA`.

    Up to its end, that run must have had the learning rates that the requested run would have.

    Raises:
        StapesError: If that run stopped early.
    """
    train, parents = definition.recipe.train, {}
    for run in shorter:
        settings = run.record.first["train"].settings
        epochs, factor = settings["train.extra.epochs"], settings["train.extra.lr_factor"]
        same_lr = not epochs or (factor == train.extra.lr_factor and not train.schedule.has_end)
        can_resume = run.is_finished and (run.folder / run_folder.CHECKPOINT).exists()
        if isinstance(epochs, int) and epochs < train.extra.epochs and same_lr and can_resume:
            parents[epochs] = run  # the latest of its length
    for epochs, run in sorted(parents.items(), reverse=True):
        if _objection(run, definition):
            continue
        last = run_folder.Training.load(run.folder).history[-1]
        planned = run.record.resolved.get("train.max_epochs", train.max_epochs)
        if isinstance(planned, int) and last.progress.epochs < planned + epochs:
            raise StapesError(
                f"{run.folder}: ended early, so train.extra.epochs cannot continue it. Start from "
                "its weights with train.warm_start.path."
            )
        return run.folder
    return None


def take_up(choice: Choice, definition: RunDefinition) -> Record:
    """Get the chosen run ready to train, and return its record. The caller holds the run's lock.

    A run that has begun only has this request added to its record. Any other gets a fresh folder,
    with its own copy of the inputs, or with its parent's checkpoints.
    """
    folder, parts = choice.folder, definition.request.parts
    if folder.exists() and (run := Run(folder, Record.load(folder))).has_begun:
        unchanged = _unchanged_parts(run.record, definition)
        repair_kept_inputs(folder, definition.inputs.paths, unchanged)
        began_with = kept_data(folder)
        if began_with and not run.record.has_seen("prepare", parts["prepare"]):
            _log_drift(share_changed(began_with, definition.inputs.paths.data))
        if edited := _edited_stages(run.record, definition.request):
            log.warning(
                "The source of the %s stage was edited since this run began. It goes on with the "
                "inputs that it began with; to start anew, raise train.attempt.",
                edited[0],
            )
        definition.request.note_in(run.record)
        run.record.save(folder)
        return run.record

    if choice.why_afresh:
        log.info("Training afresh: %s.", choice.why_afresh, extra=HEADLINE)
    began = datetime.now(UTC).isoformat(timespec="microseconds")
    origins = {part: [origin] for part, origin in parts.items()}
    record = Record(began=began, origins=origins, resolved=definition.resolved)
    with replacing(folder) as scratch:
        scratch.mkdir()
        if choice.parent:
            log.info("Continuing the finished run in %s", choice.parent, extra=HEADLINE)
            run_folder.branch(choice.parent, scratch)
            record = _continued(Record.load(choice.parent), began, definition.request)
        else:
            keep_inputs(definition.inputs.paths, scratch)
        record.save(scratch)
    return record


def _continued(parent: Record, began: str, request: Request) -> Record:
    """The record of a run that continues `parent`, and so keeps its inputs and its defaults."""
    asked = request.parts["train"]
    train = asked.adding(settings=asked.settings | request.defaults_of_its_time(parent))
    origins = parent.origins | {"train": [train]}
    record = Record(began=began, origins=origins, resolved=parent.resolved)
    request.note_in(record)
    return record


def _log_drift(share: float) -> None:
    if share:
        log.info(
            "Stapes now reads %.1f%% of the training set otherwise. This run goes on with the data "
            "that it began with; to start anew, raise train.attempt.",
            100 * share,
            extra=HEADLINE,
        )


def publish(folder: Path, definition: RunDefinition) -> None:
    """Copy a finished run into the stage's output, and record that it answers this request."""
    record, training = Record.load(folder), run_folder.Training.load(folder)
    if not training.checksums:  # it was finished before they were kept
        training.save()
        training = run_folder.Training.load(folder)
    definition.request.note_in(record)
    _note_version(record, definition.recipe)
    record.code[__version__], record.plugins = definition.code, definition.plugins
    record.save(folder)
    free_kept_inputs(folder)
    if leaks := _leaks(Run(folder, record), definition):
        log.warning("It has trained on %d utterances that are now held out.", len(leaks))
    # An adopted run keeps the key and the request that it was first published with. Its folder may
    # have another name here, and the paths in its record were shortened.
    identity = {"key": folder.name, "request": digest(name_for(record.first), training.steering)}
    if "request" in training.record:
        identity = {name: training.record[name] for name in identity}
    facts: dict[str, object] = {
        **identity,
        "corpus_features": definition.has_corpus_features,
        "steering": training.steering,
        "held_out_since": leaks,
    }
    # The run may have matched by its data's content, though `prepare.text` has changed. The bundle
    # then gets today's settings. But a text model that began with other data must keep normalising
    # its input as it did in training.
    is_same_data = record.first["prepare"].made == definition.request.parts["prepare"].made
    if is_same_data or not definition.inputs.is_text:
        facts["text"] = definition.recipe.prepare.text.model_dump(exclude={"lexicon"})
    published = run_folder.Training(folder, training.record | facts)
    write_output(published, record, definition.request, definition.out)


def reuse(folder: Path, definition: RunDefinition) -> None:
    """Log that a finished run is reused, and publish it. The caller holds the run's lock."""
    training, attempt = run_folder.Training.load(folder), definition.recipe.train.attempt
    log.info("Reusing the finished run in %s", folder, extra=HEADLINE)
    if steering := training.steering_in_words():
        log.info("It was steered: %s.", steering, extra=HEADLINE)
    log.info("To train afresh instead, set train.attempt=%d.", attempt + 1, extra=HEADLINE)
    training.restore_files(spare=definition.out)
    name_in_tensorboard(folder, definition.name)
    publish(folder, definition)


def _note_version(record: Record, recipe: Recipe) -> None:
    """Add this version's code to a finished run's record, where that has none of this version."""
    record.code.setdefault(__version__, code_of("train", recipe))
    for stage in filter(record.origins.__contains__, WITH_CODE):
        known = record.origins[stage]
        if all(origin.stapes != __version__ for origin in known):
            known.append(known[-1].adding(stapes=__version__, code=code_of(stage, recipe)))


def note_upgrade(train_output: Path, runs_folder: Path, recipe: Recipe) -> None:
    """Record that this version of Stapes keeps the run that made an output of `train`.

    A pipeline calls this when it keeps an earlier version's output without running the stage. A
    later edit to this version then retrains the run, and is not taken for a part of the upgrade.
    It does nothing if there is no such run, or if the run knows this version already.

    Args:
        train_output: The stage's output.
        runs_folder: The folder that holds every run.
        recipe: The recipe that it is kept for.
    """
    if not run_folder.is_finished(train_output):
        return
    folder = _folder_of(run_folder.Training.load(train_output), runs_folder)
    if folder and (folder / run_folder.REQUEST).exists():
        lock = run_folder.run_lock(folder)
        if __version__ not in Record.load(folder).code and run_folder.acquire_now(lock):
            try:
                _note_version(record := Record.load(folder), recipe)
                record.save(folder)
            finally:
                lock.release()


def adopt(train_output: Path, data: Path, runs_folder: Path) -> Path | None:
    """Make a finished run from an output of `train` that came from elsewhere, as by `dvc pull`.

    The `train` stage then reuses that run for the same request. The run gets copies of all files.
    It has no checkpoint, so `train.extra.epochs` cannot continue it.

    Args:
        train_output: The stage's output.
        data: The output of `prepare` that it was made for.
        runs_folder: The folder that holds every run.

    Returns:
        The run's folder. If it was there already, nothing is written and no weights are read. None
            if the output is missing, damaged or for other data, or if a job is training that run.
    """
    if not run_folder.is_finished(train_output):
        return None
    try:
        training = run_folder.Training.load(train_output)
        if folder := _folder_of(training, runs_folder):
            return folder
        lock = run_folder.run_lock(runs_folder / _name_of(training))
        if not (_is_for_data(training, data) and run_folder.acquire_now(lock)):
            return None
        try:
            return _folder_of(training, runs_folder) or _copy_as_run(training, data, runs_folder)
        finally:
            lock.release()
    except (StapesError, OSError) as error:
        log.warning("%s cannot be reused as a finished run: %s", train_output, error)
        return None


def _name_of(training: run_folder.Training) -> str:
    """The name of the folder that a run was published from, made safe to use as one."""
    return re.sub(r"[^\w-]", "_", training.record["key"])


def _folder_of(training: run_folder.Training, runs_folder: Path) -> Path | None:
    """The finished run of which this output is a copy, if the runs folder has it."""
    stem = _name_of(training).partition("-")[0]
    for file in sorted(runs_folder.glob(f"{stem}*/{run_folder.RECORD}")):
        run = run_folder.Training.load(file.parent)
        is_same = run.weights_checksums == training.weights_checksums or not training.checksums
        # As digests, since a metric may be NaN.
        if is_same and digest(run.record["epochs"]) == digest(training.record["epochs"]):
            return run.folder
    return None


def _is_for_data(training: run_folder.Training, data: Path) -> bool:
    """Whether an output was published for these manifests."""
    if not (training.folder / run_folder.REQUEST).exists():
        return not training.checksums  # from Stapes 0.1, whose key is checked as it is migrated
    splits = [split for split in ("train", "dev", MORE_TEXT) if split in training.record["inputs"]]
    used = digest([split_digest(data, split) for split in splits])
    return any(known.made == used for known in Record.load(training.folder).origins["prepare"])


def _copy_as_run(training: run_folder.Training, data: Path, runs_folder: Path) -> Path:
    if damaged := training.damaged_files():
        raise StapesError(f"{training.folder / damaged[0]}: is missing or damaged.")
    Vocabulary.load(training.folder / "inputs")  # these refuse a folder that came only in part
    load_stored(training.folder / "inputs")
    with replacing(folder := _free_folder(runs_folder, _name_of(training))) as scratch:
        scratch.mkdir()
        copy_results(training.folder, scratch)
        copy_manifests(data, scratch / run_folder.BEGAN_WITH / "data")
    log.info("Adopted %s as the finished run %s", training.folder, folder)
    return folder
