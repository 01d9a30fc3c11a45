"""Freshness by content: writing a stage's record, and telling from it whether to rerun the stage.

A stage's outputs are fresh if they are whole, and were made from the settings, the earlier outputs,
the user's files and the code that there are now. File times play no part.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path

from stapes import __version__
from stapes.batching.libraries import libraries, libraries_digest
from stapes.config import named_models, published_models, with_value
from stapes.config.assignments import Tree, flattened, spelt
from stapes.corpus import recordings
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError, some_of
from stapes.io.digests import digest
from stapes.io.layout import CARD, INDEX
from stapes.io.records import Code, Lineage, StageRecord, digests_of, files_in
from stapes.io.stamps import Memo, remembered_digest, remembering
from stapes.pipeline.job import Job
from stapes.pipeline.results import digests_of_extras, keep_references
from stapes.pretrained.base import Base
from stapes.pretrained.hub import find_snapshot
from stapes.recipe import Recipe, load_recipe, recipe_from
from stapes.recipe.named import UNFINISHED, content_digest, require_same_tokens
from stapes.recipe.origin import files_named
from stapes.recipe.revisions import code_of, reason_for, revisions_of
from stapes.recipe.sections import SECTIONS
from stapes.runs.finding import note_upgrade
from stapes.stages.outputs import decode_outputs
from stapes.text.vocabulary import Vocabulary

CORPUS = "the corpus"
NEVER_RAN = "it has no record"
READ_AUDIO = ("features", "tune", "decode")  # the later stages that read the corpus's audio


def why_stale(job: Job, recipe: Recipe, may_write: bool = True) -> str:
    """Why a job must run, given that the jobs before it need not. Empty if its outputs are fresh.

    Args:
        job: The job.
        recipe: Its experiment's recipe.
        may_write: Whether to save the digests of any files that had to be read, for the next time.
    """
    if not (record := StageRecord.find(job.folder, job.stage)):
        return NEVER_RAN
    if record.asked != digest(job.settings):
        return _changed_settings(record.lineage.settings, job.settings)
    inherited, own = _inherited(job), SECTIONS[job.stage]
    for name, made in inherited.inputs.items():
        if record.lineage.inputs.get(name) != made:
            return f"it was made from another output of {name}"
    earlier = {name: section for name, section in inherited.settings.items() if name not in own}
    if not earlier.items() <= record.lineage.settings.items() or record.lineage.mixed:
        return _changed_settings(record.lineage.settings, earlier)
    if job.stage == "report" and not (card := job.folder / "model" / CARD).exists():
        return f"{card} is missing"
    with remembering(job.memo_file, may_write) as memo:
        reason = (
            why_outdated(record.code, code_now(job.stage, recipe), memo)
            or _changed_sources(record.sources, sources_of(job, recipe))
            or record.damage(job.folder)
        )
        if reason:
            memo.keep_all()
    if job.stage == "train" and record.code.stapes != __version__ and may_write and not reason:
        note_upgrade(job.outputs[0], job.root / "runs", recipe)
    return reason


def _changed_settings(recorded: Mapping[str, object], asked: Mapping[str, object]) -> str:
    was = dict(flattened(recorded))
    changes = [
        f"{key} is {spelt(value)}, and was {spelt(was[key])}"
        for key, value in flattened(asked)
        if was.get(key, value) != value
    ]
    return some_of(changes) if changes else "its settings have changed"


def _changed_sources(recorded: Mapping[str, str], now: Mapping[str, str]) -> str:
    changed = [name for name in {**recorded, **now} if recorded.get(name) != now.get(name)]
    return f"the files of {some_of(changed)} have changed" if changed else ""


def code_now(stage: str, recipe: Recipe) -> Code:
    """The code that would run a stage now."""
    revisions = revisions_of(stage, recipe)
    return Code(stapes=__version__, digest=code_of(stage, recipe), revisions=revisions)


def why_outdated(then: Code, now: Code, memo: Memo) -> str:
    """Why an output of the code `then` must be made again by the code `now`. Empty if it need not.

    Another version of Stapes keeps it, unless that declares a revision. The memo notes that
    version's code when it is first seen, so that a later edit to it counts too.
    """
    if revised := [name for name, n in now.revisions.items() if then.revisions.get(name, 1) < n]:
        return f"it was made before {reason_for(revised[0])}"
    unedited = then.digest
    if then.stapes != now.stapes:
        unedited = memo.first_seen(f"{then.stapes} {then.digest} as {now.stapes}", now.digest)
    return "" if now.digest == unedited else "its source code was edited"


def sources_of(job: Job, recipe: Recipe) -> dict[str, str]:
    """The digests of the user's files that a job reads, by the setting that names them."""
    sources = _single_files(job, recipe)
    project, settings = Path() if job.is_tracked else None, recipe.prepare
    if job.stage in ("segment", "audit", "prepare"):
        sources[CORPUS] = _fingerprint_of_corpus(job.corpus, recipe, project)
    if job.stage in ("label", "prepare") and recipe.label.teacher:
        sources["the unlabelled audio"] = recordings.fingerprint(
            *_unlabelled(job.corpus, recipe), project
        )
    if job.stage == "prepare" and (others := [*map(find_source, settings.other_corpora)]):
        prints = [other.fingerprint(settings.for_other_corpus(), project) for other in others]
        sources["the other corpora"] = digest(prints)
    for setting, name in published_models(recipe).items() if job.stage == "train" else ():
        sources[setting] = Base.find(name, setting).digest
    if job.stage == "train" and (recipe.augment.noise.folder or recipe.augment.reverb.folder):
        sources["augment"] = libraries_digest(recipe.augment)
    return sources


def _fingerprint_of_corpus(corpus: str, recipe: Recipe, project: Path | None) -> str:
    source = find_source(corpus)
    if not recipe.segment.model:
        return source.fingerprint(recipe.prepare, project)
    if not source.path:
        raise StapesError(f"{corpus}: is cut into utterances already. Set segment.model=''.")
    transcripts = recordings.transcribed(source.path, recipe.prepare.text.language)
    return recordings.fingerprint(source.path, [*transcripts, *transcripts.values()], project)


def _unlabelled(corpus: str, recipe: Recipe) -> tuple[Path, list[Path]]:
    """The folder of the audio for the teacher, and its files."""
    if recipe.label.source:
        return (folder := Path(recipe.label.source).expanduser()), recordings.recordings_in(folder)
    folder = find_source(corpus).place
    return folder, recordings.untranscribed(folder, recipe.prepare.text.language)


def check_files(job: Job, recipe: Recipe) -> None:
    """Raise StapesError now if a job would miss a file that a setting names, hours from now."""
    _single_files(job, recipe)
    if job.stage == "label" and os.path.exists(job.paths["source"]):  # or a user's rule makes it
        _unlabelled(job.corpus, recipe)
    if job.stage == "train":
        libraries(recipe.augment)
        for setting, name in recipe.base_models().items():
            snapshot = find_snapshot(name, setting)  # downloads it, for a cluster's offline nodes
            if (snapshot.folder / INDEX).is_file():
                Base.of(snapshot, setting)  # refuses a bundle whose encoder cannot be used
            if formats := recipe.export.chosen(recipe.spec.why_not_exportable):
                recipe.spec.check_exports(Base.of(snapshot, setting), formats)


def _single_files(job: Job, recipe: Recipe) -> dict[str, str]:
    sections = SECTIONS[job.stage]
    sources = {key: remembered_digest(path) for key, path in files_named(recipe, job.stage).items()}
    if "decode" in sections and (files := recipe.decode.file_digests()):
        sources["decode"] = digest(files)
    for key, name, mark in named_models(recipe):
        if key[0] in sections and (setting := ".".join(key)) not in job.named:
            sources[setting] = content_digest(setting, name, mark)
    return sources


@contextmanager
def recording(job: Job) -> Iterator[None]:
    """Write a job's record after the block has run it, unless the block raises.

    Raises:
        StapesError: If an earlier stage's outputs, or the user's files, change under the pipeline.
    """
    job.record_file.unlink(missing_ok=True)
    inherited = lineage = _inherited(job)
    if inherited.mixed and not job.is_tracked:  # DVC's users may ask for it, by freezing a stage
        raise _remade_meanwhile(job, inherited.mixed)
    own: Tree = {}
    if sections := SECTIONS[job.stage]:
        asked = load_recipe(job.settings_file)
        own = asked.sections(*sections)
        used = (name for name in sections if name not in asked.spec.skipped_sections)
        lineage = lineage.joined(Lineage(settings=with_names(job, asked).sections(*used)))
    recipe = recipe_from({**lineage.settings, **own})
    for setting, bundle in job.same_tokens.items():
        vocabulary = Vocabulary.load(Path(job.paths["vocab"]))
        require_same_tokens(setting, Path(bundle).expanduser(), recipe, vocabulary)
    with remembering(job.memo_file):
        code, sources = code_now(job.stage, recipe), sources_of(job, recipe)
        was_as_prepared = _check_audio(job, recipe)
        yield
        # Training has its own link to the checkpoint of an unfinished run, which may have ended.
        linked = {name: made for name, made in sources.items() if made.startswith(UNFINISHED)}
        if changed := _changed_sources(sources, sources_of(job, recipe) | linked):
            raise StapesError(f"{changed} while {job.stage} ran. Run the same command again.")
        if not (_check_audio(job, recipe) and was_as_prepared):
            sources[CORPUS] = "edited after prepare"  # so that the next run finds it out of date
        # Training has its own copy of what it began with, so hours of it are not in vain.
        if job.stage != "train" and (now := _inherited(job)) != inherited:
            raise _remade_meanwhile(job, inherited.joined(now).mixed)
        if job.stage == "score" and not job.is_tracked:
            keep_references(job.needs["prepare"] / "data", job.folder)
        StageRecord(
            stage=job.stage,
            recipe=job.recipe,
            corpus=job.corpus,
            asked=digest(job.settings),
            sources=sources,
            code=code,
            lineage=lineage,
            outputs=digests_of(_files_written(job), job.folder),
            extras={} if job.is_tracked else digests_of_extras(job.folder, job.stage),
        ).save(job.folder)


def _check_audio(job: Job, recipe: Recipe) -> bool:
    """Whether any audio that the job reads is, like the rest of the corpus, as `prepare` read it.

    Raises:
        StapesError: If not, and the stage is `features`. It names its archives after what `prepare`
            read, so the features of other audio would be reused under those names.
    """
    if job.stage not in READ_AUDIO:
        return True
    prepare = replace(job, stage="prepare", folder=job.needs["prepare"])
    with remembering(prepare.memo_file, save=False):
        changed = _changed_sources(
            StageRecord.require(prepare.folder, "prepare").sources, sources_of(prepare, recipe)
        )
    if changed and job.stage == "features":
        _discard_archives_since(prepare.record_file, job)
        raise StapesError(f"{changed} since prepare read them. Run it again, from prepare on.")
    return not changed


def _discard_archives_since(prepared: Path, features: Job) -> None:
    """Delete the archives that this job or its shards may have computed from the edited audio."""
    for archive in list(features.outputs[0].rglob("*.ark")):
        if archive.stat().st_mtime_ns >= prepared.stat().st_mtime_ns:
            Path(features.paths["pool"], archive.name).unlink(missing_ok=True)
            archive.unlink()


def _remade_meanwhile(job: Job, stages: Sequence[str]) -> StapesError:
    return StapesError(
        f"{job.folder}: another command has made the output of {some_of(stages)} again since this "
        "one began. Run the same command again."
    )


def with_names(job: Job, recipe: Recipe) -> Recipe:
    """The recipe with each other recipe that the job reads as its name, and not as a path."""
    for setting, named in job.named.items():
        recipe = with_value(recipe, tuple(setting.split(".")), named.recipe)
    return recipe


def _files_written(job: Job) -> Collection[Path]:
    if job.stage == "decode":  # the user may keep files of their own among these
        return decode_outputs(job.folder)
    cards = {output / CARD for output in job.outputs if (output / INDEX).exists()}  # editable
    return [file for output in job.outputs for file in files_in(output) if file not in cards]


def _inherited(job: Job) -> Lineage:
    """What a job's inputs descend from, by their records."""
    earlier = [StageRecord.require(folder, stage).handed_on for stage, folder in job.needs.items()]
    named = {
        key: StageRecord.require(other.results, "bundle").made for key, other in job.named.items()
    }
    return reduce(Lineage.joined, earlier, Lineage(inputs=named))
