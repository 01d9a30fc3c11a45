"""Tacotron2's decoder (Shen et al., 2018), which the speech autoencoders share.

Shapes: B utterances, N encoder positions, S steps, T frames, which are S * frames_per_step.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.nn.cmvn import Cmvn
from stapes.nn.layers import Dropout, MaskedBatchNorm
from stapes.nn.lstm import Lstm
from stapes.nn.padding import valid_frames
from stapes.synthesis.config import FrameDecoderSettings
from stapes.synthesis.voices import Voices


class Memory(NamedTuple):
    """The encoder output, and what the attention computes from it once for all steps."""

    values: Tensor  # (B, N, width)
    keys: Tensor  # (B, N, attention)
    padding: Tensor  # (B, N): a mask that is added to the attention energies
    location: Tensor  # (attention, 2 * kernel): the filters and their projection, as one matrix


class AttentionState(NamedTuple):
    """What the attention carries from one decoder step to the next."""

    hidden: Tensor  # (B, LSTM width): the attention LSTM's hidden state
    cell: Tensor  # (B, LSTM width): its cell state
    context: Tensor  # (B, width): the context vector
    weights: Tensor  # (B, N): the attention weights of the last step
    covered: Tensor  # (B, N): the cumulative attention weights


class Decoded(NamedTuple):
    """The decoder's outputs for a batch."""

    coarse: Tensor  # (B, T, bins): the mel frames before the postnet
    frames: Tensor  # (B, T, bins): the mel frames after it
    gates: Tensor  # (B, S): the logits of the stop token
    alignment: Tensor  # (B, S, N): the attention weights


class NormedConvolution(nn.Module):
    """A convolution of kernel size 5 with batch norm, over (B, T, channels). Padding is masked."""

    def __init__(self, inputs: int, outputs: int, dropout: float, activation: nn.Module) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(inputs, outputs, 5, padding=2)
        self.norm, self.activation = MaskedBatchNorm(outputs), activation
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, valid: Tensor) -> Tensor:
        hidden = self.convolution((hidden * valid[:, :, None]).mT).mT
        return self.dropout(self.activation(self.norm(hidden, valid)))


class Attention(nn.Module):
    """The attention LSTM, and location-sensitive attention (Chorowski et al., 2015)."""

    def __init__(self, source: int, settings: FrameDecoderSettings) -> None:
        super().__init__()
        self.width, self.reach, size = settings.width, settings.reach, settings.attention
        self.cell = nn.LSTMCell(settings.prenet + source, settings.width)
        self.query = nn.Linear(settings.width, size, bias=False)
        self.key = nn.Linear(source, size, bias=False)
        self.filters = nn.Linear(2 * (2 * self.reach + 1), settings.filters, bias=False)
        self.location = nn.Linear(settings.filters, size, bias=False)
        self.score = nn.Linear(size, 1, bias=False)
        for layer in (self.query, self.key, self.location, self.score):
            nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh"))

    def start(self, values: Tensor, valid: Tensor) -> tuple[Memory, AttentionState]:
        """Prepare to attend to `values` (B, N, width). `valid` (B, N) is false at padding."""
        padding = torch.where(valid, 0.0, -1e4)
        memory = Memory(
            values, self.key(values), padding, self.location.weight @ self.filters.weight
        )
        state, no_weights = padding.new_zeros(values.size(0), self.width), torch.zeros_like(padding)
        return memory, AttentionState(
            state, state, torch.zeros_like(values[:, 0]), no_weights, no_weights
        )

    def forward(self, prenet_out: Tensor, state: AttentionState, memory: Memory) -> AttentionState:
        """Take one step, given the prenet's output (B, prenet) for the previous frame."""
        hidden, cell = self.cell(
            torch.cat([prenet_out, state.context], 1), (state.hidden, state.cell)
        )
        history = F.pad(
            torch.stack([state.weights, state.covered], 2), (0, 0, self.reach, self.reach)
        )
        location = F.linear(history.unfold(1, 2 * self.reach + 1, 1).flatten(2), memory.location)
        energies = torch.tanh(location + memory.keys + self.query(hidden)[:, None])
        weights = (self.score(energies)[:, :, 0] + memory.padding).softmax(1)
        context = torch.bmm(weights[:, None], memory.values)[:, 0]
        return AttentionState(hidden, cell, context, weights, state.covered + weights)


class FrameDecoder(nn.Module):
    """The autoregressive decoder of mel frames: prenet, attention, LSTM, stop token and postnet.

    Its frames are normalised by CMVN, so a frame of zeros is the corpus's mean. That is also the
    frame that the first step reads.

    Args:
        source: The width of the encoder output.
        bins: The number of mel bins.
        settings: The sizes of its layers.
    """

    def __init__(self, source: int, bins: int, settings: FrameDecoderSettings) -> None:
        super().__init__()
        self.bins, self.stride, width = bins, settings.frames_per_step, settings.width
        self.prenet_width, self.prenet_dropout = settings.prenet, settings.prenet_dropout
        self.prenet = nn.ModuleList(
            nn.Linear(inputs, settings.prenet, bias=False) for inputs in (bins, settings.prenet)
        )
        self.attention, self.dropout = Attention(source, settings), Dropout(settings.dropout)
        self.cell = Lstm(width + source, width, 1, settings.dropout, 1)
        self.output = nn.Linear(width + source, bins * self.stride)
        self.gate = nn.Linear(width + source, 1)
        *inner, last = [bins, *[settings.postnet] * (settings.postnet_layers - 1)]
        dropout = settings.postnet_dropout
        self.postnet = nn.ModuleList(
            [
                *(NormedConvolution(size, settings.postnet, dropout, nn.Tanh()) for size in inner),
                last_layer := NormedConvolution(last, bins, dropout, nn.Identity()),
            ]
        )
        nn.init.zeros_(last_layer.norm.weight)  # so that the postnet's residual starts at zero

    def follow(
        self, source: Tensor, valid: Tensor, truth: Tensor, lengths: Tensor, forced: list[bool]
    ) -> Decoded:
        """Decode as many frames as the target has, with teacher forcing or scheduled sampling.

        Args:
            source: The encoder output (B, N, width).
            valid: (B, N), false at its padding.
            truth: The normalised target frames (B, T, bins).
            lengths: The number of target frames (B,).
            forced: For each of the S steps, whether it reads the previous target frame. If not, it
                reads the decoder's own prediction of that frame.
        """
        previous = F.pad(truth[:, self.stride - 1 :: self.stride], (0, 0, 1, 0))[:, : len(forced)]
        masks = self._dropout_masks(
            torch.rand(2, *previous.shape[:2], self.prenet_width, device=truth.device)
        )
        prenet_out = self._run_prenet(previous, masks).unbind(1)
        memory, attention_state = self.attention.start(source, valid)
        state = source.new_zeros(source.size(0), self.cell.state_size)
        # Only a step that reads a predicted frame has to wait for the decoder LSTM, so consecutive
        # teacher-forced steps go through it in one call. `done` counts the steps that it has run.
        attention_states, outputs, done = list[AttentionState](), list[Tensor](), 0
        for step, is_forced in enumerate(forced):
            step_input = prenet_out[step]
            if step and not is_forced:
                output, state = self._run_lstm(attention_states[done:], state)
                outputs, done = [*outputs, output], step
                predicted = self.output(output[:, -1])[:, -self.bins :].detach()
                step_input = self._run_prenet(predicted, masks[:, :, step])
            attention_state = self.attention(step_input, attention_state, memory)
            attention_states.append(attention_state)
        hidden = torch.cat([*outputs, self._run_lstm(attention_states[done:], state)[0]], 1)
        coarse = self.output(hidden).reshape(source.size(0), -1, self.bins)[:, : truth.size(1)]
        alignment = torch.stack([attended.weights for attended in attention_states], 1)
        return Decoded(
            coarse, self._run_postnet(coarse, lengths), self.gate(hidden)[:, :, 0], alignment
        )

    def generate(
        self, source: Tensor, max_frames: int, threshold: float, seed: int
    ) -> tuple[Tensor, bool]:
        """Generate one utterance, with each step reading the frame that the last one predicted.

        Args:
            source: The encoder output (1, N, width).
            max_frames: The number of frames at which to give up.
            threshold: The stop token's probability above which the utterance ends.
            seed: The seed of the prenet's dropout.

        Returns:
            The normalised frames (T, bins), and whether the stop token ended them.
        """
        generator = torch.Generator()
        generator.manual_seed(seed)
        valid = torch.ones_like(source[:, :, 0], dtype=torch.bool)
        memory, attention_state = self.attention.start(source, valid)
        state = source.new_zeros(1, self.cell.state_size)
        steps, stopped = [source.new_zeros(1, self.bins)], False
        while not stopped and (len(steps) - 1) * self.stride < max(max_frames, 1):
            draws = torch.rand([2, 1, self.prenet_width], generator=generator).to(source.device)
            prenet_out = self._run_prenet(steps[-1][:, -self.bins :], self._dropout_masks(draws))
            attention_state = self.attention(prenet_out, attention_state, memory)
            output, state = self._run_lstm([attention_state], state)
            steps.append(self.output(output[:, 0]))
            stopped = bool(self.gate(output).sigmoid() > threshold)
        coarse = torch.cat(steps[1:]).reshape(1, -1, self.bins)
        return self._run_postnet(coarse, torch.tensor([coarse.size(1)]))[0], stopped

    def _dropout_masks(self, draws: Tensor) -> Tensor:
        return (draws >= self.prenet_dropout) / (1 - self.prenet_dropout)

    def _run_prenet(self, frames: Tensor, masks: Tensor) -> Tensor:
        for index, layer in enumerate(self.prenet):
            frames = layer(frames).relu() * masks[index]
        return frames

    def _run_lstm(
        self, attention_states: list[AttentionState], state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the decoder LSTM over some steps. Returns the output layers' input, and its state."""
        hidden = self.dropout(torch.stack([step.hidden for step in attention_states], 1))
        contexts = torch.stack([step.context for step in attention_states], 1)
        output, state = self.cell.resume(torch.cat([hidden, contexts], 2), state)
        return torch.cat([output, contexts], 2), state

    def _run_postnet(self, coarse: Tensor, lengths: Tensor) -> Tensor:
        hidden, valid = coarse, valid_frames(lengths, coarse.size(1), coarse.device)
        for layer in self.postnet:
            hidden = layer(hidden, valid)
        return coarse + hidden

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weight matrices of the hidden layers, for the Muon optimizer."""
        parts = self.prenet, self.attention.cell, self.attention.query, self.cell, self.postnet
        return [weight for part in parts for weight in part.parameters() if weight.dim() > 1]


class FrameModel(nn.Module):
    """The base of models that have a `FrameDecoder`: Tacotron2 and the speech autoencoders."""

    if TYPE_CHECKING:  # TorchScript refuses a module as an annotation
        cmvn: Cmvn
        voices: Voices
        decoder: FrameDecoder
    # The longest input that it has trained on, in tokens or frames. Attention fails on longer ones.
    longest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("longest", torch.tensor(0))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: dict[str, object],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Never lower `longest`, so that a warm start keeps the length of the new corpus."""
        previous = int(self.longest)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self.longest.clamp_min_(previous)
