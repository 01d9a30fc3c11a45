"""The half of the family contract that needs torch: building a model, its task and its search."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Generic

from torch import nn
from typing_extensions import TypeVar

from stapes.audio.config import FeatureSettings, FrontEndSettings
from stapes.batching.corpus import TrainingCorpus
from stapes.errors import StapesError
from stapes.nn.cmvn import Cmvn
from stapes.nn.inference import InferenceModel
from stapes.nn.language.config import LanguageModelSettings
from stapes.nn.language.model import LanguageModel
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.base import Base
from stapes.pretrained.ctc_head import load_ctc_head
from stapes.pretrained.encoder import PretrainedEncoder
from stapes.pretrained.weights import PublishedWeights
from stapes.recognition.heads import Heads
from stapes.recognition.recogniser import Recogniser
from stapes.recognition.stream import StreamingSearch
from stapes.search.config import BeamSettings, DecodingSettings, SearchSettings
from stapes.search.ctc import CtcGreedy, CtcPrefixBeam, StreamingCtcSearch
from stapes.search.fusion import FusionScorer
from stapes.search.hotwords import Hotwords, load_hotwords
from stapes.search.ngram import NgramModel
from stapes.synthesis.config import VocodingSettings
from stapes.synthesis.griffin_lim import GriffinLim
from stapes.synthesis.synthesizer import MelInverse, Vocoder
from stapes.task import Task
from stapes.text.tokenizer import Tokenizer
from stapes.text.vocabulary import Vocabulary

Decode = TypeVar("Decode", bound=DecodingSettings, default=DecodingSettings)
Search = TypeVar("Search", bound=SearchSettings, default=SearchSettings)

# The trained models that `model` and `loss` name, such as a teacher, by the setting's last name.
NamedModels = Mapping[str, nn.Module]


@dataclass(frozen=True)
class Materials:
    """What a model is built from, besides its recipe: the outputs of the earlier stages."""

    vocabulary: Vocabulary
    """What the `vocab` stage learnt. Read it for the auxiliary vocabularies and the voices."""
    tokenizer: Tokenizer
    """The model's tokenizer, which gives the size of its output layers and its special ids."""
    front_end: FrontEndSettings
    """The features, or the waveform, that the model takes."""
    statistics: Cmvn | None = None
    """The output of the `cmvn` stage. None if the family skips that."""
    fused_lm: LanguageModelSettings | None = None
    """The settings of a language model that is a part of this model, as in cold fusion."""
    base: Base | None = None
    """The published model that it starts from, if a `NamesPublished` setting names one."""

    @property
    def cmvn(self) -> Cmvn:
        """The normalisation of the front end's frames. Without statistics it changes no value."""
        return self.statistics or Cmvn.identity(self.front_end.dimension)


@dataclass(frozen=True)
class Helpers:
    """The trained models that a `decode` section names."""

    lm: LanguageModel | NgramModel | None = None
    vocoder: "VocoderBuilder | None" = None

    def fusion_scorer(self, decode: BeamSettings, tokenizer: Tokenizer) -> FusionScorer:
        """What a beam search adds to the model's scores: hotwords, the LM and a length bonus."""
        hotwords = Hotwords([], len(tokenizer), 0)
        if isinstance(decode, SearchSettings):
            hotwords = load_hotwords(decode, tokenizer)
        lm = self.lm if decode.lm else None
        shallow_fusion = decode.lm_use == "fusion"
        return FusionScorer(hotwords, decode.length_bonus, lm, decode.lm_weight, shallow_fusion)

    def mel_inverse(self, decode: VocodingSettings, features: FeatureSettings) -> MelInverse:
        """What turns mel frames into audio: the vocoder, or without one Griffin-Lim."""
        if self.vocoder:
            return self.vocoder.for_inference(decode, Helpers())
        return GriffinLim(features, decode.iterations, decode.seed)


class Builder(ABC, Generic[Decode]):
    """Holds a family's model, and builds what trains it and what runs it.

    The type argument is the class of the family's `decode` section.
    """

    model: nn.Module
    """Its state dict is what checkpoints and bundles store."""
    new_weights: Collection[str] = ()
    """After `load_base`: the names in that state dict which the base model did not supply."""

    @property
    def learnt_language(self) -> str:
        """For a model that is told its language: the code of the one that it was trained with."""
        return ""

    def load_base(self, weights: PublishedWeights) -> None:
        """Start from the weights of `Materials.base`, and set `new_weights`."""
        raise NotImplementedError

    @abstractmethod
    def task(self, corpus: TrainingCorpus, named: NamedModels) -> Task:
        """What the trainer runs: the model's batches, objectives and dev metrics."""

    @abstractmethod
    def for_inference(self, decode: Decode, helpers: Helpers) -> InferenceModel:
        """The model joined with its front end and its search or vocoder.

        This is what decodes and is exported. Its class must suit the family's `output`: see
        `stapes.nn.inference`.
        """


class VocoderBuilder(Builder[VocodingSettings]):
    """The builder of a model that `decode.vocoder` can name."""

    @abstractmethod
    def for_inference(self, decode: VocodingSettings, helpers: Helpers) -> Vocoder: ...


class RecogniserBuilder(Builder[Search]):
    """The builder of an ASR model. Its searches are CTC's, unless a subclass has others.

    Args:
        model: The encoder, with the heads as attributes so that their weights are stored.
        heads: Those of its output layers that give a token or a blank for each frame.
        materials: What the model was built from.
    """

    model: SpeechModel

    def __init__(self, model: SpeechModel, heads: Heads, materials: Materials) -> None:
        self.model, self.heads, self.materials = model, heads, materials
        self.tokenizer = materials.tokenizer

    def load_base(self, weights: PublishedWeights) -> None:
        """Load the encoder, and as much of a published CTC head as the tokens allow.

        A subclass may go on to load other heads, and take them off `new_weights`.
        """
        base, head = self.materials.base, self.heads.ctc
        assert base and isinstance(self.model.encoder, PretrainedEncoder)
        self.model.encoder.load(weights)
        loaded: list[nn.Module] = [self.model.encoder]
        if base.has_ctc_head and isinstance(head, nn.Linear):
            is_whole = load_ctc_head(head, self.tokenizer, base, weights)
            loaded += [head] if is_whole else []
        prefixes = tuple(f"{name}." for name, part in self.model.named_children() if part in loaded)
        self.new_weights = {
            name for name in self.model.state_dict() if not name.startswith(prefixes)
        }

    def search(self, decode: Search, fusion: FusionScorer) -> nn.Module:
        """A module from the encoder's output (B, T, D) and its lengths (B,) to n-best lists."""
        assert self.heads.ctc, "a family without a CTC head defines its own search"
        if decode.is_greedy:
            return CtcGreedy(self.heads.ctc, blank_id=self.tokenizer.blank_id)
        return CtcPrefixBeam(self.heads.ctc, decode.beam, fusion, blank_id=self.tokenizer.blank_id)

    def streaming_search(self, decode: Search) -> StreamingSearch:
        """A greedy search at the start of a new stream, for its partial results."""
        if self.heads.ctc is None:
            raise StapesError("a stream needs a CTC head. Train the model with loss.ctc_weight.")
        return StreamingCtcSearch(self.heads.ctc, blank_id=self.tokenizer.blank_id)

    def recogniser_class(self, search: nn.Module) -> type[Recogniser]:
        """Override this to export further methods."""
        return Recogniser

    def for_inference(self, decode: Search, helpers: Helpers) -> Recogniser:
        front_end, tokenizer = self.materials.front_end, self.tokenizer
        search = self.search(decode, helpers.fusion_scorer(decode, tokenizer))
        recogniser = self.recogniser_class(search)
        return recogniser(front_end, self.model, search, tokenizer.spellings, decode)
