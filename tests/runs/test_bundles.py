"""What a bundle carries, and what it leaves behind."""

import getpass
import shutil
import socket

import pytest
from random_models import saved, text_bundle

from helpers import stapes
from stapes import load
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.io.files import read_json, write_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe, recipe_names
from stapes.recipe.bundling import carry_search


def decoded(model, prepared, out, *options):
    assert (
        stapes("decode", f"--model={model}", f"--data={prepared.data}", f"--out={out}", *options)
        == 0
    )
    return dict(line.partition(" ")[::2] for line in (out / "test.hyp").read_text().splitlines())


def test_a_bundle_gives_the_text_that_was_scored_wherever_it_goes(
    trained, prepared, tmp_path, capsys
):
    tokens = prepared.vocabulary().tokens
    (given := tmp_path / "given").mkdir()
    saved(text_bundle("lm_lstm", "model.network.width=8", tokens), given / "lm")
    (given / "hot.txt").write_text(tokens[-1].lstrip("▁"))
    search = f"decode.lm={given}/lm decode.hotword_file={given}/hot.txt decode.hotword_weight=9"
    options = f"--recipe={prepared.recipe}", f"--set={search} decode.beam=3"
    assert stapes("average", f"--train={trained}/train", f"--out={tmp_path}/model", *options) == 0
    scored = decoded(trained / "model", prepared, tmp_path / "scored", *options)
    assert scored != decoded(trained / "model", prepared, tmp_path / "plain")

    shutil.rmtree(given)
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert decoded(moved, prepared, tmp_path / "again") == scored
    utterance = read_split(prepared.data, "test")[0]
    assert load(moved).transcribe(utterance.audio).text == scored[utterance.id]

    # Its settings yield to the user's.
    greedy = load(trained / "model", beam=1).transcribe(utterance.audio).text
    capsys.readouterr()
    assert stapes("transcribe", f"--model={moved}", utterance.audio, "--set=decode.beam=1") == 0
    printed = capsys.readouterr()
    assert printed.out.rstrip("\n").endswith(f"\t{greedy}") and "decode.lm" in printed.err


@pytest.mark.parametrize("name", recipe_names())
def test_every_recipes_main_search_is_carried(name, tmp_path):
    recipe = load_recipe(name)
    named = {key: "" for key in ("lm", "vocoder") if getattr(recipe.decode, key, "")}
    assert not named, "this test would have to build them"
    carried = carry_search(recipe, tmp_path)
    asked = recipe.decode.model_dump(mode="json")
    assert {key: asked[key] for key in carried} == carried and "also" not in carried


def test_what_only_another_search_uses_is_not_carried(tmp_path):
    settings = "decode.method=ctc_greedy decode.beam=3 decode.also.wide=method=joint"
    carried = carry_search(load_recipe("conformer", parse_overrides([settings], "")), tmp_path)
    assert (carried["method"], carried["beam"]) == ("ctc_greedy", 8)


def test_a_bundle_names_no_path_user_or_host(prepared, trained, tmp_path, worker_in_process):
    settings = f"train.warm_start.path={trained}/model augment.noise.folder={prepared.corpus}"
    assert stapes(*prepared.train[1:], f"--out={tmp_path}/train", "--set", settings) == 0
    assert stapes("average", f"--train={tmp_path}/train", f"--out={tmp_path}/model") == 0
    files = [file for file in tmp_path.glob("model/*") if file.suffix != ".safetensors"]
    text = "".join(file.read_text() for file in files)
    assert "/model" in text
    for secret in (str(trained.parent), f"/{getpass.getuser()}", f"{socket.gethostname()}\n"):
        assert secret not in text


def test_a_model_of_a_corpuss_own_features_refuses_audio(trained, prepared, tmp_path):
    """The pipeline's test shows that such a corpus sets the flag."""
    index = shutil.copytree(trained / "model", tmp_path / "model") / "bundle.json"
    content = read_json(index)
    content["provenance"]["corpus_features"] = True
    write_json(index, content)
    with pytest.raises(StapesError, match=r"decode\.features_agree=true"):
        Bundle.load(index.parent).recogniser()
    audio = read_split(prepared.data, "train")[0]
    assert load(index.parent, features_agree=True).transcribe(audio.audio).text == audio.text


@pytest.mark.parametrize(
    "setting", ["train.warm_start.path={}/model", "vocab.pieces={}/model/sentencepiece.model"]
)
def test_a_result_is_never_its_own_input(trained, prepared, tmp_path, setting):
    results = shutil.copytree(trained, tmp_path / "corpus/rnnt")
    overrides = parse_overrides([setting.format(results)], "")
    asked = {"corpus": str(prepared.corpus), "out": tmp_path, "overrides": overrides}
    with pytest.raises(StapesError, match=r"replaced by this very run.* name=tuned"):
        Experiment(Params(**asked), "rnnt")
    assert Experiment(Params(**asked, name="tuned"), "rnnt").results.name == "tuned"
