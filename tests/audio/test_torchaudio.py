"""What Stapes takes from torchaudio, and what a user sees when it cannot be imported."""

import sys

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import convolve

from helpers import ROOT, stapes
from stapes.audio import effects
from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.audio.mel_scale import slaney_filters
from stapes.errors import StapesError

FAILURES = [
    "OSError('libcudart.so.13: cannot open shared object file')",
    "RuntimeError('PyTorch and TorchAudio were compiled with different CUDA major versions.')",
    "ImportError('undefined symbol')",
]


@pytest.fixture(params=FAILURES, ids=lambda failure: failure.partition("(")[0])
def mismatched_torchaudio(request, tmp_path, monkeypatch):
    (tmp_path / "torchaudio.py").write_text(f"raise {request.param}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchaudio", raising=False)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.13.0+cpu"))


def test_a_torchaudio_that_does_not_import_is_explained(mismatched_torchaudio, tmp_path, capsys):
    soundfile.write(audio := tmp_path / "a.wav", np.sin(np.arange(16000)) / 2, 16000)
    assert stapes("transcribe", "--model", ROOT / "tests/stored/1/bundles/rnnt", audio) == 1
    message = capsys.readouterr().err
    assert "torchaudio cannot be imported beside torch 2.13.0+cpu" in message
    assert "--no-deps torchaudio --index-url https://download.pytorch.org/whl/cpu" in message
    with pytest.raises(StapesError, match="Install a matching pair"):
        effects.add_at_snr(np.ones(8, np.float32), np.ones(8, np.float32), 0)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050])
@pytest.mark.filterwarnings("error")
def test_front_ends_and_scoring_have_the_same_mel_filters(rate):
    settings = FeatureSettings(type="nvidia", sample_rate=rate, frame_ms=10, low_hz=0, high_hz=0)
    expected = slaney_filters(rate, settings.fft_size, settings.bins, 0, rate / 2)
    weights = build_front_end(settings).mel_weights
    np.testing.assert_allclose(weights, expected, rtol=2e-7, atol=1e-15)


def test_kaldis_mel_filters_are_rounded_only_once():
    def mel(hertz):
        return 1127 * np.log1p(hertz / 700)

    edges, spacing = np.linspace(mel(20), mel(7600), 82, retstep=True)
    distances = np.abs(mel(np.arange(256) * 31.25)[:, None] - edges[1:-1])
    weights = build_front_end(FeatureSettings()).mel_weights
    np.testing.assert_allclose(weights, (1 - distances / spacing).clip(0), rtol=1e-7, atol=1e-12)
    assert torch.arange(1.0).dtype == torch.float32


@pytest.mark.parametrize("samples", [1, 1000, 320_000])
def test_noise_is_added_at_the_snr_asked_for(samples):
    speech, noise = np.random.default_rng(0).standard_normal((2, samples), np.float32)
    noisy = effects.add_at_snr(speech, noise[:777], 7.5)
    powers = [np.square(signal, dtype=float).sum() for signal in (speech, noisy - speech)]
    assert noisy.dtype == np.float32
    assert 10 * np.log10(powers[0] / powers[1]) == pytest.approx(7.5, abs=1e-3)
    assert np.array_equal(effects.add_at_snr(speech, 0 * noise, 7.5), speech)
    assert not effects.add_at_snr(0 * speech, noise, 7.5).any()


def test_added_noise_does_not_depend_on_the_number_of_threads():
    """Loader workers have one thread, and a run without workers has several."""
    speech, noise = np.random.default_rng(0).standard_normal((2, 320_001), np.float32)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 4):
            torch.set_num_threads(count)
            results.append(effects.add_at_snr(speech, noise, 5))
    finally:
        torch.set_num_threads(threads)
    assert np.array_equal(*results)


@pytest.mark.parametrize(("samples", "taps"), [(1, 1), (100, 413), (1009, 16)])
def test_reverberation_is_a_convolution_at_the_speechs_power(samples, taps):
    rng = np.random.default_rng(0)
    speech, response = (rng.standard_normal(length, np.float32) for length in (samples, taps))
    wet = convolve(speech, response, method="direct")[:samples]
    expected = wet * np.linalg.norm(speech) / np.linalg.norm(wet)
    np.testing.assert_allclose(effects.reverberate(speech, response), expected, atol=1e-5)
