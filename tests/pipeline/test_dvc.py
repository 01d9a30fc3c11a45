import csv
import json
import shutil

import pytest
import soundfile
from projects import STAGES, PlainProject, Project
from ruamel.yaml import YAML

from helpers import ROOT, blocks
from stapes.pipeline import graph
from stapes.pipeline.dvc_files import params_of

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("preloaded")]


def test_dvc_yaml_is_the_graph():
    stages = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    assert list(stages) == ["configure", *graph.STAGES, "publish"]

    def written(name):
        paths = (*graph.STAGES[name].outputs, f"records/{name}.json")
        return [f"dvc_outs/{path}" for path in paths]

    for name, stage in graph.STAGES.items():
        needed = [path for need in stage.needs for path in written(need)]
        assert stages[name].pop("params", []) == params_of(name)
        assert stages[name] == {
            "cmd": f'PATH="$PATH:.venv/bin" stapes dvc {name}',
            "deps": [f"dvc_outs/configure/{name}.json", *needed],
            "outs": written(name),
        }


def shares_the_project(test):
    """Such tests run in one worker, so that the project is made once."""
    return pytest.mark.slow(pytest.mark.xdist_group("dvc")(test))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its first run has ordinary processes, as a user's has."""
    project = Project.create(tmp_path_factory.mktemp("dvc"))
    project.first_stages = project.dvc("repro")
    project.commit()
    return project


@shares_the_project
def test_every_stage_runs_once(project):
    assert project.first_stages == STAGES
    assert project.dvc("repro") == set()


@shares_the_project
def test_metrics_and_plots(project):
    metrics = json.loads((project.results / "metrics.json").read_text())
    shown = json.loads(project.run("dvc", "metrics", "show", "--json"))
    assert shown[""]["data"]["dvc_outs/metrics.json"]["data"] == metrics
    project.run("dvc", "plots", "show")
    assert '"dev_wer"' in (project.folder / "dvc_plots/index.html").read_text()


@shares_the_project
def test_snakemake_reaches_the_same_weights_and_dvc_does_not_retrain_them(project, tmp_path):
    other = Project.create(tmp_path)
    other.snakemake("--until", "bundle")
    assert other.weights == project.weights
    other.dvc("repro", "train")
    assert "Reusing the finished run" in other.output and "epoch 1" not in other.output


def pulled(project, tmp_path):
    project.run("dvc", "remote", "add", "--local", "--default", "store", tmp_path / "remote")
    project.run("dvc", "push")
    clone = Project(tmp_path / "clone")
    project.run("git", "clone", ".", clone.folder)
    shutil.copytree(project.corpus, clone.corpus)
    clone.run("dvc", "remote", "add", "--local", "--default", "store", tmp_path / "remote")
    clone.run("dvc", "pull")
    return clone


@shares_the_project
def test_a_clone_pulls_the_model_and_does_not_retrain(project, tmp_path):
    clone = pulled(project, tmp_path)
    assert (clone.folder / "dvc_outs/model/model.safetensors").read_bytes() == project.weights
    clone.dvc("repro")
    assert "epoch 1/" not in clone.output
    assert clone.weights == project.weights
    clips = list(clone.results.glob("report_clips/*.mp3"))
    page = (clone.results / "report.html").read_text()
    assert clips and all(clip.name in page for clip in clips)


@shares_the_project
def test_overrides_take_effect_or_stop_and_edits_are_noticed(project):
    weights = project.weights
    ran = project.dvc("exp", "run", "-S", "decode.beam=2")
    assert ran == {"bundle", "export", "decode", "score", "report"}
    assert project.exported_beam == 2

    ran = project.dvc("exp", "run", "bundle", "-S", "train.lr=1e-3")
    assert ran == {"train", "average", "bundle"}
    assert (project.folder / "dvc_outs/model/model.safetensors").read_bytes() != weights

    assert project.dvc("exp", "run", "-S", "+train.rate=1", check=False) == set()
    assert "unknown setting 'train.rate'" in project.output
    project.run("git", "checkout", "params.yaml")

    # Back to the first settings: DVC restores its cache, and the results folder follows.
    assert project.dvc("repro") == set()
    assert project.exported_beam == 8

    audio = next(project.corpus.glob("wav/*"))
    soundfile.write(audio, soundfile.read(audio)[0][::-1], 16000)
    assert project.dvc("repro", "features") == {"prepare", "features"}


@pytest.mark.slow
def test_several_searches_are_scored_and_a_hotword_file_is_watched(tmp_path):
    project = Project.create(tmp_path)
    recipe = "extends: u2pp\ntrain: {max_epochs: 1}\ndecode: {hotword_file: hot.txt, beam: 2}"
    (project.folder / "recipes/tiny.yaml").write_text(recipe)
    (project.folder / "hot.txt").write_text("door\n")
    assert project.dvc("repro") == STAGES
    assert "with joint, WER" in project.output
    assert "test-joint" in project.run("dvc", "metrics", "show")
    assert "test-joint" in (project.results / "report.html").read_text()
    project.snakemake()
    assert not project.has_trained
    (project.folder / "hot.txt").write_text("door\nlight\n")
    assert project.snakemake("--dry-run") == {"bundle", "export", "decode", "score", "report"}
    assert project.dvc("repro", "bundle") == {"bundle"}


@pytest.mark.slow
def test_made_audio_can_be_scored_in_a_clone(tmp_path):
    project = Project.create(tmp_path)
    recipe = "extends: tacotron2\ntrain: {max_epochs: 1}\ndecode: {iterations: 2}"
    (project.folder / "recipes/tiny.yaml").write_text(recipe)
    assert project.dvc("repro") == STAGES
    project.commit()

    clone = pulled(project, tmp_path / "elsewhere")
    assert clone.dvc("repro", "--force", "--single-item", "configure", "score") == {"score"}
    scores = [(own.folder / "dvc_outs/metrics.json").read_text() for own in (project, clone)]
    assert scores[0] == scores[1] and "mcd" in scores[0]


@pytest.mark.slow
def test_a_queued_sweep_shares_its_features_and_can_be_compared(tmp_path):
    project = Project.create(tmp_path)
    project.rename_corpus("mine")
    project.edit("recipes/tiny.yaml", "extends: rnnt", "extends: rnnt\nexport: {formats: []}")
    project.commit()
    [commands] = (block for block in blocks("comparing.md", "sh") if block.startswith("dvc"))
    for command in commands.splitlines():
        project.run(*command.split())
    shown = csv.DictReader(project.run("dvc", "exp", "show", "--csv").splitlines())
    assert [row["name"] for row in shown].count("auto") == 2
    assert len([*project.root.glob("shared/archives/**/*.ark")]) == 3  # one for each split
    assert "tiny+seed=1: train.seed=1 (not 0)" in project.run("stapes", "compare", project.root)


@pytest.mark.slow
def test_both_engines_share_a_tuned_search_and_do_without_one(tmp_path):
    project = PlainProject.create(tmp_path)
    project.set("decode.tune", ["average", "lm", "blank_penalty"])
    project.dvc("repro")
    index = project.results / "model/bundle.json"
    assert json.loads(index.read_text())["provenance"]["tuned"]["words"]
    assert "Tuning on" in (project.results / "report.html").read_text()
    by_dvc = index.read_bytes()
    project.snakemake("--until", "bundle")
    assert "tune" in project.rules and index.read_bytes() == by_dvc
    project.set("decode.tune", [])
    assert project.snakemake("--until", "bundle") == {"bundle"} and "tune" not in project.rules
    assert "tuned" not in json.loads(index.read_text())["provenance"]
