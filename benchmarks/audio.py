"""The audio maths for which Stapes does not use torchaudio, against torchaudio's, on one thread.

`benchmarks.fbank` has the features.
"""

import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import torch
from torchaudio import functional, transforms

from benchmarks.measuring import Row, race, time_row
from stapes.audio.config import FeatureSettings
from stapes.audio.reading import resample
from stapes.corpus.catalog import find_source
from stapes.recognition.inputs import read_waveform
from stapes.synthesis.griffin_lim import GriffinLim

RATE = 16000


def rows() -> Iterator[Row]:
    files = [entry.audio for entry in find_source("embedded").read() if entry.split == "test"]
    speech = torch.cat([read_waveform(file, RATE) for file in files[:30]])[: 12 * RATE]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield from resampling(speech)
    yield griffin_lim(speech[: 4 * RATE])
    torch.set_num_threads(threads)
    yield importing_mel_filters()


def resampling(speech: torch.Tensor) -> Iterator[Row]:
    peer = "torchaudio's `resample`"
    # torchaudio's filter grows with the denominator of the ratio. `augment.pitch` draws any ratio,
    # and for most of those the filter takes gigabytes, so the second speed is a mild case.
    for speed in (1.1, 1.001):
        source_rate = round(RATE * speed)
        seconds = race(
            {
                "Stapes": lambda speed=speed: resample(speech.numpy(), RATE, RATE, speed),
                peer: lambda rate=source_rate: functional.resample(speech, rate, RATE),
            },
            rounds=3,
        )
        yield time_row(f"Resampling 12 s at speed {speed}", peer, seconds[peer], seconds["Stapes"])

    # A tone above half the new rate should vanish. What is left of it is aliasing.
    tone = np.sin(2 * np.pi * 9000 * np.arange(48000) / 48000).astype(np.float32)
    peer_db, stapes_db = (
        20 * np.log10(resampled[1000:-1000].std() / tone.std())
        for resampled in (
            functional.resample(torch.from_numpy(tone), 48000, RATE).numpy(),
            resample(tone, 48000, RATE),
        )
    )
    figures = f"{peer_db:.0f} dB", f"{stapes_db:.0f} dB", f"{peer_db - stapes_db:.0f} dB less"
    yield "Aliasing of 9 kHz, from 48 to 16 kHz", peer, *figures


def griffin_lim(speech: torch.Tensor) -> Row:
    settings = FeatureSettings(
        type="tacotron", frame_ms=64, hop_ms=16, window="hanning", preemphasis=0
    )
    vocoder = GriffinLim(settings, iterations=60, seed=0)
    log_mels = vocoder.features.piece(speech, 0)
    mel_to_linear = transforms.InverseMelScale(
        513, settings.bins, RATE, settings.low_hz, settings.top_hz, "slaney", "slaney"
    )
    peer_vocoder = transforms.GriffinLim(1024, n_iter=60, hop_length=256, power=1)
    torch.manual_seed(0)

    def error(waveform: torch.Tensor) -> float:
        rebuilt = vocoder.features.piece(waveform, 0)
        return float((rebuilt - log_mels[: len(rebuilt)]).abs().mean())

    peer_error = error(peer_vocoder(mel_to_linear(log_mels.exp().T)))
    stapes_error = error(vocoder.vocode(log_mels))
    figures = f"{peer_error:.3f}", f"{stapes_error:.3f}", f"1/{peer_error / stapes_error:.1f}"
    return "Griffin-Lim, mean log mel error", "torchaudio's, after `InverseMelScale`", *figures


def importing_mel_filters() -> Row:
    """Scoring audio needs mel filters, and nothing else of torch."""

    def run_python(statement: str) -> None:
        subprocess.run([sys.executable, "-c", statement], check=True)

    seconds = race(
        {
            "Stapes": lambda: run_python("import stapes.scoring.signals"),
            "peer": lambda: run_python("import stapes.scoring.signals, torchaudio"),
        },
        rounds=3,
    )
    peer = "the same with torchaudio's mel filters"
    return time_row("Importing the audio metrics", peer, seconds["peer"], seconds["Stapes"])
