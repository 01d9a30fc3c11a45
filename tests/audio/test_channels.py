import numpy as np
import pytest
import soundfile
import torch

from helpers import noise, spoken_rows
from stapes.audio.blocks import read_blocks
from stapes.audio.channels import WINDOW
from stapes.audio.reading import Clip, read_audio, read_clip
from stapes.audio.recording import Recording
from stapes.audio.waveforms import checked_waveform, mono


@pytest.fixture(scope="module")
def speech():
    return np.concatenate([row[3] for row in spoken_rows(8)])[: 4 * WINDOW + 3]


def heard(channels, tmp_path):
    """The mix, which must be the same by every way in."""
    channels = np.array(channels, np.float32)
    soundfile.write(file := tmp_path / "a.wav", channels.T, 16000, "FLOAT")
    samples = read_audio(file)[0]
    np.testing.assert_array_equal(np.concatenate([*read_blocks(Recording(file), 16000)]), samples)
    for first in (0, 20000, 2 * WINDOW - 4000, 3 * WINDOW + 9000):
        segment = read_audio(file, first / 16000, 1)[0]
        np.testing.assert_array_equal(segment, samples[first : first + 16000])
    np.testing.assert_allclose(checked_waveform(channels), samples, atol=1e-6)
    return samples


@pytest.mark.parametrize("gains", [(1, -1), (0.8, -1), (1, -1, 1, -1), (0, 1, -1)])
def test_speech_survives_channels_that_cancel(speech, tmp_path, gains):
    channels = [gain * speech + noise(n, len(speech)) / 200 for n, gain in enumerate(gains)]
    expected = np.abs(gains).mean() * speech
    np.testing.assert_allclose(heard(channels, tmp_path), expected, atol=2e-3)


def test_channels_may_cancel_in_only_a_part(speech, tmp_path):
    right = np.r_[speech[: 2 * WINDOW], -speech[2 * WINDOW :]]
    np.testing.assert_array_equal(heard([speech, right], tmp_path), speech)
    if hasattr(torch.jit, "script"):
        scripted = torch.jit.script(mono)(torch.from_numpy(np.stack([speech, right])))
        np.testing.assert_array_equal(scripted, speech)


def test_other_channels_are_averaged_to_the_bit(speech, tmp_path):
    other = speech[::-1]
    for channels in (
        [speech, other],
        [speech, np.roll(speech, 9)],  # microphones a hand apart
        [speech + 0.4, speech - 0.4],
        [speech, other, *(np.roll(speech, 999 * n) for n in range(1, 9))],
    ):
        np.testing.assert_array_equal(heard(channels, tmp_path), np.stack(channels, 1).mean(1))


def test_speech_on_one_channel_of_two_survives(speech, tmp_path):
    np.testing.assert_array_equal(heard([0 * speech, speech], tmp_path), speech / 2)
    np.testing.assert_array_equal(read_clip(Clip(tmp_path / "a.wav", channel=1))[0], speech)
    np.testing.assert_array_equal(checked_waveform(np.stack([0 * speech, speech]), 1), speech)
