"""What reruns after a change, whichever engine made the outputs and whatever their times."""

import json
import shutil

import pytest
from projects import BEFORE_TRAINING, STAGES, essence, zero_second_half

from helpers import spoken_rows, write_kaldi

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("finished_project"),
    pytest.mark.usefixtures("preloaded"),
]

FROM_TRAINING = STAGES - BEFORE_TRAINING


@pytest.fixture
def project(restore_finished_project):
    """Both engines have finished in it."""
    return restore_finished_project()


def test_a_comment_reruns_nothing(project):
    for name in ("recognition/transcript.py", "audio/fbank.py", "nn/__init__.py"):
        project.edit_stapes(name, '"""', '# A remark.\n"""Reworded. ')
    assert project.snakemake() == set()
    assert project.dvc("repro") == set()


def test_an_edit_to_the_features_code_reruns_them_and_what_follows(project):
    weights = project.weights
    project.edit_stapes("audio/fbank.py", ".log_()", ".log10_()")
    assert project.snakemake() == FROM_TRAINING | {"features", "cmvn"}
    assert "computing 3 archives, reusing 0" in project.output
    assert project.has_trained and project.weights != weights
    assert project.dvc("repro", "cmvn") == {"features", "cmvn"}


def test_an_edit_to_the_scoring_code_reruns_only_the_scoring(project):
    project.edit_stapes("scoring/wer.py", "100 * sum(errors)", "sum(errors)")
    assert project.snakemake() == {"score", "report"}
    assert json.loads((project.results / "metrics.json").read_text())["test"]["wer"] < 5
    assert project.dvc("repro") == {"score", "report"}


def test_labels_that_dvc_restored_replace_the_spoilt_ones_in_every_experiment(project):
    undo = project.spoil_transcripts()
    as_y = ("--until=bundle", "--config", "name=y")
    weights = project.root / "y/model/model.safetensors"
    project.snakemake(*as_y)
    assert weights.read_bytes() != project.weights
    undo()
    project.dvc("repro")
    assert "train" in project.snakemake(*as_y) and not project.has_trained
    assert weights.read_bytes() == project.weights


def test_a_setting_of_one_command_comes_back_after_dvc_has_published(project):
    first, seeded = project.weights, ("--until=bundle", "--config", "set=train.seed=5")
    project.snakemake(*seeded)
    second = project.weights
    project.dvc("repro")
    assert project.weights == first != second
    project.snakemake(*seeded)
    assert project.weights == second and not project.has_trained


def test_two_corpora_of_one_name_share_no_file(project):
    other = write_kaldi(project.folder / "site B/calls", spoken_rows(12, first=3))
    project.snakemake("--until=average", "--config", "name=x")
    project.snakemake("--until=vocab", "--config", "name=y", f"corpus={other}")
    assert not project.snakemake("--config", "name=x") & BEFORE_TRAINING
    assert essence(project.root / "x") == essence(project.results)

    assert project.snakemake("--config", f"corpus={other}", check=False) == set()
    assert "is another corpus of that name. Set another name or out" in project.output
    project.set("corpus", "site B/calls")
    assert project.dvc("repro", check=False) == set()
    assert "is another corpus of that name" in project.output


def test_an_earlier_commit_gives_its_results_and_no_more(project):
    committed = essence(project.results)
    project.set("train.seed", 5)
    project.set("export.formats", ["torchscript"])
    project.dvc("repro")
    assert (project.results / "export/model.pt").exists()
    project.run("git", "checkout", ".")
    project.dvc("checkout")
    assert project.dvc("repro") == set()
    assert essence(project.results) == committed


@pytest.mark.parametrize(
    ("lost", "maker"),
    [
        ("tiny/model/vocab.json", "bundle"),
        ("tiny/decoded", "decode"),
        ("tiny/report_clips", "report"),
        ("tiny/train/inputs/cmvn.json", "train"),
        ("shared/features-*/features/shards", "features"),
    ],
)
def test_what_is_deleted_from_a_stages_folder_is_made_again(project, lost, maker):
    [path] = project.root.glob(lost)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert maker in project.snakemake(f"--until={maker}")
    assert f"{maker} " in project.output and "is missing" in project.output
    assert path.exists() and not project.has_trained


def test_dvc_puts_back_what_is_deleted_or_damaged(project):
    before = essence(project.results)
    (project.results / "model/vocab.json").unlink()
    shutil.rmtree(project.results / "decoded")
    for folder in (project.results, project.folder / "dvc_outs"):
        zero_second_half(folder / "model/model.safetensors")
        zero_second_half(folder / "train/training.json")
    project.dvc("repro")
    assert essence(project.results) == before and (project.results / "decoded").is_dir()


def test_a_damaged_archive_is_computed_again_and_a_damaged_bundle_is_refused(project):
    before, audio = essence(project.results), next(project.corpus.glob("wav/*"))
    zero_second_half(project.results / "model/model.safetensors")
    said = project.run("stapes", "transcribe", "--model", project.results, audio, check=False)
    assert "model.safetensors" in said and "damaged" in said and "Traceback" not in said

    largest = max(project.root.glob("shared/**/*.ark"), key=lambda file: file.stat().st_size)
    for copy in project.root.glob(f"shared/**/{largest.name}"):  # the pool has one too
        zero_second_half(copy)
    assert {"features", "bundle"} <= project.snakemake()
    assert "computing 1 archives, reusing 2" in project.output
    assert essence(project.results) == before and not project.has_trained
