"""wav2vec 2.0 or one of its kin under a CTC head, as one graph from the waveform.

sherpa-onnx loads it as an Omnilingual model. It then scales the waveform to unit variance, which
these encoders do not notice, and expects the blank first and a frame every 20 ms.

Shapes: S samples, T frames, D the width, V vocabulary size.
"""

from fractions import Fraction

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.fbank import Fbank
from stapes.export.graphs import Graph
from stapes.export.recogniser_graphs import Stretch
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.encoder import SAMPLE_RATE
from stapes.pretrained.w2v_bert import STACKED, W2vBert
from stapes.pretrained.wav2vec2 import VARIANCE_FLOOR, Wav2Vec2

FRAME_SAMPLES = SAMPLE_RATE // 50
USUAL_LEVEL = 0.05  # speech's RMS. It sets how far the filterbank's floor is below the speech.
FEWEST_SAMPLES = SAMPLE_RATE // 10  # shorter audio is padded, since tracing assumes a few frames


class Wav2Vec2Stem(nn.Module):
    """`Wav2Vec2.stem` for one waveform (1, S), with no loop for tracing to unroll."""

    def __init__(self, encoder: Wav2Vec2) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, waveform: Tensor) -> Tensor:
        if self.encoder.normalises:  # again, as the runtime leaves quiet audio short of that
            waveform = _standardised(waveform, 0)
        frames = self.encoder.feature_projection(self.encoder.conv_layers(waveform[None]).mT)
        return self.encoder.with_positions(frames)


class W2vBertStem(nn.Module):
    """Likewise `W2vBert.stem`. All that is linear in the filterbank is one convolution."""

    kernels: Tensor

    def __init__(self, encoder: W2vBert) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("kernels", USUAL_LEVEL * _spectrum_kernels(encoder.fbank))

    def forward(self, waveform: Tensor) -> Tensor:
        encoder, fbank = self.encoder, self.encoder.fbank
        real, imaginary = F.conv1d(waveform[None], self.kernels, stride=fbank.hop).mT.chunk(2, 2)
        energies = (real.square() + imaginary.square()) @ fbank.mel_weights
        features = _standardised(energies.clamp_min(fbank.floor).log(), 1)
        places = torch.arange(features.size(1) // STACKED) * STACKED
        stacked = torch.cat([features[:, places + offset] for offset in range(STACKED)], 2)
        return encoder.projection(encoder.layer_norm(stacked))


def _spectrum_kernels(fbank: Fbank) -> Tensor:
    """Each frequency's real kernel and then its imaginary one, (2 × frequencies, 1, frame)."""
    impulses = torch.eye(fbank.frame, dtype=torch.float64)
    centred = impulses - impulses.mean(1, keepdim=True)
    emphasised = centred - fbank.preemphasis * torch.cat([centred[:, :1], centred[:, :-1]], 1)
    spectra = torch.fft.rfft(emphasised * fbank.window, fbank.fft_size)[:, : len(fbank.mel_weights)]
    return torch.cat([spectra.real, spectra.imag], 1).T[:, None].float().contiguous()


def _standardised(values: Tensor, correction: int) -> Tensor:
    centred = values - values.mean(1, keepdim=True)
    variance = centred.square().sum(1, keepdim=True) / (values.size(1) - correction)
    return centred * (variance + VARIANCE_FLOOR).rsqrt()


class WaveformCtc(nn.Module):
    """From a waveform (1, S) to log-probabilities (1, T, V), of the tokens in `order`."""

    order: Tensor

    def __init__(self, model: SpeechModel, head: nn.Module, order: list[int]) -> None:
        super().__init__()
        encoder = model.encoder
        assert isinstance(encoder, Wav2Vec2 | W2vBert)
        self.stem = W2vBertStem(encoder) if isinstance(encoder, W2vBert) else Wav2Vec2Stem(encoder)
        self.new_layers, self.head = model.new_layers, head
        self.stretch = Stretch(Fraction(encoder.factor, FRAME_SAMPLES), marks_fillers=False)
        self.register_buffer("order", torch.tensor(order))

    def forward(self, waveform: Tensor) -> tuple[Tensor]:
        encoder, missing = self.stem.encoder, torch.sym_max(0, FEWEST_SAMPLES - waveform.size(1))
        hidden = self.stem(torch.cat([waveform, waveform.new_zeros(1, missing)], 1))
        lengths = torch.full([1], hidden.size(1))
        arguments = encoder.layer_arguments(hidden, lengths)
        for layer in encoder.layers:
            hidden = layer(hidden, *arguments)
        hidden, lengths = encoder.finish(hidden, lengths)
        if self.new_layers is not None:
            hidden = self.new_layers(hidden, lengths)
        return (self.stretch(self.head(hidden).log_softmax(2)[:, :, self.order]),)


def graphs_of(model: SpeechModel, head: nn.Module, order: list[int]) -> dict[str, Graph]:
    """The one graph, `encoder`. `order` has the tokens' ids, with the blank's first."""
    example = {"x": torch.randn(1, SAMPLE_RATE + 123)}
    return {"encoder": Graph(WaveformCtc(model, head, order), example, ["log_probs"], [[1]])}
