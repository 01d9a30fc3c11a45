"""Running a pretrained encoder's frozen layers over a corpus, once, before training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from stapes.batching.buckets import sorted_batches
from stapes.batching.sources import Integers, Source
from stapes.batching.stored_outputs import StoredOutputs, is_whole, write_outputs
from stapes.bundle.blueprint import Blueprint
from stapes.corpus.manifest import Utterance
from stapes.io.code import code_digest
from stapes.io.console import track
from stapes.io.digests import digest
from stapes.io.layout import FROZEN
from stapes.pretrained.encoder import SAMPLE_RATE, PretrainedEncoder, pretrained_encoder_in
from stapes.recipe.stage_code import frozen_layers_files
from stapes.training.distributed.world import World
from stapes.training.interrupts import Interrupts, Paused

log = logging.getLogger(__name__)

BATCH_SECONDS = 60  # of audio, which is encoded at once and stored in one file


@dataclass(frozen=True)
class FrozenLayers:
    """Replaces a stream's waveforms with the stored outputs of the encoder's frozen part.

    Attributes:
        encoder: The encoder, with its published weights.
        folder: Where the outputs of this very part are stored.
        world: The training processes, which share the work.
        interrupts: A signal or the job's deadline pauses the work, which the next job goes on with.
    """

    encoder: PretrainedEncoder
    folder: Path
    world: World
    interrupts: Interrupts

    def __call__(self, audio: Source, utterances: Sequence[Utterance], used: Integers) -> Source:
        """Compute whatever is missing for the utterances at the indices `used`, on every rank."""
        samples = audio.frames[used, 0].astype(np.int64)
        batches = [used[rows] for rows in sorted_batches(samples, BATCH_SECONDS * SAMPLE_RATE)]
        names = (
            digest([(utterances[index].checksum, int(audio.frames[index, 0])) for index in batch])
            for batch in batches
        )
        files = [self.folder / f"{name}.safetensors" for name in names]
        rank, size = self.world.rank, self.world.size
        damaged = [n for n in range(rank, len(files), size) if not is_whole(files[n])]
        missing = sorted(n for own in self.world.gather(damaged) for n in own)
        log.info(
            "Frozen layers: computing %d batches, reusing %d, in %s",
            *(len(missing), len(files) - len(missing), self.folder),
        )
        # In step with each other, since one long wait for another rank would time out.
        rounds = range(0, len(missing), size)
        for first in track(rounds, len(rounds), "Frozen layers"):
            own = [(files[n], batches[n]) for n in missing[first : first + size][rank : rank + 1]]
            if any(self.world.run_on_all_ranks(partial(self._store, audio, own))):
                raise Paused("the job was interrupted while the frozen layers ran.")
        places = {
            index: (file, row)
            for file, batch in zip(files, batches, strict=True)
            for row, index in enumerate(batch.tolist())
        }
        return StoredOutputs(audio.frames, places)

    def _store(self, audio: Source, batches: Sequence[tuple[Path, Integers]]) -> bool:
        """Encode and store these batches, and return whether the job must now stop."""
        encoder = self.encoder.to(self.world.device).eval()
        for file, batch in batches:
            waveforms = [audio.read(index, 0, 0) for index in batch.tolist()]
            padded = pad_sequence(waveforms, batch_first=True).to(self.world.device)
            hidden, lengths = encoder.frozen_part(padded, torch.tensor(list(map(len, waveforms))))
            write_outputs(file, [row[:n] for row, n in zip(hidden, lengths.tolist(), strict=True)])
        return bool(self.interrupts.reason_to_pause(may_time_out=True))


def frozen_layers(
    blueprint: Blueprint, model: nn.Module, runs: Path, world: World, interrupts: Interrupts
) -> FrozenLayers | None:
    """The store for a model with `model.encoder.store_frozen`. None for any other."""
    encoder = pretrained_encoder_in(model)
    if not (blueprint.base and encoder and encoder.settings.store_frozen):
        return None
    key = digest(blueprint.base.digest, encoder.frozen_layers, code_digest(frozen_layers_files()))
    return FrozenLayers(encoder, runs / FROZEN / key, world, interrupts)
