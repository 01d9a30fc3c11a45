"""Augmenting a waveform, in a loader worker. Everything follows from the utterance's seed."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from stapes.audio import effects
from stapes.audio.reading import Samples, read_clip, resample
from stapes.batching.config import AugmentSettings
from stapes.batching.libraries import libraries, read_sound
from stapes.corpus.manifest import Utterance

VOICES = (3, 7)  # in babble


class WaveformAugmenter:
    def __init__(self, settings: AugmentSettings, rate: int, others: Sequence[Utterance]) -> None:
        self.settings, self.rate, self.others = settings, rate, others
        self.noises, self.rooms = libraries(settings)

    def __call__(self, index: int, speed: float, seed: int) -> Samples:
        """A change of pitch also changes the length. Stretching the features undoes that."""
        settings, rng = self.settings, np.random.default_rng([seed, 1])
        semitones = rng.uniform(-settings.pitch, settings.pitch)
        return self.corrupt(self._read(index, speed * 2 ** (semitones / 12)), index, rng)

    def corrupt(self, speech: Samples, index: int, rng: np.random.Generator) -> Samples:
        """All that keeps its length. `index` is the utterance's, which babble leaves out."""
        settings = self.settings
        if 0 < settings.lowest_rate < self.rate:
            speech = effects.narrow(
                speech, self.rate, _within((settings.lowest_rate, self.rate), rng)
            )
        if self.rooms and rng.random() < settings.reverb.chance:
            response = _sound(self.rooms[rng.integers(len(self.rooms))], self.rate)
            speech = effects.reverberate(speech, effects.direct_first(response, self.rate))
        if self.noises and rng.random() < settings.noise.chance:
            noise = draw_noise(self.noises, self.rate, rng)
            speech = effects.add_at_snr(speech, noise, _within(settings.noise.snr_db, rng))
        if rng.random() < settings.babble.chance and len(self.others) > 1:
            babble = self._babble(index, len(speech), rng)
            speech = effects.add_at_snr(speech, babble, _within(settings.babble.snr_db, rng))
        if (steady := settings.steady).chance and rng.random() < steady.chance:
            tilt, level = (
                _within((-steady.tilt_db, steady.tilt_db), rng),
                _within(steady.level_db, rng),
            )
            speech = speech + 10 ** (level / 20) * effects.steady_noise(len(speech), tilt, rng)
        if settings.volume_db:
            gain = 10 ** (rng.uniform(-settings.volume_db, settings.volume_db) / 20)
            speech = (speech * gain).clip(-1, 1)
        line = rng.random()
        if line < settings.a_law + settings.mu_law:
            speech = effects.compand(speech, "ALAW" if line < settings.a_law else "ULAW")
        if rng.random() < settings.codec:
            speech = effects.compress(speech, self.rate, rng.uniform(0.93, 1))
        return speech

    def _read(self, index: int, speed: float = 1) -> Samples:
        return resample(*read_clip(self.others[index].clip), self.rate, speed)

    def _babble(self, index: int, length: int, rng: np.random.Generator) -> Samples:
        steps = rng.integers(1, len(self.others), rng.integers(*VOICES, endpoint=True))
        voices = [self._read((index + step) % len(self.others)) for step in steps.tolist()]
        levelled = (voice / max(float(voice.std()), 1e-6) for voice in voices)
        return np.sum([np.resize(_from_anywhere(voice, rng), length) for voice in levelled], 0)


def draw_noise(files: Sequence[Path], rate: int, rng: np.random.Generator) -> Samples:
    return _from_anywhere(_sound(files[int(rng.integers(len(files)))], rate), rng)


def _within(ends: tuple[float, float], rng: np.random.Generator) -> float:
    return rng.uniform(min(ends), max(ends))


def _from_anywhere(sound: Samples, rng: np.random.Generator) -> Samples:
    return np.roll(sound, rng.integers(len(sound)))


@lru_cache(64)
def _sound(path: Path, rate: int) -> Samples:
    return resample(*read_sound(path), rate)
