import kaldi_native_fbank
import kaldiio
import numpy as np
import pytest
import torch
from torchaudio.compliance import kaldi

from helpers import spoken_rows, stapes
from stapes.audio.cmvn import CmvnStatistics, Moments
from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank


@pytest.fixture(scope="module")
def speech():
    return torch.from_numpy(spoken_rows(1)[0][3])


def test_the_stages_match_kaldis_own_features_and_statistics(real_data, tmp_path):
    source = real_data / "formats/kaldi"
    assert stapes("prepare", "--source", source / "data", "--out", tmp_path) == 0
    settings = (
        "features.scale=32768 features.snip_edges=true features.high_hz=0 features.speeds=[1]"
    )
    assert stapes("features", "--data", tmp_path, "--out", tmp_path, "--set", settings) == 0

    ours = {}
    for scp in tmp_path.glob("*.scp"):
        ours |= dict(kaldiio.load_scp(str(scp)))
    theirs = dict(kaldiio.load_ark(str(source / "fbank80.ark")))
    assert ours.keys() == theirs.keys()
    for key, matrix in theirs.items():
        # A weak bin beside a strong one shows the rounding of the FFT, which depends on the CPU.
        np.testing.assert_allclose(ours[key], matrix, atol=3e-3)
        assert abs(ours[key] - matrix).mean() < 2e-5

    statistics = CmvnStatistics.load(source / "cmvn_global.bin").overall
    np.testing.assert_allclose(Moments.of(ours.values(), 80).matrix, statistics.matrix, rtol=1e-5)


def test_the_defaults_are_those_of_sherpa_onnx(speech):
    options = kaldi_native_fbank.FbankOptions()  # the library that sherpa-onnx uses
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400
    peer = kaldi_native_fbank.OnlineFbank(options)
    peer.accept_waveform(16000, speech.tolist())
    peer.input_finished()
    expected = np.stack([peer.get_frame(i) for i in range(peer.num_frames_ready)])
    np.testing.assert_allclose(Fbank(FeatureSettings())([speech])[0][0], expected, atol=5e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"window": "hamming", "snip_edges": True, "scale": 32768},
        {"window": "hanning", "preemphasis": 0, "bins": 23, "low_hz": 100, "high_hz": 3000},
        {"sample_rate": 8000, "frame_ms": 20, "hop_ms": 12.5, "bins": 40},
    ],
)
def test_each_setting_means_what_it_does_in_torchaudio(speech, changes):
    settings = FeatureSettings(**changes)
    expected = kaldi.fbank(
        (speech[None].double() + 0.01) * settings.scale,
        frame_length=settings.frame_ms,
        frame_shift=settings.hop_ms,
        high_freq=settings.high_hz,
        low_freq=settings.low_hz,
        num_mel_bins=settings.bins,
        preemphasis_coefficient=settings.preemphasis,
        sample_frequency=settings.sample_rate,
        snip_edges=settings.snip_edges,
        window_type=settings.window,
    )
    found = Fbank(settings)([speech + 0.01])[0][0]
    torch.testing.assert_close(found, expected.float(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("snip_edges", [False, True])
def test_a_batch_gives_each_waveform_its_own_features(speech, snip_edges):
    fbank = Fbank(FeatureSettings(snip_edges=snip_edges))
    waveforms = [speech[3000 : 3000 + n] for n in (9000, 0, 1, 79, 80, 399, 400, 561, 9001)]
    features, lengths = fbank(waveforms)
    for row, waveform in enumerate(waveforms):
        alone, length = fbank([waveform])
        assert length == lengths[row]
        torch.testing.assert_close(features[row, :length], alone[0], atol=1e-4, rtol=0)
        assert not features[row, length:].any()
