"""Training a translator: the decoder's cross-entropy, and the auxiliary losses."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from stapes.batching.corpus import TrainingCorpus
from stapes.batching.sentences import SentenceBatch
from stapes.batching.speech import SpeechBatch
from stapes.families.translation.bayes import drawn_weights
from stapes.families.translation.config import TranslationFamily
from stapes.families.translation.data import (
    TEXT_ONLY,
    Pairs,
    count_tokens,
    ctc_tokenizer,
    ctc_tokens,
    streams_for,
)
from stapes.families.translation.model import EncodedSource, TranslationModel
from stapes.families.translation.translator import language_ids
from stapes.losses.cross_entropy import NoiseContrast, sentence_loss
from stapes.losses.ctc import auxiliary_ctc_loss
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.decoders.transformer import SourceAttention
from stapes.nn.padding import upload
from stapes.nn.recording import recorded
from stapes.nn.sentences import append, padded, predicted_places
from stapes.recognition.pictures import attention_pictures
from stapes.task import Context, Outcome, Picture, Task, Term, Update, Validation


def targets_of(batch: Pairs) -> Tensor:
    """The batch's translations as padded tokens, (B, U)."""
    return batch.targets if isinstance(batch, SpeechBatch) else batch.targets[0]


class TranslationTask(Task[Pairs]):
    """Trains a `TranslationModel` on text or speech, and perhaps on monolingual text too."""

    model: TranslationModel
    metrics = ("loss",)

    def __init__(
        self, model: TranslationModel, family: TranslationFamily, corpus: TrainingCorpus
    ) -> None:
        loss = family.loss
        self.model, self.loss, self.corpus = model, loss, corpus
        self.vocabulary, self.tokenizer = corpus.vocabulary, corpus.tokenizer
        streams = streams_for(corpus, family, model.encoder.factor)
        self.streams, self.dev, self.excluded = streams.training, streams.dev, streams.excluded
        self.contrast = None
        if loss.noise_samples:
            counts = count_tokens(corpus)
            self.contrast = NoiseContrast(
                counts, loss.noise_samples, loss.noise_offset, loss.smoothing
            )

    def updates(self, at: Context) -> Sequence[Update[Pairs]]:
        updates = [Update(self.objective)]
        if TEXT_ONLY in self.streams:
            updates.append(Update(self.text_only, stream=TEXT_ONLY, name=TEXT_ONLY))
        return updates

    def objective(self, batch: Pairs, context: Context) -> Outcome:
        model, targets = self.model, targets_of(batch)
        attentions = (m for m in model.decoder.modules() if isinstance(m, SourceAttention))
        with drawn_weights(model) as divergences, recorded(attentions) as attended:
            encoded = self._encode(batch, context)
            states, past = model.decoder.states(model.decoder.with_bos(targets), encoded.source, [])
        total, nll = self._main_loss(states, targets)
        terms = {"translation": Term(total, "tokens")}
        terms |= self._auxiliary(batch, encoded, states, attended)
        if divergences:
            # Bayes by backprop's KL term is divided by the step's token count, and split among the
            # step's batches in proportion to their tokens.
            share = self._valid(targets).sum() / context.counts["tokens"] ** 2
            terms["divergence"] = Term(torch.stack(divergences).sum() * share, "tokens")
        carried = {"memory": model.state_after(encoded, past)} if model.state_size else {}
        return Outcome(terms, carried, nll)

    def text_only(self, batch: Pairs, context: Context) -> Outcome:
        """The decoder's loss on monolingual text, with the encoder's output set to zero."""
        decoder, targets = self.model.decoder, targets_of(batch)
        source = decoder.read_nothing(len(targets), self.model.encoder.width)
        states, _ = decoder.states(decoder.with_bos(targets), source, [])
        total, _ = self._main_loss(states, targets)
        return Outcome({TEXT_ONLY: Term(total, "tokens", self.loss.text_only_weight)})

    def validate(self, batch: Pairs) -> Validation:
        decoder, targets = self.model.decoder, targets_of(batch)
        log_probs, _ = decoder.extend(decoder.with_bos(targets), self._encode(batch).source, [])
        total = sentence_loss(log_probs, targets, 0, self.tokenizer.eos_id)
        count = self._valid(targets).sum()
        return Validation.of_terms({"translation": Term(total, "tokens")}, count.item())

    def pictures(self, batch: Pairs) -> Mapping[str, Picture]:
        source, targets = self._encode(batch).source, targets_of(batch)
        return attention_pictures(
            self.model.decoder, source, targets, batch.utterances, self.tokenizer
        )

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        decoders = (part for part in self.model.modules() if isinstance(part, Decoder))
        return [w for part in (self.model.encoder, *decoders) for w in part.hidden_matrices()]

    def _encode(self, batch: Pairs, context: Context | None = None) -> EncodedSource:
        if isinstance(batch, SpeechBatch):
            inputs, lengths = batch.features, batch.lengths
        else:
            inputs, lengths = batch.source, (batch.source != self.model.source_pad_id).sum(1)
        state = torch.zeros(len(inputs), self.model.state_size, device=inputs.device)
        if context:
            state = context.resumed("memory", batch.continues, state)
        return self.model(inputs, lengths, self._languages(batch), state)

    def _valid(self, targets: Tensor) -> Tensor:
        """A mask (B, U + 1) that is true for the decoder's states that predict a token or EOS."""
        return predicted_places(targets, self.tokenizer.pad_id)

    def _languages(self, batch: Pairs) -> Tensor:
        known, names = list(self.vocabulary.languages), [u.language for u in batch.utterances]
        return upload(language_ids(names, known), targets_of(batch).device)

    def _main_loss(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """The decoder's loss, and `Outcome.nll` unless NCE leaves the softmax out."""
        output, valid = self.model.decoder.output, self._valid(targets)
        if self.contrast:
            labels = append(targets, self.tokenizer.eos_id)
            return self.contrast(output, states[valid], labels[valid]), None
        log_probs = output(states).log_softmax(2, dtype=torch.float32)
        nll = sentence_loss(log_probs.detach(), targets, 0, self.tokenizer.eos_id)
        return sentence_loss(log_probs, targets, self.loss.smoothing, self.tokenizer.eos_id), nll

    def _auxiliary(
        self, batch: Pairs, encoded: EncodedSource, states: Tensor, attended: list[Tensor]
    ) -> dict[str, Term]:
        model, loss, targets, terms = self.model, self.loss, targets_of(batch), {}
        if model.ctc:
            is_speech = isinstance(batch, SpeechBatch)
            tokenizer = ctc_tokenizer(self.corpus, is_speech)
            ctc_targets = [
                ctc_tokens(utterance, self.corpus, is_speech) for utterance in batch.utterances
            ]
            total = auxiliary_ctc_loss(
                model.ctc(encoded.hidden),
                encoded.lengths,
                upload(padded(ctc_targets, tokenizer.pad_id), targets.device),
                blank_id=tokenizer.blank_id,
                pad_id=tokenizer.pad_id,
            )
            terms["ctc"] = Term(total, "tokens", loss.ctc_weight)
        if model.mirror:
            output, added = (encoded.hidden, encoded.lengths), encoded.source.added
            reverse, distance = model.mirror.losses(states, targets, output, added, loss.smoothing)
            terms["reverse"] = Term(reverse, "tokens", loss.mirror_weight)
            terms["mirror"] = Term(distance, "tokens", loss.mirror_weight)
        if model.reconstruction and isinstance(batch, SentenceBatch):
            valid = self._valid(targets)
            total = model.reconstruction.loss(states, valid, batch.source, loss.smoothing)
            terms["reconstruction"] = Term(total, "tokens", loss.reconstruction_weight)
        if model.language_id:
            valid = self._valid(targets)
            total = model.language_id.loss(attended, valid, self._languages(batch), loss.smoothing)
            terms["language"] = Term(total, "tokens", loss.language_weight)
        return terms
