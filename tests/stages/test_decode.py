import shutil

import pytest

from helpers import stapes
from stapes.io.files import read_json, read_json_lines, write_json
from stapes.scoring.transcripts import read_transcripts


@pytest.fixture
def decode(prepared, trained, tmp_path):
    paths = ("--model", trained / "model", "--data", prepared.data, "--out", tmp_path)
    return lambda *options: stapes("decode", *paths, "--splits", "test", *options)


def texts_in(file):
    return read_transcripts(file).texts


def test_nbest_lists_begin_with_the_hypothesis(decode, tmp_path):
    assert decode("--set", "decode.nbest=3") == 0
    rows = read_json_lines(tmp_path / "decoded/test.nbest.jsonl")
    assert {r["id"]: r["hypotheses"][0]["text"] for r in rows} == texts_in(tmp_path / "test.hyp")
    for row in rows:
        scores = [hypothesis["score"] for hypothesis in row["hypotheses"]]
        assert len({hypothesis["text"] for hypothesis in row["hypotheses"]}) == 3
        assert scores == sorted(scores, reverse=True)


def test_another_search_gives_what_it_would_alone_until_it_is_off(decode, tmp_path):
    (tmp_path / "hot.txt").write_text("\ufeffthe\r\n\r\n")
    boosted = f"decode.hotword_file={tmp_path}/hot.txt decode.hotword_weight=30"
    assert decode("--set", f"{boosted} decode.also.greedy=beam=1") == 0
    beside = texts_in(tmp_path / "decoded/test-greedy.hyp")
    assert all("the the" in text for text in texts_in(tmp_path / "test.hyp").values())

    assert decode("--set", "decode.also.greedy=beam=1 decode.also.greedy=off decode.beam=1") == 0
    assert texts_in(tmp_path / "test.hyp") == beside
    assert not (tmp_path / "decoded/test-greedy.hyp").exists()
    [first, *_] = read_json_lines(tmp_path / "decoded/test.nbest.jsonl")
    assert first["hypotheses"][0]["score"] is None


def test_a_model_of_a_corpuss_own_features_is_not_given_audio(prepared, trained, tmp_path, capsys):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    index = read_json(model / "bundle.json")
    index["provenance"]["corpus_features"] = True
    write_json(model / "bundle.json", index)
    assert stapes("decode", "--model", model, "--data", prepared.data, "--out", tmp_path) == 1
    assert "decode.features_agree" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--recipe", "u2pp"), "is of the family transducer"),
        (("--set", "decode.hotword_file=hot.txt"), "hot.txt:2: the model cannot spell"),
        (("--set", "decode.hotword_file=none.txt"), "none.txt"),
    ],
)
def test_a_mistake_is_explained(decode, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hot.txt").write_text("the\nZEBRA\n")
    assert decode(*options) == 1
    assert message in capsys.readouterr().err
