"""A pretrained encoder under our heads, through all the stages."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from tiny_published import LICENCE, write_published

from helpers import spoken_rows, stapes, write_kaldi
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params

QUICK = "train.max_epochs=2 train.precision=fp32 batch.fewest=0 decode.beam=2 average.count=1"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_kaldi(tmp_path_factory.mktemp("spoken") / "corpus", spoken_rows(12))


def run_all_stages(recipe, corpus, out, settings):
    overrides = parse_overrides([QUICK, settings], "test")
    experiment = Experiment(Params(corpus=str(corpus), out=out, overrides=overrides), recipe)
    experiment.write_settings()
    for stage in experiment.stages:
        assert stapes(*experiment.arguments(stage)) == 0, stage
    return experiment


@pytest.mark.parametrize(
    ("family", "settings"),
    [("ctc", "vocab.type=char"), ("ctc", "model.tokenizer=published"), ("transducer", "")],
)
def test_the_bundle_needs_no_source_and_names_its_licence(
    family, settings, corpus, tmp_path, worker_in_process
):
    source = write_published(tmp_path / "source")
    published = load_file(source / "model.safetensors")
    (recipe := tmp_path / "mine.yaml").write_text(
        f"family: {family}\nmodel: {{encoder: {{type: pretrained, pretrained: {source}}}}}"
    )
    experiment = run_all_stages(str(recipe), corpus, tmp_path / "exp", settings)
    shutil.rmtree(source)

    bundle = Bundle.load(experiment.results / "model")
    assert bundle.provenance["base"]["licence"] == bundle.blueprint.base.licence == LICENCE
    assert isinstance(bundle.recogniser()(torch.zeros(8000)), str)
    assert "wer" in read_json(experiment.results / "metrics.json")["test"]
    encoder, name = bundle.model.encoder, "wav2vec2.feature_extractor.conv_layers.0.conv.weight"
    assert encoder.conv_layers[0].conv.weight.equal(published[name])
    assert ("vocab" in experiment.stages) != ("published" in settings)
