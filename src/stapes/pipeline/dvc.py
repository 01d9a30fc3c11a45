"""The stages of dvc.yaml.

They read and write only `dvc_outs/`, so any corpus, recipe or override takes effect with no change
to dvc.yaml, and `dvc exp show` finds every experiment's metrics in the same column. DVC itself
watches each stage's sections of params.yaml. `configure` writes down what DVC cannot see, and
`publish` copies the results to where Snakemake would have put them.
"""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from stapes.config.assignments import Assignment, Tree
from stapes.corpus.catalog import find_source
from stapes.errors import StapesError, some_of
from stapes.io.files import read_json, replacing, write_if_changed, write_text
from stapes.io.layout import PLAN
from stapes.io.records import Code, StageRecord, record_file
from stapes.io.stamps import remembering
from stapes.pipeline.dvc_files import check_dvc_yaml, complete_params, params_of, watched_values
from stapes.pipeline.experiment import Experiment, results_name, scoring_settings
from stapes.pipeline.freshness import READ_AUDIO, code_now, sources_of, why_outdated, why_stale
from stapes.pipeline.graph import READ_CORPUS, STAGES, TRACKED
from stapes.pipeline.job import Job
from stapes.pipeline.params import FILE, load_params
from stapes.pipeline.results import (
    OWN_STAGES,
    copy_outputs,
    digests_of_extras,
    keep_from_git,
    keep_references,
    lock_results,
    refuse_other_corpus,
    summary,
)
from stapes.recipe import recipe_assignments, recipe_from
from stapes.recipe.sections import SECTIONS
from stapes.report.card import write_model_card
from stapes.report.experiment import Reported
from stapes.report.players import ClipFolder
from stapes.report.runs import made_otherwise
from stapes.runs.finding import adopt, note_upgrade

log = logging.getLogger(__name__)

CONFIGURED = TRACKED / "configure"
REPRO = "Run `dvc repro`."
UNUSED = '{"unused": "by this recipe"}\n'

Runner = Callable[[list[str]], None]  # runs `stapes` with these arguments


def configure() -> None:
    """Write a file for each stage with what it depends on, besides params.yaml and its inputs."""
    check_dvc_yaml()
    if added := complete_params(FILE):
        log.info("Added %s to %s, since DVC requires each of them.", some_of(added), FILE)
    experiment = _experiment()
    refuse_other_corpus(_destination(experiment), experiment.source, experiment.recipe.prepare)
    keep_from_git(experiment.root / "shared", experiment.runs)
    adopt_pulled_run(experiment.runs)
    if (trained := StageRecord.find(TRACKED, "train")) and trained.recipe == experiment.name:
        with suppress(StapesError):  # DVC is about to replace a damaged output
            note_upgrade(TRACKED / "train", experiment.runs, experiment.recipe)
    for stage in STAGES:
        write_if_changed(CONFIGURED / f"{stage}.json", _unseen_by_dvc(experiment, stage))


def run_stage(stage: str, run: Runner) -> None:
    """Run one stage of the graph, with only the settings that DVC will record for it.

    Raises:
        StapesError: If `configure` is out of date, or if the stage's params change while it runs.
    """
    check_dvc_yaml()
    watched, experiment = watched_values(stage), _experiment()
    _check_configured(experiment, stage)
    if stage not in READ_CORPUS:
        _check_corpus(experiment)
    if stage in experiment.stages:
        _build_others(experiment, stage, run)
        named = [f"--name={_destination(experiment).name}"] if stage == "train" else []
        _run_job(_tracked_job(experiment, stage), run, named)
        if stage in READ_AUDIO:  # or DVC would file the outputs under the audio as it was before
            _check_configured(experiment, "prepare")
    else:
        _write_placeholders(stage)
    # DVC reads the params when the command has ended, and would file the outputs under those.
    if watched_values(stage) != watched:
        record_file(TRACKED, stage).unlink()
        raise StapesError(
            f"{FILE} was edited while {stage} ran. Run the same command again; a finished "
            "training is not repeated."
        )


def publish() -> str:
    """Copy the results from `dvc_outs/` to the experiment's folder, and return their summary."""
    check_dvc_yaml()
    experiment = _experiment()
    used = (stage for stage in OWN_STAGES if stage in experiment.stages)
    records = [StageRecord.require(TRACKED, stage, REPRO) for stage in used]
    for stage in STAGES:  # DVC would have skipped them all, unless `configure` ran first
        _check_configured(experiment, stage)
    _check_corpus(experiment)
    results = _destination(experiment)
    with lock_results(results):
        refuse_other_corpus(results, experiment.source, experiment.recipe.prepare)
        keep_from_git(results, experiment.runs)
        with remembering(results / PLAN / "publish.stamps"):
            for record in records:
                if damage := record.damage(TRACKED):
                    raise StapesError(f"{damage}. Run `dvc repro`, or `dvc checkout --force`.")
            if not all(_is_published(record, results) for record in records):
                _copy_results(records, results)
        write_model_card(Reported(results, TRACKED / "data", experiment.about))
    adopt_pulled_run(experiment.runs)
    asked = experiment.as_asked.model_dump(mode="json")
    if differing := sorted({*made_otherwise(records[-1].lineage, asked), *_files_passed_over()}):
        log.warning(
            "These results were not made with the present %s, since a stage was frozen or left "
            "out. The report gives what they were made with.",
            some_of(differing),
        )
    return summary(results)


def adopt_pulled_run(runs: Path) -> None:
    """Make a run folder for a run that came with `dvc pull`, so that it is not trained again."""
    adopt(TRACKED / "train", TRACKED / "data", runs)


def _check_configured(experiment: Experiment, stage: str) -> None:
    file = CONFIGURED / f"{stage}.json"
    if not file.is_file() or file.read_text("utf-8") != _unseen_by_dvc(experiment, stage):
        raise StapesError(
            f"{file}: is out of date: the recipe, the data or the code has changed since "
            "`configure` ran. Run `dvc repro configure`, and then this command again."
        )


def _check_corpus(experiment: Experiment) -> None:
    """Raise StapesError if results of one corpus would go into the folder of another."""
    prepared = StageRecord.find(TRACKED, "prepare")
    if prepared and find_source(prepared.corpus, must_exist=False).name != experiment.source.name:
        raise StapesError(
            f"{TRACKED / 'data'}: was made from {prepared.corpus}, and the corpus is now "
            f"{experiment.source.location}. Run `dvc repro`, with prepare unfrozen."
        )


def _files_passed_over() -> Iterator[str]:
    """Yield the user's files, such as `corpus`, that have changed since a stage last read them."""
    for stage in STAGES:
        if record := StageRecord.find(TRACKED, stage):
            now = _section(read_json(CONFIGURED / f"{stage}.json"), "sources")
            changed = (name for name, then in record.sources.items() if now.get(name) != then)
            yield from (name.removeprefix("the ") for name in changed)


def _experiment() -> Experiment:
    params = load_params()
    if workspace := _workspace():
        corpus = find_source(params.corpus, must_exist=False).path
        is_left_behind = corpus and not corpus.exists() and (workspace / params.corpus).exists()
        where = str(workspace / params.corpus) if is_left_behind else params.corpus
        params = replace(params, workspace=workspace, corpus=where)
    find_source(params.corpus)
    return Experiment(params, params.recipe)


def _workspace() -> Path | None:
    """The project of which the working directory is a copy, in a queued or temporary experiment."""
    here, root = Path.cwd(), os.environ.get("DVC_ROOT")
    copy = next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), here)
    is_copy = root and os.path.isdir(root) and not copy.samefile(root)
    return Path(str(root), here.relative_to(copy)) if is_copy else None


def _destination(experiment: Experiment) -> Path:
    """The results folder. An experiment in a copy of the project leaves the workspace's alone.

    It gets its DVC name as a suffix, unless it was given a `name` that the workspace does not use.
    """
    results, params = experiment.results, experiment.params
    if not params.workspace:
        return results
    with chdir(params.workspace):
        at_home = load_params()
    if params.name and results.name != results_name(at_home, at_home.recipe):
        return results
    return results.with_name(f"{results.name}+{os.environ.get('DVC_EXP_NAME', 'temp')}")


def _tracked_job(experiment: Experiment, stage: str) -> Job:
    job = experiment.jobs[stage]
    return replace(job, folder=TRACKED, needs=dict.fromkeys(job.needs, TRACKED), is_tracked=True)


def _run_job(job: Job, run: Runner, options: Sequence[str] = ()) -> None:
    if job.stage == "score":  # it scores what `decode` made, even if that stage is frozen
        decoded = StageRecord.require(job.needs["decode"], "decode", REPRO).lineage.settings
        job = replace(job, settings=scoring_settings(recipe_from(decoded)))
    job.write_settings()
    run([*job.arguments, *options, f"--record={job.record_file}", f"--log={job.log_file}"])


def _build_others(experiment: Experiment, stage: str, run: Runner) -> None:
    """Bring the other recipes' models that a stage reads, such as a language model, up to date.

    Each is built in its own recipe's folder, as under Snakemake.
    """
    for other in experiment.others_for(stage):
        refuse_other_corpus(other.results, other.source, other.recipe.prepare)
        for name in other.when_named:
            _build_others(other, name, run)
            if why_stale(other.jobs[name], other.recipe):
                with lock_results(other.results):
                    keep_from_git(other.results)
                    _run_job(other.jobs[name], run)


def _write_placeholders(stage: str) -> None:
    """Stand in for a stage that the recipe does not use: DVC requires every output."""
    for name in STAGES[stage].outputs:
        with replacing(TRACKED / name) as scratch:
            write_text(scratch if Path(name).suffix else scratch / "unused.json", UNUSED)
    write_text(record_file(TRACKED, stage), UNUSED)


def _unseen_by_dvc(experiment: Experiment, stage: str) -> str:
    """The text of a stage's file in `dvc_outs/configure/`."""
    if stage not in experiment.stages:
        return UNUSED
    try:
        before = read_json(CONFIGURED / f"{stage}.json")
    except StapesError:
        before = {}
    overrides = [a for a in experiment.params.overrides if not _is_watched(a, stage)]
    assignments = (*recipe_assignments(experiment.name), *overrides)
    sections = SECTIONS[stage] if stage != "report" else ()
    content: Tree = {
        "settings": [[".".join(a.key), a.as_typed] for a in assignments if a.key[0] in sections],
        "needs": list(experiment.stages[stage].needs),
    }
    if stage == "train":  # `average` decides how many checkpoints must be kept
        content["keep"] = experiment.recipe.train.keep.model_dump()
    content |= _files_and_code(experiment, stage, before)
    if others := experiment.others_for(stage):
        content["named"] = {other.name: _describe_other(other, before) for other in others}
    return json.dumps(content, indent=2, ensure_ascii=False, default=str) + "\n"


def _is_watched(override: Assignment, stage: str) -> bool:
    """Whether DVC sees an override. It misses one with a dotted key, such as `train.seed: 1`."""
    return override.written is not None and override.written[1][0] in params_of(stage)


def _describe_other(other: Experiment, before: Tree) -> Tree:
    """All that a named recipe's bundle depends on, by stage. `before` is its last description."""
    described = _section(_section(before, "named"), other.name)
    stages: Tree = {}
    for stage in other.to_bundle:
        own = other.as_asked.sections(*SECTIONS[stage])
        stages[stage] = {"settings": own} | _files_and_code(
            other, stage, _section(described, stage)
        )
    if others := other.others.values():
        stages["named"] = {each.name: _describe_other(each, described) for each in others}
    return stages


def _files_and_code(experiment: Experiment, stage: str, before: Tree) -> Tree:
    """The digests of the user's files that a stage reads, and of its code.

    The code stays as `before` has it across an upgrade that does not change the stage's results.
    """
    job, code = _tracked_job(experiment, stage), code_now(stage, experiment.as_asked)
    with remembering(job.memo_file) as memo:
        memo.keep_all()  # named recipes use the same memo
        try:
            then = Code.model_validate(before.get("code"))
        except ValidationError:
            then = code
        kept = code if why_outdated(then, code, memo) else then
        return {"sources": sources_of(job, experiment.recipe), "code": kept.model_dump()}


def _section(tree: Tree, name: str) -> Tree:
    return section if isinstance(section := tree.get(name), dict) else {}


def _is_published(record: StageRecord, results: Path) -> bool:
    """Whether the results have these very outputs, even if Snakemake made them."""
    there = StageRecord.find(results, record.stage)
    return (
        there is not None
        and (there.outputs, there.lineage.settings) == (record.outputs, record.lineage.settings)
        and not there.damage(results)
    )


def _copy_results(records: list[StageRecord], results: Path) -> None:
    for record in records:
        if not _is_published(record, results):
            copy_outputs(record, TRACKED, results)
    keep_references(TRACKED / "data", results)
    page = results / "report.html"
    if not ClipFolder(page).serves(page.read_text("utf-8")):
        from stapes.report.page import write_clips  # slow to import

        write_clips(page, results, TRACKED / "data")
    for record in records:
        extras = digests_of_extras(results, record.stage)
        record.model_copy(update={"extras": extras}).save(results)
