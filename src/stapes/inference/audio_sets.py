"""Decoding a prepared set with a model that outputs audio: TTS, conversion or enhancement."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stapes.audio import effects
from stapes.audio.blocks import write_blocks
from stapes.audio.reading import Samples, fitted, read_clip, resample
from stapes.batching.libraries import library
from stapes.batching.waveform import draw_noise
from stapes.bundle import Bundle
from stapes.corpus.manifest import Utterance
from stapes.io.console import track
from stapes.io.digests import digest
from stapes.io.layout import audio_folder
from stapes.io.shards import Shard
from stapes.nn.inference import SpeechGenerator
from stapes.recognition.inputs import input_of
from stapes.search.config import DecodingSettings
from stapes.synthesis.config import EnhancementSettings

# One utterance's entry in a hypothesis file. `audio` and `input` name the generated and the noisy
# file in the search's folder, `stopped` says whether the model ended by itself, and `heard` is the
# ASR transcript of the generated audio.
Row = dict[str, str | bool]


class AudioDecoder:
    """Generates audio for a set, and transcribes it if `decode.recogniser` names an ASR model."""

    def __init__(self, bundle: Bundle, decode: DecodingSettings) -> None:
        self.bundle, self.rate = bundle, bundle.sample_rate
        self.searches, self.settings = bundle.searches(decode), {"": decode, **decode.variants()}
        asr_bundle = bundle.named_bundle(decode, "recogniser")
        self.recogniser = asr_bundle.recogniser() if asr_bundle else None
        self.noises = {
            name: library(search.noise, "decode.noise")
            for name, search in self.settings.items()
            if isinstance(search, EnhancementSettings)
        }

    @torch.inference_mode()
    def __call__(
        self, utterances: Sequence[Utterance], split: str, out: Path, shard: Shard
    ) -> dict[str, Mapping[str, Row]]:
        """Write the shard's audio under `out`, and return the rows by utterance id and search."""
        rows: dict[str, Mapping[str, Row]] = {}
        numbers = shard.pick(range(len(utterances)))
        for number in track(numbers, len(numbers), f"Decoding {split}"):
            utterance = utterances[number]
            # Ids may hold any character, or differ only in case. The number keeps the files apart.
            stem = f"{number:05}-{re.sub(r'[^A-Za-z0-9._-]', '_', utterance.id)[:80]}"
            rows[utterance.id] = {
                name: self._generate(utterance, name, out / audio_folder(split, name), stem)
                for name in self.searches
            }
        return rows

    def _generate(self, utterance: Utterance, search: str, folder: Path, stem: str) -> Row:
        model, blueprint = self.searches[search], self.bundle.blueprint
        row: Row = {"audio": f"{stem}.wav"}
        if isinstance(model, SpeechGenerator):
            source: list[int] | Tensor
            if self.bundle.spec.input == "text":
                source = blueprint.tokenizer.encode(utterance.text)
            else:
                source = input_of(utterance, self.rate)
            voice = getattr(utterance, blueprint.vocabulary.voice_kind, "")
            generated, row["stopped"] = model.render(source, voice)
        else:
            noisy, row["input"] = self._noisy(utterance, search), f"{stem}.input.wav"
            write_blocks(folder / f"{stem}.input.wav", [noisy], self.rate)
            generated = model(torch.from_numpy(noisy))
        samples = generated.cpu().numpy()
        write_blocks(folder / f"{stem}.wav", [samples], self.rate)
        if self.recogniser:
            asr_input = resample(samples, self.rate, self.recogniser.sample_rate)
            row["heard"] = self.recogniser(torch.from_numpy(asr_input))
        return row

    def _noisy(self, utterance: Utterance, search: str) -> Samples:
        """The utterance's noisy copy, or else a mix whose noise depends on the seed and its id."""
        clean, decode = input_of(utterance, self.rate).numpy(), self.settings[search]
        assert isinstance(decode, EnhancementSettings)
        if utterance.noisy and not decode.noise:
            recorded = read_clip(replace(utterance.clip, path=utterance.noisy))
            return fitted(resample(*recorded, self.rate), len(clean))
        rng = np.random.default_rng(int(digest(decode.seed, utterance.id), 16))
        snr = rng.uniform(min(decode.snr_db), max(decode.snr_db))
        if files := self.noises[search]:
            noise = draw_noise(files, self.rate, rng)
        else:
            noise = effects.steady_noise(len(clean), 0, rng)
        return effects.add_at_snr(clean, noise, snr).clip(-1, 1)
