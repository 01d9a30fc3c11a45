import re
from pathlib import Path

import pytest
import torch
from projects import STAGES, Project

from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.freshness import check_files
from stapes.pipeline.params import Params

QUICK = "vocab: {type: word}\ntrain: {max_epochs: 1, precision: fp32, rehearse: false%s}\n"


def experiment(recipe, settings, name=None):
    params = Params(name=name, overrides=parse_overrides([settings], "test"))
    made = Experiment(params, recipe)
    for job in made.jobs.values():
        check_files(job, made.recipe)
    return made


def test_a_named_recipe_shares_the_corpus_and_the_tokens_and_nothing_else():
    settings = "decode.lm=lm_lstm vocab.type=char prepare.seed=3 train.max_epochs=1"
    ours = experiment("las", settings, name="fused")
    [other] = ours.others_for("decode")
    assert ours.recipe.decode.lm == str(Path("exp/embedded/lm_lstm/model"))
    assert other.folder("vocab") == ours.folder("vocab") and other.recipe.train.max_epochs > 1
    assert "features" not in other.stages and not ours.others_for("train")


def test_it_also_gets_the_recipes_own_data_settings_and_the_features(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: las_deep_fusion\nprepare: {text: {case: upper}}")
    ours = experiment(str(tmp_path / "mine.yaml"), "features.sample_rate=8000")
    lm, las = ours.others_for("train")
    assert lm.folder("vocab") == ours.folder("vocab") and las.folder("cmvn") == ours.folder("cmvn")


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("las", "decode.lm=jasper", "decode.lm: jasper is of the family ctc"),
        ("las", "loss.teacher=conformer", "conformer has other features"),
        ("las", "loss.teacher=las", "would need itself"),
        ("las", "model.fused_lm=lm_librispeech", "has the vocabulary bpe of size 10000, and this"),
        ("las", "model.fused_lm=nowhere/model", "there is no recipe, folder or file"),
        ("las", f"decode.lm={__file__}", "Name an ARPA file or a bundle"),
        ("las", f"prepare.more_text=[{__file__}]", "is for a language model"),
        ("translate", "decode.lm=lm_lstm", "not their translations"),
        ("lm_lstm", "features.bins=40", "features.bins does nothing for this model"),
        ("translate", "vocab.source.type=none", "needs its tokens"),
        ("translate_speech", "loss.reconstruction_weight=1", "cannot be reconstructed"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(recipe, settings, message):
    with pytest.raises(StapesError, match=message):
        experiment(recipe, settings)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("preloaded")
def test_both_engines_build_the_named_models_first_and_follow_their_edits(tmp_path):
    project = Project.create(tmp_path)
    for name, text in {
        "words": "extends: lm_lstm\n" + QUICK % "",
        "plain": "extends: las\n" + QUICK % "",
        "tiny": "extends: las_deep_fusion\nmodel: {fused_lm: words}\n"
        "decode: {lm: words, beam: 2, also: off}\n" + QUICK % ", warm_start: {path: plain}",
    }.items():
        (project.folder / f"recipes/{name}.yaml").write_text(text)
    assert project.dvc("repro") == STAGES
    words, plain, fused = (
        Bundle.load(project.root / n / "model").model for n in ("words", "plain", "tiny")
    )
    for name, weight in plain.state_dict().items():
        if "readout" not in name:
            assert fused.state_dict()[name].equal(weight) != name.startswith("decoder.output"), name
    assert all(map(torch.equal, fused.decoder.fusion.lm.parameters(), words.parameters()))
    project.snakemake()
    assert not project.has_trained

    project.edit("recipes/words.yaml", "max_epochs: 1", "max_epochs: 2")
    project.snakemake("--until", "export")
    trained = re.findall(r"output: .*/(\w+)/train/training.json", project.output)
    assert trained == ["words", "tiny"]

    project.edit("params.yaml", "recipe: tiny", "recipe: words")
    project.dvc("repro")
    assert "epoch 1" not in project.output and "perplexity" in project.output
    assert read_json(project.folder / "dvc_outs/metrics.json")["test"]["perplexity"] > 1

    project.edit("recipes/words.yaml", "max_epochs: 2", "max_epochs: 3")
    project.snakemake("--dry-run")
    assert "words/metrics.json" in project.output  # or it would describe the model before
