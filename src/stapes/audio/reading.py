"""One way from a file to samples, for preparation, training and inference alike."""

import os
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from stapes.errors import StapesError

Samples = NDArray[np.float32]


def read_audio(path: Path, start: float = 0, duration: float | None = None) -> tuple[Samples, int]:
    """The mean of the channels, in [-1, 1], and the file's sample rate. Times are in seconds."""
    if not os.path.isfile(path):
        raise StapesError(f"{path}: no such audio file. Check the path.")
    try:
        with soundfile.SoundFile(path) as sound:
            rate = sound.samplerate
            if start:
                sound.seek(min(round(start * rate), sound.frames))
            count = -1 if duration is None else round(duration * rate)
            channels = sound.read(count, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise StapesError(
            f"{path}: cannot be read as audio ({error.error_string.rstrip('.')}). "
            "Replace it with a whole wav, flac, ogg, opus, mp3 or uncompressed SPHERE file."
        ) from None
    except TypeError:  # soundfile wants to be told a .raw file's rate
        raise StapesError(f"{path}: has no header. Convert it to wav or flac.") from None
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(1)
    if not np.isfinite(samples).all():
        raise StapesError(f"{path}: holds NaN or infinite samples. Export the audio again.")
    return samples, rate


def resample(samples: Samples, rate: int, new_rate: int, speed: float = 1) -> Samples:
    """Change the rate, and play `speed` times as fast, which moves the pitch too."""
    if rate * speed == new_rate:
        return samples
    return soxr.resample(samples, rate * speed, new_rate)
