"""80-bin fbank on one thread, one utterance at a time, against three other implementations."""

from collections.abc import Iterator

import kaldi_native_fbank
import lhotse
import numpy as np
import torch
from torchaudio.compliance import kaldi

from benchmarks.measuring import Row, race, time_row
from stapes.audio.config import FeatureSettings
from stapes.audio.fbank import Fbank
from stapes.corpus.catalog import find_source
from stapes.recognition.inputs import read_waveform


def rows() -> Iterator[Row]:
    files = [entry.audio for entry in find_source("embedded").read() if entry.split == "test"]
    speech = torch.cat([read_waveform(file, 16000) for file in files])
    waveforms = [piece.clone() for piece in speech.split(12 * 16000)[:15]]  # LibriSpeech's mean
    lists = [waveform.tolist() for waveform in waveforms]  # kaldi-native-fbank's fastest input

    stapes_fbank, lhotse_fbank = (
        Fbank(FeatureSettings()),
        lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80)),
    )
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400

    def native_fbank(samples: list[float]) -> np.ndarray:
        fbank = kaldi_native_fbank.OnlineFbank(options)
        fbank.accept_waveform(16000, samples)
        fbank.input_finished()
        return np.stack([fbank.get_frame(i) for i in range(fbank.num_frames_ready)])

    def torchaudio_fbank(waveform: torch.Tensor) -> torch.Tensor:
        return kaldi.fbank(waveform[None], num_mel_bins=80, high_freq=-400, snip_edges=False)

    assert (stapes_fbank(waveforms[:1])[0][0] - torchaudio_fbank(waveforms[0])).abs().max() < 1e-2
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = race(
        {
            "Stapes": lambda: [stapes_fbank([waveform]) for waveform in waveforms],
            "torchaudio": lambda: list(map(torchaudio_fbank, waveforms)),
            "Lhotse": lambda: [lhotse_fbank.extract(waveform, 16000) for waveform in waveforms],
            "kaldi-native-fbank": lambda: list(map(native_fbank, lists)),
        },
        rounds=15,
    )
    torch.set_num_threads(threads)
    for peer in list(seconds)[1:]:
        yield time_row("Fbank of 3 min, one thread", peer, seconds[peer], seconds["Stapes"])
