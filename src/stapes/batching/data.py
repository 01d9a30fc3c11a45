"""A prepared corpus, as a recogniser's task sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stapes.audio.cmvn import Moments
from stapes.audio.store import FeatureStore
from stapes.batching.buckets import among
from stapes.batching.config import AugmentSettings, BatchSettings
from stapes.batching.mixing import Portion
from stapes.batching.screening import Screen, refuse_if_crowded
from stapes.batching.sources import LiveFeatures, StoredFeatures
from stapes.batching.speech import SpeechStream
from stapes.corpus.config import MAIN_CORPUS
from stapes.corpus.documents import documents
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import Translated, Utterance, read_split
from stapes.errors import StapesError
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class SpeechData:
    folder: Path
    store: FeatureStore
    vocabulary: Vocabulary
    batch: BatchSettings
    augment: AugmentSettings
    speakers: Mapping[str, Mapping[str, Moments]] = field(default_factory=dict)  # CMVN, by split
    findings: Findings = field(default_factory=Findings)  # filled as the streams are made
    translated: bool = False  # whether the translations are the texts to learn

    def split(self, name: str) -> Sequence[Utterance]:
        utterances = read_split(self.folder, name)
        return Translated(utterances) if self.translated else utterances

    def training_stream(
        self, fewest_frames: Callable[[Sequence[int]], int], views: int = 1, in_order: bool = False
    ) -> tuple[SpeechStream, dict[str, str]]:
        """The stream, and the reason for each utterance that it leaves out.

        `in_order`: each row of its batches follows documents.
        """
        utterances, settings = self.split("train"), self.store.settings
        live = self.augment.needs_waveform or settings.max_stored
        stored = None if live else StoredFeatures(self.store, "train")
        fastest = max(self.augment.speeds(settings.speeds))
        screened = self.screen.training(
            utterances, fewest_frames, fastest, stored.frames.min(1) if stored else None
        )
        refuse_if_crowded(screened, self.folder)
        if live and utterances[0].matrix is not None:
            raise StapesError(
                f"{self.folder}: has features and no audio. Unset features.max_stored, and the "
                "augmentations that need a waveform."
            )
        members = np.concatenate(list(screened.members.values()))
        stream = SpeechStream(
            utterances,
            stored or LiveFeatures(settings, self.augment, utterances, screened.seconds),
            self.vocabulary,
            self._portions(screened.members),
            screened.needed,
            screened.tokens,
            self.batch,
            self.augment,
            settings.hop_ms,
            views,
            self.speakers.get("train"),
            among(documents(utterances), members) if in_order else (),
        )
        return stream, screened.excluded

    def dev_stream(self) -> SpeechStream:
        utterances, source = self.split("dev"), StoredFeatures(self.store, "dev")
        audible = np.flatnonzero(frames := source.frames[:, 0])
        return SpeechStream(
            utterances,
            source,
            self.vocabulary,
            [Portion(audible, len(audible))],
            frames,
            self.screen.held_out(utterances),
            self.batch,
            None,
            self.store.settings.hop_ms,
            speakers=self.speakers.get("dev"),
        )

    @property
    def screen(self) -> Screen:
        return Screen(
            self.vocabulary, self.store.settings, self.batch, self.findings, self.translated
        )

    def _portions(self, members: Mapping[str, list[int]]) -> list[Portion]:
        for name in (MAIN_CORPUS, *self.batch.mix):
            if name not in members:
                raise StapesError(
                    f"{self.folder}: has no usable training utterances of the corpus '{name}'. "
                    "Check the limits in batch, and that batch.mix has the names of prepare.also."
                )
        mix, main = self.batch.mix, len(members[MAIN_CORPUS])
        return [
            Portion(np.array(own), max(1, round(mix[name] * main)) if name in mix else len(own))
            for name, own in members.items()
        ]
