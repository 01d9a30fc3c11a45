"""Writing a bundle's exports, and checking each against the bundle on dev utterances."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from torch import Tensor
from torch.export import ExportedProgram

from stapes.bundle import Bundle
from stapes.config.export import ExportSettings, Format
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.export import graphs, sherpa, torchscript
from stapes.export.layout import (
    GRAPHS_VERSION,
    GRAPHS_VERSION_WITH_VOCABULARY,
    PLACES,
    RECORD,
    SUFFIXES,
    TOKENS,
)
from stapes.export.portable import PortableRecogniser
from stapes.export.recogniser_graphs import graphs_of, predictor_sizes, sherpa_metadata
from stapes.export.standalone import Answer, ModelInput, answer
from stapes.families.base import RecogniserFamily
from stapes.io.checksums import checksums_of
from stapes.io.files import write_json
from stapes.nn.inference import InferenceModel
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment
from stapes.scoring.signals import mel_errors
from stapes.search.config import BeamSettings, DecodingSettings
from stapes.search.ngram import is_for_kenlm
from stapes.text.tokenizer import symbol_table
from stapes.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

# How far exported audio may differ, as the mean absolute error of its log-mel frames. Samples are
# not compared, since Griffin-Lim turns a rounding error into other phases. Another seed gives 0.4.
AUDIO_TOLERANCE = 0.04


class Written(TypedDict):
    """A format's entry in export.json."""

    path: str
    bytes: int
    differing: int  # the number of checked utterances on which it differs from the bundle
    decode: NotRequired[dict[str, object]]  # TorchScript: its search
    methods: NotRequired[list[str]]  # TorchScript: its exported methods, besides `forward`
    error_rate: NotRequired[float]  # graphs: on the checked utterances, in percent
    bundle_error_rate: NotRequired[float]


class Exporter:
    """Writes a bundle's exports, and checks that each gives the bundle's outputs.

    Args:
        bundle: The trained model.
        decode: The search that a TorchScript export carries.
        settings: The recipe's `export` section.
        checked: The utterances on which each export must agree with the bundle.
        out: The folder to write into.
    """

    def __init__(
        self,
        bundle: Bundle,
        decode: DecodingSettings,
        settings: ExportSettings,
        checked: Sequence[Utterance],
        out: Path,
    ) -> None:
        if isinstance(decode, BeamSettings) and is_for_kenlm(Path(decode.lm).expanduser()):
            log.warning(
                "%s is too large to export, so exports search without it, and with no length bonus",
                decode.lm,
            )
            defaults = type(decode)()
            names = ("lm", "lm_weight", "lm_use", "length_bonus")
            decode = decode.changed({name: getattr(defaults, name) for name in names}, "decode")
        self.bundle, self.settings, self.checked, self.out = bundle, settings, checked, out
        self.model, self.tokenizer = bundle.for_inference(decode), bundle.blueprint.tokenizer
        self.decode, self.spec = decode, bundle.blueprint.recipe.with_search(decode).spec
        self.sample_rate = self.spec.sample_rate if self.spec.uses_audio else None
        self.inputs = {utterance.id: self._input_of(utterance) for utterance in checked}
        self._traced: dict[Fraction, dict[str, tuple[graphs.Graph, ExportedProgram]]] = {}

    def write(self, name: Format) -> Written:
        """Write one format. Raises StapesError unless it agrees with the bundle."""
        path = self.out / PLACES[name]
        if name == "torchscript":
            return self._export_torchscript(path)
        return self._export_graphs(name, path)

    def _export_torchscript(self, path: Path) -> Written:
        torchscript.save_scripted(self.model, path, self.sample_rate, self.bundle.longest_seconds)
        actual = torchscript.run_alone(path, self.inputs, self.spec.output)
        self._check(path.name, actual, self._answers(self.model))
        decode = self.decode.model_dump(exclude={"also"})
        for name, value in decode.items():
            if isinstance(value, str) and os.sep in value:  # the same wherever the files lie
                decode[name] = f".../{Path(value).name}"
        return Written(
            path=path.name,
            bytes=path.stat().st_size,
            decode=decode,
            methods=self.model.exported_methods(),
            differing=0,
        )

    def _export_graphs(self, name: Format, folder: Path) -> Written:
        """Write an ASR model's graphs, and compare their transcripts with its greedy search's."""
        self._write_graphs(name, folder)
        exported, actual, expected = PortableRecogniser(folder), {}, self._greedy_texts
        for key, model_input in self.inputs.items():
            assert isinstance(model_input, Tensor)
            if model_input.dim() == 3:  # the corpus has features and no audio
                features, lengths = model_input, torch.tensor([model_input.size(1)])
            else:
                features, lengths = exported.features([model_input])
            actual[key] = exported.spell(exported.emissions_of(features, lengths)[0])
        error_rate, bundle_error_rate = self._error_rate(actual), self._error_rate(expected)
        if name != "onnx_int8":
            self._check(folder.name, actual, expected)
        elif error_rate > bundle_error_rate + self.settings.int8_tolerance:
            raise StapesError(
                f"in int8 the error rate on {len(actual)} dev utterances is {error_rate:.2f}, and "
                f"the bundle's {bundle_error_rate:.2f}, so it was not kept. Raise "
                "export.int8_tolerance to accept that, or export.check_utterances to be surer, or "
                "leave out onnx_int8."
            )
        return Written(
            path=folder.name,
            bytes=sum(file.stat().st_size for file in folder.iterdir()),
            differing=sum(actual[key] != expected[key] for key in actual),
            error_rate=round(error_rate, 4),
            bundle_error_rate=round(bundle_error_rate, 4),
        )

    def _write_graphs(self, name: Format, folder: Path) -> None:
        spec, heads, tokenizer = self._recogniser_spec, self.bundle.heads, self.tokenizer
        for_sherpa = name != "torch_export" and self._suits_sherpa
        stretch, metadata, table = Fraction(1), {}, symbol_table(tokenizer).encode()
        if for_sherpa:
            stretch, metadata = sherpa.frame_stretch(spec), sherpa_metadata(heads)
            table = sherpa.token_table(tokenizer.spellings)
        folder.mkdir()
        (folder / TOKENS).write_bytes(table)
        for part, (graph, program) in self._programs(stretch).items():
            file = folder / f"{part}{SUFFIXES[name]}"
            if name == "torch_export":
                graphs.save_program(program, file)
            elif name == "onnx":
                graphs.save_onnx(program, graph, metadata.get(part, {}), file)
            elif (fp32_file := self.out / PLACES["onnx"] / file.name).exists():
                graphs.quantise(fp32_file, file)
            else:
                with tempfile.TemporaryDirectory() as scratch:
                    fp32_file = Path(scratch, file.name)
                    graphs.save_onnx(program, graph, metadata.get(part, {}), fp32_file)
                    graphs.quantise(fp32_file, file)
        is_vocabulary = isinstance(tokenizer, Vocabulary)
        record = {
            "version": GRAPHS_VERSION_WITH_VOCABULARY if is_vocabulary else GRAPHS_VERSION,
            "format": name,
            "graphs": [*self._programs(stretch)],
            "digests": checksums_of(folder),
            "sherpa_onnx": for_sherpa,
            **predictor_sizes(heads),
            "max_symbols": spec.max_symbols,
            "frame_seconds": self.bundle.frame_seconds / stretch,
            "stretch": float(stretch),
            "longest_seconds": self.bundle.longest_seconds,
            "features": spec.features.model_dump(mode="json"),
            "blank_id": tokenizer.blank_id,
            "spellings": list(tokenizer.spellings),
        }
        write_json(folder / RECORD, record)

    def _programs(self, stretch: Fraction) -> dict[str, tuple[graphs.Graph, ExportedProgram]]:
        """Trace the graphs, once for all the formats that have this stretch."""
        if stretch not in self._traced:
            network = self.bundle.model.requires_grad_(False)
            assert isinstance(network, SpeechModel)
            parts = graphs_of(network, self.bundle.heads, stretch, self.tokenizer.blank_id)
            self._traced[stretch] = {
                part: (graph, graphs.trace(graph)) for part, graph in parts.items()
            }
        return self._traced[stretch]

    @property
    def _recogniser_spec(self) -> RecogniserFamily:
        assert isinstance(self.spec, RecogniserFamily), "only a recogniser is cut into graphs"
        return self.spec

    @cached_property
    def _suits_sherpa(self) -> bool:
        """Whether sherpa-onnx would run the model correctly.

        If it would not, the graphs get no metadata, so that it refuses to load them.
        """
        if sherpa.why_not_sherpa_onnx(self._recogniser_spec):
            return False  # the user was warned when the export was planned
        if reason := sherpa.why_not_this_tokenizer(self.tokenizer):
            sherpa.warn_unsuited(reason)
        return not reason

    @cached_property
    def _greedy_texts(self) -> dict[str, str]:
        defaults = type(self.decode)()  # the graphs hold no language model, hotwords or chunks
        greedy = self.bundle.for_inference(defaults, **self.spec.searches["greedy"])
        return {key: str(text) for key, text in self._answers(greedy).items()}

    @torch.no_grad()
    def _answers(self, model: InferenceModel) -> dict[str, Answer]:
        return {
            key: answer(model, model_input, self.spec.output)
            for key, model_input in self.inputs.items()
        }

    def _error_rate(self, texts: Mapping[str, str]) -> float:
        """The mixed error rate in percent: WER, with Chinese and Japanese counted by character."""
        alignments = [Alignment.of(u.text, texts[u.id], "mixed") for u in self.checked]
        units = sum(alignment.words for alignment in alignments)
        return 100 * sum(alignment.errors for alignment in alignments) / units if units else 0

    def _input_of(self, utterance: Utterance) -> ModelInput:
        if self.spec.input == "text":
            return self.bundle.blueprint.input_tokenizer.encode(utterance.text)
        model_input = input_of(utterance, self.spec.sample_rate)
        return model_input[None] if model_input.dim() == 2 else model_input

    def _check(
        self, name: str, actual: Mapping[str, Answer], expected: Mapping[str, Answer]
    ) -> None:
        if wrong := [key for key in expected if not self._agree(actual[key], expected[key])]:
            first, example = wrong[0], ""
            if isinstance(expected[first], str | float):
                example = f": '{actual[first]}' for '{expected[first]}'"
            raise StapesError(
                f"{name} differs from the bundle on {len(wrong)} of {len(expected)} dev "
                f"utterances, such as {first}{example}. It was not kept. Use the bundle, and "
                "report this as a bug."
            )

    def _agree(self, actual: Answer, expected: Answer) -> bool:
        if isinstance(expected, str):
            return bool(actual == expected)
        actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
        if actual.shape != expected.shape:
            return False
        if self.spec.outputs_audio:
            error, _ = mel_errors(expected.numpy(), actual.numpy(), self.bundle.sample_rate)
            return error <= AUDIO_TOLERANCE
        return bool(actual.allclose(expected, rtol=1e-4, atol=1e-4))
