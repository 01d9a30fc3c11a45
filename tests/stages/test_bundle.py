"""The `bundle` stage gives a model its search, and a damaged bundle is refused wherever it goes."""

import re
import shlex
import shutil
from types import SimpleNamespace

import pytest
from random_models import random_arpa, saved, text_bundle

from helpers import ROOT, blocks, files_in, stapes, zero_second_half
from stapes import load
from stapes.bundle import Bundle
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.io.files import read_json, write_json
from stapes.recipe.stored import load_stored
from stapes.stages.bundle import bundle


@pytest.fixture(scope="module")
def given(prepared, trained, tmp_path_factory):
    """A search with a neural language model and hotwords, and a bundle that carries it."""
    root = tmp_path_factory.mktemp("given")
    saved(text_bundle("lm_lstm", "model.network.width=8", prepared.vocabulary()), root / "lm")
    (root / "hot.txt").write_text("the\n")
    search = f"--set=decode.lm={root}/lm decode.hotword_file={root}/hot.txt decode.beam=3"
    assert stapes("bundle", f"--model={trained}/model", f"--out={root}/model", search) == 0
    return SimpleNamespace(lm=root / "lm", model=root / "model", search=search)


@pytest.fixture
def model(given, tmp_path):
    return shutil.copytree(given.model, tmp_path / "model")


def test_it_writes_what_average_would_with_that_search(given, trained, tmp_path):
    assert stapes("average", f"--train={trained}/train", f"--out={tmp_path}", given.search) == 0
    assert files_in(tmp_path) == files_in(given.model)


def test_in_place_it_keeps_the_files_that_the_new_search_uses(given, model):
    bundle(model, model, load_stored(model, "decode.beam=5"))
    assert load_stored(model).decode.beam == 5
    assert files_in(model / "decode") == files_in(given.model / "decode") != {}
    assert stapes("bundle", f"--model={model}", f"--out={model}", "--set=decode.beam=1") == 0
    assert not (model / "decode").exists() and load(model).sample_rate == 16000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--recipe=jasper", "is of the family transducer"),
        ("--set=train.seed=1", "Give it to `stapes train`"),
        ("--set=decode.hotword_file=absent.txt", "absent.txt"),
        ("--set=decode.lm={model}", "Name a model of the family lm"),
        ("--set=decode.lm={lm} --out={lm}", "would be replaced by this very run"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(
    given, model, tmp_path, capsys, options, message
):
    lm = shutil.copytree(given.lm, tmp_path / "lm")
    before, options = files_in(tmp_path), options.format(model=model, lm=lm).split()
    assert stapes("bundle", f"--model={model}", f"--out={model}", *options) == 1
    assert message in capsys.readouterr().err and files_in(tmp_path) == before


def cut_at_a_line(file):
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[: len(lines) * 19 // 20]))


@pytest.mark.parametrize("damage", [zero_second_half, cut_at_a_line, lambda file: file.unlink()])
def test_each_damaged_file_is_refused_by_name(model, damage):
    whole = files_in(model)
    assert {"decode/lm/model.safetensors", "decode/hotwords.txt", "cmvn.json"} <= whole.keys()
    for name, content in whole.items():
        if (name, damage) == ("decode/hotwords.txt", cut_at_a_line):
            continue  # a user may shorten that list
        damage(file := model / name)
        with pytest.raises(StapesError) as caught:
            load(model)
        assert str(file.parent) in str(caught.value) and file.name in str(caught.value)
        file.write_bytes(content)


@pytest.mark.parametrize(
    "command",
    [
        "transcribe --model={model} {audio}",
        "transcribe --model={model}/.. {audio}",
        "align --model={model} --text=the {audio}",
        "translate --model={model} {audio}",
        "synthesize --model={model} --out={out}.wav the",
        "denoise --model={model} --out={out}.wav {audio}",
        "convert --model={model} --out={out}.wav {audio}",
        "bundle --model={model} --out={out}",
        "decode --model={model} --data={data} --out={out}",
        "decode --model={model} --data={data} --out={out} --shard=1/2",
        "export --model={model} --data={data} --out={out}",
        "{train} --out={out} --set=train.warm_start.path={model}",
        "{train} --out={out} --set=train.warm_start.path={model}/model.safetensors",
    ],
)
def test_no_command_uses_damaged_weights(prepared, model, tmp_path, capsys, command):
    zero_second_half(model / "model.safetensors")
    places = {"model": model, "data": prepared.data, "out": tmp_path / "out"}
    audio, train = read_split(prepared.data, "test")[0].audio, " ".join(prepared.train[1:])
    assert stapes(*command.format(audio=audio, train=train, **places).split()) == 1
    assert "/model/model.safetensors: is damaged" in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


def test_a_damaged_language_model_is_neither_used_nor_carried(given, trained, tmp_path, capsys):
    lm = shutil.copytree(given.lm, tmp_path / "lm")
    zero_second_half(weights := lm / "model.safetensors")
    with pytest.raises(StapesError, match=re.escape(f"{weights}: is damaged")):
        load(trained / "model", lm=lm)
    for source in (f"bundle --model={trained}/model", f"average --train={trained}/train"):
        assert stapes(*source.split(), f"--out={tmp_path}/out", f"--set=decode.lm={lm}") == 1
        assert f"{weights}: is damaged" in capsys.readouterr().err


def test_a_file_that_was_replaced_on_purpose_is_accepted_as_the_message_says(trained, tmp_path):
    arpa, model = random_arpa(tmp_path / "words.arpa", ["the", "door"]), tmp_path / "model"
    bundle(trained / "model", model, load_stored(trained / "model", f"decode.lm={arpa}"))
    digest = file_digest(random_arpa(model / "decode/lm.arpa", ["the", "hall"]))
    with pytest.raises(StapesError, match=f'put "decode/lm.arpa": "{digest}" under "checksums"'):
        Bundle.load(model)
    index = read_json(model / "bundle.json")
    index["checksums"]["decode/lm.arpa"] = digest
    write_json(model / "bundle.json", index)
    assert Bundle.load(model).blueprint.recipe.decode.lm == str(model / "decode/lm.arpa")


def test_the_recipe_and_the_hotwords_may_be_edited(model):
    recipe = model / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("beam: 3", "beam: 6"))
    (model / "decode/hotwords.txt").write_text("door\n")
    assert Bundle.load(model).blueprint.recipe.decode.beam == 6


def test_a_bundle_of_the_first_release_gains_checksums(tmp_path):
    bundle(ROOT / "tests/stored/1/bundles/translate", tmp_path)
    assert Bundle.load(tmp_path).spec.name == "translation"
    zero_second_half(tmp_path / "source/vocab.json")
    with pytest.raises(StapesError, match=r"source/vocab\.json: is damaged: its checksum"):
        Bundle.load(tmp_path)


def test_the_manuals_commands_run(prepared, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(prepared.data, "work/data")
    shutil.copytree(trained / "model", "work/model")
    (tmp_path / "names.txt").write_text("the\n")
    for command in "".join(blocks("stages.md", "sh")).splitlines():
        assert stapes(*shlex.split(command)[1:]) == 0
    search = load_stored("work/wide").decode
    assert (search.beam, search.hotword_file) == (4, f"{tmp_path}/work/wide/decode/hotwords.txt")
