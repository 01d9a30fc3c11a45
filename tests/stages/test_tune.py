"""The `tune` stage, and how its choices reach the later ones."""

import json
import shutil

import numpy as np
import pytest
import torch
from random_models import saved, text_bundle

from helpers import files_in, stapes
from stapes.bundle import Bundle
from stapes.bundle.writing import write_bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.inference import tuning
from stapes.inference.tuning import Trial
from stapes.io.bundle_index import verify_bundle
from stapes.io.files import write_json_lines
from stapes.io.tensor_files import load_weights, save_weights
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe
from stapes.recipe.stored import load_stored, recipe_for_bundle
from stapes.search import ngram
from stapes.stages.average import average
from stapes.stages.bundle import bundle
from stapes.stages.decode import decode
from stapes.stages.export import export
from stapes.stages.prepare import prepare
from stapes.stages.tune import tune
from stapes.text.vocabulary import Vocabulary
from stapes.training.run_folder import Training

EVERYTHING = load_recipe("rnnt").decode.tune


@pytest.fixture(scope="module")
def data(prepared, tmp_path_factory):
    """A corpus whose dev set is what `trained` has learnt, and whose text has those sentences."""
    folder = tmp_path_factory.mktemp("learnt")
    rows = [
        {"id": u.id, "audio": str(u.audio), "text": u.text}
        for u in read_split(prepared.data, "train")
    ]
    others = [
        {"id": f"{split}{n}", "audio": str(u.audio), "text": u.text}
        for split in ("dev", "test")
        for n, u in enumerate(read_split(prepared.data, split))
    ]
    write_json_lines(folder / "dev.jsonl", rows)
    write_json_lines(folder / "train.jsonl", others[:-1])
    write_json_lines(folder / "test.jsonl", others[-1:])
    prepare(folder, folder.parent / f"{folder.name}-data", load_recipe("rnnt"))
    return folder.parent / f"{folder.name}-data"


def spoiled(model, folder, spoil):
    loaded = Bundle.load(model)
    with torch.no_grad():
        spoil(loaded.model)
    write_bundle(folder, loaded.blueprint, loaded.model.state_dict(), loaded.provenance)
    return folder


@pytest.fixture(scope="module")
def reticent(trained, tmp_path_factory):
    """A model that favours the blank, and so drops words."""

    def favour_blank(model):
        model.output.bias[0] += 7.5

    return spoiled(trained / "model", tmp_path_factory.mktemp("reticent") / "model", favour_blank)


def dev_wer(model, data, out, recipe=None):
    decode(model, data, out, recipe, splits="dev")
    arguments = f"--ref={data}/dev.jsonl", f"--hyp={out}/dev.hyp", f"--out={out}/metrics.json"
    assert stapes("score", *arguments) == 0
    return json.loads((out / "metrics.json").read_text())["dev"]["wer"]


def test_tuning_mends_a_model_that_drops_words_and_decode_scores_that_search(
    reticent, data, tmp_path
):
    recipe = load_recipe("rnnt")
    changes = tune(reticent, data, tmp_path / "tuned", recipe)
    record = verify_bundle(tmp_path / "tuned").provenance["tuned"]
    assert changes == record["changes"] and record["after"] < record["before"] / 2
    assert dev_wer(reticent, data, tmp_path, recipe) == pytest.approx(record["before"], abs=0.01)
    bundle(tmp_path / "tuned", tmp_path / "model", recipe)
    assert files_in(tmp_path / "model") == files_in(tmp_path / "tuned")
    for given in (recipe, None):
        scored = dev_wer(tmp_path / "model", data, tmp_path, given)
        assert scored == pytest.approx(record["after"], abs=0.01)
    tune(reticent, data, tmp_path / "again", recipe)
    assert files_in(tmp_path / "again") == files_in(tmp_path / "tuned")


def test_a_search_without_errors_is_left_alone(trained, data, tmp_path):
    assert tune(trained / "model", data, tmp_path / "tuned", train=trained / "train") == {}
    assert load_stored(tmp_path / "tuned") == load_stored(trained / "model")


def test_greedy_search_stays_greedy_and_gets_a_blank_penalty(trained, data, tmp_path):
    # The weights differ between processors, and so does the bias at which words begin to drop.
    model, greedy = trained / "model", load_recipe("rnnt", "decode.beam=1 decode.tune=[]")
    while dev_wer(model, data, tmp_path, greedy) < 25:
        model = spoiled(model, tmp_path / "model", lambda network: network.output.bias[0].add_(1))
    arguments = f"--model={model}", f"--data={data}", f"--out={tmp_path}/tuned"
    assert stapes("tune", *arguments, "--set=decode.beam=1") == 0
    search = load_stored(tmp_path / "tuned").decode
    assert (search.beam, search.lm, search.length_bonus) == (1, "", 0) and search.blank_penalty


def test_another_average_wins_where_an_early_checkpoint_spoils_the_recipes(trained, data, tmp_path):
    training = Training.load(shutil.copytree(trained / "train", tmp_path / "train"))
    early = training.folder / training.history[-5].weights_file
    weights = {name: tensor.clone() for name, tensor in load_weights(early).items()}
    weights["output.bias"][0] += 200
    save_weights(early, weights)
    del training.record["checksums"]
    (training.folder / "training.json").write_text(json.dumps(training.record))
    average(training.folder, tmp_path / "average")
    recipe = load_recipe("rnnt", "decode.tune=[average]")
    changes = tune(tmp_path / "average", data, tmp_path / "tuned", recipe, train=training.folder)
    provenance = verify_bundle(tmp_path / "tuned").provenance
    assert changes.keys() == {"average.choose", "average.count"}
    assert 116 not in provenance["epochs"] and provenance["tuned"]["after"] == 0


@pytest.fixture(scope="module")
def with_lm(trained, prepared, data, tmp_path_factory):
    """A model that takes a word for one that no text has, tuned with a text of the right words."""
    folder, vocabulary = tmp_path_factory.mktemp("with_lm"), prepared.vocabulary()
    texts = [u.text for u in read_split(data, "dev")]
    tokens = [token for row in vocabulary.encode_all(texts) for token in row]
    right, wrong = max(tokens, key=tokens.count), vocabulary.unk_id

    def confuse(model):
        for head in (model.output, model.ctc):
            head.weight[wrong], head.bias[wrong] = head.weight[right], head.bias[right] + 0.2
        model.predictor.embedding.weight[wrong] = model.predictor.embedding.weight[right]

    (more := folder / "more.txt").write_text("".join(f"{t} {t}\n" for t in texts))
    source = data.with_name(data.name.removesuffix("-data"))
    prepare(source, folder / "data", load_recipe("rnnt", f"prepare.more_text=[{more}]"))
    model = spoiled(trained / "model", folder / "confused", confuse)
    tune(model, folder / "data", folder / "tuned", load_recipe("rnnt"))
    return folder / "tuned"


def test_a_language_model_of_the_text_is_carried_where_it_helps(with_lm, data, tmp_path):
    record = verify_bundle(with_lm).provenance["tuned"]
    assert record["changes"]["decode.lm"] == "token_ngrams" and record["after"] < record["before"]
    moved = shutil.copytree(with_lm, tmp_path / "moved")
    recipe = load_recipe("rnnt", "decode.also.greedy=beam=1")
    assert dev_wer(moved, data, tmp_path, recipe) == pytest.approx(record["after"], abs=0.01)
    assert (tmp_path / "decoded/dev-greedy.hyp").exists()
    assert not recipe_for_bundle(moved, load_recipe("rnnt", "decode.beam=1")).decode.lm
    assert not recipe_for_bundle(moved, load_recipe("rnnt", "decode.tune=[]")).decode.lm


def test_tuning_again_keeps_what_the_first_time_chose(with_lm, data, tmp_path):
    assert tune(with_lm, data, tmp_path) == {}
    assert recipe_for_bundle(tmp_path, load_recipe("rnnt")).decode == load_stored(tmp_path).decode


def test_a_setting_that_only_another_search_uses_is_no_obstacle(trained, data, tmp_path):
    recipe = load_recipe("rnnt", "decode.max_tokens=50 decode.also.greedy=beam=1")
    assert tune(trained / "model", data, tmp_path, recipe) == {}


def test_no_language_model_learns_a_held_out_sentence(trained, data, tmp_path, monkeypatch):
    copy = shutil.copytree(data.with_name(data.name.removesuffix("-data")), tmp_path / "corpus")
    held_out, learnt = "open the hall door and then lock the kitchen door please", []
    for file in (copy / "train.jsonl", copy / "dev.jsonl"):
        first, *rest = map(json.loads, file.read_text().splitlines())
        write_json_lines(file, [first | {"text": held_out}, *rest])
    prepare(copy, tmp_path / "data", load_recipe("rnnt"))
    monkeypatch.setattr(
        tuning, "write_language_models", lambda texts, *_: learnt.extend(texts) or []
    )
    tune(trained / "model", tmp_path / "data", tmp_path / "tuned")
    assert held_out in [u.text for u in read_split(tmp_path / "data", "train")]
    assert learnt and held_out not in learnt


def test_a_text_without_spaces_is_not_given_away_as_words(tmp_path):
    tokenizer = Vocabulary("char", ["<blank>", "<unk>", *"你好吗"])
    files = tuning.write_language_models(["你好吗", "好吗"], tokenizer, tmp_path)
    assert files and not any("你好吗" in file.read_text("utf-8").replace(" ", "") for file in files)


def test_an_export_carries_that_model_unless_kenlm_holds_it(with_lm, data, tmp_path, monkeypatch):
    recipe = load_recipe("rnnt", "export.check_utterances=2")
    assert export(with_lm, data, tmp_path, recipe)["torchscript"]["decode"]["lm"]
    monkeypatch.setattr(ngram, "LARGE", 10)
    assert not export(with_lm, data, tmp_path, recipe)["torchscript"]["decode"]["lm"]


@pytest.mark.parametrize(
    ("saved_errors", "is_clear"),
    [([1, 0, 0], False), ([1, 1, 0], True), ([3, -2, 1], False), ([9, 0, 0], False)],
)
def test_a_gain_counts_only_beyond_its_standard_error(saved_errors, is_clear):
    before = np.full(3, 10)
    assert Trial(None, before - saved_errors).clearly_beats(Trial(None, before)) == is_clear


@pytest.mark.parametrize(
    ("settings", "untuned"),
    [
        ("decode.beam=8", {"beam"}),
        ("average.count=5 decode.length_bonus=0", {"average", "length_bonus"}),
        ("decode.lm=lm_lstm", {"lm"}),
        ("decode.nbest=2", set()),
    ],
)
def test_a_value_that_is_set_is_not_tuned(settings, untuned):
    assert set(load_recipe("rnnt", settings).decode.tune) == set(EVERYTHING) - untuned


def test_the_pipeline_has_the_stage_only_if_something_is_tuned(tmp_path):
    for settings, source in (("decode.beam=4", "tuned"), ("decode.tune=[]", "average")):
        params = Params(out=tmp_path, overrides=parse_overrides([settings], "test"))
        assert Experiment(params, "rnnt").jobs["bundle"].paths["model"].endswith(source)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("jasper", "decode.tune=[blank_penalty]", "has no decode.blank_penalty"),
        ("whisper", "decode.tune=[beam]", "decode.tune does nothing"),
        ("rnnt", "decode.tune=[lr]", "decode.tune cannot be"),
    ],
)
def test_what_cannot_be_tuned_is_refused(recipe, settings, message):
    with pytest.raises(StapesError, match=message):
        load_recipe(recipe, settings).check_across_stages()


def test_a_model_that_is_no_recogniser_or_is_the_output_is_refused(trained, data, tmp_path):
    with pytest.raises(StapesError, match="Name an ASR model"):
        tune(saved(text_bundle("lm_lstm"), tmp_path / "lm"), data, tmp_path / "out")
    with pytest.raises(StapesError, match="would be replaced"):
        tune(trained / "model", data, trained / "model")
