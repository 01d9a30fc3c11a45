"""Writing a bundle's exports, and checking each against the bundle on dev utterances."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import torch

from stapes.bundle import Bundle
from stapes.config.export import ExportSettings, Format
from stapes.corpus.manifest import Utterance
from stapes.export import torchscript
from stapes.export.agreement import DevSample, Written, require_agreement
from stapes.export.graph_exporter import GraphExporter
from stapes.export.layout import PLACES
from stapes.export.published_exporter import PublishedExporter
from stapes.export.runtimes import TORCHSCRIPT_PAGE, WENET
from stapes.export.speed import real_time_factor
from stapes.export.standalone import Answer, ModelInput, answer
from stapes.families.base import RecogniserFamily
from stapes.io.bundle_index import write_card
from stapes.nn.inference import InferenceModel
from stapes.recognition.inputs import input_of
from stapes.scoring.signals import mel_errors
from stapes.search.config import STREAM_CHUNK, BeamSettings, DecodingSettings
from stapes.search.ngram import is_for_kenlm

log = logging.getLogger(__name__)

# How far exported audio may differ, as the mean absolute error of its log-mel frames. Samples are
# not compared, since Griffin-Lim turns a rounding error into other phases. Another seed gives 0.4.
AUDIO_TOLERANCE = 0.04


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
        self.model = bundle.for_inference(decode)
        self.decode, self.spec = decode, bundle.blueprint.recipe.with_search(decode).spec
        self.sample_rate = self.spec.sample_rate if self.spec.uses_audio else None
        self.inputs = {utterance.id: self._input_of(utterance) for utterance in checked}

    def write(self, name: Format) -> Written:
        """Write one format. Raises StapesError unless it agrees with the bundle."""
        path = self.out / PLACES[name]
        if name == "torchscript":
            return self._export_torchscript(path)
        return self._folders.write(name, path)

    def _export_torchscript(self, path: Path) -> Written:
        torchscript.save_scripted(self.model, path, self.sample_rate, self.bundle.longest_seconds)
        actual = torchscript.run_alone(path, self.inputs, self.spec.output)
        require_agreement(path.name, actual, self._answers(self.model), self._agree)
        decode = self.decode.model_dump(exclude={"also"})
        for name, value in decode.items():
            if isinstance(value, str) and os.sep in value:  # the same wherever the files lie
                decode[name] = f".../{Path(value).name}"
        written = Written(
            path=path.name,
            bytes=path.stat().st_size,
            decode=decode,
            methods=self.model.exported_methods(),
            differing=0,
        )
        if self.spec.output == "transcript":
            rate = self._sample.error_rate({key: str(text) for key, text in actual.items()})
            written["error_rate"] = written["bundle_error_rate"] = rate
            write_card(self.out, self._torchscript_page())
        return written

    def _torchscript_page(self) -> str:
        if "forward_encoder_chunk" not in self.model.exported_methods():
            return TORCHSCRIPT_PAGE
        assert isinstance(self.spec, RecogniserFamily)
        chunk = -1 if self.spec.why_not_streamable() else self.spec.decode.chunk or STREAM_CHUNK
        sizes = {"rate": self.sample_rate, "bins": self.spec.features.bins, "chunk": chunk}
        return TORCHSCRIPT_PAGE + WENET.format(**sizes)

    def speeds(self, written: Mapping[str, Written]) -> dict[str, float]:
        """The real-time factor of each of these exports that can be timed: an ASR model's."""
        if self.spec.output != "transcript" or not (
            waveforms := [*self._sample.waveforms.values()]
        ):
            return {}
        factors = {
            name: real_time_factor(self.out / entry["path"], waveforms, self.spec.sample_rate)
            for name, entry in written.items()
        }
        return {name: factor for name, factor in factors.items() if factor is not None}

    @cached_property
    def _sample(self) -> DevSample:
        return DevSample(self.checked, self.spec.sample_rate, self.settings.int8_tolerance)

    @cached_property
    def _folders(self) -> GraphExporter | PublishedExporter:
        assert isinstance(self.spec, RecogniserFamily), "only a recogniser has other formats"
        exporter = GraphExporter if self.spec.input == "features" else PublishedExporter
        return exporter(self.bundle, self.spec, self._sample)

    @torch.no_grad()
    def _answers(self, model: InferenceModel) -> dict[str, Answer]:
        return {
            key: answer(model, model_input, self.spec.output)
            for key, model_input in self.inputs.items()
        }

    def _input_of(self, utterance: Utterance) -> ModelInput:
        if self.spec.input == "text":
            return self.bundle.blueprint.input_tokenizer.encode(utterance.text)
        model_input = input_of(utterance, self.spec.sample_rate)
        return model_input[None] if model_input.dim() == 2 else model_input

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
