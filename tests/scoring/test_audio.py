import json
import math
from functools import cache

import numpy as np
import pytest
import soundfile
import torch
from torchaudio.transforms import MelSpectrogram

from helpers import noise, spoken_rows, stapes
from stapes.scoring import signals


@pytest.fixture(scope="module")
def speech():
    return [row[3] for row in spoken_rows(3)]


def test_si_sdr_is_the_ratio_to_orthogonal_noise_at_any_scale():
    time = np.arange(16000) / 16000
    tone, other = np.sin(200 * np.pi * time), np.sin(600 * np.pi * time)
    assert signals.si_sdr(tone, 3 * (tone + 0.1 * other) + 1) == pytest.approx(20)
    assert signals.si_sdr(tone, tone) == 80 == -signals.si_sdr(tone, 0 * tone)


def test_the_mel_errors_are_those_of_torchaudios_spectra(speech):
    clean, noisy = speech[0], (speech[0] + noise("a", len(speech[0])) / 10).astype(np.float32)
    differences = []
    for window in (200, 400, 800):
        mels = MelSpectrogram(
            16000,
            2048,
            window,
            window // 4,
            n_mels=160,
            power=1,
            norm="slaney",
            mel_scale="slaney",
            pad_mode="constant",
        )
        differences.append(
            mels(torch.tensor(np.stack([clean, noisy]))).clamp_min(1e-5).log().diff(dim=0)
        )
    expected = np.mean([(d.abs().mean(), d.square().mean()) for d in differences], 0)
    assert signals.mel_errors(clean, noisy, 16000) == pytest.approx(expected, rel=1e-3)


def test_time_warping_finds_the_cheapest_path():
    rows, columns = np.random.default_rng(0).normal(size=(2, 9, 3))
    columns = columns[:6]

    @cache
    def cheapest(i, j):
        if min(i, j) < 0:
            return 0 if i == j else math.inf
        own = np.linalg.norm(rows[i] - columns[j])
        return own + min(cheapest(i - 1, j), cheapest(i, j - 1), own + cheapest(i - 1, j - 1))

    assert signals.warped_distance(rows, columns) == pytest.approx(cheapest(8, 5) / 15)


def test_cepstral_distortion_overlooks_level_and_timing_but_not_words(speech):
    later = np.concatenate([speech[0][:1000], speech[0]]) / 2
    assert signals.cepstral_distortion(speech[0], later, 16000) < 0.6
    assert signals.cepstral_distortion(speech[0], speech[1], 16000) > 3


def test_cepstral_distortion_is_the_decibels_between_two_smooth_spectra():
    buzz, hertz = (np.arange(32000) % 200 == 100) / 2, np.fft.rfftfreq(32000, 1 / 16000)
    mels = np.where(
        hertz < 1000, hertz * 0.015, 15 + np.log(hertz.clip(1) / 1000) * 27 / np.log(6.4)
    )
    bend = 6 * np.cos(2 * np.pi * mels / mels[-1])  # in dB, and so 6 / sqrt(2) in the mean square
    bent = np.fft.irfft(np.fft.rfft(buzz) * 10 ** (bend / 20))
    assert signals.cepstral_distortion(buzz, bent, 16000) == pytest.approx(6 / 2**0.5, rel=0.05)


def listed(folder, name, signals, **fields):
    rows = []
    for number, samples in enumerate(signals):
        soundfile.write(folder / f"{name} {number}.wav", samples, 16000)
        own = {key: values[number] for key, values in fields.items()}
        rows.append(json.dumps({"id": f"u{number}", "audio": f"{name} {number}.wav", **own}))
    (folder / name).write_text("\n".join(rows))
    return folder / name


def scores(capsys, metric, references, hypotheses):
    assert (
        stapes("score", "--metric", metric, "--ref", references, "--hyp", hypotheses, "--json") == 0
    )
    return json.loads(capsys.readouterr().out)


def test_a_denoisers_gain_is_measured_from_its_input(speech, tmp_path, capsys):
    clean = listed(tmp_path, "clean", speech)
    listed(tmp_path, "noisy", [own + noise("n", len(own)) / 2 for own in speech])
    inputs = [f"noisy {number}.wav" for number in range(3)]
    made = listed(
        tmp_path, "made", [own + noise("n", len(own)) / 20 for own in speech], input=inputs
    )
    found = scores(capsys, "si_sdr", clean, made)
    assert found["si_sdr_gain_low"] <= found["si_sdr_gain"] == pytest.approx(20, abs=0.2)
    assert found["stoi_before"] < found["stoi"] - 0.05 and found["stoi"] < 1
    (tmp_path / "wav.scp").write_text("".join(f"u{n} made {n}.wav\n" for n in range(3)))
    assert scores(capsys, "si_sdr", clean, tmp_path / "wav.scp")["si_sdr"] == found["si_sdr"]


def test_synthesis_is_scored_by_its_stops_and_by_what_was_heard(speech, tmp_path, capsys):
    said = listed(tmp_path, "said", speech, text=["Go left.", "stop", "go"])
    made = listed(tmp_path, "made", speech, stopped=[True] * 3, heard=["GO LEFT", "top", "go"])
    found = scores(capsys, "mcd", said, made)
    assert (found["mcd"], found["stopped"], found["length"], found["wer"]) == (0, 100, 100, 25)
    assert found["stopped_low"] == pytest.approx(43.85, abs=0.01)  # Wilson's, for 3 of 3


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("u0 clean 0.wav", "u1, u2 is in one alone"),
        ("u0\n", "made:1: write an id and the path"),
        ('{"id": "u0", "audio": 3}', "made:1: write an id and the path"),
        ('{"id": "u0", "audio": "a.wav", "start": NaN}', "made:1: give its start"),
        ("u0 a.wav\nu0 b.wav", "made:2: 'u0' appears twice"),
        ("u0 clean 1.wav\nu1 clean 1.wav\nu2 clean 2.wav", "use --metric mcd"),
        ("u0 gone.wav\nu1 clean 1.wav\nu2 clean 2.wav", "gone.wav: no such audio file"),
    ],
)
def test_a_bad_list_is_explained(speech, tmp_path, capsys, lines, message):
    (made := tmp_path / "made").write_text(lines)
    assert (
        stapes(
            "score", "--metric=mel_mae", "--ref", listed(tmp_path, "clean", speech), "--hyp", made
        )
        == 1
    )
    assert message in capsys.readouterr().err
