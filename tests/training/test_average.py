import os
import shutil

import torch
from safetensors.torch import save
from torch import nn

from helpers import stapes
from stapes.io.files import read_json
from stapes.io.tensor_files import load_weights, save_weights
from stapes.training.average import average_into, average_weights
from stapes.training.run_folder import Training


def test_counters_stay_integers_and_tied_weights_stay_equal(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    for value, counter in ((1, 3), (3, 4)):
        nn.init.constant_(model[0].weight, value)
        model[2].num_batches_tracked.fill_(counter)
        save_weights(tmp_path / str(value), model.state_dict())
    mean = average_weights(load_weights(tmp_path / name) for name in "13")
    assert mean["0.weight"].eq(2).all() and mean["1.weight"].eq(2).all()
    assert (mean["2.num_batches_tracked"].dtype, mean["2.num_batches_tracked"]) == (torch.int64, 4)


def test_weights_are_written_as_the_safetensors_library_writes_them(tmp_path):
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64"]
    dtypes += ["float16", "bfloat16", "float32", "float64"]
    weights = {name: (9 * torch.rand(3, 5)).to(getattr(torch, name)).T for name in dtypes}
    weights |= {"scalar": torch.tensor(2.0), "empty": torch.zeros(0, 2), "één": torch.ones(6)[::6]}
    save_weights(tmp_path / "weights", weights, {"note": 'a "b"'})
    dense = {name: tensor.clone().contiguous() for name, tensor in weights.items()}
    assert (tmp_path / "weights").read_bytes() == save(dense, {"note": 'a "b"'})


def test_interpolation_leaves_new_and_untrained_weights_alone():
    weights = {name: torch.tensor([8.0]) for name in ("frozen", "trained", "head")}
    checkpoints = [dict.fromkeys(("trained", "head"), torch.tensor([x])) for x in (2.0, 6.0)]
    average_into(weights, checkpoints, interpolate=0.25, new_weights={"head"})
    assert {name: x.item() for name, x in weights.items()} == {"frozen": 8, "trained": 5, "head": 4}


def test_adapters_are_merged_before_they_are_averaged():
    weights = {"layer.weight": torch.tensor([[1.0]])}
    factors = [torch.tensor([[x]]) for x in (3.0, -3.0)]  # their mean is 0, their product always 9
    scale = {"layer.lora_scale": torch.tensor(2.0)}
    average_into(weights, [{"layer.lora_A": x, "layer.lora_B": x} | scale for x in factors])
    assert {name: x.item() for name, x in weights.items()} == {"layer.weight": 19}


def test_a_model_from_scratch_has_nothing_to_interpolate_with(trained, tmp_path, capsys):
    options = ("--train", trained / "train", "--out", tmp_path, "--set", "average.interpolate=0.5")
    assert stapes("average", *options) == 1
    assert "did not start from a published model" in capsys.readouterr().err


def test_epochs_are_chosen_by_the_record_not_by_file_times(trained, tmp_path):
    copy = shutil.copytree(trained / "train", tmp_path / "copy", copy_function=shutil.copyfile)
    for age, path in enumerate(sorted(copy.glob("epoch-*"))):
        os.utime(path, (1e9 - age, 1e9 - age))
    history = Training.load(copy).history
    by_loss = sorted(history, key=lambda epoch: epoch.dev["loss"])
    for choose, epochs in (("best", by_loss[:3]), ("last", history[-3:])):
        results = set()
        for folder in (trained / "train", copy, copy):
            settings = f"average.choose={choose} average.count=3"
            assert (
                stapes("average", "--train", folder, "--out", tmp_path / "m", "--set", settings)
                == 0
            )
            results.add((tmp_path / "m/model.safetensors").read_bytes())
        assert len(results) == 1
        chosen = read_json(tmp_path / "m/bundle.json")["provenance"]["epochs"]
        assert chosen == sorted(epoch.epoch for epoch in epochs)
        biases = [load_weights(copy / epoch.weights_file)["output.bias"] for epoch in epochs]
        averaged = load_weights(tmp_path / "m/model.safetensors")["output.bias"]
        torch.testing.assert_close(averaged, sum(biases) / 3)


def test_epochs_that_were_not_kept_are_reported(trained, tmp_path, capsys):
    options = ("--train", trained / "train", "--out", tmp_path, "--set", "average.count=50")
    assert stapes("average", *options) == 1
    assert "was not kept. Lower average.count" in capsys.readouterr().err
