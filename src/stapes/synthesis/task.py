"""Training a Tacotron2 decoder, whether it attends to text (TTS) or to a latent of speech."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.nn.padding import valid_frames
from stapes.synthesis.alignment import diagonality, mean_peak, off_diagonal
from stapes.synthesis.config import FrameLossSettings
from stapes.synthesis.model import Decoded, FrameModel
from stapes.task import MAIN, Context, Outcome, Picture, Task, Term, Update, Validation

Source = tuple[Tensor, Tensor]  # what the decoder attends to (B, N, width), and its lengths
MODES = {"": True, "free_": False}  # whether validation is teacher-forced, by its metrics' prefix


class FrameTask(Task[SpeechBatch]):
    """The mel, stop token and guided attention losses. A subclass supplies the encoder output."""

    model: FrameModel
    metrics: Sequence[str] = [
        f"{mode}{name}" for mode in MODES for name in ("loss", "diagonality", "peak")
    ]
    steerable = ("own_frames", "drop_frames", "forced_frames")

    def __init__(self, model: FrameModel, loss: FrameLossSettings, data: SpeechData) -> None:
        self.model, self.loss = model, loss
        self.main, self.excluded = data.training_stream(lambda tokens: 1)
        self.streams, self.dev = {MAIN: self.main}, data.dev_stream()
        self.members = torch.cat([torch.tensor(portion.members) for portion in self.main.portions])

    @abstractmethod
    def source(self, batch: SpeechBatch) -> Source:
        """Encode a batch. Returns what the decoder attends to (B, N, width), and its lengths."""

    def labels(self, batch: SpeechBatch, row: int, count: int) -> list[str]:
        """Return a label for each of an utterance's `count` encoder positions, for its plot."""
        return [""] * count

    def updates(self, at: Context) -> Sequence[Update[SpeechBatch]]:
        return [Update(self.objective)]

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        return Outcome(self.reconstruction(batch, self.source(batch), context))

    def reconstruction(
        self, batch: SpeechBatch, source: Source, context: Context
    ) -> dict[str, Term]:
        """Return the decoder's loss terms, with frame dropping and scheduled sampling applied."""
        truth, loss = self.model.cmvn(batch.features, batch.lengths), self.loss
        kept = torch.rand_like(truth[:, :, :1]) >= context.ramped("drop_frames", loss.drop_frames)
        step_starts = torch.arange(0, truth.size(1), self.model.decoder.stride)
        forced = torch.rand(len(step_starts)) >= context.ramped("own_frames", loss.own_frames)
        forced |= step_starts <= context.steered.get("forced_frames", loss.forced_frames)
        decoded = self._decode(batch, source, truth * kept, forced.tolist())
        return self._loss_terms(batch, decoded, source[1])

    def validate(self, batch: SpeechBatch) -> Validation:
        """Validate with teacher forcing, and free-running for as many frames as the target has."""
        source, losses = self.source(batch), {}
        metrics, steps, count = {}, self._steps(batch.lengths), len(batch.lengths)
        for mode, decoded in self._decode_in_each_mode(batch, source).items():
            terms = self._loss_terms(batch, decoded, source[1])
            losses[mode] = Validation.of_terms(terms, float(batch.lengths.sum()))
            metrics[f"{mode}loss"] = losses[mode].metrics["loss"]
            paths = diagonality(decoded.alignment, steps, source[1])
            metrics[f"{mode}diagonality"] = paths.sum().item(), count
            metrics[f"{mode}peak"] = mean_peak(decoded.alignment, steps).sum().item(), count
        return Validation(metrics, terms=losses[""].terms)

    def pictures(self, batch: SpeechBatch) -> Mapping[str, Picture]:
        """Plot each utterance's attention, both teacher-forced and free-running."""
        source, steps, pictures = self.source(batch), self._steps(batch.lengths), {}
        for mode, decoded in self._decode_in_each_mode(batch, source).items():
            for row, utterance in enumerate(batch.utterances):
                weights = decoded.alignment[row, : steps[row], : source[1][row]].T
                pictures[f"attention {utterance.id}, {'free' if mode else 'forced'}"] = Picture(
                    values=weights.double().round(decimals=3).tolist(),
                    rows=self.labels(batch, row, len(weights)),
                    columns="decoder step",
                )
        return pictures

    def _decode_in_each_mode(self, batch: SpeechBatch, source: Source) -> dict[str, Decoded]:
        truth = self.model.cmvn(batch.features, batch.lengths)
        count = -(-truth.size(1) // self.model.decoder.stride)
        with torch.random.fork_rng([truth.device] if truth.is_cuda else []):
            torch.manual_seed(0)  # the same prenet dropout in every epoch and process
            return {
                mode: self._decode(batch, source, truth, [is_forced] * count)
                for mode, is_forced in MODES.items()
            }

    def _decode(
        self, batch: SpeechBatch, source: Source, input_frames: Tensor, forced: list[bool]
    ) -> Decoded:
        valid = valid_frames(source[1], source[0].size(1), input_frames.device)
        return self.model.decoder.follow(source[0], valid, input_frames, batch.lengths, forced)

    def _loss_terms(
        self, batch: SpeechBatch, decoded: Decoded, positions: Tensor
    ) -> dict[str, Term]:
        """Sum each loss. Those over steps are scaled by `frames_per_step`, to be per frame too."""
        truth, loss = self.model.cmvn(batch.features, batch.lengths), self.loss
        valid = valid_frames(batch.lengths, truth.size(1), truth.device)
        terms = {
            name: Term(((frames.float() - truth).square().mean(2) * valid).sum(), "frames")
            for name, frames in (("coarse", decoded.coarse), ("refined", decoded.frames))
        }
        steps, stride = self._steps(batch.lengths), self.model.decoder.stride
        valid_steps, before_last = (
            valid_frames(n, decoded.gates.size(1), truth.device) for n in (steps, steps - 1)
        )
        weights = torch.where(before_last, 1.0, loss.gate_weight) * valid_steps
        gate = F.binary_cross_entropy_with_logits(
            decoded.gates.float(), (~before_last).float(), weights, reduction="sum"
        )
        terms["gate"] = Term(stride * gate, "frames")
        if loss.guidance_weight:
            penalties = off_diagonal(decoded.alignment, steps, positions, loss.guidance_width)
            terms["guidance"] = Term(stride * penalties.sum(), "frames", loss.guidance_weight)
        return terms

    def _steps(self, frames: Tensor) -> Tensor:
        """The number of decoder steps that it takes to predict that many frames."""
        return (frames - 1) // self.model.decoder.stride + 1
