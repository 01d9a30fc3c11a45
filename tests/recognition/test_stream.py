from itertools import chain, repeat

import numpy as np
import pytest
import torch
from random_models import babble, random_bundle

from stapes.audio.config import FeatureSettings
from stapes.audio.feature_stream import FeatureStream
from stapes.audio.front_end import build_front_end
from stapes.audio.reading import resample
from stapes.errors import StapesError
from stapes.search.ctc import StreamingCtcSearch

CAUSAL_RNNT = "model.encoder.causal=true cmvn.utterance_mean=false"
IN_CHUNKS = "model.encoder.heads=4 model.encoder.largest_chunk=8"


def pieces(waveform, largest):
    """Of random sizes, empty ones among them."""
    sizes = np.random.default_rng(0).integers(largest + 1, size=3 * len(waveform) // largest + 9)
    return waveform.tensor_split(sizes.cumsum().tolist())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"snip_edges": True, "type": "mfcc"},
        {"hop_ms": 25},
        {"type": "nvidia", "frame_ms": 20},
    ],
)
@pytest.mark.parametrize(("samples", "largest"), [(0, 1), (90, 7), (1001, 3), (40007, 2500)])
def test_features_in_pieces_equal_those_of_the_whole(settings, samples, largest):
    settings, waveform = FeatureSettings(**settings), babble(samples)
    stream = FeatureStream(settings)
    found = [stream.accept(piece) for piece in pieces(waveform, largest)]
    assert sum(map(len, found)) >= settings.frame_count(samples) - 3
    assert len(stream.samples) < 3 * settings.frame_samples
    found.append(stream.accept(waveform[:0], last=True))
    expected = build_front_end(settings)([waveform])[0][0]
    torch.testing.assert_close(torch.cat(found), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("recipe", "settings", "decode"),
    [
        ("u2pp", "", {"chunk": 16}),
        ("u2pp", "", {"chunk": 4, "left_chunks": 1, "method": "joint", "hotwords": ["éd"]}),
        ("rnnt_lstm", "", {}),
        ("rnnt", CAUSAL_RNNT, {"beam": 1}),
        ("rnnt", f"{CAUSAL_RNNT} {IN_CHUNKS}", {"chunk": 3, "left_chunks": 2}),
        ("jasper", "model.encoder.type=lstm cmvn.utterance_mean=false", {}),
    ],
)
def test_the_final_text_is_that_of_the_whole_recording(recipe, settings, decode):
    bundle = random_bundle(recipe, settings)
    for samples, largest in ((0, 1), (300, 50), (41234, 999), (20000, 50000)):
        waveform, stream = babble(samples), bundle.stream(pause_seconds=0, **decode)
        for piece in pieces(waveform, largest):
            stream.accept(piece.numpy())
        assert stream.close() == stream.text == bundle.recogniser(**decode)(waveform)
    assert stream.text


def test_partial_text_is_the_greedy_searchs_so_far():
    bundle, waveform = random_bundle("u2pp"), babble(48000)
    stream = bundle.stream(pause_seconds=0)
    partials = [stream.accept(piece) for piece in waveform.split(8000)]
    whole = bundle.recogniser(method="ctc_greedy", beam=8, chunk=16)(waveform)
    assert partials[0] == "" and len(set(partials)) > 3 and stream.final == ""
    assert all(whole.startswith(partial) for partial in partials)


def test_another_rate_and_two_channels_are_converted():
    bundle, waveform = random_bundle("u2pp"), babble(60000)
    stream = bundle.stream(sample_rate=44100, pause_seconds=0)
    for piece in waveform.split(1000):
        stream.accept(torch.stack([2 * piece, 0 * piece]).double())
    resampled = torch.from_numpy(resample(waveform.numpy(), 44100, 16000))
    assert stream.close() == bundle.recogniser(chunk=16)(resampled) != ""


def held_bytes(thing):
    """In the tensors and arrays of a stream and its parts, the model's own aside."""
    if isinstance(thing, torch.Tensor):
        return thing.untyped_storage().nbytes()
    if isinstance(thing, list):
        return sum(map(held_bytes, thing))
    ours = type(thing).__module__.startswith("stapes") and not isinstance(thing, torch.nn.Module)
    return sum(map(held_bytes, vars(thing).values())) if ours else 0


@pytest.mark.parametrize(("segment_seconds", "bounded"), [(2, True), (100, False)])
def test_memory_is_bounded_by_the_segment(segment_seconds, bounded):
    stream = random_bundle("u2pp").stream(pause_seconds=0, segment_seconds=segment_seconds)
    sizes, finals = [], []
    for piece in babble(16000 * 20).split(10240):
        assert stream.accept(piece).startswith(stream.final)
        sizes.append(held_bytes(stream))
        finals.append(stream.final)
    assert (max(sizes[12:]) < 1.2 * max(sizes[:12])) == bounded == (len(set(finals)) > 8)
    assert not bounded or all(stream.close().startswith(final) for final in finals)


@pytest.mark.parametrize(("pause_seconds", "settles"), [(0.5, True), (4, False), (0, False)])
def test_a_pause_makes_the_text_final(pause_seconds, settles, monkeypatch):
    guesses = chain([[3]] * 20, repeat([]))  # for each frame of 40 ms
    monkeypatch.setattr(
        StreamingCtcSearch, "__call__", lambda _, frames: [next(guesses) for _ in frames]
    )
    stream = random_bundle("u2pp").stream(pause_seconds=pause_seconds)
    assert stream.accept(babble(48000)) and bool(stream.final) == settles


def test_segments_do_not_depend_on_the_pieces():
    bundle, texts = random_bundle("rnnt_lstm"), set()
    for size in (700, 200_000):
        stream = bundle.stream(segment_seconds=1.5)
        for piece in babble(100_000).split(size):
            stream.accept(piece)
        texts.add(stream.close())
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("recipe", "settings", "options", "message"),
    [
        ("rnnt", "cmvn.utterance_mean=false", {}, "model.encoder.causal=true"),
        ("rnnt", "model.encoder.causal=true", {}, "CMVN needs whole utterances"),
        ("rnnt", f"{CAUSAL_RNNT} model.encoder.heads=4", {}, "largest_chunk"),
        ("jasper", "cmvn.utterance_mean=false", {}, "Jasper reads ahead"),
        ("u2pp", "", {"chunk": 0}, "attends in chunks"),
        ("u2pp", "", {"chunks": 4}, "Did you mean 'chunk'"),
        ("u2pp", "", {"hotwords": ["xyz"]}, "cannot spell the hotword 'xyz'"),
        ("u2pp", "", {"sample_rate": 16}, "sample_rate"),
    ],
)
def test_what_cannot_stream_is_explained(recipe, settings, options, message):
    with pytest.raises(StapesError, match=message):
        random_bundle(recipe, settings).stream(**options)


def test_a_bad_piece_is_refused_and_spoils_nothing():
    bundle, waveform = random_bundle("u2pp"), babble(20000)
    stream = bundle.stream(pause_seconds=0)
    loud, undefined = np.full(9, 3000.0), np.full(9, np.nan)
    for bad in (np.zeros(9, np.int16), np.zeros((99, 2)), loud, undefined, b"\0\0"):
        with pytest.raises(StapesError):
            stream.accept(bad)
    stream.accept(waveform)
    assert stream.close() == stream.close() == bundle.recogniser(chunk=16)(waveform)
    with pytest.raises(StapesError, match="closed"):
        stream.accept(waveform)
