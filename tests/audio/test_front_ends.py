import kaldiio
import numpy as np
import pytest
import torch
from torchaudio.compliance import kaldi
from torchaudio.transforms import MelSpectrogram

from helpers import spoken_rows
from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.nn.config import SpliceSettings
from stapes.nn.splice import Splice
from stapes.recognition.inputs import read_waveform
from stapes.synthesis.griffin_lim import GriffinLim

KALDI = {"type": "mfcc", "bins": 23, "scale": 32768, "snip_edges": True, "high_hz": 0}
NVIDIA = {
    "type": "nvidia",
    "bins": 64,
    "frame_ms": 20,
    "window": "hanning",
    "low_hz": 0,
    "high_hz": 0,
}


@pytest.fixture(scope="module")
def speech():
    return torch.from_numpy(spoken_rows(1)[0][3])


def features_of(waveform, **settings):
    return build_front_end(FeatureSettings(**settings))([waveform])[0][0]


def test_mfcc_is_kaldis_own(real_data):
    folder = real_data / "formats/kaldi"
    files = dict(line.split() for line in (folder / "data/wav.scp").read_text().splitlines())
    theirs = dict(kaldiio.load_ark(str(folder / "mfcc13.ark")))
    assert theirs.keys() == files.keys()
    for key, matrix in theirs.items():
        ours = features_of(read_waveform(folder / files[key], 16000), **KALDI)
        np.testing.assert_allclose(ours, matrix, atol=5e-3)


@pytest.mark.parametrize("energy", [False, True])
def test_mfcc_is_torchaudios(speech, energy):
    expected = kaldi.mfcc(
        speech[None].double() * 32768, num_ceps=20, use_energy=energy, energy_floor=0
    )
    found = features_of(speech, **KALDI, cepstra=20, use_energy=energy)
    torch.testing.assert_close(found, expected.float(), atol=5e-2, rtol=0)


def test_nvidias_log_mel_is_torchaudios_with_the_published_settings(speech):
    speech = speech + 0.01 * torch.randn(len(speech), generator=torch.Generator().manual_seed(1))
    emphasised = torch.cat([speech[:1], speech[1:] - 0.97 * speech[:-1]])
    options = {"norm": "slaney", "mel_scale": "slaney", "wkwargs": {"periodic": False}}
    expected = MelSpectrogram(16000, 512, 320, 160, n_mels=64, **options)(emphasised).T.log()
    found = features_of(speech, **NVIDIA)
    assert len(found) == -(-len(speech) // 160)
    assert (found - expected[: len(found)]).abs().mean() < 3e-3  # the dither
    assert features_of(torch.zeros(800), **NVIDIA).min() > -40


@pytest.mark.parametrize("settings", [{}, KALDI, NVIDIA], ids=["fbank", "mfcc", "nvidia"])
def test_lengths_are_known_in_advance_and_a_batch_changes_nothing(speech, settings):
    settings = FeatureSettings(**settings)
    waveforms = [speech[3000 : 3000 + n] for n in (9000, 0, 1, 160, 161, 399, 400, 561)]
    features, lengths = (front_end := build_front_end(settings))(waveforms)
    assert lengths.tolist() == [settings.frame_count(len(waveform)) for waveform in waveforms]
    for row, waveform in enumerate(waveforms):
        alone = front_end([waveform])[0][0]
        assert alone.size(1) == settings.dimension
        torch.testing.assert_close(features[row, : len(alone)], alone, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("before", "after", "every"), [(0, 2, 3), (2, 1, 1), (0, 0, 2), (3, 3, 4)])
def test_splicing_against_a_plain_loop(before, after, every):
    features, lengths = torch.randn(2, 11, 3), torch.tensor([11, 7])
    features[1, 7:] = 0
    found, counts = Splice(SpliceSettings(before=before, after=after, every=every))(
        features, lengths
    )
    for row, length in enumerate(lengths.tolist()):
        frames = dict(enumerate(features[row, :length]))
        expected = [
            torch.cat([frames.get(t + d, torch.zeros(3)) for d in range(-before, after + 1)])
            for t in range(0, length, every)
        ]
        assert found[row, : counts[row]].equal(torch.stack(expected))
        assert not found[row, counts[row] :].any()


TACOTRON = {"type": "tacotron", "frame_ms": 64, "hop_ms": 16, "window": "hanning", "preemphasis": 0}


@pytest.mark.parametrize(("base", "log"), [("e", torch.log), (10, torch.log10)])
def test_tacotrons_features_are_the_log_mel_of_magnitudes(speech, base, log):
    theirs = MelSpectrogram(
        16000, 1024, 1024, 256, 20, 7600, n_mels=80, power=1, norm="slaney", mel_scale="slaney"
    )
    ours = features_of(speech, **TACOTRON, log_base=base)
    assert len(ours) == FeatureSettings(**TACOTRON).frame_count(len(speech))
    assert ours.allclose(log(theirs(speech).clamp_min(1e-5)).T[: len(ours)], atol=1e-3)


@pytest.mark.parametrize("base", ["e", 10])
def test_griffin_lim_finds_audio_with_those_features(speech, base):
    settings, frames = (
        FeatureSettings(**TACOTRON, log_base=base),
        features_of(speech, **TACOTRON, log_base=base),
    )
    first, last = (GriffinLim(settings, iterations, 0).vocode(frames) for iterations in (0, 60))
    errors = [
        (features_of(own, **TACOTRON, log_base=base) - frames).abs().mean() for own in (first, last)
    ]
    assert len(last) == 256 * len(frames) and errors[1] < min(errors[0] / 3, 0.15)
