"""Exports of models that start from published ones, in sherpa-onnx, transformers, faster-whisper.

The models are tiny and random, so their texts are near ties. Numbers are compared instead.
"""

import re
import shutil
import sys
from importlib import metadata

import numpy as np
import pytest
import soundfile
import torch
from exports import export
from random_models import LETTERS, babble, saved
from tiny_parakeet import tiny_parakeet
from tiny_published import tiny_published, write_published
from tiny_whisper import tiny_whisper, write_whisper
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

import stapes as package
from helpers import run, stapes
from stapes.bundle import Bundle
from stapes.bundle.blueprint import Blueprint
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.export import agreement, hugging_face
from stapes.export.graphs import load_graph
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.freshness import check_files
from stapes.pipeline.params import Params
from stapes.pretrained.base import Base
from stapes.recipe import load_recipe
from stapes.stages.outputs import is_replaceable
from stapes.text.vocabulary import Vocabulary

pytestmark = pytest.mark.slow

LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
ENCODERS = {
    "wav2vec2": lambda _: tiny_published(),
    "hubert-large": lambda folder: write_published(folder, "hubert", **LARGE),
    "wavlm": lambda _: tiny_published("wavlm"),
    "w2v-bert": lambda folder: write_published(folder, "wav2vec2-bert", add_adapter=True),
}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def exported(bundle, formats, prepared, folder):
    settings = f"export.formats=[{formats}] export.check_utterances=2 export.timing=never"
    settings += " export.int8_tolerance=1000" * ("int8" in formats)
    assert export(saved(bundle, folder / "model"), prepared.data, folder / "export", settings) == 0
    entries = read_json(folder / "export/export.json")["formats"].values()
    assert all(entry["is_checked_in_runtime"] for entry in entries)
    return folder / "export"


@pytest.fixture
def any_text(monkeypatch):
    """The runtime's own features tip many of a random model's ties."""
    monkeypatch.setattr(agreement, "UNSURE_SHARE", 1000)
    monkeypatch.setattr(agreement, "MOST_LOST", 1000)


def on_its_page(folder, waveform, scratch):
    """What the lines of an export's README print: the text, and its pieces with their starts."""
    folder = shutil.copytree(folder, scratch / f"handed-{folder.name}")
    soundfile.write(folder / "talk.wav", waveform.numpy(), 16000, "FLOAT")
    [lines] = re.findall("```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    keeping = "printed = []\ndef print(value): printed.append(value)\n"
    ending = "\nimport json\njson.dump({'all': printed}, open('out.json', 'w'), default=float)"
    run(sys.executable, "-c", keeping + lines + ending, cwd=folder)
    return read_json(folder / "out.json")["all"]


def under_our_characters(published):
    settings = f"model.encoder.pretrained={published}"
    recipe = load_recipe("ctc_pretrained", parse_overrides([settings], ""))
    blueprint = Blueprint(recipe, Vocabulary("char", LETTERS), base=Base.find(str(published)))
    (builder := blueprint.build_pretrained()).model.eval()
    return Bundle(blueprint, builder, {})


def log_probs_of(bundle, waveform):
    hidden, _ = bundle.model(waveform[None, :, None], torch.tensor([len(waveform)]))
    return bundle.heads.ctc(hidden).log_softmax(2)


@pytest.mark.parametrize("kind", ENCODERS)
def test_an_encoder_of_waveforms_gives_our_text_and_times_in_sherpa(kind, prepared, tmp_path):
    bundle = under_our_characters(ENCODERS[kind](tmp_path / "published"))
    folder = exported(bundle, "onnx", prepared, tmp_path) / "onnx"
    graph, repeats = load_graph(folder / "encoder.onnx"), round(bundle.frame_seconds / 0.02)
    for waveform in (babble(n) + 1e-3 * torch.randn(n) for n in (1700, 30001)):
        [log_probs] = graph(F.layer_norm(waveform, waveform.shape)[None])
        assert log_probs[:, ::repeats].allclose(log_probs_of(bundle, waveform), atol=2e-3)
    text, starts = on_its_page(folder, waveform, tmp_path)
    assert text.split() == bundle.recogniser(beam=1)(waveform).split() != []
    path = F.pad(log_probs_of(bundle, waveform)[0].argmax(1), (1, 0))
    frames = ((path[1:] != 0) & (path[1:] != path[:-1])).nonzero()[:, 0]
    assert [at for _, at in starts] == pytest.approx(frames * bundle.frame_seconds, abs=1e-3)
    assert package.load(folder).transcribe_whole([waveform]) == [text]


@pytest.mark.parametrize("kind", [*ENCODERS, "published tokens", "parakeet"])
def test_transformers_gives_a_ctc_models_logits(kind, tmp_path):
    from transformers import AutoFeatureExtractor, AutoModelForCTC

    if kind in ENCODERS:
        bundle = under_our_characters(ENCODERS[kind](tmp_path / "published"))
    else:
        bundle = Bundle.load(tiny_parakeet("ctc") if kind == "parakeet" else tiny_published())
    for weight in bundle.model.parameters():  # as fine-tuning would
        weight += 0.02 * torch.randn_like(weight)
    hugging_face.write_transformers(bundle, folder := tmp_path / "transformers")
    model, report = AutoModelForCTC.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    waveform, extractor = babble(20400), AutoFeatureExtractor.from_pretrained(folder)
    inputs = extractor(waveform.numpy(), sampling_rate=16000, return_tensors="pt")
    expected = log_probs_of(bundle, waveform)
    actual = model.eval()(**inputs).logits.log_softmax(2)[:, : expected.size(1)]
    assert actual.allclose(expected, atol=2e-3)


def test_a_pipeline_gives_a_ctc_models_words_and_their_times(prepared, tmp_path):
    bundle, waveform = under_our_characters(tiny_published()), babble(48000)
    bundle.heads.ctc.bias[LETTERS.index("▁")] += log_probs_of(bundle, waveform).std()
    folder = exported(bundle, "transformers", prepared, tmp_path) / "transformers"
    text, starts = on_its_page(folder, waveform, tmp_path)
    assert text.split() == bundle.recogniser(beam=1)(waveform).split() and len(starts) > 1
    assert 0 <= starts[0][1] < starts[-1][1] < 3
    assert package.load(folder.parent).transcribe_whole([waveform])[0].split() == text.split()


@pytest.mark.parametrize("kind", ["tdt", "rnnt", "ctc"])
def test_parakeet_runs_in_sherpa_and_in_padded_batches(kind, prepared, tmp_path, any_text):
    bundle = Bundle.load(tiny_parakeet(kind))
    folder = exported(bundle, "onnx,onnx_int8" if kind == "tdt" else "onnx", prepared, tmp_path)
    model, waveforms = bundle.model, [babble(30000), babble(8100)]
    features = [model.encoder.features(waveform) for waveform in waveforms]
    batch = pad_sequence(features, True).mT.contiguous(), torch.tensor([*map(len, features)])
    encoded, *_ = load_graph(folder / "onnx/encoder.onnx")(*batch)
    for row, waveform in enumerate(waveforms):
        [hidden], [length] = model(waveform[None, :, None], torch.tensor([len(waveform)]))
        if kind == "ctc":
            assert encoded[row, :length].allclose(model.ctc(hidden).log_softmax(1), atol=2e-3)
        else:
            assert encoded[row].T[:length].allclose(model.encoder_projector(hidden), atol=2e-3)
    if kind != "ctc":
        decoder, joiner = (load_graph(folder / f"onnx/{n}.onnx") for n in ("decoder", "joiner"))
        state = [torch.zeros(model.decoder.lstm.num_layers, 1, model.decoder.width)] * 2
        for token in (model.decoder.blank_id, 5, 9):
            step = torch.tensor([[token]], dtype=torch.int32)
            predicted, _, *state = decoder(step, step[0], *state)
        expected = model.head.join(encoded[0, :, 0], model.decoder.along(torch.tensor([[5, 9]])))
        [logits] = joiner(encoded[:1, :, :1].contiguous(), predicted)
        assert logits.flatten().allclose(expected[0, -1], atol=2e-3)
    text, starts = on_its_page(folder / "onnx", waveforms[0], tmp_path)
    assert text and all(at < 30000 / 16000 and round(1000 * at) % 80 == 0 for _, at in starts)
    assert package.load(folder).transcribe_whole(waveforms[:1]) == [text]


def fine_tuned_whisper(folder, cuts=True):
    bundle = Bundle.load(write_whisper(folder / "published", seconds=30, most=448), language="nl")
    model = bundle.model
    noted = '{"unk_token": "<|endoftext|>", "name_or_path": "/home/ann/model"}'
    bundle.blueprint.base.files["tokenizer_config.json"] = noted
    for weight in model.parameters():
        weight += 0.02 * torch.randn_like(weight)
    is_plain = [
        text.isascii() and text.isprintable() for text in bundle.blueprint.tokenizer.spellings
    ]
    model.decoder.embed_tokens.weight[~torch.tensor(is_plain)] = (
        0  # so that it writes no stray byte
    )
    model.learnt_cut_windows += cuts
    model.learnt_tokens[model.controls.suppressed[0]] = 1
    return bundle


@pytest.mark.parametrize("cuts", [True, False], ids=["cut", "padded"])
def test_whisper_in_sherpa_sees_the_windows_of_its_training(cuts, prepared, tmp_path, any_text):
    bundle, waveform = fine_tuned_whisper(tmp_path, cuts), F.pad(babble(24000), (0, 320))
    model, folder = bundle.model, exported(bundle, "onnx", prepared, tmp_path) / "onnx"
    encoder, decoder = (load_graph(folder / f"{name}.onnx") for name in ("encoder", "decoder"))
    cross = encoder(F.pad(model.encoder.log_mel(waveform).T[None], (0, 1000)))
    source = model.decoder.read(*model.encode_windows([waveform]))
    tokens = torch.tensor([[*model.prompts(source)[0], 40, 41]])
    expected = model.decoder.logits(model.decoder(tokens, source).states)[0, -1]
    caches = [torch.zeros(2, 1, model.controls.most_tokens, model.config.d_model)] * 2
    for start, end in ((0, 4), (4, 5), (5, 6)):
        logits, *caches, _ = decoder(tokens[:, start:end], *caches, *cross, torch.tensor([start]))
    never = torch.isin(torch.arange(len(expected)), torch.tensor(model.controls.suppressed[1:]))
    assert logits[0, 0, ~never].allclose(expected[~never], atol=2e-3)
    assert (logits[0, 0, never] < -1000).all()
    text, starts = on_its_page(folder, waveform, tmp_path)
    assert text and starts and 'language="nl"' in (folder / "README.md").read_text()
    hosted, long = package.load(folder), torch.cat([babble(20 * 16000), torch.zeros(16000)] * 2)
    whole, half = hosted.transcribe_whole([long, long[: len(long) // 2]])
    assert len(whole) > 1.5 * len(half)  # the runtime alone would stop after 29.5 seconds


def test_whisper_runs_in_transformers_and_faster_whisper(prepared, tmp_path, any_text):
    import ctranslate2
    from transformers import AutoFeatureExtractor, WhisperForConditionalGeneration

    bundle, waveform = fine_tuned_whisper(tmp_path), babble(24000)
    folder = exported(bundle, "transformers,ctranslate2", prepared, tmp_path)
    extractor = AutoFeatureExtractor.from_pretrained(folder / "transformers")
    features = extractor(waveform.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    theirs, report = WhisperForConditionalGeneration.from_pretrained(
        folder / "transformers", output_loading_info=True
    )
    model, [hidden], _ = bundle.model, *bundle.model.encode_windows([waveform], "padded")
    source = model.decoder.read(hidden[None], torch.tensor([len(hidden)]))
    expected = model.decoder.logits(model.decoder(prompts := model.prompts(source), source).states)
    assert theirs(features, decoder_input_ids=prompts).logits.allclose(expected, atol=2e-3)
    assert not any(report.values()) and theirs.generation_config.language == "<|nl|>"
    assert theirs.generation_config.suppress_tokens == model.controls.suppressed[1:]
    converted = ctranslate2.models.Whisper(str(folder / "ctranslate2"))
    encoded = converted.encode(ctranslate2.StorageView.from_array(features.numpy()))
    assert torch.as_tensor(np.array(encoded))[0].allclose(hidden, atol=2e-3)
    for name in (formats := ("transformers", "ctranslate2")):
        text, starts = on_its_page(folder / name, waveform, tmp_path)
        assert text and starts
    for language, code in (("", "nl"), ("en-GB", "en")):
        ours, hosted = (package.load(folder / name, language=language) for name in formats)
        assert ours._bundle.model.language == hosted._recogniser.runner.options["language"] == code
        assert ours.transcribe_whole([waveform])[0] and hosted.transcribe_whole([waveform])[0]
    assert not any(b"/home/ann" in file.read_bytes() for file in folder.rglob("*.json"))
    assert is_replaceable(folder, "export")
    (folder / "transformers/README.md").write_text("My own card.")
    assert not is_replaceable(folder, "export")


def test_an_export_that_its_runtime_misreads_is_not_kept_and_a_missing_runtime_is_told(
    prepared, tmp_path, monkeypatch, capsys
):
    from stapes.export import sherpa

    model = saved(under_our_characters(tiny_published()), tmp_path / "model")
    table, version = sherpa.token_table, metadata.version
    monkeypatch.setattr(sherpa, "token_table", lambda names: table([names[0], *names[:0:-1]]))
    out, settings = tmp_path / "export", "export.formats=[onnx] export.check_utterances=2"
    assert export(model, prepared.data, out, settings) == 1
    assert "in sherpa-onnx" in capsys.readouterr().err and not out.exists()

    monkeypatch.setattr(metadata, "version", lambda name: version(name.replace("sherpa", "no")))
    assert export(model, prepared.data, out, settings) == 0
    assert is_replaceable(out, "export") and not (out / "speed.json").exists()
    assert "was not checked in sherpa-onnx" in capsys.readouterr().err
    assert "error_rate" not in read_json(out / "export.json")["formats"]["onnx"]
    (out / "onnx/tokens.txt").write_text("")
    assert stapes("transcribe", "--model", out / "onnx", "any.wav") == 1
    assert "tokens.txt: is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("published", "settings", "remedy"),
    [
        (tiny_published, "export.formats=[transformers] vocab.type=bpe", "vocab.type=char"),
        (lambda: tiny_published(head="Model"), "export.formats=[transformers]", "new_layers=0"),
        (tiny_whisper, "export.formats=[onnx]", "no CTC model with the encoder"),
        (tiny_published, "export.formats=[onnx_streaming]", "formats are transformers, onnx"),
    ],
)
def test_what_no_runtime_could_load_is_refused_before_training(published, settings, remedy):
    overrides = parse_overrides([f"model.encoder.pretrained={published()} {settings}"], "")
    with pytest.raises(StapesError, match=remedy):
        experiment = Experiment(Params(overrides=overrides), "ctc_pretrained")
        check_files(experiment.jobs["train"], experiment.recipe)
