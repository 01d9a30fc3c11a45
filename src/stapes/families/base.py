"""The family contract: what a kind of model declares, so that the rest of Stapes need not guess.

A declaration imports no torch, so a pipeline is planned and checked in a moment. The half of the
contract that needs torch is `stapes.families.building`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, get_args, get_origin

from typing_extensions import TypeVar

from stapes.audio.config import CmvnSettings, FeatureSettings, FrontEndSettings, WaveformSettings
from stapes.batching.config import (
    WAVEFORM_AUGMENTATIONS,
    AugmentSettings,
    BatchSettings,
    UtteranceBatchSettings,
)
from stapes.config import Role, Settings, refusal_of_unused, walk_fields
from stapes.config.export import Format, Graphs
from stapes.corpus.config import PrepareSettings
from stapes.losses.config import ctc_frames
from stapes.nn.config import SpeechModelSettings
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.search.config import DecodingSettings, SearchSettings
from stapes.text.config import VocabSettings

if TYPE_CHECKING:
    from stapes.families.building import Builder, Materials, RecogniserBuilder
    from stapes.pretrained.base import Base
    from stapes.text.tokenizer import Tokenizer
    from stapes.text.vocabulary import Vocabulary

Input = Literal["features", "waveform", "text"]
Output = Literal[
    "transcript", "translation", "log_probability", "embedding", "speech", "clean_speech"
]
Metric = Literal["wer", "bleu", "perplexity", "mcd", "mel_mae", "si_sdr"]
InputStage = Literal["features", "cmvn", "vocab"]

INPUT_STAGES: tuple[InputStage, ...] = get_args(InputStage)

# The types of a family's sections. A bare `Family` stands for any family.
Model = TypeVar("Model", bound=Settings, covariant=True, default=Settings)
Loss = TypeVar("Loss", bound=Settings, covariant=True, default=Settings)
Decode = TypeVar("Decode", bound=DecodingSettings, covariant=True, default=DecodingSettings)
Batch = TypeVar("Batch", bound=BatchSettings, covariant=True, default=BatchSettings)


@dataclass(frozen=True)
class Family(ABC, Generic[Model, Loss, Decode, Batch]):
    """A kind of model. The subclass is the declaration, and an instance holds one recipe's values.

    The type arguments are the classes of the recipe's `model`, `loss`, `decode` and `batch`
    sections. Recipes are parsed with those classes, and mypy checks the family's code against them.
    Each property may be overridden by a plain class attribute, as in `metric = "wer"`.
    """

    name: str
    model: Model
    loss: Loss
    decode: Decode
    batch: Batch
    prepare: PrepareSettings
    features: FeatureSettings
    cmvn: CmvnSettings
    vocab: VocabSettings
    augment: AugmentSettings

    section_types: ClassVar[tuple[object, ...]] = ()
    """The type arguments. They are filled in when a subclass is defined."""
    revision: ClassVar[int] = 1
    """Raise it when a release mends a wrong result of training: finished runs are then redone."""
    roles: ClassVar[Sequence[Role]] = ()
    """What other recipes may name its models as. A `recogniser` judges generated audio. The model
    of an `lm` is a `LanguageModel`, that of an `attention_teacher` is an `AttentionModel`, and the
    builder of a `vocoder` is a `VocoderBuilder`."""
    extra_vocabularies: ClassVar[Collection[str]] = ()
    """The subsections of `vocab` that it reads: any of `source`, `sub1` and `sub2`."""
    plots_attention: ClassVar[bool] = False
    """Whether its task returns pictures, every `train.log.picture_epochs`."""
    diagnostic_metrics: ClassVar[Collection[str]] = ()
    """Dev metrics for which lower is not better, and which `train.metric` therefore cannot be."""
    milestones: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Settings of `loss` that say when a part of the loss begins, each with the settings that only
    that part reads. If training ends before it begins, they are refused."""

    def __init_subclass__(cls) -> None:
        """Take the sections' classes from the type arguments of the base class."""
        for base in vars(cls).get("__orig_bases__", ()):
            generic = get_origin(base)
            if isinstance(generic, type) and issubclass(generic, Family):
                variables = vars(generic)["__parameters__"]
                arguments = dict(zip(variables, get_args(base), strict=True))
                inherited = generic.section_types or variables
                cls.section_types = tuple(arguments.get(section, section) for section in inherited)
        super().__init_subclass__()

    @property
    @abstractmethod
    def input(self) -> Input:
        """What the model is given."""

    @property
    @abstractmethod
    def output(self) -> Output:
        """What it makes. That decides which commands take it, and what `for_inference` returns."""

    @property
    @abstractmethod
    def metric(self) -> Metric:
        """How its dev and test sets are scored."""

    @abstractmethod
    def build(self, materials: Materials) -> Builder[Decode]:
        """Build the model, with random weights. Import torch here, not at the top of the module."""

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        """The searches that it offers, by name, each with the `decode` settings that select it."""
        return {}

    @property
    def export_formats(self) -> Sequence[Format]:
        """The formats that it can be exported in. Without `torchscript`, nothing scripts it."""
        return ["torchscript"]

    @property
    def input_stages(self) -> Sequence[InputStage]:
        """The stages whose outputs training reads. The others are skipped, and their settings
        refused. Leave out `cmvn` for a model that takes its features as they are."""
        return INPUT_STAGES if self.input == "features" else ("vocab",)

    @property
    def augmentations(self) -> Collection[str]:
        """The settings of `augment` that apply to its training data. The others are refused."""
        if self.input == "features":
            return AugmentSettings.model_fields.keys() - {"trim_db"}
        if self.input != "waveform":
            return ()
        has_utterances = isinstance(self.batch, UtteranceBatchSettings)
        return (*WAVEFORM_AUGMENTATIONS, "trim_db") if has_utterances else WAVEFORM_AUGMENTATIONS

    @property
    def fine_tunes_whole_model(self) -> bool:
        """Whether it starts as a published model that transcribes, which is then scored too."""
        return False

    @property
    def sample_rate(self) -> int:
        """The rate of the audio that the model takes or makes, in Hz."""
        return self.features.sample_rate

    def tokenizer(self, vocabulary: Vocabulary) -> Tokenizer:
        """The model's tokenizer, which its batches, losses, searches and exports all use.

        Override this for other tokens or other special ids, such as a pretrained model's. It is
        called again whenever a bundle is loaded, and must give the same tokenizer each time.

        Args:
            vocabulary: What the `vocab` stage learnt, or an empty one if the family skips it.
        """
        return vocabulary

    def check(self) -> None:
        """Raise StapesError if the recipe's sections contradict each other."""

    def check_base(self, base: Base) -> None:
        """Raise StapesError if the published model that the recipe names does not suit it."""

    def idle(self) -> Mapping[str, str]:
        """The dotted keys that the recipe's other values leave without effect.

        Each comes with the reason and the remedy. Recipes that differ only in these share a run.
        """
        return {}

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        """The fewest input frames that every loss in use can align with these tokens.

        Shorter utterances are left out of training, and reported.
        """
        return 1

    def batch_for(self, base: Base | None, tokenizer: Tokenizer) -> Batch:
        """Its `batch` section, with any limits that its base model sets on training utterances."""
        return self.batch

    def why_not_exportable(self, format: Format) -> str:
        """Why the model cannot be exported in that format. Empty if it can."""
        if format in self.export_formats:
            return ""
        if not self.export_formats:
            return f"a model of the family {self.name} has no export"
        if list(self.export_formats) == ["torchscript"]:
            return f"a model of the family {self.name} has only a TorchScript export"
        return f"this model's formats are {', '.join(self.export_formats)}"

    def check_exports(self, base: Base, formats: Collection[Format]) -> None:
        """Raise StapesError if the published model that it starts from rules out such an export."""

    # What follows is derived from the declaration, and is not for overriding.

    @property
    def uses_features(self) -> bool:
        """Whether training reads the `features` stage's output, as inputs or as targets."""
        return "features" in self.input_stages

    @property
    def front_end(self) -> FrontEndSettings:
        """What turns audio into the model's frames: the recipe's features, or nothing at all."""
        return WaveformSettings(self.sample_rate) if self.input == "waveform" else self.features

    @property
    def outputs_audio(self) -> bool:
        return self.output in ("speech", "clean_speech")

    @property
    def uses_audio(self) -> bool:
        """Whether the model takes or makes audio, and so is not one of text alone."""
        return self.input != "text" or self.outputs_audio

    @property
    def needs_waveforms(self) -> bool:
        """Whether its corpus must have audio files, for which Kaldi features cannot stand in."""
        return self.input == "waveform" or self.outputs_audio

    @property
    def learns_from_more_text(self) -> bool:
        """Whether training reads the text without audio that `prepare.more_text` names."""
        return self.output in ("translation", "log_probability", "embedding")

    @property
    def skipped_sections(self) -> list[str]:
        """The sections of a recipe, and the stages of the same names, that it has no use for."""
        stages: list[str] = [stage for stage in INPUT_STAGES if stage not in self.input_stages]
        return stages if self.augmentations else [*stages, "augment"]

    def refuse(self, *keys: str) -> None:
        """Raise StapesError unless these settings, or whole sections, are at their defaults.

        Args:
            keys: Dotted keys that would do nothing for this model, such as `loss.adversary`.
        """
        for key in keys:
            section_name, *path = key.split(".")
            section: Settings = getattr(self, section_name)
            fields = {
                name: field
                for name, field in walk_fields(type(section))
                if list(name[: len(path)]) == path
            }
            if not fields:
                raise KeyError(f"the family {self.name} has no setting {key} to refuse")
            for name, field in fields.items():
                if reduce(getattr, name, section) != field.default:
                    raise refusal_of_unused((section_name, *name), field.default, self.name)


SpeechModel = TypeVar(
    "SpeechModel", bound=SpeechModelSettings, covariant=True, default=SpeechModelSettings
)
Search = TypeVar("Search", bound=SearchSettings, covariant=True, default=SearchSettings)


class RecogniserFamily(Family[SpeechModel, Loss, Search, UtteranceBatchSettings]):
    """An ASR model: one of the encoders, trained on whole utterances and scored by its WER.

    The type arguments are the classes of its `model`, `loss` and `decode` sections. Unless it says
    otherwise, it takes features and ends in a CTC head.
    """

    roles: ClassVar[Sequence[Role]] = ("recogniser",)

    @property
    def input(self) -> Input:
        return "waveform" if self.model.encoder.takes_waveform else "features"

    @property
    def output(self) -> Output:
        return "transcript"

    @property
    def metric(self) -> Metric:
        return "wer"

    @property
    def head(self) -> Literal["ctc", "transducer"] | None:
        """The frame-synchronous output that gives word times, streams and ONNX graphs, if any."""
        return "ctc"

    @property
    def searches(self) -> Mapping[str, Mapping[str, str | int]]:
        """`greedy` is the one that exported graphs are compared with."""
        return {"greedy": {"beam": 1}, "prefix_beam": {"beam": 8}}

    @property
    def max_symbols(self) -> int:
        """The most tokens that greedy search emits at one encoder frame."""
        return 1

    @property
    def has_stateless_predictor(self) -> bool:
        """Whether it is a transducer whose predictor sees only the latest few tokens."""
        return False

    def why_not_streamable(self) -> str:
        """Why the model cannot stream, with the remedy. Empty if it can."""
        if self.cmvn.scope != "global" or self.cmvn.utterance_mean:
            return "its CMVN needs whole utterances. Set cmvn.scope=global and no utterance_mean"
        return self.model.encoder.why_not_streamable()

    @property
    def export_formats(self) -> Sequence[Format]:
        """The graphs of ONNX and `torch.export` start from features, and end in the `head`."""
        if isinstance(self.model.encoder, PretrainedEncoderSettings):
            return []
        has_graphs = self.head and self.input == "features"
        return ["torchscript", *get_args(Graphs)] if has_graphs else ["torchscript"]

    def fewest_frames(self, tokens: Sequence[int]) -> int:
        """CTC's: an encoder frame for each token, and one for a blank between repeated tokens."""
        return self.model.fewest_frames(ctc_frames(tokens))

    @abstractmethod
    def build(self, materials: Materials) -> RecogniserBuilder[Search]: ...

    def check(self) -> None:
        self.decode.checked_searches(self.model)
