"""Runs of the real transducer, with the worker in this process."""

import os
import signal

import pytest
import torch
from toy_tasks import logged

from helpers import TINY_RECIPE, stapes
from stapes.io.files import read_json
from stapes.io.tensor_files import load_weights
from stapes.text.vocabulary import Vocabulary
from stapes.training.learner import Learner
from stapes.training.run_folder import Training


@pytest.fixture
def train(prepared, tmp_path, worker_in_process):
    def train(settings, *options, name="a"):
        return stapes(
            *prepared.train[1:], f"--out={tmp_path}/{name}/out", "--set", settings, *options
        )

    return train


def last_weights(folder):
    return load_weights(folder / "out" / Training.load(folder / "out").history[-1].weights_file)


def same(first, second):
    return {name for name in first if first[name].equal(second[name])}


@pytest.mark.timeout(120)
def test_twenty_steps_equal_seven_and_thirteen_and_then_two_more_epochs(
    train, tmp_path, monkeypatch
):
    order, signal_after = [], set()
    take_step = Learner.take_step

    def watched(learner):
        results = take_step(learner)
        order.append(results[0].ids)
        if learner.step in signal_after:
            os.kill(os.getpid(), signal.SIGUSR1)
        return results

    monkeypatch.setattr(Learner, "take_step", watched)
    settings = "train.max_epochs=5 batch.seconds=100 batch.utterances=4"
    assert train(f"{settings} train.extra.epochs=2", name="whole") == 0
    expected, order[:] = list(order), []
    assert [e.step for e in Training.load(tmp_path / "whole/out").history][4:] == [20, 24, 28]

    signal_after.add(7)
    assert (train(f"{settings} train.workers=2"), len(order)) == (75, 7)
    assert (train(f"{settings} train.workers=1"), len(order)) == (0, 20)
    [first] = tmp_path.glob("a/runs/*/")
    files = {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}
    assert train(f"{settings} train.workers=1 train.extra.epochs=2") == 0
    assert order == expected
    weights = last_weights(tmp_path / "a")
    assert same(weights, last_weights(tmp_path / "whole")) == weights.keys()
    assert [entry["epoch"] for entry in logged(tmp_path / "a/out", "dev")] == list(range(1, 8))
    assert files == {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}


def test_a_bundles_encoder_starts_a_model_and_stays_frozen(train, trained, tmp_path):
    start = f"train.warm_start.path={trained}/model train.warm_start.only=[encoder]"
    assert train(f"{start} train.freeze=[encoder]") == 0
    weights = last_weights(tmp_path / "a")
    encoder = {name for name in weights if name.startswith("encoder.")}
    assert same(weights, load_weights(trained / "model/model.safetensors")) == encoder
    fates = read_json(tmp_path / "a/out/inputs/warm_start.json")
    assert {name for name, fate in fates.items() if fate == "loaded"} == encoder


def test_rows_for_other_tokens_are_not_loaded(train, trained, prepared, tmp_path, capsys):
    tokens = Vocabulary.load(prepared.vocab).tokens
    Vocabulary("word", tokens[:2] + tokens[:1:-1]).save(tmp_path / "reversed")
    start, vocab = f"train.warm_start.path={trained}/train", f"--vocab={tmp_path}/reversed"
    assert train(start, vocab) == 1
    assert "made for another vocabulary" in capsys.readouterr().err
    assert train(f"{start} train.warm_start.whatever_fits=true", vocab) == 0
    fates = read_json(tmp_path / "a/out/inputs/warm_start.json")
    left = {name.split(".")[0] for name, fate in fates.items() if fate != "loaded"}
    assert left == {"predictor", "output", "ctc"}


def test_a_model_that_cannot_be_exported_fails_before_the_first_step(
    train, tmp_path, monkeypatch, capsys
):
    assert train("train.rehearse=true train.log.mllog=true") == 0
    assert (
        '"data_speed_perturbaton_max", "value": 1.1' in (tmp_path / "a/out/mllog.txt").read_text()
    )

    class Unscriptable(torch.nn.Module):
        def forward(self, features, lengths):
            return [[*map(int, row)] for row in (lambda: features)()]

    monkeypatch.setattr(
        "stapes.families.transducer.builder.TransducerBuilder.search", lambda *_: Unscriptable()
    )
    assert train("train.rehearse=true", name="b") == 1
    assert "could not be exported" in capsys.readouterr().err
    assert not list(tmp_path.glob("b/runs/*/log.jsonl"))


def test_float16_learns_and_the_log_has_throughput_and_padding(train, tmp_path):
    assert train("train.precision=fp16 train.max_epochs=6") == 0
    first, *_, last = Training.load(tmp_path / "a/out").history
    assert last.dev["loss"] < first.dev["loss"]
    entry = logged(tmp_path / "a/out", "train")[-1]
    assert entry["audio_per_second"] > 0 and 0 < entry["padding_share"] < 0.5


def test_training_keeps_what_averaging_needs(train, tmp_path):
    (tmp_path / "r.yaml").write_text(TINY_RECIPE + "average: {choose: last, count: 3}\n")
    recipe = f"--recipe={tmp_path}/r.yaml"
    assert train("train.max_epochs=5 train.keep.last=1 train.keep.best=1", recipe) == 0
    assert stapes("average", f"--train={tmp_path}/a/out", f"--out={tmp_path}/model", recipe) == 0
    assert read_json(tmp_path / "model/bundle.json")["provenance"]["epochs"] == [3, 4, 5]


def test_a_job_pauses_after_its_minutes(train, capsys):
    assert train("train.job.minutes=1e-9") == 75
    assert "stapes: paused: the job's time is up" in capsys.readouterr().err


def test_a_run_that_ended_early_is_not_continued(train, capsys):
    assert train("train.stop.target=1e9") == 0
    assert train("train.stop.target=1e9 train.extra.epochs=1") == 1
    assert "ended early" in capsys.readouterr().err
