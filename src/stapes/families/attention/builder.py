"""Building an attention model, its task and its searches."""

from torch import nn

from stapes.batching.corpus import TrainingCorpus
from stapes.families.attention.config import AttentionFamily, DecodeSettings
from stapes.families.attention.model import AttentionModel
from stapes.families.attention.search import ConversationRecogniser, Rescoring
from stapes.families.attention.task import AttentionTask
from stapes.families.attention.wenet import WenetRecogniser, suits_runtime
from stapes.families.building import Materials, NamedModels, RecogniserBuilder
from stapes.nn.language.model import LanguageModel
from stapes.recognition.heads import Heads
from stapes.recognition.recogniser import Recogniser
from stapes.search.attention import AttentionBeam
from stapes.search.ctc import CtcGreedy, CtcPrefixBeam
from stapes.search.fusion import FusionScorer


class AttentionBuilder(RecogniserBuilder[DecodeSettings]):
    """Builds an `AttentionModel`, its task, and the search that `decode.method` names."""

    model: AttentionModel

    def __init__(self, family: AttentionFamily, materials: Materials) -> None:
        model = AttentionModel(family.model, family.loss, materials)
        super().__init__(model, Heads(model.ctc), materials)
        self.family = family

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> AttentionTask:
        teacher, fused_lm, initial_lm = map(named.get, ("teacher", "fused_lm", "initial_lm"))
        # Each setting's `NamesModel` mark has refused a family that does not declare the role.
        assert isinstance(teacher, AttentionModel | LanguageModel | None)
        assert isinstance(fused_lm, LanguageModel | None)
        assert isinstance(initial_lm, LanguageModel | None)
        data = corpus.utterances(self.family.batch)
        subtasks = corpus.vocabulary.others
        return AttentionTask(self.model, self.family, data, subtasks, teacher, fused_lm, initial_lm)

    def search(self, decode: DecodeSettings, fusion: FusionScorer) -> nn.Module:
        model, ctc, tokenizer = self.model, self.model.ctc, self.tokenizer
        method, beam = decode.method_for(ctc is not None), decode.beam
        if ctc is None or method == "attention":
            return AttentionBeam(model.decoder, tokenizer, beam, fusion, ending=decode)
        if method == "joint":
            return AttentionBeam(
                model.decoder, tokenizer, beam, fusion, ctc, decode.ctc_weight, decode
            )
        if method == "ctc_greedy":
            return CtcGreedy(ctc, blank_id=tokenizer.blank_id)
        prefix_beam = CtcPrefixBeam(ctc, beam, fusion, blank_id=tokenizer.blank_id)
        if method == "ctc_prefix_beam":
            return prefix_beam
        reverse = model.reverse_weight if decode.reverse_weight == "auto" else decode.reverse_weight
        return Rescoring(model, prefix_beam, decode.ctc_weight, reverse)

    def recogniser_class(self, search: nn.Module) -> type[Recogniser]:
        if self.family.model.decoder.remembers and isinstance(search, AttentionBeam | Rescoring):
            return ConversationRecogniser
        return WenetRecogniser if suits_runtime(self.family, self.tokenizer) else Recogniser
