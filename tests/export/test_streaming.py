"""The streaming exports, in sherpa-onnx's online recogniser."""

import re
import shutil
import sys
from copy import copy, deepcopy
from itertools import chain

import numpy as np
import psutil
import pytest
import sherpa_onnx
import soundfile
import torch
from exports import export
from random_models import LETTERS, babble, random_bundle, saved

from helpers import run, without_vad
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.export import graphs, sherpa
from stapes.export.recogniser_graphs import search_graphs
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recognition.words import REACH_SECONDS
from stapes.text.vocabulary import Vocabulary

SHERPA_FBANK = "features.scale=1 features.snip_edges=false features.high_hz=-400"
ZIPFORMER = "model.encoder.widths=[16] model.encoder.feed_forward=[16] model.joiner=32"
ZIPFORMER += " model.encoder.downsampling=[2,4] model.encoder.channels=[4,4,4]"
CONFORMER = "model.encoder.layers=2 model.encoder.width=32 model.encoder.channels=8"
MODELS = {
    "zipformer": ("zipformer_streaming", f"{ZIPFORMER} model.predictor.context=2"),
    "u2pp": ("u2pp", f"{CONFORMER} {SHERPA_FBANK} decode.chunk=4 decode.left_chunks=3"),
    "lstm": (
        "rnnt_lstm",
        "features.type=fbank features.frame_ms=25 features.window=povey features.low_hz=20 "
        "features.high_hz=-400 model.encoder.width=16 model.splice.before=1 model.joiner=32",
    ),
    "convolutions": (
        "rnnt",
        f"{CONFORMER} model.encoder.causal=true cmvn.utterance_mean=false "
        "features.sample_rate=8000",
    ),
    "ctc_of_80_ms": (
        "u2pp",
        f"{CONFORMER} {SHERPA_FBANK} model.encoder.subsampling=8 model.encoder.positions=wenet "
        "features.bins=40 decode.chunk=2",
    ),
}


class Exported:
    """A model with random weights, set so that every token occurs, and its streaming export."""

    def __init__(self, kind, data, folder, formats="[onnx_streaming] export.timing=never"):
        self.bundle = bundle = random_bundle(*MODELS[kind], Vocabulary("char", LETTERS))
        model, heads, self.rate = bundle.model, bundle.heads, bundle.sample_rate
        hidden, _ = model(*bundle.recogniser().features_of([babble(60000)]))
        last = heads.transducer.output if heads.transducer else heads.ctc
        last.weight *= 4  # so that no two paths are nearly tied
        if head := heads.transducer:
            tokens = torch.randint(1, len(LETTERS), (1, hidden.size(1) - 1))
            last.bias -= head.join(head.to_joiner(hidden), head.predictor.along(tokens))[0].mean(0)
        else:
            last.bias -= last(hidden)[0].mean(0)
        settings = f"export.formats={formats} export.check_utterances=2"
        assert export(saved(bundle, folder / "model"), data, folder / "export", settings) == 0
        self.folder = folder / "export/onnx_streaming"
        self.record = read_json(self.folder / "export.json")

    def recogniser(self, **options):
        files = {name: str(self.folder / f"{name}.onnx") for name in self.record["graphs"]}
        options |= {"tokens": str(self.folder / "tokens.txt"), "sample_rate": self.rate}
        options |= {"feature_dim": self.record["features"]["bins"], "num_threads": 1}
        if "joiner" in files:
            return sherpa_onnx.OnlineRecognizer.from_transducer(**files, **options)
        return sherpa_onnx.OnlineRecognizer.from_zipformer2_ctc(model=files["encoder"], **options)

    def flushed(self, waveform):
        return np.pad(
            waveform.numpy(), (0, round(self.record["stream"]["tail_seconds"] * self.rate))
        )

    def in_sherpa(self, waveforms, delays=None, **options):
        """Feed each 100 ms at a time, from its own moment on, and decode them in one batch."""
        recogniser, piece = self.recogniser(**options), self.rate // 10
        streams = [recogniser.create_stream() for _ in waveforms]
        for stream in streams:
            stream.set_option("remove_cjk_space", "0")
        waveforms, delays = [*map(self.flushed, waveforms)], delays or [0] * len(streams)
        for tick in range(max(delays) + max(map(len, waveforms)) // piece + 1):
            for stream, waveform, delay in zip(streams, waveforms, delays, strict=True):
                if tick >= delay and len(samples := waveform[(tick - delay) * piece :][:piece]):
                    stream.accept_waveform(self.rate, samples)
            while ready := [*filter(recogniser.is_ready, streams)]:
                recogniser.decode_streams(ready)
        return [recogniser.get_result_all(stream) for stream in streams]

    @torch.no_grad()
    def whole_path(self, waveform):
        """The text and each token's time, from the whole utterance under the same chunks' masks."""
        bundle, stream = self.bundle, self.record["stream"]
        size, keep = sherpa.chunk_frames(bundle.spec)
        features = bundle.recogniser().features_of([torch.from_numpy(self.flushed(waveform))])
        limits = (size, keep // size) if bundle.spec.model.encoder.attends else ()
        [hidden], _ = bundle.model(*features, *limits)
        steps = len(range(0, int(features[1]) - 1 - stream["window"], stream["shift"]))
        frames = bundle.builder.streaming_search(bundle.spec.decode)(hidden[: steps * size])
        times = [n * bundle.frame_seconds for n, tokens in enumerate(frames) for _ in tokens]
        return bundle.blueprint.tokenizer.decode([*chain(*frames)]), times


@pytest.fixture(scope="module")
def zipformer(prepared, tmp_path_factory):
    formats = "[onnx_streaming,onnx_streaming_int8] export.int8_tolerance=1000"
    return Exported("zipformer", prepared.data, tmp_path_factory.mktemp("zipformer"), formats)


def assert_streams_give_our_text_and_times(exported):
    waveforms = [babble(round(seconds * exported.rate)) for seconds in (3.1, 0.33, 2.2)]
    for results in (exported.in_sherpa(waveforms), exported.in_sherpa(waveforms, [0, 9, 13])):
        for waveform, result in zip(waveforms, results, strict=True):
            text, times = exported.whole_path(waveform)
            dropped = len(text) - len(text.lstrip(","))  # the runtime starts with no comma
            assert result.text.split() == text[dropped:].split()
            assert result.timestamps == pytest.approx(times[dropped:], abs=0.0201)
    assert len({*results[0].tokens}) > 5
    entry = read_json(exported.folder.parent / "export.json")["formats"]["onnx_streaming"]
    assert entry["runtime"] == f"sherpa-onnx {sherpa_onnx.__version__}"
    assert entry["is_checked_in_runtime"]


def test_zipformer_streams_that_start_at_any_moment_give_our_text_and_times(zipformer):
    assert_streams_give_our_text_and_times(zipformer)


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(MODELS.keys() - {"zipformer"}))
def test_other_encoders_and_heads_give_our_text_and_times(kind, prepared, tmp_path):
    assert_streams_give_our_text_and_times(Exported(kind, prepared.data, tmp_path))


def test_the_page_and_stapes_itself_run_it(zipformer, tmp_path):
    folder = shutil.copytree(zipformer.folder, tmp_path / "handed")
    soundfile.write(folder / "talk.wav", (waveform := babble(30000)).numpy(), 16000, "FLOAT")
    [lines] = re.findall("```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    expected = zipformer.whole_path(waveform)[0].split()
    assert run(sys.executable, "-c", lines, cwd=folder).stdout.splitlines()[0].split() == expected
    assert without_vad(folder).transcribe(folder / "talk.wav").text.split() == expected


def test_a_beam_search_takes_hotwords(zipformer, tmp_path):
    (hotwords := tmp_path / "hotwords.txt").write_text("quiz\n")
    beam, waveforms = {"decoding_method": "modified_beam_search"}, [babble(30000)]
    beam["max_active_paths"] = 100  # it boosts only what is in the beam, and this model is random
    boost = {"hotwords_file": str(hotwords), "hotwords_score": 20, "modeling_unit": "bpe"}
    boost["bpe_vocab"] = str(zipformer.folder / "bpe.vocab")
    assert "quiz" not in zipformer.in_sherpa(waveforms, **beam)[0].text
    assert "quiz" in zipformer.in_sherpa(waveforms, **beam, **boost)[0].text


def test_int8_is_smaller_and_each_is_timed_and_has_its_delay(zipformer):
    entries = read_json(zipformer.folder.parent / "export.json")["formats"]
    full, small = entries["onnx_streaming"], entries["onnx_streaming_int8"]
    assert small["bytes"] < full["bytes"] and small["is_checked_in_runtime"]
    factors = read_json(zipformer.folder.parent / "speed.json")["real_time_factors"]
    assert factors.keys() == entries.keys() and min(factors.values()) > 0
    # A word may end anywhere in its chunk, and its sound may go on after its last token.
    assert -REACH_SECONDS < full["delay_seconds"] < zipformer.record["stream"]["tail_seconds"]


def test_an_endpoint_comes_after_the_silence_that_was_asked_for(zipformer, tmp_path):
    silent, head = copy(zipformer), deepcopy(zipformer.bundle.heads.transducer)
    head.output.bias.data[0] = 1000
    silent.folder = shutil.copytree(zipformer.folder, tmp_path / "silent")
    joiner = search_graphs(head, sherpa.chunk_stretch(zipformer.bundle.spec))["joiner"]
    graphs.Parts({"joiner": joiner}, {}).save("onnx_streaming", silent.folder)
    recogniser = silent.recogniser(enable_endpoint_detection=True, rule1_min_trailing_silence=5)
    stream, seconds = recogniser.create_stream(), 0
    while seconds < 20 and not recogniser.is_endpoint(stream):
        stream.accept_waveform(16000, np.zeros(1600, np.float32))
        seconds += 0.1
        while recogniser.is_ready(stream):
            recogniser.decode_stream(stream)
    assert 5 <= seconds <= 5.1 + zipformer.record["stream"]["tail_seconds"]


@pytest.mark.slow
def test_a_stream_of_an_hour_does_not_grow(zipformer):
    recogniser, sizes = zipformer.recogniser(enable_endpoint_detection=True), []
    stream, seconds = recogniser.create_stream(), np.split(babble(60 * 16000).numpy(), 60)
    for _ in range(60):
        for samples in seconds:
            stream.accept_waveform(16000, samples)
            while recogniser.is_ready(stream):
                recogniser.decode_stream(stream)
            if recogniser.is_endpoint(stream):
                text = recogniser.get_result(stream)
                recogniser.reset(stream)
        sizes.append(psutil.Process().memory_info().rss)
    assert len({*text}) > 5 and sizes[-1] - sizes[4] < 5e6  # an hour's features are 115 MB


@pytest.mark.slow
def test_an_export_that_the_runtime_misreads_is_not_kept(zipformer, prepared, monkeypatch, capsys):
    def reversed_table(spellings, table=sherpa.token_table):
        return table([*spellings[:2], *spellings[:1:-1]])

    monkeypatch.setattr(sherpa, "token_table", reversed_table)
    root, settings = zipformer.folder.parents[1], "export.formats=[onnx_streaming]"
    assert (
        export(
            root / "model", prepared.data, root / "misread", f"{settings} export.check_utterances=2"
        )
        == 1
    )
    assert "in sherpa-onnx" in capsys.readouterr().err and not (root / "misread").exists()


@pytest.mark.parametrize(
    ("recipe", "settings", "remedy"),
    [
        ("rnnt", "", "no utterance_mean"),
        ("zipformer", "cmvn.utterance_mean=false", "model.encoder.causal=true"),
        ("u2pp", "", "features.high_hz=-400 features.snip_edges=false features.scale=1"),
        ("rnnt_lstm", "", "features.type=fbank"),
        (
            "zipformer_streaming",
            "model.monotonic=false decode.beam=1 decode.tune=[] decode.max_symbols=2",
            "decode.max_symbols=1",
        ),
        (
            "u2pp",
            f"{SHERPA_FBANK} model.encoder.subsampling=2 model.splice.every=3 decode.chunk=5",
            "a multiple of 2",
        ),
    ],
)
def test_a_recipe_that_cannot_stream_there_is_refused_before_training(recipe, settings, remedy):
    overrides = parse_overrides([f"{settings} export.formats=[onnx_streaming_int8]"], "")
    with pytest.raises(StapesError, match=f"onnx_streaming_int8 is impossible.*{remedy}"):
        Experiment(Params(overrides=overrides), recipe)
