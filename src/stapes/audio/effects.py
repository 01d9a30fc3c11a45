"""What rooms, noise and telephones do to a waveform. Each effect keeps its length."""

import io

import numpy as np
import soundfile
import torch

from stapes.audio.reading import Samples, fitted, resample

LONGEST_ECHO_SECONDS = 1


def add_at_snr(speech: Samples, noise: Samples, decibels: float) -> Samples:
    """`noise` is repeated or cut to the speech's length."""
    noise = np.resize(noise, len(speech))
    speech_power, noise_power = (float(np.square(x).sum()) for x in (speech, noise))
    if not noise_power:
        return speech
    return speech + noise * (speech_power / noise_power / 10 ** (decibels / 10)) ** 0.5


def steady_noise(samples: int, tilt_db: float, rng: np.random.Generator) -> Samples:
    """With a deviation of 1, and a spectrum that rises by `tilt_db` in each octave."""
    noise = rng.standard_normal(samples, np.float32)
    if not tilt_db or samples < 2:
        return noise
    frequencies = np.fft.rfftfreq(samples).clip(0.005)  # level below that, or rumble would be all
    tilted = np.fft.irfft(np.fft.rfft(noise) * frequencies ** (tilt_db / 20 / np.log10(2)), samples)
    return (tilted / tilted.std()).astype(np.float32)


def narrow(speech: Samples, rate: int, lower_rate: float) -> Samples:
    lower = round(lower_rate)
    return fitted(resample(resample(speech, rate, lower), lower, rate), len(speech))


def direct_first(response: Samples, rate: int) -> Samples:
    """An impulse response from its direct sound on, so that it delays nothing."""
    return response[int(np.abs(response).argmax()) :][: LONGEST_ECHO_SECONDS * rate]


def reverberate(speech: Samples, response: Samples) -> Samples:
    """At the same power as before."""
    size = 1 << (len(speech) + len(response) - 1).bit_length()
    spectra = [torch.fft.rfft(torch.from_numpy(signal), size) for signal in (speech, response)]
    wet = torch.fft.irfft(spectra[0] * spectra[1], size)[: len(speech)].numpy()
    return wet * (float(np.square(speech).sum()) / max(float(np.square(wet).sum()), 1e-20)) ** 0.5


def compand(speech: Samples, law: str) -> Samples:
    """Through G.711's eight bits: `ALAW` or `ULAW`."""
    return _through_file(speech, 8000, format="WAV", subtype=law)


def compress(speech: Samples, rate: int, level: float) -> Samples:
    """Through Opus at 16 kHz. A `level` of 1 is its lowest bit rate."""
    coded = _through_file(
        resample(speech, rate, 16000), 16000, format="OGG", subtype="OPUS", compression_level=level
    )
    return fitted(resample(coded, 16000, rate), len(speech))


def _through_file(speech: Samples, rate: int, **kind: object) -> Samples:
    soundfile.write(file := io.BytesIO(), speech.clip(-1, 1), rate, **kind)
    file.seek(0)
    return soundfile.read(file, dtype="float32")[0]
