"""Audio inside a page."""

import base64
import io
from dataclasses import replace

import soundfile

from stapes.audio.reading import Clip, read_clip, resample
from stapes.errors import StapesError

RATES = (16000, 22050, 24000, 32000, 44100, 48000)  # that MP3 has, which every browser plays
LONGEST_SECONDS = 20


def playable(clip: Clip | None) -> str:
    """A data address. Empty if the audio has gone, or the corpus gave only features."""
    if clip is None:
        return ""
    try:
        samples, rate = read_clip(
            replace(clip, duration=min(clip.duration or LONGEST_SECONDS, LONGEST_SECONDS))
        )
    except StapesError:
        return ""
    chosen = next((own for own in RATES if own >= rate), RATES[-1])
    samples = resample(samples, rate, chosen).clip(-1, 1)
    soundfile.write(file := io.BytesIO(), samples, chosen, format="MP3", compression_level=0.6)
    return f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
