"""A model that learnt from a corpus's own features, which ours need not match."""

import kaldiio
import numpy as np
import pytest
import soundfile
import torch

import stapes as package
from helpers import TINY_RECIPE, spoken_rows, stapes
from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params


def write_features(folder, rows):
    """As Kaldi computes them, from 16-bit integers, and with no audio beside them."""
    folder.mkdir()
    front_end = build_front_end(FeatureSettings(bins=24, scale=32768))
    matrices = {key: front_end([torch.from_numpy(audio)])[0][0].numpy() for key, *_, audio in rows}
    kaldiio.save_ark(str(folder / "feats.ark"), matrices, str(folder / "feats.scp"))
    (folder / "text").write_text("".join(f"{key} {text}\n" for key, _, text, _ in rows))
    return folder


def test_it_takes_no_audio_and_is_not_exported_until_the_features_are_said_to_agree(
    tmp_path, capsys, worker_in_process
):
    rows = spoken_rows(12)
    corpus = write_features(tmp_path / "corpus", rows)
    soundfile.write(talk := tmp_path / "talk.wav", np.asarray(rows[0][3]), 16000)
    (recipe := tmp_path / "tiny.yaml").write_text(TINY_RECIPE)
    overrides = parse_overrides(["features.speeds=[1] train.max_epochs=1 average.count=1"], "")
    experiment = Experiment(
        Params(corpus=str(corpus), out=tmp_path / "exp", overrides=overrides), str(recipe)
    )
    experiment.write_settings()
    for stage in experiment.stages:
        assert stapes(*experiment.arguments(stage)) == 0
    model, exported = experiment.results / "model", experiment.results / "export"
    assert "Nothing was exported: this model learnt from its corpus's" in capsys.readouterr().err
    assert read_json(exported / "export.json")["formats"] == {}
    with pytest.raises(StapesError, match="holds no export"):
        package.load(exported)

    export = ("export", "--model", model, "--data", experiment.outputs("prepare")[0])
    export += ("--out", tmp_path / "out")
    for command in (
        ("transcribe", "--model", model, talk),
        export,
        (*export, "--recipe", recipe, "--set", "export.formats=[onnx]"),
    ):
        assert stapes(*command) == 1
        assert "decode.features_agree=true" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

    agree = ("--set", "decode.features_agree=true")
    assert stapes("transcribe", "--model", model, talk, *agree) == 0
    from_bundle = capsys.readouterr().out
    assert stapes(*export, *agree) == 0
    assert stapes("transcribe", "--model", tmp_path / "out/model.pt", talk) == 0
    assert capsys.readouterr().out == from_bundle
