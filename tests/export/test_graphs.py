import re
import shutil
import sys
from importlib import metadata

import pytest
import torch
from exports import ALL, export
from lab import finish, lab_in
from random_models import babble, random_bundle, saved, text_bundle

import stapes as package
from helpers import ROOT, run, spoken_rows, stapes, without_vad
from stapes.audio.reading import read_clip
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export import graphs, torchscript
from stapes.export.layout import SUFFIXES
from stapes.export.runtimes import Runner
from stapes.io.files import read_json, write_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params

TRANSCRIBE = """
import json, pathlib, sys, torch, stapes
texts = {}
for place in map(pathlib.Path, sys.argv[1:]):
    transcriber = stapes.load(place)
    transcriber.max_seconds, transcriber.vad = 30, False
    texts[place.name] = [transcriber.transcribe(one).text for one in torch.load("audio.pt")]
pathlib.Path("texts.json").write_text(json.dumps(texts))
"""


@pytest.mark.parametrize("place", ["", "onnx/encoder.onnx", "onnx_int8", "torch_export"])
def test_each_export_transcribes_wherever_it_is_moved(prepared, exported, tmp_path, place):
    transcriber = package.load(shutil.copytree(exported, tmp_path / "moved") / place)
    for utterance in read_split(prepared.data, "train")[:3]:
        words = transcriber.transcribe(utterance.audio).words
        assert [word.text for word in words] == utterance.text.split()
        assert 0 <= words[0].start < words[-1].end <= utterance.duration


def test_int8_has_integer_products(exported):
    formats = read_json(exported / "export.json")["formats"]
    assert formats["onnx"]["differing"] == formats["torch_export"]["differing"] == 0
    assert (exported / "onnx_int8/encoder.onnx").read_bytes().count(b"MatMulInteger") > 3


def test_a_program_runs_with_torch_alone_on_one_utterance(exported):
    encoder = torch.export.load(exported / "torch_export/encoder.pt2").module()
    assert encoder(torch.zeros(1, 777, 24), torch.tensor([777]))[1].tolist() == [98]


def test_an_export_that_has_gone_wrong_is_not_kept(
    prepared, trained, exported, tmp_path, monkeypatch, capsys
):
    def copied(*arguments):
        shutil.copy(exported / "onnx" / arguments[-1].name, arguments[-1])

    monkeypatch.setattr(graphs, "trace", lambda graph: None)
    monkeypatch.setattr(graphs, "save_onnx", copied)
    monkeypatch.setattr(graphs, "quantise", copied)
    monkeypatch.setattr("stapes.export.portable.spell", lambda *_: "wrong " * 50)
    for name, message in (
        ("onnx", "differs from the bundle"),
        ("onnx_int8", "export.int8_tolerance"),
    ):
        assert (
            export(trained / "model", prepared.data, tmp_path / "out", f"export.formats=[{name}]")
            == 1
        )
        assert message in capsys.readouterr().err and not [*tmp_path.iterdir()]
    monkeypatch.setattr(Runner, "installed", "")  # the runtime would notice too
    tolerant = "export.formats=[onnx_int8] export.int8_tolerance=5000"
    assert export(trained / "model", prepared.data, tmp_path / "out", tolerant) == 0


@pytest.mark.parametrize("name", ["model.pt", "onnx/other.onnx", "input/notes.txt"])
def test_a_users_own_files_are_not_replaced(prepared, trained, tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    torch.save([], tmp_path / name)
    assert export(trained / "model", prepared.data, tmp_path, "") == 1
    assert "would be lost" in capsys.readouterr().err and (tmp_path / name).exists()


def test_every_format_gives_the_same_text_in_a_fresh_process_at_lengths_it_never_saw(
    prepared, trained, exported, tmp_path
):
    recogniser = Bundle.load(trained / "model").recogniser(beam=1)
    torchscript.save_scripted(recogniser, tmp_path / "model.pt")
    utterances = read_split(prepared.data, "train")[:6]
    clips = [torch.from_numpy(read_clip(utterance.clip)[0]) for utterance in utterances]
    waveforms = [*clips[:3], clips[0][:6000], torch.cat(clips)]
    checked = [round(u.duration * 16000) for u in read_split(prepared.data, "dev")]
    assert len(waveforms[3]) < min(checked) and len(waveforms[4]) > 2 * max(checked)
    assert not set(checked) & set(map(len, waveforms))
    torch.save(waveforms, tmp_path / "audio.pt")
    places = [
        tmp_path / "model.pt",
        *(exported / name for name in SUFFIXES if "streaming" not in name),
    ]
    run(sys.executable, "-c", TRANSCRIBE, *places, cwd=tmp_path)

    found, expected = read_json(tmp_path / "texts.json"), list(map(recogniser, waveforms))
    assert expected[:3] == [utterance.text for utterance in utterances[:3]] and expected[4]
    assert found["model.pt"] == found["onnx"] == found["torch_export"] == expected
    assert found["onnx_int8"][:3] == expected[:3]  # rounding may change what it never learnt


def test_the_first_releases_export_gives_its_bundles_text_and_times():
    """Version 0.1.0 wrote `released/onnx` from this bundle."""
    recogniser = Bundle.load(ROOT / "tests/stored/1/bundles/rnnt").recogniser(beam=1)
    transcriber = package.load(ROOT / "tests/export/released/onnx")
    [(_, _, _, samples)] = spoken_rows(1)
    transcript = transcriber.transcribe(samples)
    assert transcript.text == recogniser(torch.from_numpy(samples)) != ""
    assert [(word.start, word.end) for word in transcript.words] == [(0.1, 1.02)]  # as it gave


@pytest.mark.parametrize("name", ["onnx_streaming", "onnx"])
def test_stored_exports_of_a_stream_and_of_a_pretrained_model_give_their_text(name):
    stored = ROOT / "tests/stored/runtimes"
    [text] = package.load(stored / name).transcribe_whole([babble(24000)])
    assert text == read_json(stored / "expected.json")[name] != ""


def cut_short(content):
    return content[: len(content) // 2]


def zeroed_inside(content):
    """In the weights, which no parser looks at."""
    middle = len(content) // 2
    return content[:middle] + bytes(200) + content[middle + 200 :]


@pytest.mark.parametrize("damage", [cut_short, zeroed_inside, lambda _: b"", lambda _: b"{}"])
@pytest.mark.parametrize(
    "name", ["export.json", "onnx/export.json", "onnx/encoder.onnx", "torch_export/encoder.pt2"]
)
def test_a_damaged_file_is_refused_by_name(exported, tmp_path, name, damage):
    file = shutil.copytree(exported, tmp_path / "copy") / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(StapesError, match=f"{re.escape(str(file))}: .*export the model again"):
        package.load(file.parent)


@pytest.mark.parametrize("key", ["spellings", "features", "stretch", "graphs", "max_symbols"])
@pytest.mark.parametrize("value", [None, {}, 0])
def test_a_record_with_a_damaged_entry_is_refused(exported, tmp_path, key, value):
    write_json(tmp_path / "export.json", read_json(exported / "onnx/export.json") | {key: value})
    with pytest.raises(StapesError, match=rf"export\.json: is damaged: .*'{key}"):
        package.load(tmp_path)


def test_a_graph_of_the_first_release_that_is_cut_short_is_refused(tmp_path):
    file = shutil.copytree(ROOT / "tests/export/released/onnx", tmp_path / "onnx") / "joiner.onnx"
    file.write_bytes(cut_short(file.read_bytes()))
    with pytest.raises(StapesError, match=r"joiner\.onnx: cannot be loaded"):
        package.load(file.parent)


ONE_BLOCK = "model.encoder.downsampling=[4]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings", "greedy"),
    [
        ("jasper", "model.predicts_unknown=false", {"beam": 1}),
        ("conformer", "model.encoder.layers=1", {"method": "ctc_greedy"}),
        (
            "zipformer_streaming",
            ONE_BLOCK,
            {"beam": 1, "chunk": 0, "left_chunks": -1, "blank_penalty": 0},
        ),
        ("rnnt_lstm", "model.monotonic=false", {"beam": 1, "max_symbols": 2}),
    ],
)
def test_other_encoders_get_the_same_text_at_any_length(
    prepared, tmp_path, recipe, settings, greedy
):
    bundle = random_bundle(recipe, settings)
    search = " ".join(f"decode.{key}={value}" for key, value in greedy.items())
    assert (
        export(
            saved(bundle, tmp_path / "model"),
            prepared.data,
            tmp_path / "out",
            f"{ALL} {search} export.int8_tolerance=9999",
        )
        == 0
    )
    waveforms = [babble(samples) for samples in (1, 161, 3333, 10241, 90001)]
    expected = list(map(bundle.recogniser(**greedy), waveforms))
    assert len(set(expected)) > 2
    for place in ("onnx", "torch_export"):
        transcriber = without_vad(tmp_path / "out" / place)
        transcriber.max_seconds = 10
        assert [transcriber.transcribe(own).text for own in waveforms] == expected
    sizes = {
        name: own["bytes"]
        for name, own in read_json(tmp_path / "out/export.json")["formats"].items()
    }
    assert sizes["onnx_int8"] < 0.6 * sizes["onnx"]


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("lm_lstm", "export.formats=[onnx]", "family lm has only a TorchScript export"),
        (
            "las",
            "export.formats=[torch_export] loss.ctc_weight=0 decode.method=attention",
            "CTC head",
        ),
        ("rnnt", "export.int8_tolerance=2", "needs onnx_int8"),
    ],
)
def test_a_format_that_cannot_be_made_is_refused_before_training(recipe, settings, message):
    with pytest.raises(StapesError, match=message):
        Experiment(Params(overrides=parse_overrides([settings], "")), recipe)


def take_out_torchscript(monkeypatch):
    version = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: "2.16.0" if name == "torch" else version(name)
    )
    for name in ("script", "trace", "save", "load"):
        monkeypatch.delattr(torch.jit, name, raising=False)


def test_without_torchscript_the_rest_works(
    prepared, tmp_path, monkeypatch, capsys, worker_in_process
):
    take_out_torchscript(monkeypatch)
    assert (
        stapes(*prepared.train[1:], "--out", tmp_path / "train", "--set", "train.rehearse=true")
        == 0
    )
    assert stapes("average", "--train", tmp_path / "train", "--out", tmp_path / "model") == 0
    assert export(tmp_path / "model", prepared.data, tmp_path / "out", "") == 0
    assert list(read_json(tmp_path / "out/export.json")["formats"]) == ["torch_export"]
    assert (
        export(saved(text_bundle("lm_lstm"), tmp_path / "lm"), prepared.data, tmp_path / "none", "")
        == 0
    )
    assert "Nothing was exported" in capsys.readouterr().err
    (tmp_path / "model.pt").touch()
    assert (
        export(tmp_path / "model", prepared.data, tmp_path / "out", "export.formats=[torchscript]")
        == 1
    )
    assert stapes("transcribe", "--model", tmp_path / "model.pt", "any.wav") == 1
    assert capsys.readouterr().err.count("torch 2.16.0 has no TorchScript. Use the bundle") == 2


@pytest.mark.slow
def test_without_torchscript_the_whole_job_runs(tmp_path, monkeypatch):
    take_out_torchscript(monkeypatch)
    with lab_in(tmp_path):
        run = finish("plain", "export.formats=auto export.timing=always train.rehearse=true")
        assert list(read_json(run.folder / "export/export.json")["formats"]) == ["torch_export"]
        [factor] = read_json(run.folder / "export/speed.json")["real_time_factors"].values()
        assert f"<td>{factor}</td>" in run.report.read_text()
