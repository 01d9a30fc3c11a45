import pytest
import torch
from torch import nn
from toy_tasks import Normalised, Regression, trainer_for, weights_of

from stapes.errors import StapesError
from stapes.training.config import WarmStartSettings
from stapes.training.warm_start import warm_start


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    trainer_for(task := Regression(), folder := tmp_path_factory.mktemp("source")).run()
    return task, folder


def start(model, file, **options):
    statuses = warm_start(model, file, WarmStartSettings(path=str(file), **options))
    return {name for name, status in statuses.items() if status == "loaded"}, statuses


@pytest.mark.parametrize("file", ["checkpoint.safetensors", "epoch-3.safetensors"])
def test_everything_is_loaded_from_a_checkpoint_or_an_epoch(source, file):
    start((task := Regression()).model, source[1] / file)
    assert weights_of(task).equal(weights_of(source[0]))


@pytest.mark.parametrize(
    "options", [{"only": ["0"]}, {"skip": ["3"]}, {"only": ["*"], "skip": ["3.*"]}]
)
def test_only_the_named_modules_are_loaded(source, options):
    loaded, statuses = start(
        model := Regression().model, source[1] / "epoch-3.safetensors", **options
    )
    assert loaded == {"0.weight", "0.bias"} and statuses["3.bias"] == "not asked for"
    assert model[0].weight.equal(source[0].model[0].weight)
    assert model[3].weight.equal(Regression().model[3].weight)


def test_a_misfit_stops_unless_whatever_fits_is_asked_for(source):
    model, file = Regression().model, source[1] / "epoch-3.safetensors"
    model[3] = nn.Linear(8, 2, bias=False)
    model.append(nn.PReLU())
    with pytest.raises(StapesError, match=r"3\.weight, 4\.weight: the first is of shape \(1, 8\)"):
        start(model, file)
    loaded, statuses = start(model, file, whatever_fits=True)
    assert loaded == {"0.weight", "0.bias"} and model[0].bias.equal(source[0].model[0].bias)
    assert (statuses["4.weight"], statuses["3.bias"]) == ("not in the source", "not in this model")


def test_frozen_modules_keep_their_weights_and_statistics(tmp_path):
    trainer_for(task := Normalised(), tmp_path, freeze=["0", "1"], ema=0.9).run()
    after, before = task.model.state_dict(), Normalised().model.state_dict()
    assert {name for name in after if not torch.equal(after[name], before[name])} == {
        "4.weight",
        "4.bias",
    }
    with pytest.raises(StapesError, match="leaves nothing to train"):
        trainer_for(Regression(), tmp_path, freeze=["*"])
