"""Fine-tuning Whisper: its data, its loss and its validation.

Shapes: B windows, T encoder frames, U tokens, D width.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.batching.mixing import Portion
from stapes.batching.speech import LoadedSpeech, SpeechBatch, SpeechColumns, SpeechStream
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.families.whisper.config import WhisperFamily
from stapes.families.whisper.model import NO_LANGUAGE, WhisperModel
from stapes.families.whisper.windows import Window, WindowBatch, WindowStream
from stapes.losses.config import CtcLossSettings
from stapes.nn.padding import packed, upload
from stapes.nn.sentences import append
from stapes.pretrained.encoder import SAMPLE_RATE
from stapes.pretrained.whisper import Source, WhisperEncoder
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.task import MAIN, Context, Outcome, Rows, Term

log = logging.getLogger(__name__)

DEV_WINDOWS = 12  # in a dev batch, since the starting model pads each to a full window
DETECTED_CLIPS = 6  # the longest of the dev set, which tell its language
CLEAR_LANGUAGE = 0.5  # the least mean probability that settles it


class WhisperTask(RecognitionTask):
    """Cross-entropy on the text and its timestamps. The prompt and earlier text are only given."""

    model: WhisperModel
    dev: SpeechStream
    unit = "tokens"

    def __init__(
        self, model: WhisperModel, family: WhisperFamily, data: SpeechData, greedy: nn.Module
    ) -> None:
        self.controls = controls = model.controls
        super().__init__(model, CtcLossSettings(), data, family.fewest_frames, greedy)
        self.dev = self._within_window(self.dev)
        self.language = model.stated_language
        if self.language is None and controls.languages:
            self.language = self._detected_language()
        self.streams = {MAIN: WindowStream(self.main, family.loss, controls, self.language)}
        self.stride = family.loss.padding_stride
        self.cuts_windows = family.loss.padded_share < 1 and family.loss.long_form_share < 1
        self.transcript_tokens = torch.zeros_like(model.learnt_tokens)
        for utterance, _ in self.main.lengths(1):
            self.transcript_tokens[self.tokenizer.encode(utterance.text) or [controls.end]] = 1

    def held_out_stream(self, utterances: Sequence[Utterance]) -> SpeechStream:
        return self._within_window(super().held_out_stream(utterances))

    def load_for_decoding(self, rows: Rows) -> LoadedSpeech:
        """The clips of the batch's windows, each by itself."""
        windows = list(map(Window.of, rows))
        clips = [(clip, each.speed, each.seed) for each in windows for clip in each.clips]
        indices, speeds, seeds = np.array(clips).T
        samples = self.main.source.frames[indices, speeds].astype(np.int64)
        return self.main.load(
            np.column_stack(SpeechColumns(indices, speeds, samples, seeds, 0 * seeds))
        )

    def _within_window(self, dev: SpeechStream) -> SpeechStream:
        """A held-out stream without the clips that no window holds, which are named."""
        data, [portion] = self.data, dev.portions
        fits = dev.source.frames[portion.members, 0] <= self.controls.window_samples
        for index in portion.members[~fits].tolist():
            clip = dev.utterances[index]
            data.findings.add("not_validated", clip.id, f"it has {clip.duration:g} seconds")
        if not fits.any():
            raise StapesError(
                f"{data.folder}: every dev utterance is longer than Whisper's window. Cut them "
                f"into clips of at most {self.controls.window_samples / SAMPLE_RATE:g} seconds."
            )
        most = min(dev.batch.utterances or DEV_WINDOWS, DEV_WINDOWS)
        portions = [Portion(portion.members[fits], int(np.sum(fits)))]
        return replace(
            dev, portions=portions, batch=dev.batch.model_copy(update={"utterances": most})
        )

    @torch.no_grad()
    def _detected_language(self) -> int:
        """The language that the published model hears, so that every job of a run agrees on it."""
        model, was_training, heard = self.model, self.model.training, []
        model.eval()
        for row in np.concatenate(self.dev.epoch_batches(0, 0))[:DETECTED_CLIPS]:
            clip = self.encode(self.dev.load(row[None]).to(model.learnt_tokens.device))
            heard.append(
                model.language_probabilities(model.decoder.read(clip.hidden, clip.lengths))
            )
        model.train(was_training)
        probability, best = torch.cat(heard).mean(0).max(0)
        code, token = list(self.controls.languages.items())[best]
        if not probability >= CLEAR_LANGUAGE:
            raise StapesError(
                f"{self.controls.name} cannot tell the language of this corpus: its best guess is "
                f"{code}, at {probability:.0%}. Set prepare.text.language."
            )
        log.info(
            "The corpus sounds like the language %s (%.0f%%). For another, set "
            "prepare.text.language.",
            code,
            100 * probability,
        )
        return token

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        assert isinstance(batch, WindowBatch)
        self._record_what_is_learnt()
        encoder, decoder = self.model.encoder, self.model.decoder
        assert isinstance(encoder, WhisperEncoder)
        if batch.is_padded:
            windows, frames = batch.features[:, :, 0], encoder.output_lengths(batch.lengths)
            source = decoder.read_masked(*encoder.encode_thinned(windows, frames, self.stride))
        else:
            source = decoder.read(*self.model(batch.features, batch.lengths))
        sequences = batch.targets, batch.target_lengths, batch.text_starts
        terms = self._cross_entropy(source, *sequences)
        return Outcome(terms, nll=terms["attention"].total)

    def _record_what_is_learnt(self) -> None:
        self.model.learnt_cut_windows.fill_(self.cuts_windows)
        self.model.learnt_language.fill_(NO_LANGUAGE if self.language is None else self.language)
        self.model.learnt_tokens.copy_(self.transcript_tokens, non_blocking=True)

    def _cross_entropy(
        self, source: Source, sequences: Tensor, lengths: Tensor, text_starts: Tensor
    ) -> dict[str, Term]:
        """The loss of whole sequences (B, U), from each one's `text_starts` (B,) on.

        Their padding is the end token, so only their `lengths` (B,) tell it apart.
        """
        sequences, decoder = sequences[:, : int(lengths.max())], self.model.decoder
        places = torch.arange(1, sequences.size(1))
        counts = (places >= text_starts[:, None]) & (places < lengths[:, None])
        counted = upload(counts.flatten().nonzero()[:, 0], sequences.device)
        logits = decoder.logits(packed(decoder(sequences[:, :-1], source).states, counted)).float()
        total = F.cross_entropy(logits, packed(sequences[:, 1:], counted), reduction="sum")
        return {"attention": Term(total, self.unit)}

    def encode(self, batch: SpeechBatch) -> Encoded:
        """Encode dev utterances as inference does: padded for the starting model, and then cut."""
        sizes = batch.lengths.tolist()
        waveforms = [row[:size, 0] for row, size in zip(batch.features, sizes, strict=True)]
        return Encoded(*self.model.encode_windows(waveforms), batch.targets, batch.target_lengths)

    def has_loss(self, batch: Encoded) -> Tensor:
        return batch.target_lengths <= self.controls.most_text_tokens

    def terms(self, batch: Encoded, step: int | None) -> dict[str, Term]:
        prompt = batch.targets.new_tensor(self.controls.prompt(self.language))
        prompts = prompt.expand(len(batch.targets), -1)
        sequences = append(torch.cat([prompts, batch.targets], 1), self.controls.end)
        starts = torch.full_like(batch.target_lengths, len(prompt))
        source = self.model.decoder.read(batch.hidden, batch.lengths)
        return self._cross_entropy(source, sequences, starts + batch.target_lengths + 1, starts)

    def layer_stacks(self) -> Sequence[Sequence[nn.Module]]:
        decoder = self.model.decoder
        embeddings = nn.ModuleList([decoder.embed_tokens, decoder.embed_positions])
        return [*super().layer_stacks(), [embeddings, *decoder.layers]]

    def sharded_layers(self) -> Sequence[nn.Module]:
        """A decoder layer is run in parts, so each of its linear layers is sharded by itself."""
        parts = self.model.decoder.layers.named_modules()
        linear = (part for name, part in parts if name.endswith(("_proj", ".fc1", ".fc2")))
        return [*super().sharded_layers(), *linear]

    def lora_modules(self) -> Sequence[str]:
        return ("*.q_proj", "*.v_proj")

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        in_decoder = (w for w in self.model.decoder.layers.parameters() if w.dim() == 2)
        return [*super().hidden_matrices(), *(w for w in in_decoder if w.requires_grad)]
