"""Making audio for each utterance of a prepared set."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stapes.audio import effects
from stapes.audio.blocks import write_blocks
from stapes.audio.reading import Samples, resample
from stapes.batching.libraries import library
from stapes.batching.waveform import draw_noise
from stapes.bundle import Bundle
from stapes.console import track
from stapes.corpus.manifest import Utterance
from stapes.digests import digest
from stapes.inference.inputs import input_of
from stapes.pipeline.graph import audio_folder
from stapes.pipeline.shards import Shard

Row = dict[str, Any]  # of a hypothesis file; its paths are names in the search's folder


class AudioDecoder:
    def __init__(self, bundle: Bundle, decode: Any) -> None:
        self.bundle, self.rate = bundle, bundle.sample_rate
        self.searches, self.settings = bundle.searches(decode), {"": decode, **decode.variants()}
        judge = bundle.named(decode, "recogniser")
        self.recogniser = judge and judge.recogniser()
        self.noises = {
            name: library(getattr(own, "noise", ""), "decode.noise")
            for name, own in self.settings.items()
        }

    @torch.inference_mode()
    def __call__(
        self, utterances: Sequence[Utterance], split: str, out: Path, shard: Shard
    ) -> dict[str, Mapping[str, Row]]:
        """Writes the audio under `out`, and returns a row for each utterance and search."""
        found: dict[str, Mapping[str, Row]] = {}
        for number in track(
            own := shard.pick(range(len(utterances))), len(own), f"Decoding {split}"
        ):
            utterance = utterances[number]
            # An id may hold anything, and differ from another only in case.
            stem = f"{number:05}-{re.sub(r'[^A-Za-z0-9._-]', '_', utterance.id)[:80]}"
            found[utterance.id] = {
                name: self._row(utterance, name, out / audio_folder(split, name), stem)
                for name in self.searches
            }
        return found

    def _row(self, utterance: Utterance, search: str, folder: Path, stem: str) -> Row:
        model, vocabulary = self.searches[search], self.bundle.blueprint.vocabulary
        row: Row = {"audio": f"{stem}.wav"}
        if hasattr(model, "render"):
            reads = hasattr(model, "reads_text")
            given = vocabulary.encode(utterance.text) if reads else input_of(utterance, self.rate)
            made, row["stopped"] = model.render(
                given, getattr(utterance, vocabulary.voice_kind, "")
            )
        else:
            noisy, row["input"] = self._noisy(utterance, search), f"{stem}.input.wav"
            write_blocks(folder / row["input"], [noisy], self.rate)
            made = model(torch.from_numpy(noisy))
        write_blocks(folder / row["audio"], [samples := made.cpu().numpy()], self.rate)
        if self.recogniser:
            heard = resample(samples, self.rate, self.recogniser.sample_rate)
            row["heard"] = self.recogniser(torch.from_numpy(heard))
        return row

    def _noisy(self, utterance: Utterance, search: str) -> Samples:
        clean, decode = input_of(utterance, self.rate).numpy(), self.settings[search]
        rng = np.random.default_rng(int(digest(decode.seed, utterance.id), 16))
        files, snr = self.noises[search], rng.uniform(*sorted(decode.snr_db))
        noise = (
            draw_noise(files, self.rate, rng) if files else effects.steady_noise(len(clean), 0, rng)
        )
        return effects.add_at_snr(clean, noise, snr).clip(-1, 1)
