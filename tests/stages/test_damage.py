"""A full disk, or a damaged file of ours, ends a command with the file's name and the remedy."""

import re
import resource
import shutil
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from toy_tasks import Regression, trainer_for

from helpers import stapes
from stapes.audio.store import FeatureStore
from stapes.errors import StapesError
from stapes.io.files import replacing_folder
from stapes.io.tensor_files import save_weights


@contextmanager
def room_for(size):
    """No file can grow past that many bytes. Python then gets an error, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # it would be left cut short
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def score(tmp_path):
    (file := tmp_path / "said.txt").write_text("one open the door\n")
    return "score", "--ref", file, "--hyp", file


def test_a_full_disk_names_the_file_and_not_its_scratch(tmp_path):
    with (
        pytest.raises(OSError) as caught,
        room_for(100),
        replacing_folder(tmp_path / "model", []) as scratch,
    ):
        save_weights(scratch / "model.safetensors", {"weight": torch.ones(100)})
    told = str(StapesError.of(caught.value))
    assert told.startswith(f"{tmp_path}/model/model.safetensors: ") and "free space" in told
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["log.jsonl", "mllog.txt", "tensorboard/events"])
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_names_the_log_that_met_it(name, tmp_path, capsys):
    trainer, limit = trainer_for(task := Regression(), tmp_path, log={"mllog": True}), 1 << 20

    def fill(batch):
        with next(tmp_path.glob(f"{name}*")).open("ab") as stream:
            stream.truncate(limit)
        return Regression.validate(task, batch)

    task.validate = fill
    with pytest.raises(OSError) as caught, room_for(limit):
        trainer.run()
    assert str(StapesError.of(caught.value)).startswith(f"{tmp_path}/{name}")


def test_a_full_disk_under_the_log_ends_the_command(prepared, tmp_path, capsys):
    (log := tmp_path / "cmvn.log").write_bytes(bytes(limit := 1 << 20))
    with room_for(limit):
        status = stapes(
            "cmvn", "--features", prepared.features, "--out", tmp_path / "c", "--log", log
        )
    told = capsys.readouterr().err
    assert status == 1 and f"stapes: error: {log}: " in told and "Traceback" not in told


def test_a_full_disk_under_standard_output_is_an_error(score, tmp_path, monkeypatch, capsys):
    with (tmp_path / "printed").open("w") as stream, monkeypatch.context() as patch, room_for(0):
        patch.setattr(sys, "stdout", stream)
        assert stapes(*score) == 1
    assert "stapes: error: standard output: " in capsys.readouterr().err


DAMAGE = {
    "cut": lambda whole: whole[: len(whole) // 2],
    "cut in its head": lambda whole: whole[:30],
    "zeroed": lambda whole: whole[: len(whole) // 2].ljust(len(whole), b"\0"),
    "empty": lambda whole: b"",
    "an empty object": lambda whole: b"{}",
}


@pytest.mark.parametrize("damage", [*DAMAGE, "missing"])
@pytest.mark.parametrize("name", ["features.json", "train.index.npy", "archive", "train.utt2spk"])
def test_damaged_features_are_refused_by_name(name, damage, prepared, tmp_path, capsys):
    shutil.copytree(prepared.features, folder := tmp_path / "features")
    file = FeatureStore(folder).table("train").archives[0] if name == "archive" else folder / name
    if damage == "missing":
        file.unlink()
    else:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    by_speaker = "--set=cmvn.scope=speaker cmvn.utterance_mean=false"
    assert stapes("cmvn", "--features", folder, "--out", tmp_path / "cmvn.json", by_speaker) == 1
    assert re.search(f"{file.name}.*`stapes features`", capsys.readouterr().err)


def test_a_cut_archive_is_refused_before_any_of_it_is_read(prepared, tmp_path):
    shutil.copytree(prepared.features, folder := tmp_path / "features")
    file = FeatureStore(folder).table("train").archives[-1]
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(StapesError, match=file.name):
        FeatureStore(folder).table("train")
