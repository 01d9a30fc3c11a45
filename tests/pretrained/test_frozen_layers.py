"""Storing the outputs of an encoder's frozen layers."""

import pytest
import torch
from projects import zero_second_half
from safetensors.torch import load_file
from tiny_published import write_published

from helpers import run, stapes
from stapes.batching.stored_outputs import StoredOutputs, write_outputs
from stapes.errors import StapesError
from stapes.pretrained.encoder import PretrainedEncoder
from stapes.recipe import load_recipe
from stapes.training.run_folder import Training

STORED = "model.encoder.store_frozen=true"


@pytest.fixture
def command(prepared, tmp_path):
    encoder = {"type": "pretrained", "pretrained": str(write_published(tmp_path / "published"))}
    (recipe := tmp_path / "mine.yaml").write_text(
        f"family: ctc\nmodel: {{encoder: {encoder | {'trained_layers': 1}}}}\n"
        "batch: {seconds: 12}\ntrain: {max_epochs: 2, precision: fp32, rehearse: false}"
    )
    inputs = f"--data={prepared.data}", f"--vocab={prepared.vocab}"
    return ["train", *inputs, f"--recipe={recipe}", f"--runs={tmp_path}/runs"]


def test_they_run_once_and_training_is_as_it_was(
    command, tmp_path, capsys, monkeypatch, worker_in_process
):
    encoded, frozen_part = [], PretrainedEncoder.frozen_part

    def counting(self, waveforms, lengths):
        encoded.extend(lengths)
        return frozen_part(self, waveforms, lengths)

    def train(name, settings="", status=0):
        encoded.clear()
        assert stapes(*command, f"--out={tmp_path / name}", f"--set={settings}") == status
        return capsys.readouterr().err

    monkeypatch.setattr(PretrainedEncoder, "frozen_part", counting)
    train("live")
    in_two_epochs = len(encoded)
    train("stored", STORED)
    assert len(encoded) == in_two_epochs / 2
    live, stored = (Training.load(tmp_path / name).history[-1] for name in ("live", "stored"))
    assert stored.train["ctc"] == pytest.approx(live.train["ctc"], rel=1e-3)
    assert stored.dev["loss"] == pytest.approx(live.dev["loss"], rel=1e-3)

    again = f"{STORED} train.attempt=2"
    train("again", f"{again} train.job.epochs=1", status=75)
    assert not encoded  # another run shares them
    zero_second_half(next(tmp_path.glob("runs/.frozen/*/*")))
    assert "computing 1 batches" in train("again", again)
    weights = [load_file(tmp_path / name / "epoch-2.safetensors") for name in ("stored", "again")]
    assert all(weights[1][name].equal(tensor) for name, tensor in weights[0].items())

    assert "reusing 0" in train("fewer", f"{STORED} model.encoder.trained_layers=0")


@pytest.mark.slow
@pytest.mark.usefixtures("preloaded")
def test_two_processes_share_the_work(command, tmp_path):
    settings = f"--set={STORED} train.processes=2"
    printed = run("stapes", *command, f"--out={tmp_path}/out", settings).stdout
    assert "2 × CPU" in printed and len([*tmp_path.glob("runs/.frozen/*/*")]) == 2


def test_values_beyond_half_precision_are_kept(tmp_path):
    outputs = [torch.tensor([[1e6, 1.0]]), torch.tensor([[0.5, 2.0]])]
    write_outputs(file := tmp_path / "outputs", outputs)
    stored = StoredOutputs(None, {0: (file, 0), 1: (file, 1)})
    assert all(stored.read(index, 0, 0).equal(output) for index, output in enumerate(outputs))


@pytest.mark.parametrize("setting", ["augment.speed=0.1", "train.warm_start.path=somewhere"])
def test_what_could_not_act_on_stored_outputs_is_refused(command, tmp_path, setting):
    with pytest.raises(StapesError, match="could not act on them"):
        load_recipe(tmp_path / "mine.yaml", f"{STORED} {setting}").check_across_stages()
