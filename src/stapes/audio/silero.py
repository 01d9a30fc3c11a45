"""Silero's voice activity detector (VAD): the probability of speech in every 32 ms.

The weights come from the package `silero-vad`. Its own model takes a call for each window, needs
TorchScript, and limits torch to one thread when it is imported. This one takes all windows at once.
"""

from functools import cache
from importlib.metadata import distribution

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

RATE = 16000
WINDOW = 512  # samples, for each probability
CONTEXT = 64  # the samples before a window that are heard with it
FFT, HOP = 256, 128
STRIDES = (1, 2, 2, 1)  # of the convolutions, which leave one of a window's four frames
WIDTH = 128


class Silero(nn.Module):
    """A window's spectrogram goes through four convolutions, and an LSTM reads them in turn."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = weights
        self.lstm = nn.LSTM(WIDTH, WIDTH, device="meta")  # so that it draws no random numbers
        of_lstm = {name: weights[f"lstm_cell.{name[:-3]}"] for name in self.lstm.state_dict()}
        self.lstm.load_state_dict(of_lstm, assign=True)

    def forward(self, windows: Tensor) -> Tensor:
        """Map successive windows (N, CONTEXT + WINDOW) to their probabilities of speech (N,)."""
        weights = self.weights
        frames = F.pad(windows, (0, CONTEXT), "reflect").unfold(1, FFT, HOP)
        hidden = torch.fft.rfft(frames * torch.hann_window(FFT)).abs().mT  # (N, bins, 4)
        for layer, stride in enumerate(STRIDES, 1):
            weight, bias = weights[f"conv{layer}.weight"], weights[f"conv{layer}.bias"]
            hidden = F.conv1d(hidden, weight, bias, stride, padding=1).relu_()
        states, _ = self.lstm(hidden[:, :, 0])
        logits = states.relu() @ weights["final_conv.weight"].flatten() + weights["final_conv.bias"]
        return logits.sigmoid()


def windows_of(waveform: Tensor) -> Tensor:
    """Cut (samples,) at `RATE` into what `Silero` takes. The last window is filled with zeros."""
    padded = F.pad(waveform, (CONTEXT, -len(waveform) % WINDOW))
    return padded.unfold(0, CONTEXT + WINDOW, WINDOW)


@cache
def silero() -> Silero:
    """The published model, on the CPU."""
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return Silero(load_file(str(file))).requires_grad_(False).eval()
