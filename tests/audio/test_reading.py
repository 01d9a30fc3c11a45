import sys

import av
import numpy as np
import pytest
import soundfile

from helpers import spoken_rows
from stapes.audio.reading import Clip, read_audio, read_clip
from stapes.errors import StapesError

FORMATS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "sph": ("NIST", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "m4a": None,
}


@pytest.fixture(scope="module")
def speech():
    return np.concatenate([row[3] for row in spoken_rows(3)])


def save(path, samples):
    if kind := FORMATS[path.suffix[1:]]:
        soundfile.write(path, samples, 16000, kind[1], format=kind[0])
        return path
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_segment_of_each_format(tmp_path, speech, suffix):
    samples, rate = read_clip(Clip(save(tmp_path / f"a.{suffix}", speech), 0.5, 2), longest=60)
    assert (rate, len(samples)) == (16000, 32000)
    assert np.corrcoef(samples, speech[8000:40000])[0, 1] > 0.97
    with pytest.raises(StapesError, match="is over 1 s long"):
        read_clip(Clip(tmp_path / f"a.{suffix}"), longest=1)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_truncated_file_is_noticed(tmp_path, speech, suffix):
    content = (file := save(tmp_path / f"a.{suffix}", speech)).read_bytes()
    file.write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(StapesError, match=r"truncated|cannot be read"):
        read_clip(Clip(file), longest=60)


def test_m4a_names_the_extra_and_a_playlist_is_not_followed(tmp_path, speech, monkeypatch):
    save(tmp_path / "a.m4a", speech)
    (tmp_path / "list.m4a").write_text("ffconcat version 1.0\nfile a.m4a\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StapesError, match="cannot be read as audio"):
        read_audio(tmp_path / "list.m4a")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(StapesError, match=r"stapes\[media\]"):
        read_audio(tmp_path / "a.m4a")


def test_speech_on_one_channel_of_two_survives(tmp_path, speech):
    soundfile.write(
        file := tmp_path / "right.wav", np.stack([0 * speech, speech], 1), 8000, "FLOAT"
    )
    np.testing.assert_array_equal(read_audio(file)[0], speech / 2)
    np.testing.assert_array_equal(read_clip(Clip(file, channel=1))[0], speech)


@pytest.mark.parametrize("suffix", ["wav", "sph", "mp3", "opus"])
def test_lhotses_stereo_files_read_as_ffmpeg_reads_them(real_data, suffix):
    file = real_data / f"formats/lhotse/test/fixtures/stereo.{suffix}"
    samples, rate = read_clip(Clip(file), longest=60)
    with av.open(str(file)) as container:
        planar = av.AudioResampler("fltp", rate=rate)
        frames = [f for raw in [*container.decode(audio=0), None] for f in planar.resample(raw)]
    expected = np.concatenate([frame.to_ndarray() for frame in frames], 1).mean(0)
    assert len(samples) == pytest.approx(len(expected), abs=0.02 * rate)
    assert samples.std() == pytest.approx(expected.std(), rel=0.05)
