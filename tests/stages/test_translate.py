from dataclasses import replace

import pytest
import soundfile
from random_models import babble, saved, text_bundle, untrained
from real_tasks import task_for

from helpers import run, stapes
from stapes.audio.cmvn import CmvnStatistics
from stapes.bundle import Bundle
from stapes.bundle.blueprint import Blueprint
from stapes.config import with_value
from stapes.families.translation.translator import TextTranslator
from stapes.recognition.inputs import read_waveform

SETTINGS = {"length_bonus": 1, "beam": 2}
SET = "--set", "decode.length_bonus=1 decode.beam=2"


def test_each_line_gets_a_line_and_a_blank_one_ends_a_document(tmp_path, capsys, monkeypatch):
    documents, translate = [], TextTranslator.translate
    monkeypatch.setattr(
        TextTranslator, "translate", lambda *given: documents.append(given[1]) or translate(*given)
    )
    bundle = text_bundle(
        "translate", "model.encoder.memory=9 model.decoder.memory=9 model.decoder.tied=false"
    )
    lower = with_value(bundle.blueprint.recipe, ("prepare", "text", "case"), "lower")
    model = saved(
        replace(bundle, blueprint=replace(bundle.blueprint, recipe=lower)), tmp_path / "model"
    )
    (tmp_path / "in.txt").write_text("B d\r\nÉ\n\n\né\nq\n", "utf-8-sig")
    assert stapes("translate", "--model", model, tmp_path / "in.txt", *SET) == 0
    assert documents == [[[3, 4, 6], [2]], [[2], [1]]]
    first, second = (bundle.translate(own, **SETTINGS) for own in (["b d", "é"], ["é", "q"]))
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [*first, "", "", *second]
    assert "in.txt:6: has characters that the model has never seen" in printed.err
    piped = run("sh", "-c", 'echo "b d" | stapes translate "$@"', "sh", "--model", model, *SET)
    assert piped.stdout.splitlines() == first[:1]


def test_speech_is_translated_and_a_bad_file_stops_no_other(prepared, tmp_path, capsys):
    task, recipe = task_for(prepared, "features.bins=24", "translate_speech")
    blueprint = Blueprint(recipe, task.vocabulary, CmvnStatistics.load(prepared.cmvn))
    model = saved(untrained(blueprint), tmp_path / "model")
    soundfile.write(audio := tmp_path / "a.wav", babble(4000), 8000)
    assert stapes("translate", "--model", model, tmp_path / "missing.wav", audio, *SET) == 1
    [text] = Bundle.load(model).translate([read_waveform(audio, 16000)], **SETTINGS)
    assert capsys.readouterr().out == f"{audio}\t{text}\n" and text
    assert stapes("transcribe", "--model", model, audio) == 1
    audio.write_bytes(audio.read_bytes()[:6000])
    assert stapes("translate", "--model", model, audio, *SET) == 1
    assert "a.wav: is truncated" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("lm_lstm", [], "Name a translator"),
        ("translate", ["--to", "fr"], "does not translate into 'fr'"),
        ("translate", ["--set", "train.lr=1"], "decode settings only"),
        ("translate", ["--text", "b " * 900], "Give each sentence a line"),
    ],
)
def test_mistakes_are_explained(tmp_path, capsys, recipe, options, message):
    model = saved(text_bundle(recipe), tmp_path / "model")
    assert stapes("translate", "--model", model, *options, "--text", "b") == 1
    assert message in capsys.readouterr().err
