"""Waveform augmentation: noise, reverberation (RIR) and codecs. Each keeps the length."""

import io

import numpy as np
import soundfile
import torch

from stapes.audio.reading import Samples, fitted, resample
from stapes.audio.torchaudio_support import import_torchaudio

LONGEST_RIR_SECONDS = 1


def add_at_snr(speech: Samples, noise: Samples, decibels: float) -> Samples:
    """Add noise at that signal-to-noise ratio. It is repeated or cut to the speech's length."""
    noise = np.resize(noise, len(speech))
    if not noise.any():
        return speech
    add_noise = import_torchaudio().functional.add_noise
    snr = torch.tensor(decibels, dtype=torch.float32)
    return add_noise(torch.from_numpy(speech), torch.from_numpy(noise), snr).numpy()


def steady_noise(samples: int, tilt_db: float, rng: np.random.Generator) -> Samples:
    """Gaussian noise with a standard deviation of 1, whose spectrum rises `tilt_db` per octave."""
    noise = rng.standard_normal(samples, np.float32)
    if not tilt_db or samples < 2:
        return noise
    # The spectrum is flat at the lowest frequencies, or rumble would take all the power.
    frequencies = np.fft.rfftfreq(samples).clip(0.005)
    tilted = np.fft.irfft(np.fft.rfft(noise) * frequencies ** (tilt_db / 20 / np.log10(2)), samples)
    return (tilted / tilted.std()).astype(np.float32)


def narrow(speech: Samples, rate: int, lower_rate: float) -> Samples:
    """Limit the bandwidth, by resampling to `lower_rate` and back. Rates are in Hz."""
    lower = round(lower_rate)
    return fitted(resample(resample(speech, rate, lower), lower, rate), len(speech))


def direct_first(response: Samples, rate: int) -> Samples:
    """Trim a room impulse response (RIR) to start at its direct path, so that it adds no delay."""
    return response[int(np.abs(response).argmax()) :][: LONGEST_RIR_SECONDS * rate]


def reverberate(speech: Samples, response: Samples) -> Samples:
    """Convolve with a room impulse response (RIR), and keep the speech's length and power."""
    # torchaudio's FFT has the convolution's own length. Padding that to a power of two is faster.
    fft_size = 1 << (len(speech) + len(response) - 1).bit_length()
    padded = fitted(speech, fft_size - len(response) + 1)
    fftconvolve = import_torchaudio().functional.fftconvolve
    wet = fftconvolve(torch.from_numpy(padded), torch.from_numpy(response))[: len(speech)].numpy()
    return wet * (float(np.square(speech).sum()) / max(float(np.square(wet).sum()), 1e-20)) ** 0.5


def compand(speech: Samples, law: str) -> Samples:
    """Encode and decode with the 8-bit telephone codec G.711. `law` is `ALAW` or `ULAW`.

    torchaudio's `mu_law_encoding` is the ideal curve and not the codec, and it has no A-law.
    """
    return _through_file(speech, 8000, format="WAV", subtype=law)


def compress(speech: Samples, rate: int, level: float) -> Samples:
    """Encode and decode with Opus at 16 kHz. `level` goes from 0 to 1, the lowest bit rate."""
    coded = _through_file(
        resample(speech, rate, 16000), 16000, format="OGG", subtype="OPUS", compression_level=level
    )
    return fitted(resample(coded, 16000, rate), len(speech))


def _through_file(speech: Samples, rate: int, **file_format: object) -> Samples:
    soundfile.write(file := io.BytesIO(), speech.clip(-1, 1), rate, **file_format)
    file.seek(0)
    return soundfile.read(file, dtype="float32")[0]
