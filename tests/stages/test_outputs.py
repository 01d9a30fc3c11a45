"""A stage writes the same bytes again, over what is left of its output, and over nothing else."""

import shutil
import sys

import pytest
import torch
from random_models import saved, speaking_bundle

from helpers import ROOT, files_in, run, stapes, zero_second_half
from stapes.stages.outputs import decode_outputs, is_replaceable, users_files

# Each stage, with the file that marks its output as done.
MARKERS = {
    "resolve": "resolved.json",
    "cmvn": "cmvn.json",
    "vocab": "vocab.json",
    "average": "bundle.json",
    "tune": "bundle.json",
    "bundle": "bundle.json",
    "export": "export.json",
    "decode": "test.hyp",
    "score": "metrics.json",
}


@pytest.fixture(scope="module")
def stage(prepared, trained, tmp_path_factory):
    """Run a stage into a folder, and return its exit status."""
    (hotwords := tmp_path_factory.mktemp("given") / "hot.txt").write_text("the\n")
    data, model, text = (
        f"--data={prepared.data}",
        f"--model={trained}/model",
        prepared.corpus / "text",
    )
    options = {
        "resolve": [data],
        "cmvn": [f"--features={prepared.features}"],
        "vocab": [data, "--recipe=translate"],
        "average": [f"--train={trained}/train"],
        "tune": [model, data, "--set=decode.tune=[beam]"],
        "bundle": [model, f"--set=decode.hotword_file={hotwords}"],
        "export": [model, data, "--set=export.formats=[]"],
        "decode": [model, data, "--splits=test", "--set=decode.beam=1 decode.also.wide=beam=2"],
        "score": [f"--ref={text}", f"--hyp={text}"],
    }

    def run_stage(name, folder, *more):
        out = folder / MARKERS[name] if name in ("resolve", "cmvn", "score") else folder
        return stapes(name, *options[name], f"--out={out}", *more)

    return run_stage


def dangle(file):
    file.unlink()
    file.symlink_to("collected/by/gc")


@pytest.mark.parametrize("name", MARKERS)
def test_a_stage_makes_the_same_bytes_over_what_is_left(stage, name, tmp_path, prepared):
    assert stage(name, tmp_path / "first") == 0
    whole = files_in(tmp_path / "first")
    assert not any(str(prepared.data.parents[1]).encode() in each for each in whole.values())
    for number, damage in enumerate((None, zero_second_half, dangle)):
        folder = shutil.copytree(tmp_path / "first", tmp_path / str(number))
        if damage:
            for file in whole:
                damage(folder / file)
        else:  # as Snakemake leaves it
            (folder / MARKERS[name]).unlink()
            (folder / ".snakemake_timestamp").touch()
        assert stage(name, folder) == 0
        (folder / ".snakemake_timestamp").unlink(missing_ok=True)
        assert files_in(folder) == whole


@pytest.mark.parametrize(
    ("name", "mine"),
    [
        ("average", "notes.txt"),
        ("bundle", "decode/notes.txt"),
        ("export", "model.pt"),
        ("export", "onnx/encoder.onnx"),
    ],
)
def test_a_users_file_in_an_output_stops_its_replacement(stage, name, mine, tmp_path, capsys):
    out = tmp_path / "out"
    assert is_replaceable(out, name)
    assert stage(name, out) == 0 and is_replaceable(out, name)
    (out / mine).parent.mkdir(exist_ok=True)
    torch.save({}, out / mine)
    before = files_in(out)
    [found] = users_files(out, name)
    assert (out / mine).is_relative_to(found)
    assert stage(name, out) == 1 and "would be lost" in capsys.readouterr().err
    assert files_in(out) == before


@pytest.mark.parametrize(
    ("name", "mine"),
    [
        *(("bundle", name) for name in ("recipe.yaml", "model.safetensors", "bundle.json")),
        *(("bundle", name) for name in ("cmvn.json", "decode/hotwords.txt")),
        ("average", "recipe.yaml tokens.txt"),
        ("average", "model.safetensors vocab.json"),
        *(("vocab", name) for name in ("vocab.json", "tokens.txt", "sentencepiece.model")),
        ("export", "units.txt onnx/encoder.onnx"),
        ("resolve", "resolved.json"),
    ],
)
def test_a_users_files_are_not_taken_for_ours_by_their_names(stage, name, mine, tmp_path, capsys):
    for file in map(tmp_path.joinpath, mine.split()):
        file.parent.mkdir(exist_ok=True)
        file.write_text('{\n  "version": 1,\n  "mine": true\n}\n')
    before = files_in(tmp_path)
    assert stage(name, tmp_path) == 1 and "would be lost" in capsys.readouterr().err
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("kept", ["recipe.yaml tokens.txt", "bundle.json"])
def test_a_bundle_is_replaced_when_little_of_it_is_left(stage, kept, tmp_path):
    assert stage("bundle", tmp_path) == 0
    whole = files_in(tmp_path)
    for name in whole.keys() - kept.split():
        (tmp_path / name).unlink()
    assert stage("bundle", tmp_path) == 0 and files_in(tmp_path) == whole


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize(("name", "stored"), [("vocab", "vocab"), ("average", "bundles/rnnt")])
def test_the_first_releases_output_is_replaced(stage, name, stored, has_index, tmp_path):
    out = shutil.copytree(ROOT / "tests/stored/1" / stored, tmp_path / "out")
    if not has_index:
        (out / MARKERS[name]).unlink()
    assert stage(name, out) == 0 == stage(name, tmp_path / "fresh")
    assert files_in(out) == files_in(tmp_path / "fresh")


def test_vocab_leaves_other_stages_outputs_whole(stage, prepared, trained, tmp_path):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    assert stage("vocab", model) == 1 and files_in(model) == files_in(trained / "model")
    data = shutil.copytree(prepared.data, tmp_path / "data")
    assert stage("vocab", data) == 0 == stage("vocab", data)
    assert files_in(prepared.data).items() < files_in(data).items()


def test_a_finished_runs_output_is_replaceable(trained):
    assert is_replaceable(trained / "train", "train")
    assert not is_replaceable(trained / "train", "average")


def test_a_users_json_is_not_taken_for_damaged_scores(stage, tmp_path):
    (tmp_path / "metrics.json").write_text('{\n  "plans": {\n    "first": "train')
    assert stage("score", tmp_path) == 1


def test_vocab_removes_an_auxiliary_vocabulary_that_is_no_longer_asked_for(stage, tmp_path):
    assert stage("vocab", tmp_path) == 0
    (tmp_path / "source/notes.txt").touch()
    assert stage("vocab", tmp_path, "--recipe=rnnt") == 0
    assert files_in(tmp_path / "source").keys() == {"notes.txt"}


def test_decode_lists_and_clears_only_its_own_files(stage, prepared, tmp_path):
    out = tmp_path / "out"
    assert stage("decode", out) == 0
    assert decode_outputs(out) == sorted(out / name for name in files_in(out))
    assert (out / "decoded/test-wide.hyp") in decode_outputs(out)
    mine = {out / name for name in ("mine.hyp", "decoded/test-mine.hyp", "decoded/test/mine.wav")}
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        shutil.copy(out / "test.hyp", file)

    def others():
        return {out / name for name in files_in(out)} - set(decode_outputs(out))

    denoiser = saved(speaking_bundle("denoiser", "model.width=4"), tmp_path / "denoiser")
    options = f"--model={denoiser}", f"--data={prepared.data}", f"--out={out}", "--splits=test"
    assert stapes("decode", *options) == 0
    assert others() == mine and not (out / "decoded/test-wide.hyp").exists()
    with_audio = files_in(out)
    assert any(file.suffix == ".wav" for file in decode_outputs(out))
    assert stapes("decode", *options) == 0 and files_in(out) == with_audio
    assert stage("decode", out) == 0
    assert others() == mine and not any(file.suffix == ".wav" for file in decode_outputs(out))


def test_bundling_and_listing_outputs_import_no_torch(trained, tmp_path):
    program = (
        "import sys, stapes.stages.outputs; from stapes.cli import main;"
        "assert main(sys.argv[1:]) == 0 and 'torch' not in sys.modules"
    )
    run(sys.executable, "-c", program, "bundle", f"--model={trained}/model", f"--out={tmp_path}")
    assert files_in(tmp_path) == files_in(trained / "model")
