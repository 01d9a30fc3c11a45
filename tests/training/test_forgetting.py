"""From a published model's run to its bundle: rebuilding, interpolation, and the contest."""

import pytest
import torch
from tiny_published import write_published

from helpers import spoken_rows, stapes, write_kaldi
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.io.files import read_json
from stapes.io.tensor_files import load_weights
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.training.run_folder import Training

RECIPE = """
family: ctc
model: {tokenizer: published, encoder: {type: pretrained, pretrained: %s, trained_layers: 1}}
batch: {fewest: 0, utterances: 4}
train: {max_epochs: 1, precision: fp32, rehearse: false, validation: {every: 1steps}}
average: {choose: last, count: 2}
decode: {beam: 1}
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    (folder / "mine.yaml").write_text(RECIPE % write_published(folder / "source"))
    write_kaldi(folder / "corpus", spoken_rows(12))
    return folder


@pytest.fixture
def start(inputs):
    return Bundle.load(inputs / "source").model.state_dict()


@pytest.fixture
def run_until(inputs, tmp_path, worker_in_process):
    def run_until(last, settings):
        overrides = parse_overrides([settings], "test")
        params = Params(corpus=str(inputs / "corpus"), out=tmp_path, overrides=overrides)
        experiment = Experiment(params, str(inputs / "mine.yaml"))
        experiment.write_settings()
        stages = list(experiment.stages)
        for stage in stages[: stages.index(last) + 1]:
            assert stapes(*experiment.arguments(stage)) == 0, stage
        return experiment.results

    return run_until


def averaged(results, settings):
    """The weights and the provenance of the bundle that `average` makes of the run."""
    out, settings = results.parent / "averaged", f"average.choose=last average.count=2 {settings}"
    assert stapes("average", "--train", results / "train", "--out", out, "--set", settings) == 0
    return Bundle.load(out).model.state_dict(), read_json(out / "bundle.json")["provenance"]


def test_the_bundle_is_the_published_model_with_the_average_of_what_trained(run_until, start):
    results = run_until("train", "train.layer_decay=0.5")
    first, *_, inside, last = Training.load(results / "train").history
    stored = [load_weights(results / "train" / point.weights_file) for point in (inside, last)]
    assert first.step == 0 and inside.epoch_left and stored[0].keys() < start.keys()
    for share in (0, 0.25):
        weights, provenance = averaged(results, f"average.interpolate={share}")
        for name, published in start.items():
            mean = sum(each.get(name, published) for each in stored) / 2
            torch.testing.assert_close(weights[name], share * published + (1 - share) * mean)
    assert provenance["epochs"] == [inside.epochs_done, 1]
    assert provenance["starting_model"]["was_beaten"]


def test_if_training_does_harm_the_bundle_is_the_published_model(
    run_until, start, monkeypatch, capsys
):
    step = "stapes.training.optim.schedule.Schedule.rate"
    monkeypatch.setattr(step, lambda *_: -1e-3)  # it climbs the loss
    results = run_until("report", "train.optimizer.name=sgd")
    bundle = Bundle.load(results / "model")
    assert all(tensor.equal(start[name]) for name, tensor in bundle.model.state_dict().items())
    assert bundle.provenance["epochs"] == []
    summary = bundle.provenance["starting_model"]["summary"]
    assert "did not help" in summary and "the bundle is the starting model" in summary
    assert summary in capsys.readouterr().err and summary in (results / "report.html").read_text()

    weights, provenance = averaged(results, "average.start_competes=false")
    assert not all(tensor.equal(start[name]) for name, tensor in weights.items())
    assert not provenance["starting_model"]["is_the_bundle"]


def test_lora_is_merged_into_a_bundle_that_has_the_published_models_tensors(run_until, start):
    lora = "train.lora.rank=2 train.lora.modules=[encoder.layers.*.q_proj]"
    results = run_until("train", f"{lora} model.encoder.gradient_checkpointing=true")
    stored = load_weights(results / "train" / "epoch-1.safetensors")
    assert {name.rpartition(".")[2] for name in stored} == {"lora_A", "lora_B", "lora_scale"}
    weights, _ = averaged(results, "average.start_competes=false")
    [changed] = [name for name in start if not weights[name].equal(start[name])]
    assert changed.endswith("q_proj.weight") and weights.keys() == start.keys()
