"""Waveform augmentation, in a data loader's worker. The utterance's seed decides every draw."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from stapes.audio import effects
from stapes.audio.reading import Samples, read_clip, resample
from stapes.batching.config import AugmentSettings
from stapes.batching.libraries import libraries, read_sound
from stapes.corpus.manifest import Utterance

BABBLE_VOICES = (3, 7)  # the fewest and the most utterances in babble noise


class WaveformAugmenter:
    """Reads utterances, and applies speed and pitch perturbation, RIRs, noise, gain and codecs.

    Args:
        settings: Which effects apply, and how often.
        rate: The sample rate of the results, in Hz.
        utterances: Those that indices refer to. Babble noise is drawn from them too.
    """

    def __init__(
        self, settings: AugmentSettings, rate: int, utterances: Sequence[Utterance]
    ) -> None:
        self.settings, self.rate, self.utterances = settings, rate, utterances
        self.noises, self.rirs = libraries(settings)

    def __call__(self, index: int, speed: float, seed: int) -> Samples:
        """Read utterance `index` at that speed, and return its augmented waveform (samples,).

        A pitch shift also changes the length, which the caller undoes by stretching the features.
        """
        settings, rng = self.settings, np.random.default_rng([seed, 1])
        semitones = rng.uniform(-settings.pitch, settings.pitch)
        return self.corrupt(self._read(index, speed * 2 ** (semitones / 12)), index, rng)

    def corrupt(self, speech: Samples, index: int, rng: np.random.Generator) -> Samples:
        """Apply the effects that keep the length. Babble noise leaves out utterance `index`."""
        settings = self.settings
        if 0 < settings.lowest_rate < self.rate:
            speech = effects.narrow(
                speech, self.rate, _draw_between((settings.lowest_rate, self.rate), rng)
            )
        if self.rirs and rng.random() < settings.reverb.chance:
            response = _cached_sound(self.rirs[rng.integers(len(self.rirs))], self.rate)
            speech = effects.reverberate(speech, effects.direct_first(response, self.rate))
        if self.noises and rng.random() < settings.noise.chance:
            noise = draw_noise(self.noises, self.rate, rng)
            speech = effects.add_at_snr(speech, noise, _draw_between(settings.noise.snr_db, rng))
        if rng.random() < settings.babble.chance and len(self.utterances) > 1:
            babble = self._babble(index, len(speech), rng)
            speech = effects.add_at_snr(speech, babble, _draw_between(settings.babble.snr_db, rng))
        if (steady := settings.steady).chance and rng.random() < steady.chance:
            tilt = _draw_between((-steady.tilt_db, steady.tilt_db), rng)
            level = _draw_between(steady.level_db, rng)
            speech = speech + 10 ** (level / 20) * effects.steady_noise(len(speech), tilt, rng)
        if settings.volume_db:
            gain = 10 ** (rng.uniform(-settings.volume_db, settings.volume_db) / 20)
            speech = (speech * gain).clip(-1, 1)
        codec_draw = rng.random()
        if codec_draw < settings.a_law + settings.mu_law:
            speech = effects.compand(speech, "ALAW" if codec_draw < settings.a_law else "ULAW")
        if rng.random() < settings.codec:
            speech = effects.compress(speech, self.rate, rng.uniform(0.93, 1))
        return speech

    def _read(self, index: int, speed: float = 1) -> Samples:
        return resample(*read_clip(self.utterances[index].clip), self.rate, speed)

    def _babble(self, index: int, length: int, rng: np.random.Generator) -> Samples:
        offsets = rng.integers(1, len(self.utterances), rng.integers(*BABBLE_VOICES, endpoint=True))
        voices = [
            self._read((index + offset) % len(self.utterances)) for offset in offsets.tolist()
        ]
        levelled = (voice / max(float(voice.std()), 1e-6) for voice in voices)
        return np.sum([np.resize(_rotate_randomly(voice, rng), length) for voice in levelled], 0)


def draw_noise(files: Sequence[Path], rate: int, rng: np.random.Generator) -> Samples:
    """Draw one of the noise files, resampled to `rate` and rotated to start at a random sample."""
    return _rotate_randomly(_cached_sound(files[int(rng.integers(len(files)))], rate), rng)


def _draw_between(ends: tuple[float, float], rng: np.random.Generator) -> float:
    return rng.uniform(min(ends), max(ends))


def _rotate_randomly(sound: Samples, rng: np.random.Generator) -> Samples:
    return np.roll(sound, rng.integers(len(sound)))


@lru_cache(64)
def _cached_sound(path: Path, rate: int) -> Samples:
    return resample(*read_sound(path), rate)
