"""A prepared corpus, from which a task takes the kind of data that its model learns from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stapes.audio.cmvn import Moments
from stapes.audio.config import WaveformSettings
from stapes.audio.store import FeatureStore
from stapes.batching.config import (
    AugmentSettings,
    RunningTextBatchSettings,
    SegmentBatchSettings,
    SentenceBatchSettings,
    UtteranceBatchSettings,
)
from stapes.batching.data import SpeechData
from stapes.batching.segments import AudioData
from stapes.batching.sources import Encode
from stapes.batching.text_data import RunningTextData, TextData
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import require_waveforms
from stapes.text.tokenizer import Tokenizer
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class TrainingCorpus:
    """The outputs of the stages before training. Each kind of data takes its own batch settings."""

    folder: Path  # of the manifests
    vocabulary: Vocabulary  # the `vocab` stage's, for its auxiliary vocabularies and languages
    tokenizer: Tokenizer  # the model's, which encodes the texts
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    inputs: FeatureStore | WaveformSettings | None = None  # what utterances are read as
    speakers: Mapping[str, Mapping[str, Moments]] = field(default_factory=dict)  # CMVN, by split
    findings: Findings = field(default_factory=Findings)  # filled as the streams are made
    encode: Encode | None = None  # these two are as in `SpeechData`
    for_scoring: Callable[[str], str] = str

    def utterances(self, batch: UtteranceBatchSettings) -> SpeechData:
        """Whole utterances with their transcripts: for ASR, speech translation and TTS."""
        assert self.inputs, "this family takes neither features nor waveforms"
        if isinstance(self.inputs, WaveformSettings):
            require_waveforms(self.folder)
        parts = self.folder, self.inputs, self.tokenizer, batch, self.augment
        return SpeechData(
            *parts, self.speakers, self.findings, encode=self.encode, for_scoring=self.for_scoring
        )

    def segments(self, batch: SegmentBatchSettings, corrupted: bool = False) -> AudioData:
        """Equal pieces of waveforms. If `corrupted`, each has a copy that `augment` made noisy."""
        return AudioData(self.folder, batch, self.augment if corrupted else None, self.findings)

    def sentences(self, batch: SentenceBatchSettings) -> TextData:
        """Sentences, with their translations or their neighbours."""
        source = self.vocabulary.others.get("source", self.tokenizer)
        return TextData(self.folder, self.tokenizer, source, batch, self.findings)

    def running_text(self, batch: RunningTextBatchSettings) -> RunningTextData:
        """All the text as one sequence of tokens, for a language model."""
        return RunningTextData(self.folder, self.tokenizer, batch, self.findings)
