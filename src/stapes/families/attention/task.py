"""Training with joint CTC and attention (Kim et al., 2017), and further objectives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.batching.screening import note_unaligned
from stapes.batching.speech import SpeechBatch
from stapes.families.attention.borrowing import Teacher, start_from
from stapes.families.attention.config import LossSettings, ModelSettings, fewest_frames
from stapes.families.attention.model import AttentionModel, Subtask
from stapes.families.attention.sampling import with_own_guesses
from stapes.losses.ctc import auxiliary_ctc_loss
from stapes.losses.smoothing import sentence_loss
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.language.model import LanguageModel
from stapes.nn.sentences import padded, reversed_sentences
from stapes.recognition.pictures import attention_pictures
from stapes.recognition.task import Encoded, RecognitionTask
from stapes.search.attention import AttentionBeam
from stapes.search.ctc import CtcGreedy
from stapes.search.guide import Guide
from stapes.task import Context, Outcome, Picture, Term, Update


@dataclass
class Heard:
    """A batch on its way through the objectives. It is encoded once, and only if one asks."""

    model: AttentionModel
    batch: SpeechBatch
    context: Context
    carried: dict[str, Tensor] = field(default_factory=dict)
    known: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    @property
    def levels(self) -> list[tuple[Tensor, Tensor]]:
        if not self.known:
            inputs = self.batch.features, self.batch.lengths
            self.known = (
                self.model.levels(*inputs) if self.model.subtasks else [self.model(*inputs)]
            )
        return self.known


Objective = Callable[[Heard], dict[str, Term]]


class AttentionTask(RecognitionTask):
    model: AttentionModel

    def __init__(
        self,
        model: AttentionModel,
        settings: ModelSettings,
        loss: LossSettings,
        data: SpeechData,
        teacher: AttentionModel | LanguageModel | None = None,
        fused_lm: LanguageModel | None = None,
        initial_lm: LanguageModel | None = None,
    ) -> None:
        idle = Guide.idle(len(data.vocabulary))
        greedy = CtcGreedy(model.ctc) if model.ctc else AttentionBeam(model.decoder, 1, idle)
        fewest = partial(fewest_frames, settings, loss)
        super().__init__(model, loss, data, fewest, greedy, settings.decoder.remembers)
        self.loss = loss
        self.teacher = Teacher(teacher, loss.teacher_temperature) if teacher else None
        if fused_lm and model.decoder.fusion:
            model.decoder.fusion.lm.load_state_dict(fused_lm.state_dict())
        if initial_lm:
            start_from(model.decoder, initial_lm)

        for name in (name for name in model.subtasks if getattr(loss, name).ctc):
            factor = model.encoder.factor_at(getattr(settings, name).layer) * settings.splice.every
            encode = self.vocabulary.others[name].encode
            rows = ((u.id, frames, encode(u.text)) for u, frames in self.main.lengths(factor))
            note_unaligned(data.findings, f"loss.{name}.ctc", rows)

        # Each with its weight, in the order of their separate updates.
        every: dict[str, tuple[Objective, float]] = {}
        for name, weights in (("sub2", loss.sub2), ("sub1", loss.sub1)):
            every[f"{name}_ctc"] = partial(self._subtask_ctc, name), weights.ctc
            every[name] = partial(self._subtask_attention, name), weights.attention
        every["lm"] = self._language, loss.lm_weight
        every["ctc"] = self._ctc, loss.ctc_weight
        every["reverse"] = self._reverse, loss.decoders_share * loss.reverse_weight
        every["attention"] = self._attention, loss.decoders_share * (1 - loss.reverse_weight)
        self.objectives = {name: own for name, own in every.items() if own[1]}

    def updates(self, at: Context) -> Sequence[Update]:
        if not self.loss.separately:
            return [Update(self.objective)]
        return [Update(partial(self._alone, name), name=name) for name in self.objectives]

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        return self._jointly(Heard(self.model, batch, context))

    def dev_loss(self, batch: SpeechBatch, encoded: Encoded) -> tuple[float, float]:
        heard = Heard(self.model, batch, Context(0, 0, {}))
        heard.known = [] if self.model.subtasks else [(encoded.hidden, encoded.lengths)]
        terms = self._jointly(heard).terms.values()
        return sum(term.weight * term.total.item() for term in terms), len(batch.targets)

    def pictures(self, batch: SpeechBatch) -> Mapping[str, Picture]:
        decoder = self.model.decoder
        source = decoder.read(*self.model(batch.features, batch.lengths))
        return attention_pictures(decoder, source, batch.targets, batch.utterances, self.vocabulary)

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        decoders = (part for part in self.model.modules() if isinstance(part, Decoder))
        return [*super().hidden_matrices(), *(w for own in decoders for w in own.hidden_matrices())]

    def _jointly(self, heard: Heard) -> Outcome:
        terms = {}
        for objective, weight in reversed(self.objectives.values()):
            for name, term in objective(heard).items():
                share = 1 if name == "consistency" else weight  # that is no part of the whole
                terms[name] = replace(term, weight=share * term.weight)
        return Outcome(terms, heard.carried)

    def _alone(self, name: str, batch: SpeechBatch, context: Context) -> Outcome:
        heard = Heard(self.model, batch, context)
        return Outcome(self.objectives[name][0](heard), heard.carried)

    def _attention(self, heard: Heard) -> dict[str, Term]:
        decoder, batch, loss = self.model.decoder, heard.batch, self.loss
        source = decoder.read(*heard.levels[-1])
        source = source._replace(
            state=heard.context.resumed("decoder", batch.continues, source.state, self.views)
        )
        inputs = F.pad(batch.targets, (1, 0))
        if loss.sampling and self.model.training:
            log_probs, past = with_own_guesses(decoder, inputs, source, loss.sampling)
        else:
            log_probs, past = decoder.extend(inputs, source, [])
        if decoder.core.state_size:
            heard.carried["decoder"] = decoder.state_after(past)
        if not (self.teacher and self.model.training):
            return {"attention": self._term(log_probs, batch.targets, loss.smoothing)}
        own = self._term(log_probs, batch.targets, 0 if self.teacher.hears else loss.smoothing)
        return {
            "attention": replace(own, weight=1 - loss.teacher_weight),
            "teacher": Term(self.teacher(log_probs, batch), self.unit, loss.teacher_weight),
        }

    def _reverse(self, heard: Heard) -> dict[str, Term]:
        assert self.model.reverse_decoder
        targets = reversed_sentences(heard.batch.targets)
        log_probs = self.model.reverse_decoder(targets, *heard.levels[-1])
        return {"reverse": self._term(log_probs, targets, self.loss.smoothing)}

    def _ctc(self, heard: Heard) -> dict[str, Term]:
        assert self.model.ctc
        encoded = Encoded(*heard.levels[-1], heard.batch.targets, heard.batch.target_lengths)
        return self.ctc_terms(self.model.ctc, encoded, 1)

    def _language(self, heard: Heard) -> dict[str, Term]:
        decoder, targets = self.model.decoder, heard.batch.targets
        source = decoder.read_nothing(len(targets), self.model.encoder.width)
        log_probs, _ = decoder.extend(F.pad(targets, (1, 0)), source, [])
        return {"lm": self._term(log_probs, targets, 0)}

    def _subtask_attention(self, name: str, heard: Heard) -> dict[str, Term]:
        heads, targets = self._subtask(name, heard)
        assert heads.decoder
        log_probs = heads.decoder(targets, *heads(heard.levels))
        return {name: self._term(log_probs, targets, self.loss.smoothing)}

    def _subtask_ctc(self, name: str, heard: Heard) -> dict[str, Term]:
        heads, targets = self._subtask(name, heard)
        assert heads.ctc
        hidden, lengths = heads(heard.levels)
        total = auxiliary_ctc_loss(heads.ctc(hidden), lengths, targets)
        return {f"{name}_ctc": Term(total, self.unit)}

    def _subtask(self, name: str, heard: Heard) -> tuple[Subtask, Tensor]:
        heads = self.model.subtasks[name]
        assert isinstance(heads, Subtask)
        tokens = padded(list(map(self.vocabulary.others[name].encode, heard.batch.texts)))
        return heads, tokens.to(heard.batch.targets.device)

    def _term(self, log_probs: Tensor, targets: Tensor, smoothing: float) -> Term:
        return Term(sentence_loss(log_probs, targets, smoothing), self.unit)
