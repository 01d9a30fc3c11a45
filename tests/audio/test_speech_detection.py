import numpy as np
import pytest
import soundfile
import torch
from random_models import random_bundle, saved

import stapes as package
from helpers import spoken_rows, stapes
from stapes.audio import silero
from stapes.audio.reading import resample
from stapes.audio.speech_detection import speech_pieces, speech_spans

RATE, RNG = 16000, np.random.default_rng(0)
CLIPS = [row[3] for row in spoken_rows(12)]


def tone(seconds, *hertz):
    return sum(0.15 * np.sin(2 * np.pi * f * np.arange(int(seconds * RATE)) / RATE) for f in hertz)


def note(step):
    pitch = 220 * 2 ** (step / 12)
    return tone(0.4, pitch, 2 * pitch, 3 * pitch) * np.exp(-np.arange(6400) / 2500)


KEYS = [(697, 1209), (770, 1336), (852, 1477), (941, 1336)]
SOUNDS = {
    "silence": np.zeros(2 * RATE),
    "hiss after a mute": np.r_[np.zeros(RATE), RNG.normal(0, 3e-3, 3 * RATE)],
    "a click": RNG.normal(0, np.where(abs(np.arange(4 * RATE) - RATE) < 20, 0.3, 3e-4)),
    "key tones": np.concatenate([np.r_[tone(0.15, *key), np.zeros(3200)] for key in KEYS]),
    "ringing": np.r_[tone(2, 440, 480), np.zeros(RATE)],
    "a tune": np.concatenate([note(step) for step in (0, 4, 7, 12, 7, 4, 5, 9) * 3]),
}


def spans(samples, rate=RATE, longest=5):
    blocks = np.array_split(samples.astype(np.float32), 7)
    return [(p.start, p.start + len(p.samples)) for p in speech_pieces(blocks, rate, longest)]


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_the_probabilities_are_those_of_sileros_own_model():
    from silero_vad import load_silero_vad

    waveform = torch.from_numpy(np.concatenate(CLIPS[:3]))
    expected = load_silero_vad().audio_forward(waveform[None], RATE)[0]
    found = silero.silero()(silero.windows_of(waveform))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert found.min() < 0.1 and found.max() > 0.9


@pytest.mark.parametrize("name", SOUNDS)
def test_other_sounds_are_no_speech(name):
    assert spans(SOUNDS[name]) == []


@pytest.mark.parametrize("gain", [1, 0.01])
def test_a_clip_stays_whole_however_faint(gain):
    assert [spans(gain * clip) for clip in CLIPS] == [[(0, len(clip))] for clip in CLIPS]


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("name", ["silence", "hiss after a mute", "ringing"])
def test_each_utterance_is_a_piece_whatever_lies_between(name, rate):
    between = np.r_[np.zeros(RATE // 2), SOUNDS[name], np.zeros(RATE // 2)]
    recording = np.concatenate([part for clip in CLIPS * 3 for part in (clip, between)])
    found, now = np.array(spans(resample(recording, RATE, rate), rate)) / rate, 0
    for clip, (start, end) in zip(CLIPS * 3, found, strict=True):
        first, *_, last = (now + np.flatnonzero(abs(clip) > 0.02)) / RATE
        assert first - 0.7 < start <= first and last <= end < last + 0.7
        now += len(clip) + len(between)


def test_a_tune_that_follows_at_once_is_not_taken_for_more_speech():
    overshoots = []
    for clip in CLIPS:
        speech = clip[: np.flatnonzero(abs(clip) > 0.02)[-1]]
        for tune in (SOUNDS["a tune"], tone(3, 200, 400, 600, 800)):
            *_, (_, end) = speech_spans(np.r_[speech, 0.3 * tune].astype(np.float32), RATE)
            overshoots.append(end - len(speech) / RATE)
    # Heard only forwards, the median is 0.8 s and the worst 2.2.
    assert abs(np.median(overshoots)) < 0.1 and -0.3 < min(overshoots) < max(overshoots) < 1


def test_speech_that_goes_on_is_cut_between_words_and_none_is_lost():
    recording = np.concatenate(CLIPS)
    found, is_covered = spans(recording, longest=3), np.zeros(len(recording), bool)
    for start, end in found:
        is_covered[start:end] = True
        assert end - start <= 3 * RATE and abs(recording[end - 80 : end + 80]).max() < 0.02
    assert abs(recording[~is_covered]).max(initial=0) < 0.02


def test_a_tune_gives_no_text_unless_the_detector_is_off(tmp_path, capsys):
    model = saved(random_bundle("rnnt"), tmp_path / "model")  # it hears words in anything
    soundfile.write(tune := tmp_path / "tune.wav", SOUNDS["a tune"], RATE)
    transcript = package.load(model).transcribe(tune)
    assert transcript.text == "" and transcript.duration == pytest.approx(9.6)
    assert stapes("transcribe", "--model", model, tune, "--no-vad") == 0
    assert capsys.readouterr().out.partition("\t")[2].strip()
