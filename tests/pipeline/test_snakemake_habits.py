"""Snakemake's own options do what its manual says."""

import re
import shlex
import shutil

import pytest
from projects import BEFORE_TRAINING, STAGES, PlainProject, essence

from helpers import files_in

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("finished_project"),
    pytest.mark.usefixtures("preloaded"),
]

FROM_TRAINING = STAGES - BEFORE_TRAINING


@pytest.fixture
def project(restore_finished_project):
    """Snakemake has finished in it."""
    return restore_finished_project()


def ask_for(project, *arguments, check=True):
    """The stages that ran for these targets, or would."""
    project.run("snakemake", "--cores=1", *arguments, check=check)
    return project.rules & STAGES


def test_the_projects_files_are_found_from_another_working_folder(project, tmp_path):
    project.snakemake("--directory", tmp_path)
    assert essence(tmp_path / "exp/calls/tiny") == essence(project.results)
    (below := project.folder / "notes").mkdir()
    assert ask_for(PlainProject(below), "--dry-run", "--snakefile=../Snakefile") == STAGES


@pytest.mark.parametrize(
    "text",
    ["set: {train: {lr: 1e-3}}", "set: [train.lr=1e-3]", "set: train.lr=1e-3", "a copy of params"],
)
def test_a_configfile_is_read_as_params_yaml_is(project, text):
    if text == "a copy of params":
        text = (project.folder / "params.yaml").read_text().replace("lr: null", "lr: 1e-3")
    (project.folder / "mine.yaml").write_text(text)
    assert project.snakemake("-np", "--configfile=mine.yaml") == FROM_TRAINING
    assert "train.lr is 0.001, and was" in project.output


def test_any_output_is_a_target(project):
    shutil.rmtree(project.results)
    to_bundle = {"train", "average", "bundle"}
    assert ask_for(project, "-n", "exp/calls/tiny/test.hyp") == to_bundle | {"decode"}
    assert ask_for(project, "-n", "exp/calls/tiny/model") == to_bundle
    assert ask_for(project, "exp/calls/tiny/model/tokens.txt") == to_bundle
    assert ask_for(project, "exp/calls/tiny/model/tokens.txt", "exp/calls/tiny/model") == set()
    assert ask_for(project, "exp/calls/tiny/decoded", "exp/calls/tiny/dev.hyp") == {"decode"}
    assert ask_for(project, "-n", "exp/calls/las/metrics.json") >= to_bundle | {"score"}

    project.spoil_transcripts()  # a file that exists is judged by its records too
    assert ask_for(project, "-n", "exp/calls/tiny/model/tokens.txt") == BEFORE_TRAINING | to_bundle
    ask_for(project, "exp/calls/unheard_of/metrics.json", check=False)
    assert "give its recipe, name and set in --config" in project.output


def test_a_dry_run_writes_nothing(project):
    project.spoil_transcripts()
    before = files_in(project.folder / "exp")
    assert project.snakemake("--dry-run") == STAGES
    assert project.snakemake("--dry-run", "--config", "out=new", "set=train.seed=1") == STAGES
    assert files_in(project.folder / "exp") == before and not (project.folder / "new").exists()


def test_the_command_that_a_rule_shows_can_be_copied(project):
    project.snakemake("-np", "--forcerun=decode")
    [command] = re.findall(r"stapes decode .*", project.output)
    kept = [word for word in shlex.split(command) if not word.startswith(("--out", "--record"))]
    project.run(*kept, "--out=mine")
    assert (project.folder / "mine/test.hyp").read_text() == (
        project.results / "test.hyp"
    ).read_text()


def test_outputs_without_snakemakes_metadata_are_judged_by_their_records(project):
    shutil.rmtree(project.folder / ".snakemake")
    assert project.snakemake("-n") == set()
    assert project.snakemake("-n", "--config", "set=train.seed=1") == FROM_TRAINING


def test_a_forced_stage_reuses_the_run_and_another_attempt_trains_afresh(project):
    weights = project.weights
    assert project.snakemake("--forcerun=train", "--until=train") == {"train"}
    assert not project.has_trained and "set train.attempt=2" in project.output
    project.snakemake("--until=bundle", "--config", "set=train.attempt=2")
    assert project.has_trained and project.weights == weights


def test_after_delete_all_output_everything_is_made_again_but_the_run(project):
    before = essence(project.results)
    project.snakemake("--delete-all-output")
    assert not (project.results / "model/model.safetensors").exists()
    assert project.snakemake() == STAGES and not project.has_trained
    assert essence(project.results) == before


@pytest.mark.parametrize("target", ["model", "model/tokens.txt"])
def test_forcing_any_output_runs_its_stage(project, target):
    assert ask_for(project, "-n", "--force", f"exp/calls/tiny/{target}") == {"bundle"}


def test_touch_does_not_pass_old_scores_off_as_new(project):
    seeded = ("--config", "set=train.seed=5")
    project.snakemake("--touch", *seeded)
    assert "--touch changes no record" in project.output and "WER" not in project.output
    assert project.snakemake("-n", *seeded) == FROM_TRAINING


def test_a_rule_of_the_users_completes_a_corpus_that_cannot_be_read(project):
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write('\nrule type_up:\n    output: "data/calls/text"\n    shell: "true"\n')
    (project.corpus / "text").unlink()
    assert project.snakemake("-n") == STAGES and "type_up" in project.rules


def test_a_rule_of_the_users_may_have_a_wildcard_named_as_ours(project):
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(
            '\nrule take:\n    input: pipeline.output("test.hyp")\n'
            '    output: RESULTS + "/{key}.copy"\n    shell: "cp {input} {output}"\n'
        )
    assert ask_for(project, "-n", "exp/calls/tiny/a.copy") == set() and project.rules == {"take"}


def test_what_read_audio_that_was_edited_during_a_run_is_not_kept(project):
    commands = project.run("snakemake", "-np", "--forceall")
    features, decode = (
        shlex.split(re.findall(rf"stapes {stage} .*", commands)[0])
        for stage in ("features", "decode")
    )
    first, second, *_ = sorted(project.corpus.glob("wav/*"))
    audio = first.read_bytes()
    shutil.copyfile(second, first)
    project.run(*decode)
    first.write_bytes(audio)
    assert project.snakemake("-n") == {"decode", "score", "report"}

    shutil.copyfile(second, first)
    for archive in project.root.glob("shared/**/*.ark"):
        archive.unlink()
    project.run(*(word for word in features if not word.startswith("--record")), "--shard=1/1")
    assert "have changed since prepare read them" in project.run(*features, check=False)
    assert "Features:" not in project.output and not [*project.root.glob("shared/**/*.ark")]


def test_scores_keep_their_settings_when_a_later_run_is_interrupted(project):
    project.snakemake("--until=bundle", "--config", "set=decode.beam=2")
    for name in ("records/decode.json", "dev.hyp", "test.hyp"):  # as when `decode` has begun
        (project.results / name).unlink()
    said = project.run("stapes", "compare", project.results, check=False)
    assert "bundle has run again since its scores were made" in said
