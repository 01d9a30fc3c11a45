import shutil
from importlib import metadata

import pytest
import sherpa_onnx
import torch
from random_models import babble, random_bundle, saved, text_bundle

import stapes as package
from helpers import blocks, stapes
from stapes.assignments import parse_overrides
from stapes.audio.reading import read_clip
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export import graphs
from stapes.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.scoring.alignment import Alignment

ALL = "export.formats=[onnx,onnx_int8,torch_export]"


def export(model, data, out, settings):
    return stapes("export", "--model", model, "--data", data, "--out", out, "--set", settings)


@pytest.fixture(scope="module")
def exported(prepared, trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("graphs") / "export"
    assert export(trained / "model", prepared.data, out, f"{ALL} export.int8_tolerance=100") == 0
    return out


@pytest.mark.parametrize("place", ["", "onnx/encoder.onnx", "onnx_int8", "torch_export"])
def test_each_export_transcribes_wherever_it_is_moved(prepared, exported, tmp_path, place):
    transcriber = package.load(shutil.copytree(exported, tmp_path / "moved") / place)
    for utterance in read_split(prepared.data, "train")[:3]:
        words = transcriber.transcribe(utterance.audio).words
        assert [word.text for word in words] == utterance.text.split()
        assert 0 <= words[0].start < words[-1].end <= utterance.duration


def test_int8_is_smaller_and_no_file_names_this_machine(exported):
    formats = read_json(exported / "export.json")["formats"]
    assert formats["onnx"]["differing"] == formats["torch_export"]["differing"] == 0
    assert (exported / "onnx_int8/encoder.onnx").read_bytes().count(b"MatMulInteger") > 3
    assert not any(b"site-packages" in file.read_bytes() for file in exported.glob("*/*.onnx"))


def test_a_program_runs_with_torch_alone_on_one_utterance(exported):
    encoder = torch.export.load(exported / "torch_export/encoder.pt2").module()
    assert encoder(torch.zeros(1, 777, 24), torch.tensor([777]))[1].tolist() == [98]


def test_an_export_that_has_gone_wrong_is_not_kept(
    prepared, trained, exported, tmp_path, monkeypatch, capsys
):
    def copied(_, file):
        shutil.copy(exported / "onnx" / file.name, file)

    monkeypatch.setattr(graphs, "trace", lambda graph: None)
    monkeypatch.setattr(graphs, "save_onnx", lambda _, *rest: copied(*rest))
    monkeypatch.setattr(graphs, "quantise", copied)
    monkeypatch.setattr("stapes.inference.portable.spell", lambda *_: "wrong " * 50)
    for name, message in (
        ("onnx", "differs from the bundle"),
        ("onnx_int8", "export.int8_tolerance"),
    ):
        assert (
            export(trained / "model", prepared.data, tmp_path / "out", f"export.formats=[{name}]")
            == 1
        )
        assert message in capsys.readouterr().err and not [*tmp_path.iterdir()]
    tolerant = "export.formats=[onnx_int8] export.int8_tolerance=5000"
    assert export(trained / "model", prepared.data, tmp_path / "out", tolerant) == 0


@pytest.mark.parametrize("name", ["model.pt", "onnx/other.onnx", "input/notes.txt"])
def test_a_users_own_files_are_not_replaced(prepared, trained, tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    torch.save([], tmp_path / name)
    assert export(trained / "model", prepared.data, tmp_path, "") == 1
    assert "would be lost" in capsys.readouterr().err and (tmp_path / name).exists()


def test_a_damaged_graph_is_explained(exported, tmp_path):
    (shutil.copytree(exported / "onnx", tmp_path / "onnx") / "joiner.onnx").write_text("cut")
    with pytest.raises(StapesError, match=r"joiner\.onnx: cannot be loaded"):
        package.load(tmp_path / "onnx")


def in_sherpa(folder, utterances, bins=80):
    files = (
        str(folder / name) for name in ("encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt")
    )
    recogniser = sherpa_onnx.OfflineRecognizer.from_transducer(*files, feature_dim=bins)
    streams = [recogniser.create_stream() for _ in utterances]
    for stream, utterance in zip(streams, utterances, strict=True):
        stream.accept_waveform(*read_clip(utterance.clip)[::-1])
    recogniser.decode_streams(streams)
    return [stream.result.text.strip() for stream in streams]


def test_sherpa_onnx_runs_the_transducer(prepared, exported):
    utterances = read_split(prepared.data, "train")[:6]
    assert in_sherpa(exported / "onnx", utterances, 24) == [u.text for u in utterances]


@pytest.mark.slow
def test_sherpa_onnx_gets_our_greedy_error_rate_on_an4(
    real_data, tmp_path, monkeypatch, worker_in_process
):
    """With the default recipe, but for a tenth of its epochs, and one view of each utterance."""
    shorter = "train.max_epochs=5 loss.consistency_weight=0 average.count=1"
    overrides = parse_overrides([shorter, "decode.beam=1 export.formats=[onnx]"], "")
    experiment = Experiment(
        Params(corpus=str(real_data / "an4"), out=tmp_path, overrides=overrides), "rnnt"
    )
    experiment.write_settings()
    stages = [stage for stage in experiment.stages if stage != "report"]
    assert not any(stapes(*experiment.arguments(stage)) for stage in stages)
    utterances = list(read_split(experiment.outputs("prepare")[0], "test"))
    texts = in_sherpa(experiment.results / "export/onnx", utterances)
    errors = sum(
        Alignment.of(u.text, text).errors for u, text in zip(utterances, texts, strict=True)
    )
    ours = read_json(experiment.results / "metrics.json")["test"]
    assert ours["wer"] < 50 and 100 * errors / ours["words"] == pytest.approx(ours["wer"], abs=0.5)
    monkeypatch.chdir(experiment.results / "export")
    shutil.copy(utterances[0].audio, "talk.wav")
    exec(blocks("export.md", "python")[0], names := {})
    assert names["stream"].result.text.strip() == texts[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings", "greedy"),
    [
        ("jasper", "model.predicts_unknown=false", {"beam": 1}),
        ("conformer", "model.encoder.layers=1", {"method": "ctc_greedy"}),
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
        transcriber = package.load(tmp_path / "out" / place)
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


def test_without_torchscript_the_rest_works(
    prepared, tmp_path, monkeypatch, capsys, worker_in_process
):
    version = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: "2.16.0" if name == "torch" else version(name)
    )
    for name in ("script", "save", "load"):
        monkeypatch.delattr(torch.jit, name, raising=False)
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
