"""Exporting a model that started from a published one, and accepting each export in its runtime.

These exports hold no features and no search of ours, so only their runtimes can check them.
"""

import math
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

import torch

from stapes.bundle import Bundle
from stapes.config.export import Format
from stapes.export import graphs, hugging_face, nemo_graphs, sherpa, waveform_graph, whisper_graphs
from stapes.export.agreement import DevSample, Texts, Written, entry_of, note_runtime
from stapes.export.layout import GRAPHS_VERSION, RECORD, TOKENS
from stapes.export.runtimes import Runner
from stapes.families.base import RecogniserFamily
from stapes.families.parakeet.model import Parakeet
from stapes.families.whisper.config import DecodeSettings as WhisperSearch
from stapes.families.whisper.model import WhisperModel
from stapes.io.bundle_index import write_card
from stapes.io.checksums import checksums_of
from stapes.io.files import write_json
from stapes.io.layout import CARD
from stapes.io.provenance import portable
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.parakeet import FastConformer
from stapes.pretrained.whisper import WhisperEncoder
from stapes.pretrained.whisper_config import HOP

WHISPER_LIMITS = """\
sherpa-onnx reads only the first 29.5 seconds of a file, so cut longer ones. Its Python package
cannot list a token that is only a part of a character, so `starts` fails on Chinese, for example.
"""
FEWEST_TOKENS_PER_SECOND, SPARE_TOKENS = 6, 1.25  # sherpa-onnx's own limit; a factor for dev's most


class PublishedExporter:
    """Writes the formats of a model with a pretrained encoder.

    Args:
        bundle: The trained model.
        spec: Its declaration, with the search that the export was asked for.
        sample: The utterances on which each export must agree with the bundle.
    """

    def __init__(self, bundle: Bundle, spec: RecogniserFamily, sample: DevSample) -> None:
        assert isinstance(bundle.model, SpeechModel)
        self.bundle, self.spec, self.sample = bundle, spec, sample
        self.network = bundle.model.requires_grad_(False)
        self.tokenizer = bundle.blueprint.tokenizer
        self._bundle_texts = cache(self._transcribe)

    def write(self, name: Format, folder: Path) -> Written:
        """Write one format into a new folder. Raises StapesError unless it passes its checks."""
        folder.mkdir()
        search: dict[str, object] = {"beam": 1}
        if name.startswith("onnx"):
            parts, table, runner = self._for_sherpa
            (folder / TOKENS).write_bytes(table)
            parts.save(name, folder)
        elif name == "transformers":
            hugging_face.write_transformers(self.bundle, folder)
            has_times = not isinstance(self.network.encoder, FastConformer)
            runner = Runner(package="transformers", has_times=has_times)
        else:
            hugging_face.write_ctranslate2(self.bundle, folder)
            runner = Runner(package="faster-whisper", options={"temperature": 0})
        if isinstance(decode := self.spec.decode, WhisperSearch):
            assert isinstance(self.network, WhisperModel)
            search["window"] = decode.window
            if name in ("transformers", "ctranslate2"):
                search = {"beam": decode.beam, "window": "padded"}
                runner.options["num_beams" if name == "transformers" else "beam_size"] = decode.beam
            if name == "ctranslate2" and self.network.language:
                runner.options["language"] = self.network.language
        write_card(folder, self._page(runner))
        record: dict[str, object] = {"version": GRAPHS_VERSION, "format": name}
        record["runner"] = runner.model_dump()
        if isinstance(self.network, WhisperModel):
            record["language"] = self.network.language
        longest, checksums = self.bundle.longest_seconds, checksums_of(folder, [CARD])
        write_json(folder / RECORD, {**record, "longest_seconds": longest, "checksums": checksums})

        written = entry_of(folder)
        if heard := self.sample.heard_in(runner, folder):
            expected = self._bundle_texts(self._skipped_samples(name), **search)
            written = self.sample.scored(folder, heard, expected)
            if not name.endswith("int8"):
                self.sample.require_near(runner, folder, heard, expected, is_published=True)
        note_runtime(written, runner, heard)
        return written

    def _page(self, runner: Runner) -> str:
        """With the front matter from which the Hugging Face hub, and Stapes, read a licence."""
        base = self.bundle.blueprint.base
        assert base
        name = portable(base.name).replace("`", "'")
        notes = [
            f"It was fine-tuned from `{name}`, and is subject to its licence: {base.licence}.\n"
        ]
        if runner.loader.endswith("whisper"):
            notes.insert(0, WHISPER_LIMITS)
        front = f"---\nlicense: {base.licence}\npipeline_tag: automatic-speech-recognition\n---\n\n"
        return front + runner.page(*notes)

    def _skipped_samples(self, name: Format) -> int:
        """sherpa-onnx centres its log-mel frames half a hop later than Whisper and NeMo do.

        That is no better or worse, but tips many of a weak model's words. So the bundle is compared
        on audio that starts as much later.
        """
        has_log_mel = isinstance(self.network.encoder, WhisperEncoder | FastConformer)
        return HOP // 2 if has_log_mel and name.startswith("onnx") else 0

    @torch.no_grad()
    def _transcribe(self, skipped: int, **search: object) -> Texts:
        """The bundle's texts, with no language model or hotwords, which no such export holds."""
        recogniser = self.bundle.recogniser(type(self.spec.decode)(), **search)
        return {key: recogniser(audio[skipped:]) for key, audio in self.sample.waveforms.items()}

    @cached_property
    def _for_sherpa(self) -> tuple[graphs.Parts, bytes, Runner]:
        """The graphs, the content of `tokens.txt`, and how the runtime opens them."""
        network, head, spellings = self.network, self.bundle.heads.ctc, self.tokenizer.spellings
        blank, metadata = self.tokenizer.blank_id, dict[str, dict[str, object]]()
        options: Mapping[str, str | bool | int] = {}
        if isinstance(network, WhisperModel):
            assert isinstance(self.spec.decode, WhisperSearch)
            cut = whisper_graphs.graphs_of(network, self.spec.decode.window)
            metadata = whisper_graphs.metadata_of(network, spellings)
            loader, table = "whisper", whisper_graphs.token_table(spellings)
            options = {"language": network.language, "enable_token_timestamps": True}
        elif isinstance(network.encoder, FastConformer):
            metadata = nemo_graphs.metadata_of(network, len(spellings))
            table = sherpa.token_table(spellings, blank, b"<blk>")
            options = {"feature_dim": nemo_graphs.bins_of(network)}
            if isinstance(network, Parakeet):
                loader, cut = "transducer", nemo_graphs.transducer_graphs(network)
                options = {**options, "model_type": "nemo_transducer"}
            else:
                assert head
                loader, cut = "nemo_ctc", nemo_graphs.ctc_graphs(network, head)
        else:
            assert head
            order = sorted(range(len(spellings)), key=lambda token: token != blank)
            loader, cut = "omnilingual_asr_ctc", waveform_graph.graphs_of(network, head, order)
            table = sherpa.token_table([spellings[token] for token in order])
        runner = sherpa.runner_for(f"OfflineRecognizer.from_{loader}", [*cut], options)
        if isinstance(network, WhisperModel):
            runner.tokens_per_second = self._most_tokens_per_second()
        return graphs.Parts(cut, metadata), table, runner

    def _most_tokens_per_second(self) -> int:
        """Enough for the fastest dev speech. The runtime has no other guard against loops."""
        paces = (
            len(self.tokenizer.encode(self.sample.references[key])) * self.sample.rate / len(audio)
            for key, audio in self.sample.waveforms.items()
        )
        return max(FEWEST_TOKENS_PER_SECOND, math.ceil(SPARE_TOKENS * max(paces)))
