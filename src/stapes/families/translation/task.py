"""Training a translator."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.batching.sentences import SentenceBatch
from stapes.batching.speech import SpeechBatch
from stapes.batching.text_data import TextData
from stapes.families.translation.bayes import drawn_weights
from stapes.families.translation.config import LossSettings, ModelSettings
from stapes.families.translation.data import TEXT_ONLY, count_tokens, ctc_tokens, streams_for
from stapes.families.translation.model import Reading, TranslationModel
from stapes.families.translation.translator import language_numbers
from stapes.losses.contrastive import NoiseContrast
from stapes.losses.ctc import auxiliary_ctc_loss
from stapes.losses.smoothing import sentence_loss
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.decoders.transformer import SourceAttention
from stapes.nn.recording import recorded
from stapes.nn.sentences import padded, predicted_places
from stapes.recognition.pictures import attention_pictures
from stapes.task import Context, Outcome, Picture, Task, Term, Update, Validation

Pairs = SentenceBatch | SpeechBatch  # in either, the utterances' texts are the translations


def targets_of(batch: Pairs) -> Tensor:
    return batch.targets if isinstance(batch, SpeechBatch) else batch.targets[0]


class TranslationTask(Task):
    model: TranslationModel
    metrics = ("loss",)

    def __init__(
        self,
        model: TranslationModel,
        settings: ModelSettings,
        loss: LossSettings,
        data: SpeechData | TextData,
    ) -> None:
        self.model, self.loss, self.vocabulary = model, loss, data.vocabulary
        streams = streams_for(data, settings, loss, model.encoder.factor)
        self.streams, self.dev, self.excluded = streams.training, streams.dev, streams.excluded
        self.contrast = None
        if loss.noise_samples:
            counts = count_tokens(data)
            self.contrast = NoiseContrast(
                counts, loss.noise_samples, loss.noise_offset, loss.smoothing
            )

    def updates(self, at: Context) -> Sequence[Update]:
        text_only = Update(self.text_only, stream=TEXT_ONLY, name=TEXT_ONLY)
        return [Update(self.objective), *[text_only] * (TEXT_ONLY in self.streams)]

    def objective(self, batch: Pairs, context: Context) -> Outcome:
        model, targets = self.model, targets_of(batch)
        attentions = (m for m in model.decoder.modules() if isinstance(m, SourceAttention))
        with drawn_weights(model) as divergences, recorded(attentions) as read:
            reading = self._read(batch, context)
            states, past = model.decoder.states(F.pad(targets, (1, 0)), reading.source, [])
        terms = {"translation": Term(self._main_loss(states, targets), "tokens")}
        terms |= self._auxiliary(batch, reading, states, read)
        if divergences:
            # Over the step's tokens, and shared by its batches in proportion to theirs.
            share = predicted_places(targets).sum() / context.counts["tokens"] ** 2
            terms["divergence"] = Term(torch.stack(divergences).sum() * share, "tokens")
        return Outcome(
            terms, {"memory": model.state_after(reading, past)} if model.state_size else {}
        )

    def text_only(self, batch: SentenceBatch, context: Context) -> Outcome:
        decoder, targets = self.model.decoder, targets_of(batch)
        source = decoder.read_nothing(len(targets), self.model.encoder.width)
        total = self._main_loss(decoder.states(F.pad(targets, (1, 0)), source, [])[0], targets)
        return Outcome({TEXT_ONLY: Term(total, "tokens", self.loss.text_only_weight)})

    def validate(self, batch: Pairs) -> Validation:
        targets = targets_of(batch)
        log_probs, _ = self.model.decoder.extend(
            F.pad(targets, (1, 0)), self._read(batch).source, []
        )
        total, count = sentence_loss(log_probs, targets, 0), predicted_places(targets).sum()
        return Validation({"loss": (total.item(), count.item())})

    def pictures(self, batch: Pairs) -> Mapping[str, Picture]:
        source, targets = self._read(batch).source, targets_of(batch)
        return attention_pictures(
            self.model.decoder, source, targets, batch.utterances, self.vocabulary
        )

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        decoders = (part for part in self.model.modules() if isinstance(part, Decoder))
        return [w for part in (self.model.encoder, *decoders) for w in part.hidden_matrices()]

    def _read(self, batch: Pairs, context: Context | None = None) -> Reading:
        if isinstance(batch, SpeechBatch):
            inputs, lengths = batch.features, batch.lengths
        else:
            inputs, lengths = batch.source, batch.source.count_nonzero(1)
        state = torch.zeros(len(inputs), self.model.state_size, device=inputs.device)
        if context:
            state = context.resumed("memory", batch.continues, state)
        return self.model(inputs, lengths, self._languages(batch), state)

    def _languages(self, batch: Pairs) -> Tensor:
        known, names = list(self.vocabulary.languages), [u.language for u in batch.utterances]
        return language_numbers(names, known).to(targets_of(batch).device)

    def _main_loss(self, states: Tensor, targets: Tensor) -> Tensor:
        output, real = self.model.decoder.output, predicted_places(targets)
        if self.contrast:
            return self.contrast(output, states[real], F.pad(targets, (0, 1))[real])
        log_probs = output(states).log_softmax(2, dtype=torch.float32)
        return sentence_loss(log_probs, targets, self.loss.smoothing)

    def _auxiliary(
        self, batch: Pairs, reading: Reading, states: Tensor, read: list[Tensor]
    ) -> dict[str, Term]:
        model, loss, targets, terms = self.model, self.loss, targets_of(batch), {}
        if model.ctc:
            spoken = isinstance(batch, SpeechBatch)
            spelled = padded([ctc_tokens(u, self.vocabulary, spoken) for u in batch.utterances])
            spelled = spelled.to(targets.device)
            total = auxiliary_ctc_loss(model.ctc(reading.hidden), reading.lengths, spelled)
            terms["ctc"] = Term(total, "tokens", loss.ctc_weight)
        if model.mirror:
            encoded, added = (reading.hidden, reading.lengths), reading.source.added
            both = model.mirror.losses(states, targets, encoded, added, loss.smoothing)
            for name, total in zip(("reverse", "mirror"), both, strict=True):
                terms[name] = Term(total, "tokens", loss.mirror_weight)
        if model.reconstruction and isinstance(batch, SentenceBatch):
            total = model.reconstruction.loss(states, targets, batch.source, loss.smoothing)
            terms["reconstruction"] = Term(total, "tokens", loss.reconstruction_weight)
        if model.language_id:
            total = model.language_id.loss(read, targets, self._languages(batch), loss.smoothing)
            terms["language"] = Term(total, "tokens", loss.language_weight)
        return terms
