import io
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
from muxing import mux

from helpers import spoken_rows
from stapes.audio import media, spool
from stapes.audio.blocks import read_blocks
from stapes.audio.reading import Clip, audio_files, read_audio, read_clip, resample
from stapes.audio.recording import Recording
from stapes.errors import StapesError

BY_LIBSNDFILE = {
    "wav": ("WAV", "PCM_16"),
    "adpcm.wav": ("WAV", "IMA_ADPCM"),
    "gsm.wav": ("WAV", "GSM610"),  # in which it cannot seek
    "w64": ("W64", "PCM_24"),
    "aiff": ("AIFF", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "sph": ("NIST", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}
BY_FFMPEG = {
    "m4a": ("mp4", "aac", {"movflags": "faststart"}),
    "mov": ("mov", "pcm_s24le", {"movflags": "faststart"}),
    "mkv": ("matroska", "flac", {}),
    "webm": ("webm", "libopus", {}),
    "avi": ("avi", "mp3", {}),
    "wma": ("asf", "wmav2", {}),
    "caf": ("caf", "pcm_s16be", {}),
    "aac": ("adts", "aac", {}),
    "ts": ("mpegts", "mp2", {}),
    "bare.mp3": ("mp3", "mp3", {"write_xing": "0"}),
}
FORMATS = [*BY_LIBSNDFILE, *BY_FFMPEG]


@pytest.fixture(scope="module")
def speech():
    """14 s, so that a segment can start too late to be decoded from the file's start."""
    return np.concatenate([row[3] for row in spoken_rows(12)])[: 14 * 16000]


@pytest.fixture(scope="module")
def files(speech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, (container, coding) in BY_LIBSNDFILE.items():
        soundfile.write(folder / f"a.{name}", speech, 16000, coding, format=container)
    for name, (container, codec, options) in BY_FFMPEG.items():
        mux(folder / f"a.{name}", [(0, speech)], container, codec, options)
    return {name: folder / f"a.{name}" for name in FORMATS}


def by_ffmpeg(path, rate=None):
    with av.open(str(path)) as container:
        planar = av.AudioResampler("fltp", rate=rate)
        frames = [f for raw in [*container.decode(audio=0), None] for f in planar.resample(raw)]
    return np.concatenate([frame.to_ndarray() for frame in frames], 1).mean(0)


def whole(path):
    """The samples, which must be the same in blocks, of a file that must pass for whole."""
    samples, rate = read_clip(Clip(path), longest=99)
    np.testing.assert_array_equal(np.concatenate([*read_blocks(Recording(path), rate)]), samples)
    return samples, rate


def place_of(part, samples, rate):
    """The second at which `part`, of 16 kHz, is best found."""
    samples = resample(samples, rate, 16000)
    size = 1 << len(samples).bit_length()
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(part, size).conj()
    return np.fft.irfft(spectrum).argmax() / 16000


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_read_as_its_library_reads_it_whatever_its_name(files, tmp_path, name):
    samples, rate = whole(files[name])
    if name in BY_LIBSNDFILE:
        with soundfile.SoundFile(files[name]) as sound:
            expected = sound.read(sound.frames, "float32")
    else:
        expected = by_ffmpeg(files[name])
    np.testing.assert_array_equal(samples, expected)
    for suffix in (".wav", ".mp3", ".raw", ".gsm", ""):
        os.link(files[name], misnamed := tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(read_audio(misnamed, 0, 1)[0], samples[:rate])
    content = files[name].read_bytes()
    (tmp_path / "a.tar").write_bytes(b"before" + content + b"after")
    member = Clip(tmp_path / "a.tar", member=(6, len(content)))
    np.testing.assert_array_equal(read_clip(member, longest=99)[0], samples)
    with pytest.raises(StapesError, match="is over 1 s long"):
        read_clip(Clip(files[name]), longest=1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_segment_is_that_slice_of_the_whole(files, name):
    samples, rate = read_audio(files[name])
    # MP3's two decoders round differently, and Opus's has not quite settled after a seek.
    tolerance = {"mp3": 1e-5, "opus": 2e-3}.get(name, 0)
    for start in (12.345, 0.5, 10.1, 5.55, 13.7, 13.99, 15):
        expected = samples[round(start * rate) :]
        for duration, count in ((1.5, 3 * rate // 2), (None, None)):
            segment = read_clip(Clip(files[name], start, duration), longest=99)[0]
            np.testing.assert_allclose(segment, expected[:count], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"ts", "bare.mp3"}))  # they state no length
def test_a_truncated_file_is_noticed_and_gives_what_it_has(files, tmp_path, name):
    content = files[name].read_bytes()
    (file := tmp_path / "a").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(StapesError, match="is truncated"):
        read_clip(Clip(file), longest=60)
    recording = Recording(file)
    assert 8 < sum(map(len, recording.blocks())) / recording.rate < 10.5
    assert recording.truncated


@pytest.mark.parametrize("name", ["flac", "mp3", "ogg", "opus", "m4a"])
def test_damage_in_the_middle_is_noticed(files, tmp_path, name):
    content = bytearray(files[name].read_bytes())
    middle, count = len(content) // 2, len(content) // 10
    content[middle : middle + count] = bytes(count)
    (file := tmp_path / "a").write_bytes(content)
    with pytest.raises(StapesError, match="truncated or damaged"):
        read_clip(Clip(file), longest=60)


@pytest.mark.parametrize("loud_start", [True, False])
def test_a_variable_rate_mp3_that_states_no_length_is_read_whole(speech, tmp_path, loud_start):
    samples = speech[8000:] if loud_start else np.pad(speech, (8000, 0))
    soundfile.write(file := tmp_path / "a.mp3", samples, 16000, bitrate_mode="VARIABLE")
    with av.open(str(file)) as container:  # which leaves out the Xing frame
        frames = b"".join(map(bytes, container.demux()))
    file.write_bytes(frames)
    found, _ = whole(file)
    assert len(found) > len(samples)
    np.testing.assert_array_equal(found, by_ffmpeg(file))
    np.testing.assert_array_equal(read_audio(file, 11, 2)[0], found[176000:208000])


@pytest.mark.parametrize("name", ["mp3", "wav", "flac", "ogg", "opus", "aac", "ts"])
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (24000, 2)])
def test_joined_files_are_read_through_a_change_of_rate_and_channels(
    speech, tmp_path, name, rate, channels
):
    first, second = speech[:48000], speech[48000:96000]
    changed, content = np.stack([resample(second, 16000, rate)] * channels), b""
    for samples, part_rate in ((first[None], 16000), (changed, rate)):
        if name in BY_FFMPEG:
            mux(tmp_path / "part", [(0, samples)], *BY_FFMPEG[name], rate=part_rate)
        else:
            container, coding = BY_LIBSNDFILE[name]
            soundfile.write(tmp_path / "part", samples.T, part_rate, coding, format=container)
        content += (tmp_path / "part").read_bytes()
    (file := tmp_path / "joined").write_bytes(content)
    found, found_rate = whole(file)
    assert len(found) / found_rate == pytest.approx(6.1, abs=0.15)  # with the encoders' padding
    assert place_of(second, found, found_rate) == pytest.approx(3.1, abs=0.15)
    assert found[-3 * found_rate :].std() == pytest.approx(second.std(), rel=0.15)


@pytest.mark.parametrize("container", ["WAV", "RF64", "AIFF", "AU", "CAF"])
def test_a_header_that_was_never_closed(speech, tmp_path, container):
    with soundfile.SoundFile(tmp_path / "a", "w", 16000, 1, "PCM_16", format=container) as sound:
        sound.write(speech)
        (tmp_path / "open").write_bytes((tmp_path / "a").read_bytes())
    closed = soundfile.read(tmp_path / "a", dtype="float32")[0]
    np.testing.assert_array_equal(whole(tmp_path / "open")[0], closed)
    np.testing.assert_array_equal(read_audio(tmp_path / "open", 12, 1)[0], closed[192000:208000])


@pytest.mark.parametrize(("riff", "data"), [(0, 0), (36, 0), (2084, 2048), (2**32 - 1, 2**32 - 1)])
def test_a_wavs_stated_sizes_are_not_believed(files, tmp_path, riff, data):
    content = bytearray(files["wav"].read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", riff), struct.pack("<I", data)
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_array_equal(whole(tmp_path / "a.wav")[0], read_audio(files["wav"])[0])


@pytest.mark.parametrize(
    ("name", "kind", "origin"), [("flac", "flac", 0), ("opus", "ogg", 0), ("ogg", "ogg", 1.5)]
)
def test_packets_copied_out_of_a_longer_file_keep_their_places(files, tmp_path, name, kind, origin):
    with av.open(str(files[name])) as source, av.open(str(tmp_path / "a"), "w", kind) as copy:
        stream = copy.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size and packet.pts * packet.time_base >= 1:
                packet.pts = packet.dts = packet.pts - round(origin / packet.time_base)
                packet.stream = stream
                copy.mux(packet)
    samples, rate = whole(tmp_path / "a")
    np.testing.assert_allclose(samples[-rate:], read_audio(files[name])[0][-rate:], atol=2e-3)
    for start in (5, 11):
        segment = read_clip(Clip(tmp_path / "a", start, 1), longest=99)[0]
        np.testing.assert_allclose(segment, samples[start * rate :][:rate], atol=2e-3)


@pytest.mark.parametrize("name", ["ogg", "opus"])
def test_an_ogg_that_stops_between_two_pages_is_whole(files, tmp_path, name):
    content = files[name].read_bytes()
    (tmp_path / "a").write_bytes(content[: content.rindex(b"OggS")])
    samples, rate = whole(tmp_path / "a")
    assert len(samples) > 12 * rate
    np.testing.assert_array_equal(samples, by_ffmpeg(tmp_path / "a"))


def test_the_silence_that_amr_does_not_encode_keeps_its_length(tmp_path):
    sound, comfort_noise, nothing = b"\x3c" + bytes(31), b"\x44" + bytes(5), b"\x7c"  # 20 ms each
    (tmp_path / "a").write_bytes(
        b"#!AMR\n" + sound * 25 + comfort_noise + nothing * 49 + sound * 25
    )
    samples, rate = whole(tmp_path / "a")
    assert len(samples) == 2 * rate


@pytest.mark.parametrize("stated", [0, 50000])
def test_a_flacs_stated_length_is_not_believed(files, tmp_path, stated):
    content, expected = bytearray(files["flac"].read_bytes()), read_audio(files["flac"])[0]
    content[22:26] = struct.pack(">I", stated)
    (file := tmp_path / "a.flac").write_bytes(content)
    np.testing.assert_array_equal(whole(file)[0], expected)
    for start in (3, 5, 12):
        np.testing.assert_array_equal(
            read_audio(file, start, 1)[0], expected[16000 * start :][:16000]
        )


@pytest.mark.parametrize(
    "after",
    [b"LIST" + struct.pack("<I", 50000) + b"x" * 50000, b"ID3" * 20000, bytes(50000), b"?" * 999],
    ids=["chunk", "tag", "padding", "junk"],
)
def test_what_follows_a_whole_wav_is_no_audio(files, speech, tmp_path, after):
    (tmp_path / "a.wav").write_bytes(files["wav"].read_bytes() + after)
    assert len(whole(tmp_path / "a.wav")[0]) == len(speech)


@pytest.mark.parametrize(
    ("kind", "codec", "origin"), [("mp4", "aac", 0), ("matroska", "aac", 0), ("mpegts", "mp2", 900)]
)
def test_a_late_start_and_a_gap_keep_the_videos_clock(speech, tmp_path, kind, codec, origin):
    first, second = speech[:36864], speech[48000:80000]
    pieces, video = [(origin + 4, first), (origin + 19, second)], (origin, origin + 22)
    samples, rate = whole(file := mux(tmp_path / "a", pieces, kind, codec, video=video))
    assert place_of(first[:16000], samples, rate) == pytest.approx(4, abs=0.002)
    assert place_of(second[8000:], samples, rate) == pytest.approx(19.5, abs=0.002)
    np.testing.assert_array_equal(read_audio(file, 18.5, 2)[0], samples[296000:328000])


@pytest.mark.parametrize(("kind", "codec"), [("webm", "libopus"), ("ogg", "libopus")])
def test_audio_alone_starts_with_its_first_sample_and_keeps_its_gaps(speech, tmp_path, kind, codec):
    pieces = [(50, speech[:64000]), (57, speech[64000:128000])]
    samples, rate = whole(mux(tmp_path / "a", pieces, kind, codec))
    assert place_of(speech[:16000], samples, rate) == pytest.approx(0, abs=0.01)
    assert place_of(speech[96000:128000], samples, rate) == pytest.approx(9, abs=0.01)


def test_a_leap_of_a_broadcasts_clock_is_no_gap(speech, tmp_path):
    pieces = [(0, speech[:36864]), (500, speech[36864:64000])]
    samples, rate = whole(mux(tmp_path / "a.ts", pieces, "mpegts", "mp2"))
    assert len(samples) / rate == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("name", ["m4a", "bare.mp3"])
def test_many_segments_do_not_decode_the_file_many_times(files, tmp_path, monkeypatch, name):
    (file := tmp_path / "long").write_bytes(files[name].read_bytes())
    if name == "bare.mp3":  # long enough for the frames before each segment to count for little
        with av.open(str(files[name])) as container:
            file.write_bytes(b"".join(map(bytes, container.demux())) * 12)
    samples, rate = read_audio(file)
    decoded, decode = [], media.decode
    monkeypatch.setattr(
        media, "decode", lambda parts: (decoded.append(len(b.samples)) or b for b in decode(parts))
    )
    starts = np.random.default_rng(0).integers(10.5 * rate, len(samples) - rate, 20)
    with ThreadPoolExecutor(4) as pool:
        segments = pool.map(lambda first: read_audio(file, first / rate, 1)[0], starts)
    for first, segment in zip(starts, segments, strict=True):
        np.testing.assert_array_equal(segment, samples[first : first + rate])
    assert sum(decoded) <= len(samples)


def test_what_was_decoded_is_dropped_when_the_file_changes_or_room_is_short(
    files, tmp_path, monkeypatch
):
    monkeypatch.setattr(spool, "MOST_BYTES", 0)
    file = tmp_path / "a"
    for name in ("m4a", "wma", "aac", "ts"):
        file.write_bytes(files[name].read_bytes())
        np.testing.assert_array_equal(read_audio(file, 12)[0], read_audio(file)[0][192000:])
    assert len(spool.SPOOLS.kept) == 2


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:14\n#EXTINF:14,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.m4a", "list.m3u8"])
def test_a_playlist_is_not_followed(files, tmp_path, monkeypatch, text, name):
    os.link(files["ts"], tmp_path / "a.ts")
    (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StapesError, match="cannot be read as audio"):
        read_audio(tmp_path / name)


def test_what_is_no_audio_is_refused(speech, tmp_path):
    soundfile.write(raw := io.BytesIO(), speech, 16000, "PCM_16", format="RAW")
    for content in (b"", b"RIFF", b"OggS", b"ID3\3" + bytes(99), raw.getvalue()):
        (tmp_path / "a.mp3").write_bytes(content)
        with pytest.raises(StapesError, match=r"a\.mp3: cannot be read as audio"):
            read_audio(tmp_path / "a.mp3")


def test_a_folder_gives_its_audio_and_video_once_and_through_links(files, tmp_path):
    for name in ("in/b/a.mkv", "in/b/a.ts", "in/voice message", "elsewhere/a.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(files[name.rpartition(".")[2] if "." in name else "opus"], tmp_path / name)
    (tmp_path / "in/code.ts").write_text("Greeting.show()")
    for link, target in (("a", "b"), ("c", "../elsewhere"), ("up", "..")):
        (tmp_path / "in" / link).symlink_to(target)
    expected = [tmp_path / "in" / name for name in ("b/a.mkv", "b/a.ts", "c/a.wav")]
    assert audio_files(tmp_path / "in") == expected
    assert audio_files(tmp_path / "in", by_content=True)[3:] == [tmp_path / "in/voice message"]


@pytest.mark.parametrize("suffix", ["wav", "sph", "mp3", "opus"])
def test_lhotses_stereo_files_read_as_ffmpeg_reads_them(real_data, suffix):
    file = real_data / f"formats/lhotse/test/fixtures/stereo.{suffix}"
    samples, rate = read_clip(Clip(file), longest=60)
    expected = by_ffmpeg(file, rate)
    assert len(samples) == pytest.approx(len(expected), abs=0.02 * rate)
    assert samples.std() == pytest.approx(expected.std(), rel=0.05)
