"""The train stage's output: sharing it, damage to it and to its run, and adopting it elsewhere."""

import os
import shutil
from datetime import UTC, datetime

import pytest
import soundfile
from projects import read_otherwise
from single_stages import PAUSE, Work
from stored_samples import train

from helpers import ROOT, noise, run, stapes
from stapes.io.files import read_json, write_json
from stapes.runs import finding
from stapes.runs.inputs import InputPaths, keep_inputs
from stapes.training import run_folder

LAST, CMVN = "epoch-2.safetensors", "inputs/cmvn.json"


@pytest.fixture
def work(tmp_path, capsys, worker_in_process):
    (tmp_path / "project").mkdir()
    work = Work(tmp_path / "project", capsys)
    work.prepare()
    return work


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if not path.is_dir())


def content_of(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in files_in(folder)}


def spoil(file):
    """Zero its second half, in place."""
    size = file.stat().st_size
    with file.open("r+b") as stream:
        stream.seek(size // 2)
        stream.write(bytes(size - size // 2))


def alter_a_digit(file):
    """Damage after which a JSON file still parses."""
    before, _, after = file.read_text().partition(".")
    file.write_text(f"{before}.7{after}")


def move_to_cache(cache, *outputs):
    """Leave symbolic links to read-only files, as DVC does with `cache.type symlink`."""
    cache.mkdir(exist_ok=True)
    for output in outputs:
        for file in files_in(output) if output.is_dir() else [output]:
            cached = file.rename(cache / str(len(os.listdir(cache))))
            cached.chmod(0o444)
            file.symlink_to(cached)


def test_the_output_names_no_folder_or_date_and_is_the_same_each_time(work, tmp_path, monkeypatch):
    (noises := work.folder / "noises").mkdir()
    soundfile.write(noises / "hum.wav", noise("hum", 32_000), 16000)
    shutil.copy(work.folder / "cmvn", given := work.folder / "given.json")
    work.prepare(cmvn=f"cmvn.file={given}")
    monkeypatch.chdir(work.folder)
    settings = f"augment.noise.folder={noises}"
    work.train(f"{settings} {PAUSE}", status=75)
    (work.runs[0] / "control.yaml").write_text("stop: true\n")
    work.train(settings, status=75)
    (work.runs[0] / "control.yaml").write_text("stop: false\n")
    work.train(settings)
    first = content_of(work.folder / "train")
    assert "run.json" in first and not any(name.startswith("began_with") for name in first)
    for private in (str(tmp_path), datetime.now(UTC).date().isoformat()):
        assert [name for name, content in first.items() if private.encode() in content] == []
    for file in files_in(work.folder / "train"):
        assert not file.is_symlink() and file.stat().st_nlink == 1

    # Neither another request that the run answers, nor another version or folder, leaves a trace.
    work.prepare(prepare="prepare.max_seconds=500", cmvn=f"cmvn.file={given}")
    assert "Reusing" in work.train(settings)
    work.prepare(cmvn=f"cmvn.file={given}")
    monkeypatch.setattr(finding, "__version__", "9")
    monkeypatch.chdir(tmp_path)
    assert "Reusing" in work.train(settings)
    assert content_of(work.folder / "train") == first


def test_a_damaged_output_is_refused_by_name_and_written_again(work, tmp_path, capsys):
    work.train()
    whole = content_of(out := work.folder / "train")

    def dangle():
        move_to_cache(tmp_path / "cache", out)
        shutil.rmtree(tmp_path / "cache")

    def as_snakemake_leaves_it():
        (out / "training.json").unlink()
        (out / ".snakemake_timestamp").touch()

    for file, harm in ((out / LAST, spoil), (out / LAST, os.unlink), (out / CMVN, alter_a_digit)):
        harm(file)
        assert stapes("average", f"--train={out}", f"--out={tmp_path}/model") == 1
        assert f"{file}: is missing or damaged" in capsys.readouterr().err
        assert "Reusing" in work.train() and content_of(out) == whole
    for harm in (dangle, as_snakemake_leaves_it):
        harm()
        assert "Reusing" in work.train() and content_of(out) == whole


def test_a_runs_damaged_files_are_restored_from_the_output_or_else_trained_again(work):
    work.train()
    whole, [first] = work.weights, work.runs
    spoil(first / LAST)
    assert f"{first / LAST} is missing or damaged; restoring it" in work.train()
    assert (first / LAST).read_bytes() == work.weights == whole
    inputs = content_of(first / "inputs")
    alter_a_digit(first / CMVN)
    (first / "inputs/vocab.json").unlink()
    assert f"{first / CMVN} is missing or damaged; restoring it" in work.train()
    assert content_of(first / "inputs") == content_of(work.folder / "train/inputs") == inputs

    spoil(first / LAST)
    assert "is missing or damaged" in work.train(f"train.warm_start.path={first}", status=1)
    shutil.rmtree(work.folder / "train")
    assert f"{first} has missing or damaged files: {LAST}" in work.train(PAUSE, status=75)
    assert "Resuming after step" in work.train()
    assert work.weights == whole and len(work.runs) == 2


def test_a_paused_runs_damaged_inputs_are_copied_again_or_else_refused(work, monkeypatch):
    work.train(PAUSE, status=75)
    kept = work.runs[0] / "began_with"
    whole = content_of(kept)
    alter_a_digit(kept / "cmvn.json")
    spoil(kept / "data/train.jsonl")
    (kept / "vocab/vocab.json").unlink()
    printed = work.train("train.job.minutes=1e-9", status=75)
    assert f"{kept}/cmvn.json is missing or damaged; copying it again" in printed
    assert content_of(kept) == whole

    read_otherwise(monkeypatch, lambda samples: samples * 0.5)
    work.prepare()
    alter_a_digit(kept / "cmvn.json")
    assert f"{kept}/cmvn.json: is missing or damaged, and the run" in work.train(status=1)


def test_a_run_from_before_checksums_gets_them(work):
    work.train()
    record = read_json(file := work.runs[0] / "training.json")
    checksums = record.pop("checksums")
    write_json(file, record)
    assert "Reusing" in work.train()
    assert read_json(work.folder / "train/training.json")["checksums"] == checksums != {}


def test_damaged_features_are_refused_by_name_before_training(work):
    index = read_json(work.folder / "features/features.json")
    spoil(archive := work.folder / "features/shards" / index["shards"]["dev"][0])
    printed = work.train(status=1)
    assert f"{archive}: is missing, cut short or damaged" in printed and "epoch" not in printed
    work.prepare()
    assert "epoch 2/2" in work.train()


def test_a_paused_run_outlives_the_cache_that_its_inputs_were_links_into(work, tmp_path):
    work.train()
    assert stapes("average", f"--train={work.folder}/train", f"--out={work.folder}/teacher") == 0
    names = ("data", "features", "cmvn", "vocab")
    move_to_cache(tmp_path / "cache", *(work.folder / name for name in (*names, "teacher")))
    paths = InputPaths(*(work.folder / name for name in names), {"a.b": work.folder / "teacher"})
    keep_inputs(paths, tmp_path / "run")
    work.train(f"train.seed=1 {PAUSE}", status=75)
    shutil.rmtree(tmp_path / "cache")
    kept = files_in(tmp_path / "run") + files_in(work.folder / "runs")
    assert {".ark", ".safetensors", ".jsonl"} <= {file.suffix for file in kept}
    assert [file for file in kept if file.is_symlink()] == []


@pytest.fixture
def pulled(work, tmp_path, capsys):
    """A clone with no runs, into which a project's `data` and `train` were pulled."""
    recipe, data = f"--recipe={work.folder}/tiny.yaml", work.folder / "data"
    source = (f"--source={work.corpus}", f"--project={work.folder}")
    assert stapes("prepare", *source, f"--out={data}", recipe) == 0
    assert str(tmp_path) not in (data / "train.jsonl").read_text()
    work.train()
    (tmp_path / "clone").mkdir()
    clone = Work(tmp_path / "clone", capsys)
    for name in ("data", "train"):
        shutil.copytree(work.folder / name, clone.folder / f"pulled_{name}")
    clone.adopt = lambda: finding.adopt(
        clone.folder / "pulled_train", clone.folder / "pulled_data", clone.folder / "runs"
    )
    return clone


def test_an_adopted_output_is_reused_with_manifests_of_absolute_paths(
    work, pulled, tmp_path, monkeypatch
):
    move_to_cache(tmp_path / "cache", *pulled.folder.glob("pulled_*"))
    assert [pulled.adopt()] == pulled.runs
    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "file_digest", None)  # the second time reads no weights
        before = {file: file.stat().st_mtime_ns for file in files_in(pulled.folder / "runs")}
        assert [pulled.adopt()] == pulled.runs
        assert before == {
            file: file.stat().st_mtime_ns for file in files_in(pulled.folder / "runs")
        }
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(work.corpus)
    pulled.prepare()
    assert "Reusing the finished run" in pulled.train()
    assert content_of(pulled.folder / "train") == content_of(work.folder / "train")


def test_an_adopted_output_leaves_a_paused_run_of_its_name_alone(work, pulled):
    pulled.prepare()
    pulled.train(PAUSE, status=75)
    [paused] = pulled.runs
    before = content_of(paused)
    assert pulled.adopt() == pulled.adopt() == paused.with_name(f"{work.runs[0].name}-2")
    assert "Reusing the finished run" in pulled.train() and content_of(paused) == before
    assert content_of(pulled.folder / "train") == content_of(work.folder / "train")


def test_an_output_that_is_damaged_or_for_other_data_is_not_adopted(pulled):
    out = pulled.folder / "pulled_train"
    for file, harm in (
        (out / LAST, spoil),
        (out / CMVN, alter_a_digit),
        (out / "training.json", spoil),
        (out / "training.json", os.unlink),
        (out / "run.json", os.unlink),
        (out / "inputs/recipe.yaml", os.unlink),
        (pulled.folder / "pulled_data/dev.jsonl", lambda file: file.write_text("")),
    ):
        whole = file.read_bytes()
        harm(file)
        assert pulled.adopt() is None and not pulled.runs, file
        file.write_bytes(whole)
    assert [pulled.adopt()] == pulled.runs


def test_an_output_of_the_first_release_is_adopted(work, capsys):
    stored = ROOT / "tests/stored/1"
    assert finding.adopt(stored / "train", stored / "data", work.folder / "runs")
    assert train(stored, work.folder / "runs") == 0
    assert "Reusing the finished run" in capsys.readouterr().err


def test_finding_a_run_imports_no_torch():
    run("python", "-c", "import sys, stapes.runs.finding; assert 'torch' not in sys.modules")
