"""Streams of batches from a prepared corpus, for tasks on whole utterances."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stapes.audio.cmvn import Moments
from stapes.audio.config import FeatureSettings, FrontEndSettings, WaveformSettings
from stapes.audio.store import FeatureStore
from stapes.batching.buckets import among
from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.mixing import Portion, portions_of
from stapes.batching.screening import Screen, refuse_if_crowded
from stapes.batching.sources import Encode, LiveFeatures, Source, StoredFeatures
from stapes.batching.speech import SpeechStream
from stapes.corpus.documents import documents
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import Translated, Utterance, read_split
from stapes.errors import StapesError
from stapes.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class SpeechData:
    """A corpus's utterances and transcripts, for ASR, speech translation or TTS."""

    folder: Path
    inputs: FeatureStore | WaveformSettings  # stored features, or else the audio itself
    tokenizer: Tokenizer
    batch: UtteranceBatchSettings
    augment: AugmentSettings
    speakers: Mapping[str, Mapping[str, Moments]] = field(default_factory=dict)  # CMVN, by split
    findings: Findings = field(default_factory=Findings)  # filled as the streams are made
    translated: bool = False  # whether the translations are the texts to learn
    encode: Encode | None = None  # with it, batches hold frozen layers' outputs, and no waveforms
    for_scoring: Callable[[str], str] = str  # the form in which validation compares texts

    @property
    def front_end(self) -> FrontEndSettings:
        """The settings of the model's input: features, or the waveform."""
        return self.inputs.settings if isinstance(self.inputs, FeatureStore) else self.inputs

    def split(self, name: str) -> Sequence[Utterance]:
        """The utterances of one split. If `translated`, their texts are the translations."""
        utterances = read_split(self.folder, name)
        return Translated(utterances) if self.translated else utterances

    def training_stream(
        self, fewest_frames: Callable[[Sequence[int]], int], views: int = 1, in_order: bool = False
    ) -> tuple[SpeechStream, dict[str, str]]:
        """Make the shuffled and augmented stream of the training set.

        Args:
            fewest_frames: Gives the fewest feature frames that a transcript's tokens need.
            views: How many separately augmented copies of each utterance a batch holds.
            in_order: Make each row of successive batches follow a document.

        Returns:
            The stream, and the reason for each utterance that it leaves out, by id.
        """
        utterances, settings = self.split("train"), self.front_end
        stored = None
        if isinstance(store := self.inputs, FeatureStore) and not self._computes_on_the_fly(store):
            stored = StoredFeatures(store, "train")
        fastest = max(self.augment.speeds(settings.speeds))
        screened = self.screen.training(
            utterances, self.batch, fewest_frames, fastest, stored.frames.min(1) if stored else None
        )
        refuse_if_crowded(screened, self.folder)
        if not stored and utterances[0].matrix is not None:
            raise StapesError(
                f"{self.folder}: has features and no audio. Unset features.max_stored, and the "
                "augmentations that need a waveform."
            )
        members = np.concatenate(list(screened.members.values()))
        source = stored or LiveFeatures(settings, self.augment, utterances, screened.seconds)
        stream = SpeechStream(
            utterances,
            self.encode(source, utterances, members) if self.encode else source,
            self.tokenizer,
            portions_of(screened.members, self.batch.mix, self.folder),
            screened.needed,
            screened.tokens,
            self.batch,
            self.augment,
            settings.hop_ms,
            views,
            self.speakers.get("train"),
            among(documents(utterances), members) if in_order else (),
            is_encoded=bool(self.encode),
        )
        return stream, screened.excluded

    def dev_stream(self) -> SpeechStream:
        """Make the stream of the dev set, sorted by length and without augmentation."""
        utterances = self.split("dev")
        if not isinstance(self.inputs, FeatureStore):
            return self._held_out(utterances, self._from_audio(utterances))
        return self._held_out(utterances, StoredFeatures(self.inputs, "dev"))

    def other_stream(self, utterances: Sequence[Utterance]) -> SpeechStream:
        """Make a stream like the dev set's, of utterances that are no part of the corpus."""
        if self.speakers or self.split("train")[0].matrix is not None:
            raise StapesError(
                "train.validation.watch computes features from audio, so it suits neither "
                "cmvn.scope=speaker nor a corpus of features. List the sets in prepare.dev instead."
            )
        apart = replace(self, findings=Findings())
        return apart._held_out(utterances, self._from_audio(utterances))

    def _from_audio(self, utterances: Sequence[Utterance]) -> Source:
        settings = self.front_end
        if isinstance(settings, FeatureSettings):
            settings = settings.model_copy(update={"speeds": (1.0,)})
        seconds = np.array([utterance.duration for utterance in utterances])
        return LiveFeatures(settings, AugmentSettings(), utterances, seconds)

    def _held_out(self, utterances: Sequence[Utterance], source: Source) -> SpeechStream:
        audible = np.flatnonzero(frames := source.frames[:, 0].astype(np.int64))
        return SpeechStream(
            utterances,
            self.encode(source, utterances, audible) if self.encode else source,
            self.tokenizer,
            [Portion(audible, len(audible))],
            frames,
            self.screen.held_out(utterances),
            self.batch,
            None,
            self.front_end.hop_ms,
            speakers=self.speakers.get("dev"),
            is_encoded=bool(self.encode),
        )

    @property
    def screen(self) -> Screen:
        """The filter that decides which utterances training can use."""
        return Screen(self.tokenizer, self.front_end, self.findings, self.translated)

    def _computes_on_the_fly(self, store: FeatureStore) -> bool:
        return self.augment.needs_waveform or store.settings.max_stored > 0
