import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import fftconvolve
from torchaudio.functional import mu_law_decoding, mu_law_encoding

from helpers import noise, spoken_rows
from stapes.audio import effects
from stapes.audio.store import FeatureStore
from stapes.batching.augment import augment_features
from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.data import SpeechData
from stapes.batching.waveform import WaveformAugmenter
from stapes.corpus.manifest import Utterance
from stapes.text.vocabulary import Vocabulary

TIME = np.arange(16000) / 16000
ROOM = np.r_[np.zeros(50), 0.9, noise("room", 3000) * np.exp(-np.arange(3000) / 400)]


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    for name, samples in (
        ("noises/hum", 0.2 * np.sin(2 * np.pi * 3000 * TIME[:4000])),
        ("rooms/a", ROOM),
    ):
        (folder / name).parent.mkdir()
        soundfile.write(folder / f"{name}.wav", samples, 16000, "FLOAT")
    return folder


def augmented(tmp_path, signals, seeds=range(12), **settings):
    """The first signal, once for each seed."""
    utterances = []
    for index, signal in enumerate(signals):
        soundfile.write(file := tmp_path / f"{index}.wav", signal, 16000, "FLOAT")
        utterances.append(Utterance(str(index), str(file), 0, len(signal) / 16000, "", "", ""))
    augmenter = WaveformAugmenter(AugmentSettings(**settings), 16000, utterances)
    return [augmenter(0, 1, seed) for seed in seeds]


def tone(hertz):
    return 0.1 * np.sin(2 * np.pi * hertz * TIME)


def pitch_of(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)


def snr(clean, result):
    return 10 * np.log10(np.square(clean).sum() / np.square(result - clean).sum())


def test_volume_and_pitch_spread_over_their_ranges(tmp_path):
    gains = [
        20 * np.log10(x.std() / tone(500).std())
        for x in augmented(tmp_path, [tone(500)], volume_db=6)
    ]
    assert -6 <= min(gains) < -3 and 3 < max(gains) <= 6
    shifts = [12 * np.log2(pitch_of(x) / 500) for x in augmented(tmp_path, [tone(500)], pitch=2)]
    assert -2.05 < min(shifts) < -1 and 1 < max(shifts) < 2.05


def test_noise_comes_at_its_ratio_and_chance(tmp_path, sounds):
    settings = {"folder": str(sounds / "noises"), "snr_db": (5, 8), "chance": 0.3}
    results = augmented(tmp_path, [tone(500)], range(100), noise=settings)
    noisy = [x for x in results if not np.allclose(x, tone(500), atol=1e-6)]
    assert 20 <= len(noisy) <= 40
    assert all(4.99 < snr(tone(500), x) < 8.01 and pitch_of(x - tone(500)) == 3000 for x in noisy)


def test_babble_is_other_utterances(tmp_path):
    for x in augmented(tmp_path, [tone(500), tone(900)], babble={"chance": 1, "snr_db": (10, 10)}):
        assert snr(tone(500), x) == pytest.approx(10, abs=0.01) and pitch_of(x - tone(500)) == 900


def test_reverberation_is_a_convolution_with_no_delay_and_no_gain(tmp_path, sounds):
    dry = noise("dry")
    [wet] = augmented(tmp_path, [dry], [0], reverb={"folder": str(sounds / "rooms"), "chance": 1})
    expected = fftconvolve(dry, ROOM[50:])[: len(dry)]
    np.testing.assert_allclose(
        wet, expected * np.linalg.norm(dry) / np.linalg.norm(expected), atol=1e-5
    )


def test_telephone_lines_and_the_codec_lose_a_little(tmp_path):
    speech = spoken_rows(1)[0][3]
    a_law, mu_law, coded = (
        augmented(tmp_path, [speech], [0], **{k: 1})[0] for k in ("a_law", "mu_law", "codec")
    )
    smooth = mu_law_decoding(mu_law_encoding(torch.from_numpy(speech), 256), 256).numpy()
    assert snr(speech, mu_law) == pytest.approx(snr(speech, smooth), abs=2)
    assert 30 < snr(speech, a_law) < 42 and not np.array_equal(a_law, mu_law)
    assert len(np.unique(a_law)) <= 256 >= len(np.unique(mu_law))
    assert len(coded) == len(speech) and 2 < snr(speech, coded) < 30


def test_it_is_seeded_keeps_the_plans_lengths_and_spares_the_dev_set(prepared, sounds):
    everything = AugmentSettings(
        noise={"folder": str(sounds / "noises")}, reverb={"folder": str(sounds / "rooms")},
        babble={"chance": 0.5}, pitch=3, volume_db=6, mu_law=0.5, codec=0.5,
    )  # fmt: skip
    parts = prepared.data, FeatureStore(prepared.features), Vocabulary.load(prepared.vocab)
    plain, rough = (
        SpeechData(*parts, UtteranceBatchSettings(), a) for a in (AugmentSettings(), everything)
    )

    def first(stream):
        return stream.load(stream.epoch_batches(0, 1)[0]).to(torch.device("cpu"))

    clean, once, again = (first(data.training_stream(len)[0]) for data in (plain, rough, rough))
    assert once.features.equal(again.features)
    assert (once.lengths.sum() - clean.lengths.sum()).abs() <= len(once.lengths)
    assert not once.features[0, :50].allclose(clean.features[0, :50], atol=1)
    assert first(rough.dev_stream()).features.equal(first(plain.dev_stream()).features)


def test_adaptive_time_masks_grow_with_the_utterance():
    settings = AugmentSettings(time_masks=10, time_width=1000, time_share=0.03)
    features, lengths = torch.randn(200, 1000, 2), torch.tensor([1000, 200] * 100)
    masked = (
        (augment_features(features, lengths, range(200), settings, 10) != features).any(2).sum(1)
    )
    assert (masked <= 0.3 * lengths).all()
    for start in (0, 1):  # ten masks, of 1.5% each on average, less their overlaps
        assert 0.125 < (masked / lengths)[start::2].mean() < 0.15


@pytest.mark.parametrize("tilt", [-6, 0, 3])
def test_steady_noise_has_its_tilt(tilt):
    made = effects.steady_noise(1 << 16, tilt, np.random.default_rng(0))
    power = np.abs(np.fft.rfft(made)) ** 2
    assert 10 * np.log10(power[8000:16000].mean() / power[4000:8000].mean()) == pytest.approx(
        tilt, abs=0.3
    )
    assert made.std() == pytest.approx(1, abs=0.01)


def test_a_lower_rate_takes_off_the_top_of_the_band():
    augmenter = WaveformAugmenter(AugmentSettings(lowest_rate=8000), 16000, [])
    hiss, tops = noise("hiss").astype(np.float32), []
    for seed in range(8):
        narrowed = augmenter.corrupt(hiss, 0, np.random.default_rng(seed))
        spectrum = np.abs(np.fft.rfft(narrowed * np.hanning(len(hiss))))
        tops.append(np.flatnonzero(spectrum > 0.1).max() / 2)
    assert 3800 < min(tops) < 5000 and max(tops) > 6500
