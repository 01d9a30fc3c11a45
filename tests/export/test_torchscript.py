import copy
import re
import shutil
import sys
import zipfile

import pytest
import soundfile
import torch
from random_models import random_bundle

from helpers import run, stapes
from stapes.audio.reading import resample
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export import torchscript
from stapes.families.attention.wenet import suits_runtime
from stapes.recipe import load_recipe
from stapes.text.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def exported(prepared, trained):
    options = ("--model", trained / "model", "--data", prepared.data, "--out", trained / "export")
    assert stapes("export", *options) == 0
    return trained / "export/model.pt"


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("rnnt_lstm", "decode.beam=1 decode.max_symbols=2 model.monotonic=false"),
        ("rnnt", "decode.nbest=3 decode.hotwords=[éb]"),
        ("jasper", "decode.beam=1 model.predicts_unknown=false"),
        ("conformer", "decode.method=joint decode.nbest=2 decode.hotwords=[d]"),
    ],
)
def test_an_export_gets_the_same_text_at_any_length(recipe, settings, tmp_path):
    recogniser = random_bundle(recipe, settings).recogniser()
    torchscript.save_scripted(recogniser, tmp_path / "model.pt")
    shapes = [(0,), (50,), (161,), (3333,), (2, 8000), (90001,)]
    waveforms = {str(shape): torch.randn(shape) * torch.rand(shape) ** 9 for shape in shapes}
    expected = {key: recogniser(waveform) for key, waveform in waveforms.items()}
    # The untrained conformer gives three different texts for the six, and the others four or five.
    assert len(set(expected.values())) > 2
    scripted = torchscript.load_scripted(tmp_path / "model.pt")
    assert scripted.transcribe(list(waveforms.values())) == list(expected.values())
    lists = [model.nbest([waveforms["(3333,)"]])[0] for model in (scripted, recogniser)]
    assert dict(lists[0]) == pytest.approx(dict(lists[1]), abs=1e-4, nan_ok=True)
    assert len(lists[0]) == recogniser.listed


def test_an_export_that_differs_fails_and_is_not_kept(
    prepared, trained, tmp_path, monkeypatch, capsys
):
    save = torchscript.save_scripted

    def save_wrongly(recogniser, *rest):
        wrong = copy.deepcopy(recogniser)
        wrong.spellings = [spelling.upper() for spelling in recogniser.spellings]
        save(wrong, *rest)

    monkeypatch.setattr(torchscript, "save_scripted", save_wrongly)
    options = ("--model", trained / "model", "--data", prepared.data, "--out", tmp_path / "export")
    assert stapes("export", *options, "--set", "export.check_utterances=2") == 1
    assert "of 2 dev utterances" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_transcribe_takes_a_moved_bundle_or_the_export(
    prepared, trained, exported, tmp_path, capsys
):
    utterances = read_split(prepared.data, "train")[:4]
    samples, _ = soundfile.read(utterances[0].audio, dtype="float32")
    soundfile.write(tmp_path / "cd quality.flac", resample(samples, 16000, 44100), 44100)
    files = [str(tmp_path / "cd quality.flac"), *(utterance.audio for utterance in utterances[1:])]
    expected = "".join(f"{file}\t{u.text}\n" for file, u in zip(files, utterances, strict=True))
    for model in (shutil.copytree(trained / "model", tmp_path / "moved"), exported):
        capsys.readouterr()
        assert stapes("transcribe", "--model", model, *files) == 0
        assert capsys.readouterr().out == expected


def test_one_bad_file_does_not_stop_the_rest(prepared, exported, capsys):
    good = read_split(prepared.data, "train")[0]
    assert stapes("transcribe", "--model", exported, prepared.recipe, good.audio) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{good.audio}\t{good.text}\n"
    assert "tiny.yaml: cannot be read as audio" in printed.err


@pytest.mark.parametrize("model", ["nothing", "train/inputs", "model/model.safetensors"])
def test_what_is_not_a_model_is_explained(trained, model, capsys):
    assert stapes("transcribe", "--model", trained / model, "any.wav") == 1
    assert "model/ folder" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [0, 0.5, 0.999, None])
def test_a_file_that_is_cut_short_or_has_a_hole_is_refused_by_name(exported, tmp_path, kept):
    whole = exported.read_bytes()
    with zipfile.ZipFile(exported) as archive:
        tensors = [archive.read(name) for name in archive.namelist() if "/data/" in name]
    weights = max(tensors, key=len)
    holed = whole.replace(weights, bytes(len(weights)))
    (tmp_path / "model.pt").write_bytes(holed if kept is None else whole[: int(kept * len(whole))])
    with pytest.raises(StapesError, match=r"model\.pt: is damaged or cut short"):
        torchscript.load_scripted(tmp_path / "model.pt")


def test_wenets_methods_are_not_offered_at_a_rate_that_its_runtime_would_round():

    assert suits_runtime(load_recipe("conformer"), Vocabulary.empty())
    assert not suits_runtime(
        load_recipe("conformer", parse_overrides(["features.sample_rate=22050"], "")),
        Vocabulary.empty(),
    )


def test_the_lines_on_its_page_run_it(prepared, exported, tmp_path):
    folder, spoken = (
        shutil.copytree(exported.parent, tmp_path / "handed"),
        read_split(prepared.data, "train")[0],
    )
    shutil.copy(spoken.audio, folder / "talk.wav")
    [lines] = re.findall("```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert run(sys.executable, "-W", "ignore", "-c", lines, cwd=folder).stdout == f"{spoken.text}\n"
