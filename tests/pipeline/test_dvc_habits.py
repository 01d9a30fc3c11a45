"""DVC's own commands do what its manual says."""

import json
import shutil
import subprocess

import pytest
from preloading import ORDINARY, preloading
from projects import BEFORE_TRAINING, STAGES, PlainProject, essence

from helpers import ENVIRONMENT, files_in, spoken_rows, wait_for, write_kaldi

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("dvc_habits"),
    pytest.mark.usefixtures("preloaded"),
]


@pytest.fixture(scope="module")
def restore(tmp_path_factory):
    project = PlainProject.create(tmp_path_factory.mktemp("habits"))
    with preloading():
        project.dvc("add", "data/calls")
        project.dvc("repro")
    project.commit()
    return project.keep()


@pytest.fixture
def project(restore):
    """DVC tracks its corpus and has finished in it, and all is committed."""
    return restore()


@pytest.fixture(scope="module")
def with_seed_5(restore):
    return restore().fresh("train.seed=5")


def report_of(results):
    return (results / "report.html").read_text()


def clone_of(project, tmp_path):
    project.dvc("remote", "add", "--default", "store", tmp_path / "remote")
    project.dvc("push")
    project.commit()
    project.run("git", "clone", ".", tmp_path / "elsewhere")
    return PlainProject(tmp_path / "elsewhere")


def test_status_and_a_dry_run_name_the_stage_whose_setting_changed(project):
    assert json.loads(project.run("dvc", "status", "--json")).keys() == {"configure", "publish"}
    project.set("train.seed", 5)
    changed = json.loads(project.run("dvc", "status", "--json"))
    assert changed["train"] == [{"changed deps": {"params.yaml": {"train": "modified"}}}]
    assert not changed.keys() & BEFORE_TRAINING
    planned = project.dvc("repro", "--dry")
    assert "train" in planned and not planned & BEFORE_TRAINING
    assert "train.seed" in project.run("dvc", "params", "diff")


def test_one_stage_or_one_stage_onward_trains_with_the_new_setting(project, with_seed_5):
    before = essence(project.results)
    project.set("train.seed", 5)
    assert project.dvc("repro", "--single-item", "train") == {"train"} and project.has_trained
    assert essence(project.results) == before and "seed: 0" in report_of(project.results)
    assert project.dvc("repro", "--downstream", "train") == STAGES - BEFORE_TRAINING - {"train"}
    assert essence(project.results) == with_seed_5 and "seed: 5" in report_of(project.results)


def test_a_stage_refuses_to_skip_configure_after_an_edit_that_dvc_cannot_see(project):
    project.edit("recipes/tiny.yaml", "max_epochs: 2", "max_epochs: 3")
    for options in (["--force", "--single-item", "train"], ["--downstream", "train"]):
        project.dvc("repro", *options, check=False)
        assert "Run `dvc repro configure`" in project.output and not project.has_trained


def test_an_edit_during_training_is_not_filed_under_other_settings(project, with_seed_5):
    first, runs = essence(project.results), set(project.root.glob("runs/[!.]*/"))
    project.set("train.seed", 5)
    slowly = ENVIRONMENT | ORDINARY  # so that training outlasts the edit
    options = {"cwd": project.folder, "env": slowly, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["dvc", "repro"], **options) as dvc:
        wait_for(lambda: set(project.root.glob("runs/[!.]*/")) != runs)
        project.set("train.seed", 6)
        assert "params.yaml was edited while train ran" in dvc.stderr.read()
    assert essence(project.results) == first

    project.set("train.seed", 5)
    project.dvc("repro")
    assert essence(project.results) == with_seed_5 and not project.has_trained
    project.set("train.seed", 6)
    assert project.dvc("repro", "train") == {"train"} and project.has_trained


def test_a_frozen_stage_stays_and_the_report_gives_the_settings_that_made_it(project):
    before = essence(project.results)
    project.dvc("freeze", "train")
    project.set("train.seed", 5)
    assert "train" not in project.dvc("repro")
    assert "were not made with the present train" in project.output
    assert essence(project.results) == before
    assert "seed: 0" in (page := report_of(project.results)) and "seed=5" not in page
    project.dvc("unfreeze", "train")
    assert project.dvc("repro", "train") == {"train"} and project.has_trained


def test_stages_that_were_left_out_do_not_hide_a_change_of_corpus(project):
    project.spoil_transcripts()
    project.dvc("repro", "configure")
    project.dvc("repro", "--downstream", "report")
    assert "were not made with the present corpus" in project.output

    shutil.copytree(project.corpus, project.corpus.with_name("more"))
    project.set("corpus", "data/more")
    project.dvc("repro", "configure")
    project.dvc("repro", "--downstream", "report", check=False)
    assert "was made from data/calls, and the corpus is now data/more" in project.output
    assert not (project.folder / "exp/more/tiny").exists()


def test_a_model_that_was_frozen_on_another_corpus_does_not_claim_the_results_folder(project):
    write_kaldi(project.corpus.with_name("more"), spoken_rows(12, first=3))
    project.edit(project.results / "records/train.json", "data/calls", "data/more")
    project.dvc("repro", "configure")
    assert "another corpus" not in project.output


def test_results_outlive_the_garbage_collection_of_a_linked_cache(project, with_seed_5):
    project.dvc("config", "cache.type", "symlink")
    project.dvc("checkout", "--relink")
    project.commit()
    project.dvc("exp", "run", "-S", "train.seed=5", "-S", "name=five")
    project.run("git", "checkout", ".")
    project.dvc("checkout")
    assert project.dvc("repro") == set()
    project.dvc("gc", "--workspace", "--force")
    assert [path for path in project.root.rglob("*") if not path.exists()] == []
    assert essence(project.root / "five") == with_seed_5
    assert "tiny: train.seed=0 (not 5)" in project.run("stapes", "compare", project.root)


def test_a_clone_reruns_nothing_and_stays_clean(project, tmp_path):
    clone = clone_of(project, tmp_path)
    clone.dvc("pull")
    assert clone.dvc("repro") == set()
    assert clone.run("git", "status", "--short") == ""
    assert essence(clone.results) == essence(project.results)
    place = str(project.folder).encode()
    tracked = files_in(clone.folder / "dvc_outs")
    assert [name for name, content in tracked.items() if place in content] == []

    clone.set("decode.beam", 2)  # which needs the audio where it is now
    project.corpus.rename(project.corpus.with_name("gone"))
    assert "decode" in clone.dvc("repro") and not clone.has_trained


def test_repro_pulls_the_corpus_as_it_does_any_dependency(project, tmp_path):
    clone = clone_of(project, tmp_path)
    clone.dvc("repro", "--pull")
    assert essence(clone.results) == essence(project.results) and not clone.has_trained


def test_an_applied_experiment_puts_no_output_into_git(tmp_path):
    project = PlainProject.create(tmp_path)
    project.commit()
    project.dvc("exp", "run", "--temp", "--name=first")
    project.dvc("exp", "apply", "first")
    project.run("git", "add", "--all")
    assert project.run("git", "diff", "--cached", "--name-only").split() == ["dvc.lock"]
    project.dvc("repro")
    assert not project.has_trained and project.weights


def test_a_queued_experiment_leaves_the_workspaces_results(project, with_seed_5):
    before = essence(project.results)
    queued = ("--queue", "--name=five", "-S", "train.seed=5", "-S", f"out={project.root.parent}")
    project.dvc("exp", "run", *queued)
    project.dvc("exp", "run", "--run-all")
    assert essence(project.results) == before
    assert essence(project.root / "tiny+five") == with_seed_5
