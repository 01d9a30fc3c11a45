"""Joint CTC/attention training (Kim et al., 2017), and the optional further objectives.

Those are the R2L decoder, the auxiliary tasks, the LM objective and knowledge distillation.

Shapes: B utterances, U tokens, V vocabulary size.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from stapes.batching.data import SpeechData
from stapes.batching.screening import note_unaligned
from stapes.batching.speech import SpeechBatch
from stapes.families.attention.config import AttentionFamily
from stapes.families.attention.model import AttentionModel, Subtask, initialise_from_lm
from stapes.losses.cross_entropy import sentence_loss
from stapes.losses.ctc import auxiliary_ctc_loss
from stapes.nn.decoders.decoder import Decoder, Source
from stapes.nn.language.model import LanguageModel
from stapes.nn.padding import upload
from stapes.nn.sentences import padded, predicted_places, prepend, reversed_sentences
from stapes.recognition.pictures import attention_pictures
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.search.attention import AttentionBeam
from stapes.search.ctc import CtcGreedy
from stapes.search.fusion import FusionScorer
from stapes.task import Context, Outcome, Picture, Term, Update
from stapes.text.tokenizer import Tokenizer


def scheduled_sampling(
    decoder: Decoder, inputs: Tensor, source: Source, chance: float
) -> tuple[Tensor, list[Tensor]]:
    """Run the decoder with scheduled sampling (Bengio et al., 2015).

    Args:
        decoder: The decoder, which is run one token at a time.
        inputs: BOS and the reference tokens, (B, U + 1).
        source: What the decoder attends to.
        chance: The probability that an input token is replaced by the decoder's prediction.

    Returns:
        The log-probabilities (B, U + 1, V) and the decoder's cache, as `decoder.extend` does.
    """
    boundary = inputs.new_full([1], decoder.boundary_id)
    replaced = (torch.rand(inputs.shape, device=inputs.device) < chance) & (inputs != boundary)
    steps: list[Tensor] = []
    past: list[Tensor] = []
    for token, is_replaced in zip(inputs.split(1, 1), replaced.split(1, 1), strict=True):
        if steps:  # EOS is never the prediction, since the sentence goes on
            prediction = steps[-1].index_fill(2, boundary, -torch.inf).argmax(2)
            token = torch.where(is_replaced, prediction, token)
        log_probs, past = decoder.extend(token, source, past)
        steps.append(log_probs)
    return torch.cat(steps, 1), past


class DistillationLoss(nn.Module):
    """Knowledge distillation (Hinton et al., 2015) from a frozen teacher.

    It belongs to the task and not to the model, so the teacher is neither trained nor saved.
    """

    def __init__(
        self, model: AttentionModel | LanguageModel, temperature: float, pad_id: int
    ) -> None:
        super().__init__()
        self.pad_id = pad_id
        self.model, self.temperature = model.requires_grad_(False).eval(), temperature
        self.uses_features = isinstance(model, AttentionModel)

    def forward(self, log_probs: Tensor, batch: SpeechBatch) -> Tensor:
        """The summed cross-entropy of the student's (B, U + 1, V) with the soft targets."""
        if isinstance(model := self.model, AttentionModel):
            teacher_log_probs = model.decoder(batch.targets, *model(batch.features, batch.lengths))
        else:
            teacher_log_probs, _ = model(
                prepend(batch.targets, model.bos_id), model.start(len(batch.targets))
            )
        per_token = ((teacher_log_probs / self.temperature).softmax(2) * log_probs).sum(2)
        return -(per_token * predicted_places(batch.targets, self.pad_id)).sum()


@dataclass
class ForwardPass:
    """What the objectives share for one batch. The encoder runs once, and only if needed."""

    model: AttentionModel
    batch: SpeechBatch
    context: Context
    carried: dict[str, Tensor] = field(default_factory=dict)
    nll: Tensor | None = None  # of the main decoder
    cached_outputs: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    @property
    def layer_outputs(self) -> list[tuple[Tensor, Tensor]]:
        """Each encoder layer's output and lengths. Without subtasks, only the last layer's."""
        if not self.cached_outputs:
            inputs = self.batch.features, self.batch.lengths
            self.cached_outputs = (
                self.model.layer_outputs(*inputs) if self.model.subtasks else [self.model(*inputs)]
            )
        return self.cached_outputs


Objective = Callable[[ForwardPass], dict[str, Term]]


class AttentionTask(RecognitionTask):
    """Trains an `AttentionModel` on every objective whose weight is above 0.

    Args:
        model: The model to train.
        family: The recipe's settings.
        data: The training and dev utterances.
        subtask_tokenizers: Each auxiliary task's tokenizer, by the task's name.
        teacher: The trained model to distil.
        fused_lm: The trained LM of cold fusion, whose weights are copied into the decoder.
        initial_lm: The trained LM from which an LSTM decoder is initialised.
    """

    model: AttentionModel
    steerable = ("sampling",)

    def __init__(
        self,
        model: AttentionModel,
        family: AttentionFamily,
        data: SpeechData,
        subtask_tokenizers: Mapping[str, Tokenizer],
        teacher: AttentionModel | LanguageModel | None = None,
        fused_lm: LanguageModel | None = None,
        initial_lm: LanguageModel | None = None,
    ) -> None:
        settings, loss, tokenizer = family.model, family.loss, data.tokenizer
        greedy = (
            CtcGreedy(model.ctc, blank_id=tokenizer.blank_id)
            if model.ctc
            else AttentionBeam(model.decoder, tokenizer, 1, FusionScorer.neutral(len(tokenizer)))
        )
        super().__init__(
            model, loss, data, family.fewest_frames, greedy, settings.decoder.remembers
        )
        self.loss, self.subtask_tokenizers, self.teacher = loss, subtask_tokenizers, None
        if teacher:
            self.teacher = DistillationLoss(teacher, loss.teacher_temperature, tokenizer.pad_id)
        if fused_lm and model.decoder.fusion:
            model.decoder.fusion.lm.load_state_dict(fused_lm.state_dict())
        if initial_lm:
            initialise_from_lm(model.decoder, initial_lm)

        for name in (name for name in model.subtasks if getattr(loss, name).ctc):
            factor = model.encoder.factor_at(getattr(settings, name).layer) * settings.splice.every
            encode = subtask_tokenizers[name].encode
            rows = (
                (u.id, frames, encode(u.text_for(name))) for u, frames in self.main.lengths(factor)
            )
            note_unaligned(data.findings, f"loss.{name}.ctc", rows)

        # Each objective and its weight, in the order of the updates of `loss.separately`.
        weighted: dict[str, tuple[Objective, float]] = {}
        for name, weights in (("sub2", loss.sub2), ("sub1", loss.sub1)):
            weighted[f"{name}_ctc"] = partial(self._subtask_ctc, name), weights.ctc
            weighted[name] = partial(self._subtask_attention, name), weights.attention
        weighted["lm"] = self._lm, loss.lm_weight
        weighted["ctc"] = self._ctc, loss.ctc_weight
        weighted["reverse"] = self._reverse, loss.decoders_share * loss.reverse_weight
        weighted["attention"] = self._attention, loss.decoders_share * (1 - loss.reverse_weight)
        self.objectives = {
            name: (objective, weight) for name, (objective, weight) in weighted.items() if weight
        }

    def updates(self, at: Context) -> Sequence[Update[SpeechBatch]]:
        if not self.loss.separately:
            return super().updates(at)
        return [
            Update(self.with_warmup(partial(self._separately, name)), name=name)
            for name in self.objectives
        ]

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        return self._jointly(ForwardPass(self.model, batch, context))

    def dev_terms(self, batch: SpeechBatch, encoded: Encoded) -> tuple[Mapping[str, Term], float]:
        forward_pass = ForwardPass(self.model, batch, Context(0, 0, {}))
        forward_pass.cached_outputs = (
            [] if self.model.subtasks else [(encoded.hidden, encoded.lengths)]
        )
        return self._jointly(forward_pass).terms, len(batch.targets)

    def pictures(self, batch: SpeechBatch) -> Mapping[str, Picture]:
        decoder = self.model.decoder
        source = decoder.read(*self.model(batch.features, batch.lengths))
        return attention_pictures(decoder, source, batch.targets, batch.utterances, self.tokenizer)

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        decoders = (part for part in self.model.modules() if isinstance(part, Decoder))
        in_decoders = (weight for decoder in decoders for weight in decoder.hidden_matrices())
        return [*super().hidden_matrices(), *in_decoders]

    def _jointly(self, forward_pass: ForwardPass) -> Outcome:
        terms = {}
        for objective, weight in reversed(self.objectives.values()):
            for name, term in objective(forward_pass).items():
                # The consistency loss has its own weight, which the CTC weight does not scale.
                share = 1 if name == "consistency" else weight
                terms[name] = replace(term, weight=share * term.weight)
        return Outcome(terms, forward_pass.carried, forward_pass.nll)

    def _separately(self, name: str, batch: SpeechBatch, context: Context) -> Outcome:
        forward_pass = ForwardPass(self.model, batch, context)
        objective, _ = self.objectives[name]
        return Outcome(objective(forward_pass), forward_pass.carried, forward_pass.nll)

    def _attention(self, forward_pass: ForwardPass) -> dict[str, Term]:
        decoder, batch, loss = self.model.decoder, forward_pass.batch, self.loss
        source = decoder.read(*forward_pass.layer_outputs[-1])
        source = source._replace(
            state=forward_pass.context.resumed("decoder", batch.continues, source.state, self.views)
        )
        inputs = decoder.with_bos(batch.targets)
        sampling = forward_pass.context.ramped("sampling", loss.sampling_ramp)
        if sampling and self.model.training:
            log_probs, past = scheduled_sampling(decoder, inputs, source, sampling)
        else:
            log_probs, past = decoder.extend(inputs, source, [])
        forward_pass.nll = self._cross_entropy(log_probs.detach(), batch.targets, 0).total
        if decoder.core.state_size:
            forward_pass.carried["decoder"] = decoder.state_after(past)
        if not (self.teacher and self.model.training):
            return {"attention": self._cross_entropy(log_probs, batch.targets, loss.smoothing)}
        # The soft targets of an ASR teacher take the place of label smoothing.
        on_transcript = self._cross_entropy(
            log_probs, batch.targets, 0 if self.teacher.uses_features else loss.smoothing
        )
        return {
            "attention": replace(on_transcript, weight=1 - loss.teacher_weight),
            "teacher": Term(self.teacher(log_probs, batch), self.unit, loss.teacher_weight),
        }

    def _reverse(self, forward_pass: ForwardPass) -> dict[str, Term]:
        assert self.model.reverse_decoder
        targets = reversed_sentences(forward_pass.batch.targets, self.tokenizer.pad_id)
        log_probs = self.model.reverse_decoder(targets, *forward_pass.layer_outputs[-1])
        return {"reverse": self._cross_entropy(log_probs, targets, self.loss.smoothing)}

    def _ctc(self, forward_pass: ForwardPass) -> dict[str, Term]:
        assert self.model.ctc
        encoded = Encoded(
            *forward_pass.layer_outputs[-1],
            forward_pass.batch.targets,
            forward_pass.batch.target_lengths,
        )
        return self.ctc_terms(self.model.ctc, encoded, 1)

    def _lm(self, forward_pass: ForwardPass) -> dict[str, Term]:
        decoder, targets = self.model.decoder, forward_pass.batch.targets
        source = decoder.read_nothing(len(targets), self.model.encoder.width)
        log_probs, _ = decoder.extend(decoder.with_bos(targets), source, [])
        return {"lm": self._cross_entropy(log_probs, targets, 0)}

    def _subtask_attention(self, name: str, forward_pass: ForwardPass) -> dict[str, Term]:
        heads, targets = self._subtask(name, forward_pass)
        assert heads.decoder
        log_probs = heads.decoder(targets, *heads(forward_pass.layer_outputs))
        total = sentence_loss(log_probs, targets, self.loss.smoothing, heads.decoder.boundary_id)
        return {name: Term(total, self.unit)}

    def _subtask_ctc(self, name: str, forward_pass: ForwardPass) -> dict[str, Term]:
        heads, targets = self._subtask(name, forward_pass)
        assert heads.ctc
        hidden, lengths = heads(forward_pass.layer_outputs)
        tokenizer = self.subtask_tokenizers[name]
        total = auxiliary_ctc_loss(
            heads.ctc(hidden),
            lengths,
            targets,
            blank_id=tokenizer.blank_id,
            pad_id=tokenizer.pad_id,
        )
        return {f"{name}_ctc": Term(total, self.unit)}

    def _subtask(self, name: str, forward_pass: ForwardPass) -> tuple[Subtask, Tensor]:
        """An auxiliary task's heads, and the transcripts (B, U) in its tokens."""
        heads = self.model.subtasks[name]
        assert isinstance(heads, Subtask)
        tokenizer = self.subtask_tokenizers[name]
        texts = (utterance.text_for(name) for utterance in forward_pass.batch.utterances)
        tokens = padded(list(map(tokenizer.encode, texts)), tokenizer.pad_id)
        return heads, upload(tokens, forward_pass.batch.targets.device)

    def _cross_entropy(self, log_probs: Tensor, targets: Tensor, smoothing: float) -> Term:
        return Term(sentence_loss(log_probs, targets, smoothing, self.tokenizer.eos_id), self.unit)
