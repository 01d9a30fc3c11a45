"""The ONNX export of a transducer, in sherpa-onnx itself."""

import shutil
import sys

import numpy as np
import pytest
import sherpa_onnx
import torch
from exports import export
from random_models import babble, byte_vocabulary, random_bundle, saved

import stapes as package
from helpers import blocks, run, stapes, without_vad
from stapes.audio.reading import read_clip
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.export.sherpa import token_table, why_not_sherpa_onnx
from stapes.families.transducer.search import StreamingGreedySearch
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe
from stapes.scoring.alignment import Alignment
from stapes.text.vocabulary import SPECIALS, UNKNOWN, Vocabulary

FILES = ("encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt")
SMALL = "model.encoder.layers=1 model.encoder.width=32 model.encoder.channels=8 model.joiner=32"
WENET_FBANK = "features.scale=32768 features.snip_edges=true features.high_hz=0"


def in_sherpa(folder, waveforms, tidy=False, **options):
    """With `tidy`, it drops spaces before punctuation and within Chinese, as it does unasked."""
    features = read_json(folder / "export.json")["features"]
    recogniser = sherpa_onnx.OfflineRecognizer.from_transducer(
        *(str(folder / name) for name in FILES),
        sample_rate=features["sample_rate"],
        feature_dim=features["bins"],
        **options,
    )
    streams = [recogniser.create_stream() for _ in waveforms]
    for stream, waveform in zip(streams, waveforms, strict=True):
        if not tidy:
            stream.set_option("remove_cjk_space", "0")
        stream.accept_waveform(features["sample_rate"], np.asarray(waveform))
    recogniser.decode_streams(streams)
    return [stream.result for stream in streams]


@torch.no_grad()
def greedy_path(bundle, waveform):
    """The bundle's tokens, each with the second at which its frame starts."""
    recogniser = bundle.recogniser(beam=1)
    hidden, _ = bundle.model(*recogniser.features_of([torch.as_tensor(waveform)]))
    frames = StreamingGreedySearch(bundle.model, bundle.blueprint.recipe.model.validation)(
        hidden[0]
    )
    path = [(token, frame) for frame, tokens in enumerate(frames) for token in tokens]
    return [token for token, _ in path], [frame * bundle.frame_seconds for _, frame in path]


def exported_at_random(settings, data, folder):
    bundle = random_bundle("rnnt", f"{SMALL} {settings}")
    model = bundle.model
    model.output.weight *= 4  # so that no two paths are nearly tied
    hidden, _ = model(*bundle.recogniser().features_of([babble(60000)]))
    contexts = torch.randint(len(model.output.bias), (hidden.size(1), model.predictor.context))
    logits = model.join(model.to_joiner(hidden[0]), model.predictor(contexts))
    model.output.bias -= logits.mean(0)  # so that every token occurs
    formats = "export.formats=[onnx] export.check_utterances=1"
    assert export(saved(bundle, folder / "model"), data, folder / "export", formats) == 0
    return bundle, folder / "export/onnx"


@pytest.fixture(scope="module")
def untrained(prepared, tmp_path_factory):
    """Its frames last 60 ms, which is no multiple of the runtime's 40, and it emits `<unk>`."""
    settings = "model.encoder.subsampling=2 model.splice.every=3 features.sample_rate=8000"
    return exported_at_random(
        f"{settings} model.predictor.context=2", prepared.data, tmp_path_factory.mktemp("sherpa")
    )


@pytest.mark.parametrize("place", ["onnx", "onnx_int8"])
@pytest.mark.parametrize("method", ["greedy_search", "modified_beam_search"])
def test_a_trained_model_gives_its_text_and_times(prepared, trained, exported, place, method):
    bundle = Bundle.load(trained / "model")
    greedy = bundle.recogniser(beam=1)
    # Which utterances the model has learnt to the last word depends on the CPU's rounding.
    train = read_split(prepared.data, "train")[:8]
    utterances = [u for u in train if greedy(torch.from_numpy(read_clip(u.clip)[0])) == u.text]
    assert len(utterances) >= 6
    waveforms = [read_clip(utterance.clip)[0] for utterance in utterances]
    results = in_sherpa(exported / place, waveforms, tidy=True, decoding_method=method)
    assert [result.text.strip() for result in results] == [u.text for u in utterances]
    # A wider beam may take any other alignment of the same text, so its times are not greedy's.
    results = in_sherpa(exported / place, waveforms, decoding_method=method, max_active_paths=1)
    tolerance = 1e-4 if place == "onnx" else 0.081  # rounded weights may move a token by a frame
    for result, waveform in zip(results, waveforms, strict=True):
        assert result.timestamps == pytest.approx(greedy_path(bundle, waveform)[1], abs=tolerance)


def assert_the_same_in_sherpa(bundle, folder):
    waveforms = [babble(samples) for samples in (3333, 20001, 60000)]
    greedy = in_sherpa(folder, waveforms)
    beams = in_sherpa(folder, waveforms, decoding_method="modified_beam_search", max_active_paths=1)
    for waveform, *results in zip(waveforms, greedy, beams, strict=True):
        tokens, times = greedy_path(bundle, waveform)
        for result in results:
            assert result.text.split() == bundle.blueprint.vocabulary.decode(tokens).split()
            assert result.timestamps == pytest.approx(times, abs=0.0201)
    assert UNKNOWN in tokens[:-2] and len(set(tokens)) > 3


def test_unknown_tokens_and_uneven_frames_give_our_text_and_times(untrained):
    assert_the_same_in_sherpa(*untrained)


def test_our_loader_keeps_the_models_own_times(untrained):
    bundle, folder = untrained
    portable, waveforms = package.load(folder)._recogniser, [babble(20001), babble(3333)]
    for waveform, emissions in zip(waveforms, portable.emissions(waveforms), strict=True):
        tokens, times = greedy_path(bundle, waveform)
        assert [emission.token for emission in emissions] == tokens
        assert [e.first * portable.frame_seconds for e in emissions] == pytest.approx(times)


def test_a_beam_loses_nothing_at_the_filler_frames(untrained):
    """Over so few frames, a beam this wide holds every hypothesis."""
    bundle, folder = untrained
    waveforms = [babble(samples) for samples in range(1000, 1400, 50)]  # of three frames
    options = {"decoding_method": "modified_beam_search", "max_active_paths": 400}
    recogniser = bundle.recogniser(beam=256, ctc_weight=0)
    for waveform, result in zip(waveforms, in_sherpa(folder, waveforms, **options), strict=True):
        [found] = recogniser.search(*bundle.model(*recogniser.features_of([waveform])))
        best = max(found, key=lambda one: one.score / (len(one.tokens) + 2))  # as it ranks them
        assert result.text.split() == recogniser.spell(best.tokens).split()


@pytest.mark.parametrize(
    ("kind", "tokens", "tidy"),
    [
        ("char", "Əba▁ç", True),  # the largest of its bytes is 0xC6
        ("word", ("▁Ərik", "▁bir", "▁ơ", "▁a", "▁ç"), True),
        ("word", ("▁안녕", "▁где", "▁سلام", "▁नमस्ते", "▁😀"), True),
        ("unigram", ("lo▁", "a▁b", "▁", "▁▁c", "d"), True),
        ("word", ("▁你", "▁好", "▁[noise]", "▁'tis", "▁?"), False),
    ],
)
def test_any_alphabet_gives_our_words(untrained, tmp_path, kind, tokens, tidy):
    bundle, folder = untrained
    vocabulary, waveform = Vocabulary(kind, [*SPECIALS, *tokens]), babble(60000)
    copy = shutil.copytree(folder, tmp_path / "onnx")
    (copy / "tokens.txt").write_bytes(token_table(vocabulary.spellings))
    [result] = in_sherpa(copy, [waveform], tidy)
    assert result.text.split() == vocabulary.decode(greedy_path(bundle, waveform)[0]).split()


def test_bytes_that_are_out_of_order_are_joined_into_characters(untrained, tmp_path):
    bundle, folder = untrained
    pieces = byte_vocabulary().piece_model
    some = ["<0xC3>", "<0xA9>", "<0x0A>", "<0x41>", "<0xA0>"]
    vocabulary, waveform = Vocabulary("unigram", [*SPECIALS, *some], pieces), babble(60000)
    copy = shutil.copytree(folder, tmp_path / "onnx")
    (copy / "tokens.txt").write_bytes(token_table(vocabulary.spellings))
    # The runtime drops a byte that is no part of a character.
    expected = vocabulary.decode(greedy_path(bundle, waveform)[0]).replace("\ufffd", "")
    assert in_sherpa(copy, [waveform])[0].text.split() == expected.split()
    assert set(expected) & set("éà")


def test_a_vocabulary_with_byte_fallback_gives_whole_characters(reciting):
    [result] = in_sherpa(reciting.folder / "onnx", [babble(32000)])
    assert result.text.strip() == reciting.text
    assert "<0xC3>" in (reciting.folder / "onnx/tokens.txt").read_text("utf-8")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (WENET_FBANK, "features.high_hz=-400 features.snip_edges=false features.scale=1"),
        ("features.hop_ms=20", "features.hop_ms=10"),
        ("features.frame_ms=32 features.low_hz=0", "features.frame_ms=25 features.low_hz=20"),
        ("features.window=hamming features.preemphasis=0", "povey features.preemphasis=0.97"),
        ("features.type=nvidia", "features.type=fbank"),
        ("model.encoder.subsampling=2", "subsampling of 4 or more"),
        ("model.predictor.type=lstm", "model.predictor.type=stateless"),
    ],
)
def test_the_setting_that_it_cannot_follow_is_named(settings, reason):
    assert reason in why_not_sherpa_onnx(load_recipe("rnnt", parse_overrides([settings], "")).spec)


@pytest.mark.slow
def test_a_model_of_other_features_loads_in_stapes_and_not_in_sherpa_onnx(
    prepared, tmp_path, capsys
):
    bundle, folder = exported_at_random(WENET_FBANK, prepared.data, tmp_path)
    assert "does not load in sherpa-onnx" in capsys.readouterr().err
    waveform = babble(20000)
    assert without_vad(folder).transcribe(waveform).text == bundle.recogniser(beam=1)(waveform)
    program = f"import sherpa_onnx; sherpa_onnx.OfflineRecognizer.from_transducer(*{FILES})"
    refusal = run(sys.executable, "-c", program, cwd=folder, check=False)  # it ends the process
    assert refusal.returncode and "vocab_size" in refusal.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "model.encoder.subsampling=4 features.high_hz=7600 features.bins=40",
        "model.splice.every=3 features.sample_rate=22050",
    ],
)
def test_other_frames_give_our_text_and_times(prepared, tmp_path, settings):
    assert_the_same_in_sherpa(*exported_at_random(settings, prepared.data, tmp_path))


@pytest.mark.slow
@pytest.mark.timeout(900)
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
    waveforms = [read_clip(utterance.clip)[0] for utterance in utterances]
    texts = [r.text.strip() for r in in_sherpa(experiment.results / "export/onnx", waveforms)]
    errors = sum(
        Alignment.of(u.text, text).errors for u, text in zip(utterances, texts, strict=True)
    )
    ours = read_json(experiment.results / "metrics.json")["test"]
    assert ours["wer"] < 50 and 100 * errors / ours["words"] == pytest.approx(ours["wer"], abs=0.5)
    monkeypatch.chdir(experiment.results / "export")
    shutil.copy(utterances[0].audio, "talk.wav")
    exec(blocks("export.md", "python")[0], names := {})
    assert names["stream"].result.text.strip() == texts[0]
