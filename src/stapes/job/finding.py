"""Which run answers a request: one to reuse, one to resume, or a new one, and then why."""

import itertools
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stapes import __version__
from stapes.digests import digest
from stapes.errors import StapesError, some_of
from stapes.files import replacing
from stapes.job import first_release
from stapes.job.definition import RunDefinition
from stapes.job.drift import count_held_out, held_out_now, share_changed
from stapes.job.inputs import keep, kept_data, let_go
from stapes.job.record import Record, Request, name_for
from stapes.pipeline.revisions import reason_for
from stapes.training import runs

log = logging.getLogger(__name__)

EXTRA = {"train.extra.epochs", "train.extra.lr_factor"}
# A run is given up where a mended `prepare` changes more than this share of its training set, or
# shows that it has learnt more than this share of the dev and test sets.
HARMLESS_SHARE = 0.01


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @property
    def is_finished(self) -> bool:
        return runs.is_finished(self.folder)

    @property
    def has_begun(self) -> bool:
        """It has weights to lose."""
        return any(self.folder.glob("*.safetensors"))


@dataclass(frozen=True)
class Choice:
    folder: Path  # which need not exist yet
    why_afresh: str = ""  # if it does not, and another run does
    parent: Path | None = None  # a finished run whose steps are the first steps of this one


def choose(definition: RunDefinition) -> Choice:
    """It writes nothing, but the record of a run of the first release that it comes to know."""
    request, known = definition.request, _recorded_runs(definition.runs)
    apart = {run.folder: request.differences(run.record) for run in known}
    if all(apart.values()):
        for folder in first_release.unlinked_runs(definition.runs):
            record, apart[folder] = first_release.migrate(folder, definition, ignoring=EXTRA)
            known = [*(run for run in known if run.folder != folder), Run(folder, record)]
    known.sort(key=lambda run: (run.record.began, len(run.folder.name), run.folder.name))

    if same := [run for run in known if not apart[run.folder]]:
        # The latest decides, unless an edit to the code was undone.
        by_this_code = [run for run in same if run.record.code.get(__version__) == definition.code]
        run = (by_this_code or same)[-1]
        if not (objection := _objection(run, definition)):
            return Choice(run.folder)
        return Choice(_new_folder(definition), f"{run.folder} {objection}")
    shorter = [run for run in known if apart[run.folder].keys() <= EXTRA]
    if parent := _parent(shorter, definition):
        return Choice(_new_folder(definition), parent=parent)
    if not (begun := [run.folder for run in reversed(known) if run.has_begun]):
        return Choice(_new_folder(definition))
    nearest = min(begun, key=lambda folder: ("family" in apart[folder], len(apart[folder])))
    differences = some_of([*apart[nearest].values()])
    return Choice(_new_folder(definition), f"{nearest} differs in {differences}")


def _recorded_runs(runs_folder: Path) -> list[Run]:
    folders = (file.parent for file in runs_folder.glob(f"[!.]*/{runs.REQUEST}"))
    return [Run(folder, Record.load(folder)) for folder in folders]


def _new_folder(definition: RunDefinition) -> Path:
    name = name_for(definition.request.parts)
    names = itertools.chain([name], (f"{name}-{attempt}" for attempt in itertools.count(2)))
    return next(folder for name in names if not (folder := definition.runs / name).exists())


def _objection(run: Run, definition: RunDefinition) -> str:
    """Why a run cannot stand for a request that it agrees with. Empty if it can."""
    if not run.has_begun:
        return ""
    leaks = _leaks(run, definition)
    if len(leaks) > HARMLESS_SHARE * count_held_out(definition.inputs):
        return f"has trained on what is now held out: {some_of(leaks)}"
    return _why_outdated(run, definition) if run.is_finished else ""


def _leaks(run: Run, definition: RunDefinition) -> list[str]:
    began_with, asked = kept_data(run.folder), definition.request.parts["prepare"]
    first = run.record.first["prepare"]
    # Which transcripts a model of text learns from depends on the test set too.
    is_same_data = first.made == asked.made and (first == asked or not definition.inputs.is_text)
    return held_out_now(began_with, definition.inputs) if began_with and not is_same_data else []


def _why_outdated(run: Run, definition: RunDefinition) -> str:
    record, asked = run.record, definition.request.parts
    if record.code.get(__version__, definition.code) != definition.code:
        return "was finished before the source of Stapes was edited"
    revised = [
        name
        for part, origin in asked.items()
        for name, number in origin.revisions.items()
        if all(known.revisions.get(name, 1) < number for known in record.origins[part])
    ]
    if of_others := [name for name in revised if name != "prepare"]:
        return f"was finished before {reason_for(of_others[0])}"
    for setting in asked:
        if "." in setting and not record.has_seen(setting, asked[setting]):
            return f"was finished with other weights as {setting}"
    began_with = kept_data(run.folder)
    if began_with and not record.has_seen("prepare", asked["prepare"]):
        share = share_changed(began_with, definition.inputs.paths.data)
        if share > (0 if __version__ in record.code else HARMLESS_SHARE if revised else 1):
            return f"read {share:.1%} of its training set otherwise than Stapes now does"
    return ""


def _parent(shorter: list[Run], definition: RunDefinition) -> Path | None:
    """The longest of the finished runs, if this one has the same rate up to its end."""
    train, parents = definition.recipe.train, {}
    for run in shorter:
        settings = run.record.first["train"].settings
        epochs, factor = settings["train.extra.epochs"], settings["train.extra.lr_factor"]
        goes_on = not epochs or (factor == train.extra.lr_factor and not train.schedule.has_end)
        is_whole = run.is_finished and (run.folder / runs.CHECKPOINT).exists()
        if isinstance(epochs, int) and epochs < train.extra.epochs and goes_on and is_whole:
            parents[epochs] = run  # the latest of its length
    for epochs, run in sorted(parents.items(), reverse=True):
        if _objection(run, definition):
            continue
        if len(runs.Training.load(run.folder).history) < train.max_epochs + epochs:
            raise StapesError(
                f"{run.folder}: ended early, so train.extra.epochs cannot continue it. Start from "
                "its weights with train.warm_start.path."
            )
        return run.folder
    return None


def take_up(choice: Choice, definition: RunDefinition) -> Record:
    """Make the unfinished run's folder, or note that it answers this request. Hold its lock."""
    folder, parts = choice.folder, definition.request.parts
    if folder.exists() and (run := Run(folder, Record.load(folder))).has_begun:
        began_with = kept_data(folder)
        if began_with and not run.record.has_seen("prepare", parts["prepare"]):
            _tell_of_drift(folder, share_changed(began_with, definition.inputs.paths.data))
        definition.request.note_in(run.record)
        run.record.save(folder)
        return run.record

    if choice.why_afresh:
        log.info("Training afresh: %s.", choice.why_afresh)
    began = datetime.now(UTC).isoformat(timespec="microseconds")
    record = Record(began=began, origins={part: [origin] for part, origin in parts.items()})
    with replacing(folder) as scratch:
        scratch.mkdir()
        if choice.parent:
            log.info("Continuing the finished run in %s", choice.parent)
            runs.branch(choice.parent, scratch)
            record = _continued(Record.load(choice.parent), began, definition.request)
        else:
            keep(definition.inputs.paths, scratch)
        record.save(scratch)
    return record


def _continued(parent: Record, began: str, request: Request) -> Record:
    """With the parent's inputs, and the defaults of its time."""
    asked = request.parts["train"]
    train = asked.adding(settings=asked.settings | request.defaults_of_its_time(parent))
    origins = parent.origins | {"train": [train]}
    record = Record(began=began, origins=origins, resolved=parent.resolved)
    request.note_in(record)
    return record


def _tell_of_drift(folder: Path, share: float) -> None:
    if share:
        log.info(
            "Stapes now reads %.1f%% of the training set otherwise. This run goes on with the data "
            "that it began with; to start anew, move %s away.",
            *(100 * share, folder),
        )


def publish(folder: Path, definition: RunDefinition) -> None:
    """Link a finished run into the stage's output, as the answer to this request."""
    record, training = Record.load(folder), runs.Training.load(folder)
    definition.request.note_in(record)
    record.code[__version__] = definition.code
    record.save(folder)
    let_go(folder)
    if leaks := _leaks(Run(folder, record), definition):
        log.warning("It has trained on %d utterances that are now held out.", len(leaks))
    facts: dict[str, object] = {
        "key": folder.name,
        "request": digest(name_for(record.first), training.steering),
        "corpus_features": definition.has_corpus_features,
        "steering": training.steering,
        "held_out_since": leaks,
    }
    # It may have been found by its data's content, under other settings for the text. A model of
    # text that began with other data must go on cleaning its input as it learnt it.
    is_same_data = record.first["prepare"].made == definition.request.parts["prepare"].made
    if is_same_data or not definition.inputs.is_text:
        facts["text"] = definition.recipe.prepare.text.model_dump(exclude={"lexicon"})
    runs.Training(folder, training.record | facts).publish(definition.out)


def reuse(folder: Path, definition: RunDefinition) -> None:
    log.info("Reusing the finished run in %s", folder)
    if steering := runs.Training.load(folder).steering_in_words():
        log.info("It was steered: %s. For the recipe's own run, move that folder away.", steering)
    publish(folder, definition)
