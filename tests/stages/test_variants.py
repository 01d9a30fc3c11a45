"""Other sources and front ends, each through every stage."""

import kaldiio
import pytest

from helpers import TINY_RECIPE, stapes
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.training.run_folder import Training


@pytest.fixture
def pipeline(tmp_path, worker_in_process):
    (tmp_path / "tiny.yaml").write_text(TINY_RECIPE)

    def pipeline(corpus, settings):
        overrides = parse_overrides([f"train.max_epochs=4 decode.tune=[lm] {settings}"], "test")
        params = Params(corpus=str(corpus), out=tmp_path / "exp", overrides=overrides)
        experiment = Experiment(params, str(tmp_path / "tiny.yaml"))
        experiment.write_settings()
        for stage in experiment.stages:
            assert stapes(*experiment.arguments(stage)) == 0
        first, *_, last = Training.load(experiment.results / "train").history
        assert last.train["ctc"] < first.train["ctc"]
        return experiment

    return pipeline


def test_tar_shards_train_in_place_on_stacked_nvidia_features(prepared, tmp_path, pipeline):
    assert (
        stapes(
            "write", "--data", prepared.data, "--format=wenet-shards", "--out", tmp_path / "shards"
        )
        == 0
    )
    experiment = pipeline(
        tmp_path / "shards",
        "features.type=nvidia features.max_stored=3 cmvn.scope=utterance cmvn.utterance_mean=false "
        "model.splice.after=1 model.splice.every=2 model.encoder.subsampling=4",
    )
    assert not list(tmp_path.rglob("*.wav"))
    assert len(kaldiio.load_scp(str(experiment.outputs("features")[0] / "train.scp"))) == 3 * 3


def test_mfcc_normalised_by_speaker(prepared, pipeline):
    experiment = pipeline(
        prepared.corpus,
        "features.type=mfcc cmvn.scope=speaker cmvn.utterance_mean=false "
        "augment.warp=0 augment.hiss=0",
    )
    assert len(read_json(experiment.results / "model/cmvn.json")["mean_stat"]) == 13


def test_a_corpus_of_features_alone(prepared, tmp_path, pipeline):
    for split in ("train", "dev", "test"):
        (folder := tmp_path / "kaldi" / split).mkdir(parents=True)
        texts = {u.id: u.text for u in read_split(prepared.data, split)}
        stored = kaldiio.load_scp(str(prepared.features / f"{split}.scp"))
        matrices = {key: stored[key] for key in texts}
        kaldiio.save_ark(
            str(folder / "f.ark"), matrices, str(folder / "feats.scp"), compression_method=2
        )
        (folder / "text").write_text("".join(f"{key} {text}\n" for key, text in texts.items()))
    experiment = pipeline(tmp_path / "kaldi", "features.speeds=[1]")
    assert read_json(experiment.results / "metrics.json")["test"]["utterances"] == len(texts)
