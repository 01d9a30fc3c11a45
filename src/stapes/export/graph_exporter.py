"""Writing an ASR model's folders of graphs, and checking each in Stapes and in sherpa-onnx."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from statistics import median

import torch
from torch import Tensor
from torch.nn import functional as F

from stapes.audio.pauses import frame_samples, loud_frames
from stapes.bundle import Bundle
from stapes.config.export import Format
from stapes.errors import StapesError
from stapes.export import graphs, layout, sherpa
from stapes.export.agreement import DevSample, Written, note_runtime, require_agreement
from stapes.export.layout import PIECES, RECORD, TOKENS
from stapes.export.portable import PortableRecogniser
from stapes.export.recogniser_graphs import graphs_of, predictor_sizes, sherpa_metadata
from stapes.export.runtimes import STAPES_PAGE, Runner
from stapes.export.standalone import answer
from stapes.export.streaming import Chunks, StreamingGraphs, StreamRecord
from stapes.families.base import RecogniserFamily
from stapes.families.building import RecogniserBuilder
from stapes.io.bundle_index import write_card
from stapes.io.checksums import checksums_of
from stapes.io.files import write_json, write_text
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.chunks import ChunkEncoder
from stapes.recognition.words import widened, words_of
from stapes.text.normalise import IS_CJK
from stapes.text.tokenizer import symbol_table
from stapes.text.vocabulary import Vocabulary

SPARE_HISTORY = 16  # tokens that a rereading decoder has beyond those of the longest dev utterance
HOTWORDS = """\
A beam search makes fewer errors: add `decoding_method="modified_beam_search"`. To boost hotwords,
list them in a file, and add to that `hotwords_file="hotwords.txt", {}`.
"""
ENDPOINTS = """\
For endpoints, add `enable_endpoint_detection=True`. Whenever `recogniser.is_endpoint(stream)`, take
the text, and call `recogniser.reset(stream)`.
"""


@dataclass(frozen=True)
class _Cut:
    """A model, cut into graphs for some of the formats.

    Attributes:
        parts: The graphs. They have no metadata if sherpa-onnx is not to load them.
        stretch: The encoder graph's frames for each of the model's.
        sizes: The decoder's `context_size` and `state_size`.
        stream: How to run a streaming encoder.
    """

    parts: graphs.Parts
    stretch: Fraction
    sizes: Mapping[str, int]
    stream: StreamRecord | None = None

    @property
    def is_transducer(self) -> bool:
        return "joiner" in self.parts.graphs


class GraphExporter:
    """Writes the formats that are folders of graphs, and keeps each only if it agrees.

    Args:
        bundle: The trained model.
        spec: Its declaration, with the search that the export was asked for.
        sample: The utterances on which each export must agree with the bundle's greedy search.
    """

    def __init__(self, bundle: Bundle, spec: RecogniserFamily, sample: DevSample) -> None:
        assert isinstance(bundle.model, SpeechModel)
        self.bundle, self.spec, self.sample = bundle, spec, sample
        self.network = bundle.model.requires_grad_(False)
        self.tokenizer = bundle.blueprint.tokenizer
        self.inputs, self.waveforms = sample.inputs, sample.waveforms

    def write(self, name: Format, folder: Path) -> Written:
        """Write one format into a new folder. Raises StapesError unless it passes its checks."""
        if "streaming" in name:
            cut, expected = self._streaming, self._streamed_texts
        else:
            for_sherpa = name != "torch_export" and self._suits_sherpa
            cut = self._offline_for_sherpa if for_sherpa else self._offline
            expected = self._greedy_texts
        runner = self._runner(cut)
        self._save(name, cut, runner, folder)
        exported = PortableRecogniser(folder)
        actual = {key: self._transcribe(exported, each) for key, each in self.inputs.items()}
        if not name.endswith("int8"):
            require_agreement(folder.name, actual, expected)
        written = self.sample.scored(folder, actual, expected)
        if runner:
            heard = self.sample.heard_in(runner, folder)
            self.sample.require_near(runner, folder, heard, actual, is_published=False)
            note_runtime(written, runner, heard)
        if cut.stream and (delays := self._delays(exported, cut.stream)):
            written["delay_seconds"] = round(median(delays), 2)
        return written

    def _runner(self, cut: _Cut) -> Runner | None:
        if not cut.parts.metadata:
            return None
        kind, ctc = ("Online", "zipformer2_ctc") if cut.stream else ("Offline", "zipformer_ctc")
        loader = f"{kind}Recognizer.from_{'transducer' if cut.is_transducer else ctc}"
        options = {"sample_rate": self.spec.sample_rate, "feature_dim": self.spec.features.bins}
        if cut.stream:
            options["num_threads"] = 1  # of two by default, one would mostly wait
        runner = sherpa.runner_for(loader, [*cut.parts.graphs], options)
        runner.tail_seconds = cut.stream["tail_seconds"] if cut.stream else 0
        return runner

    def _save(self, name: Format, cut: _Cut, runner: Runner | None, folder: Path) -> None:
        folder.mkdir()
        if runner:
            (folder / TOKENS).write_bytes(sherpa.token_table(self.tokenizer.spellings))
            if cut.is_transducer:
                (folder / PIECES).write_bytes(sherpa.piece_table(self.tokenizer))
        else:
            write_text(folder / TOKENS, symbol_table(self.tokenizer))
        cut.parts.save(name, folder)
        version = layout.GRAPHS_VERSION_WITH_ANY_TOKENIZER
        if isinstance(self.tokenizer, Vocabulary):
            version = layout.GRAPHS_VERSION_WITH_VOCABULARY
        record = {
            "version": layout.GRAPHS_VERSION if cut.stream else version,
            "format": name,
            "graphs": [*cut.parts.graphs],
            "digests": checksums_of(folder),
            "sherpa_onnx": bool(runner),
            "runner": runner and runner.model_dump(),
            **cut.sizes,
            "max_symbols": self.spec.max_symbols,
            "frame_seconds": self.bundle.frame_seconds / cut.stretch,
            "stretch": float(cut.stretch if cut.is_transducer else 1),  # CTC has no fillers
            "longest_seconds": self.bundle.longest_seconds,
            "features": self.spec.features.model_dump(mode="json"),
            "blank_id": self.tokenizer.blank_id,
            "spellings": list(self.tokenizer.spellings),
        }
        write_json(folder / RECORD, record | ({"stream": cut.stream} if cut.stream else {}))
        # Text without spaces has no token for the start of a word, which "bpe" would look for.
        spellings = self.tokenizer.spellings
        is_unspaced = 2 * sum(bool(IS_CJK.match(text)) for text in spellings) > len(spellings)
        unit = '"cjkchar"' if is_unspaced else f'"bpe", bpe_vocab="{PIECES}"'
        notes = [HOTWORDS.format(f"modeling_unit={unit}")] * cut.is_transducer + [ENDPOINTS] * bool(
            cut.stream
        )
        write_card(folder, runner.page(*notes) if runner else STAPES_PAGE)

    @staticmethod
    def _transcribe(exported: PortableRecogniser, given: Tensor) -> str:
        if given.dim() == 1:
            return exported.spell(exported.emissions([given])[0])
        return exported.spell(exported.emissions_of(given[None], torch.tensor([len(given)]))[0])

    def _delays(self, exported: PortableRecogniser, stream: StreamRecord) -> list[float]:
        """For each word, the seconds of audio after its end that a stream needs to write it."""
        rate, hop, delays = self.spec.sample_rate, self._hop_seconds, list[float]()
        for waveform in self.waveforms.values():
            [emissions] = exported.emissions([waveform])
            emitted = words_of(emissions, exported.spellings, exported.frame_seconds.__mul__)
            spoken = widened(
                emitted, loud_frames(waveform.numpy(), rate), frame_samples(rate) / rate
            )
            for word, as_spoken in zip(emitted, spoken, strict=True):
                step = (word.end - exported.frame_seconds / 2) // (stream["shift"] * hop)
                written_at = (step * stream["shift"] + stream["window"] + 2) * hop
                delays.append(written_at - as_spoken.end)
        return delays

    @cached_property
    def _suits_sherpa(self) -> bool:
        """Whether sherpa-onnx would run the offline model correctly.

        If it would not, the graphs get no metadata, so that it refuses to load them.
        """
        if sherpa.why_not_sherpa_onnx(self.spec):
            return False  # the user was warned when the export was planned
        if reason := sherpa.why_not_this_tokenizer(self.tokenizer):
            sherpa.warn_unsuited(reason)
        return not reason

    @cached_property
    def _offline(self) -> _Cut:
        heads, stretch = self.bundle.heads, Fraction(1)
        parts = graphs.Parts(graphs_of(self.network, heads, stretch), {})
        return _Cut(parts, stretch, predictor_sizes(heads))

    @cached_property
    def _offline_for_sherpa(self) -> _Cut:
        heads, stretch = self.bundle.heads, sherpa.frame_stretch(self.spec)
        parts = graphs.Parts(graphs_of(self.network, heads, stretch), sherpa_metadata(heads))
        return _Cut(parts, stretch, predictor_sizes(heads))

    @cached_property
    @torch.no_grad()
    def _greedy_texts(self) -> dict[str, str]:
        defaults = type(self.spec.decode)()  # the graphs hold no language model, hotwords or chunks
        greedy = self.bundle.for_inference(defaults, **self.spec.searches["greedy"])
        batched = {k: each if each.dim() == 1 else each[None] for k, each in self.inputs.items()}
        return {key: str(answer(greedy, each, "transcript")) for key, each in batched.items()}

    @cached_property
    def _streaming(self) -> _Cut:
        cut = self._cut_for_stream(max(map(len, self._streamed_tokens.values())) + SPARE_HISTORY)
        sizes = {"context_size": cut.context, "state_size": 0}
        parts, stream = graphs.Parts(cut.graphs, cut.metadata), cut.record(self._hop_seconds)
        return _Cut(parts, sherpa.chunk_stretch(self.spec), sizes, stream)

    def _cut_for_stream(self, history: int) -> StreamingGraphs:
        if reason := sherpa.why_not_this_tokenizer(self.tokenizer):
            raise StapesError(f"export.formats: a stream is impossible, since {reason}.")
        if len(self.waveforms) < len(self.inputs):
            raise StapesError("export.formats: a stream is checked on audio, which dev lacks.")
        size, keep = sherpa.chunk_frames(self.spec)
        longest = max(map(len, self.waveforms.values())) / self.spec.sample_rate
        seconds = max(longest, self.bundle.longest_seconds or 0)
        # A chunk more for the silence that flushes it, and one for the front end's look-ahead.
        horizon = size * (math.ceil(seconds / self.bundle.frame_seconds / size) + 2)
        penalty = getattr(self.spec.decode, "blank_penalty", 0)
        chunks, stretch = Chunks(size, keep, horizon), sherpa.chunk_stretch(self.spec)
        return StreamingGraphs(self.network, self.bundle.heads, chunks, stretch, penalty, history)

    @property
    def _hop_seconds(self) -> float:
        return self.spec.features.hop_samples / self.spec.sample_rate

    @cached_property
    @torch.no_grad()
    def _streamed_tokens(self) -> dict[str, list[int]]:
        """What the bundle's own stream makes of the chunks that the runtime would decode."""
        stream, builder = self._cut_for_stream(1).record(self._hop_seconds), self.bundle.builder
        assert isinstance(builder, RecogniserBuilder)
        (size, keep), recogniser = sherpa.chunk_frames(self.spec), self.bundle.recogniser()
        silence, found = round(stream["tail_seconds"] * self.spec.sample_rate), {}
        for key, waveform in self.waveforms.items():
            [features], _ = recogniser.features_of([F.pad(waveform, (0, silence))])
            steps = len(range(0, len(features) - stream["window"], stream["shift"]))
            chunks = [*ChunkEncoder(self.network, size, keep // size).accept(features)][:steps]
            frames = builder.streaming_search(self.spec.decode)(torch.cat(chunks))
            found[key] = [token for tokens in frames for token in tokens]
        return found

    @property
    def _streamed_texts(self) -> dict[str, str]:
        return {key: self.tokenizer.decode(ids) for key, ids in self._streamed_tokens.items()}
