"""Building a Whisper model, its task and its search."""

from stapes.batching.corpus import TrainingCorpus
from stapes.families.building import Helpers, Materials, NamedModels, RecogniserBuilder
from stapes.families.whisper.config import DecodeSettings, WhisperFamily
from stapes.families.whisper.controls import Controls
from stapes.families.whisper.model import WhisperModel
from stapes.families.whisper.recogniser import WhisperRecogniser
from stapes.families.whisper.search import WhisperSearch
from stapes.families.whisper.task import WhisperTask
from stapes.pretrained.weights import PublishedWeights
from stapes.pretrained.whisper_config import WhisperConfig
from stapes.recognition.heads import Heads
from stapes.search.fusion import FusionScorer


class WhisperBuilder(RecogniserBuilder[DecodeSettings]):
    model: WhisperModel

    def __init__(self, family: WhisperFamily, materials: Materials) -> None:
        base = materials.base
        assert base
        controls = Controls(base, materials.tokenizer)
        language = controls.language_token(family.prepare.text.language)
        model = WhisperModel(family.model, base.read(WhisperConfig), controls, language)
        super().__init__(model, Heads(), materials)
        self.family = family

    @property
    def learnt_language(self) -> str:
        codes = {token: code for code, token in self.model.controls.languages.items()}
        return codes.get(int(self.model.learnt_language), "")

    def load_base(self, weights: PublishedWeights) -> None:
        super().load_base(weights)
        self.model.decoder.load(weights)
        self.new_weights = ()

    def task(self, corpus: TrainingCorpus, named: NamedModels) -> WhisperTask:
        greedy = self.search(DecodeSettings(beam=1), FusionScorer.neutral(len(self.tokenizer)))
        data = corpus.utterances(self.family.batch_for(self.materials.base, self.tokenizer))
        return WhisperTask(self.model, self.family, data, greedy)

    def search(self, decode: DecodeSettings, fusion: FusionScorer) -> WhisperSearch:
        return WhisperSearch(self.model, decode, fusion, self.tokenizer.spellings)

    def for_inference(self, decode: DecodeSettings, helpers: Helpers) -> WhisperRecogniser:
        search = self.search(decode, helpers.fusion_scorer(decode, self.tokenizer))
        front_end, spellings = self.materials.front_end, self.tokenizer.spellings
        return WhisperRecogniser(front_end, self.model, search, spellings, decode)
