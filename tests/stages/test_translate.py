import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from random_models import LETTERS, babble, saved, text_bundle, untrained
from real_tasks import task_for

from helpers import run, spoken_rows, stapes
from stapes.audio.cmvn import CmvnStatistics
from stapes.bundle import Bundle
from stapes.bundle.blueprint import Blueprint
from stapes.config import with_value
from stapes.families.translation.translator import SpeechTranslator, TextTranslator
from stapes.io.files import read_json_lines
from stapes.recognition.inputs import read_waveform
from stapes.text.spelling import spell

SETTINGS = {"length_bonus": 1, "beam": 2}
SET = "--set", "decode.length_bonus=1 decode.beam=2"


def test_each_line_gets_a_line_and_a_blank_one_ends_a_document(tmp_path, capsys, monkeypatch):
    documents, turn = [], TextTranslator.nbest_in_turn

    def note(self, tokens, lengths, state, languages):
        documents.extend([[]] if not state.any() else [])
        documents[-1] += tokens.tolist()
        return turn(self, tokens, lengths, state, languages)

    monkeypatch.setattr(TextTranslator, "nbest_in_turn", note)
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


@pytest.fixture
def echoing(monkeypatch):
    """A translator whose best text is its source, and whose second best is that in capitals."""

    def echo(self, tokens, lengths, state, languages):
        texts = (
            spell(row[:n].tolist(), self.turn.spellings)
            for row, n in zip(tokens, lengths, strict=True)
        )
        return [[(t, -1.0), (t.upper(), -1.0 - len(t))][: self.turn.listed] for t in texts], state

    monkeypatch.setattr(TextTranslator, "nbest_in_turn", echo)
    return text_bundle("translate", tokens=(*LETTERS, *".GNS好。"))


def test_every_line_is_translated_whole_however_long_or_empty(echoing, tmp_path):
    long = ", ".join(["one more clause"] * 400)
    lines = ["Go. Stop. No more.", long, "\u200b", " \xad", "好。好。", *["plain"] * 300]
    (source := tmp_path / "in.txt").write_text("\n".join(lines))
    command = "translate", "--model", saved(echoing, tmp_path / "model"), source, "--json"
    assert stapes(*command, "--out", tmp_path / "out.jsonl") == 0
    rows = read_json_lines(tmp_path / "out.jsonl")
    assert [row["text"] for row in rows] == [*lines[:2], "", "", *lines[4:]]
    assert [-row["score"] for row in rows[:6]] == [3, 16, 0, 0, 2, 1]  # the pieces
    assert stapes(*command, "--out", source) == 1 and source.read_text() == "\n".join(lines)


def test_an_nbest_list_has_the_best_combinations_of_its_sentences(echoing, tmp_path, capsys):
    model = saved(echoing, tmp_path / "model")
    assert stapes("translate", "--model", model, "--text", "Go. Stop.", "--nbest=3") == 0
    nbest = [tuple(each.values()) for each in json.loads(capsys.readouterr().out)["nbest"]]
    assert nbest == [("Go. Stop.", -2), ("GO. Stop.", -5), ("Go. STOP.", -7)]


def test_a_long_recording_is_translated_an_utterance_at_a_time(prepared, monkeypatch):
    task, recipe = task_for(prepared, "features.bins=24", "translate_speech")
    bundle = untrained(Blueprint(recipe, task.vocabulary, CmvnStatistics.load(prepared.cmvn)))
    monkeypatch.setattr(
        SpeechTranslator,
        "nbest_in_turn",
        lambda _, x, n, state, to: ([[(f"{int(n)}", 0.0)]], state),
    )
    clips = [row[3] for row in spoken_rows(12)] * 2
    recording = np.concatenate([part for clip in clips for part in (clip, np.zeros(24000, "f"))])
    [frames] = bundle.translate([torch.from_numpy(recording)])
    assert [*map(int, frames.split())] == pytest.approx([len(clip) / 160 for clip in clips], abs=40)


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
        ("translate", ["--nbest", "99"], "Raise decode.beam to 99"),
    ],
)
def test_mistakes_are_explained(tmp_path, capsys, recipe, options, message):
    model = saved(text_bundle(recipe), tmp_path / "model")
    assert stapes("translate", "--model", model, *options, "--text", "b") == 1
    assert message in capsys.readouterr().err
