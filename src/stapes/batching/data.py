"""A prepared corpus, as a recogniser's task sees it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stapes.audio.store import FeatureStore
from stapes.batching.config import AugmentSettings, BatchSettings
from stapes.batching.mixing import Portion
from stapes.batching.sources import LiveFeatures, Source, StoredFeatures
from stapes.batching.speech import SpeechStream
from stapes.corpus.manifest import MAIN_CORPUS, Utterance, read_split
from stapes.errors import StapesError
from stapes.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class SpeechData:
    folder: Path
    store: FeatureStore
    vocabulary: Vocabulary
    batch: BatchSettings
    augment: AugmentSettings

    def training_stream(
        self, fewest_frames: Callable[[Sequence[int]], int], views: int = 1
    ) -> tuple[SpeechStream, dict[str, str]]:
        """The stream, and the reason for each utterance that it leaves out."""
        utterances, settings = read_split(self.folder, "train"), self.store.settings
        source: Source = (
            LiveFeatures(settings, utterances, self.augment.speed)
            if self.augment.speed
            else StoredFeatures(self.store, "train", utterances, settings.speeds)
        )
        encoded = (self.vocabulary.encode(utterance.text) for utterance in utterances)
        tokens, needed = np.array([(len(ids), fewest_frames(ids)) for ids in encoded]).T
        excluded = {
            u.id: reason
            for u, count in zip(utterances, tokens.tolist(), strict=True)
            if (reason := self.batch.reason_to_drop(u.duration, count))
        }
        frames = np.median(source.frames, axis=1)
        crowded = {
            utterances[i].id: f"its tokens need {needed[i]} frames, and it has {frames[i]:.0f}"
            for i in np.flatnonzero((frames < needed) | (source.frames.min(1) == 0))
        }
        if len(crowded) > len(utterances) / 2:
            key, reason = next(iter(crowded.items()))
            raise StapesError(
                f"{self.folder}: {len(crowded)} of {len(utterances)} training utterances are too "
                f"short for their transcripts, such as {key}: {reason}. Lower "
                "model.encoder.subsampling, or use longer tokens (vocab.type, vocab.size)."
            )
        excluded |= crowded
        stream = SpeechStream(
            utterances,
            source,
            self.vocabulary,
            self._portions(utterances, excluded),
            needed,
            tokens,
            self.batch,
            self.augment,
            settings.hop_ms,
            views,
        )
        return stream, excluded

    def dev_stream(self) -> SpeechStream:
        utterances = read_split(self.folder, "dev")
        source = StoredFeatures(self.store, "dev", utterances, [1.0])
        frames = source.frames[:, 0]
        audible = np.flatnonzero(frames)
        tokens = np.array([len(self.vocabulary.encode(u.text)) for u in utterances])
        return SpeechStream(
            utterances,
            source,
            self.vocabulary,
            [Portion(audible, len(audible))],
            frames,
            tokens,
            self.batch,
            None,
            self.store.settings.hop_ms,
        )

    def _portions(self, utterances: Sequence[Utterance], excluded: dict[str, str]) -> list[Portion]:
        members = defaultdict(list)
        for index, utterance in enumerate(utterances):
            if utterance.id not in excluded:
                members[utterance.corpus].append(index)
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
