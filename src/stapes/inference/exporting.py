"""Writing each export of a bundle, and accepting it on dev utterances."""

import tempfile
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from stapes.bundle import Bundle
from stapes.corpus.manifest import Utterance
from stapes.digests import file_digest
from stapes.errors import StapesError
from stapes.export import graphs, sherpa, torchscript
from stapes.export.config import GRAPHS_VERSION, PLACES, RECORD, ExportSettings
from stapes.export.standalone import answer, takes_audio
from stapes.files import write_json
from stapes.inference.graphs import graphs_of, predictor_sizes, sherpa_metadata
from stapes.inference.inputs import input_of
from stapes.inference.portable import PortableRecogniser
from stapes.provenance import portable
from stapes.scoring.alignment import Alignment
from stapes.scoring.signals import mel_errors
from stapes.scoring.wer import Counts

# In log-mel MAE, since Griffin-Lim turns a rounding into other phases. Another seed gives 0.4.
AUDIO_TOLERANCE = 0.04


class Exporter:
    def __init__(
        self,
        bundle: Bundle,
        decode: Any,
        settings: ExportSettings,
        checked: Sequence[Utterance],
        out: Path,
    ) -> None:
        self.bundle, self.settings, self.checked, self.out = bundle, settings, checked, out
        self.assembled, self.vocabulary = bundle.assembled(decode), bundle.blueprint.vocabulary
        self.decode, self.max_symbols = decode, getattr(decode, "max_symbols", 1)
        self.inputs = {utterance.id: self._input_of(utterance) for utterance in checked}
        self._traced: dict[Fraction, dict[str, tuple[graphs.Graph, Any]]] = {}

    def write(self, name: str) -> dict[str, Any]:
        """One format. Returns what is known of it, or fails if it is not accepted."""
        path = self.out / PLACES[name]
        facts = self._script(path) if name == "torchscript" else self._graphs(name, path)
        files = path.iterdir() if path.is_dir() else [path]
        return {"path": path.name, "bytes": sum(file.stat().st_size for file in files), **facts}

    def _script(self, path: Path) -> dict[str, Any]:
        torchscript.save_scripted(
            self.assembled, path, self.bundle.provenance.get("longest_seconds")
        )
        found = torchscript.run_alone(path, self.inputs)
        self._check(path.name, found, self._answers(self.assembled))
        decode = {
            name: portable(value) if isinstance(value, str) else value
            for name, value in self.decode.model_dump(exclude={"also"}).items()
        }
        return {"decode": decode, "methods": self.assembled.exported_methods(), "differing": 0}

    def _graphs(self, name: str, folder: Path) -> dict[str, Any]:
        self._write_graphs(name, folder)
        exported, found, expected = PortableRecogniser(folder), {}, self._greedy_texts
        for key, given in self.inputs.items():
            features = (
                (given, torch.tensor([given.size(1)]))
                if given.dim() == 3
                else exported.features([given])
            )
            found[key] = exported.spell(exported.emissions_of(*features)[0])
        own, theirs = self._error_rate(found), self._error_rate(expected)
        if name != "onnx_int8":
            self._check(folder.name, found, expected)
        elif own > theirs + self.settings.int8_tolerance:
            raise StapesError(
                f"in int8 the error rate on {len(found)} dev utterances is {own:.2f}, and the "
                f"bundle's {theirs:.2f}, so it was not kept. Raise export.int8_tolerance to accept "
                "that, or export.check_utterances to be surer, or leave out onnx_int8."
            )
        differing = sum(found[key] != expected[key] for key in found)
        return {
            "differing": differing,
            "error_rate": round(own, 4),
            "bundle_error_rate": round(theirs, 4),
        }

    def _write_graphs(self, name: str, folder: Path) -> None:
        recipe, model = self.bundle.blueprint.recipe, self.bundle.model
        for_sherpa = name != "torch_export" and not sherpa.why_not_sherpa_onnx(recipe)
        stretch, metadata, table = Fraction(1), {}, self.vocabulary.table.encode()
        if for_sherpa:
            stretch, metadata = sherpa.frame_stretch(recipe), sherpa_metadata(model)
            table = sherpa.token_table(self.vocabulary.spellings)
        folder.mkdir()
        (folder / "tokens.txt").write_bytes(table)
        digests = {}
        for part, (graph, program) in self._programs(stretch).items():
            file = folder / f"{part}{graphs.SUFFIXES[name]}"
            if name == "torch_export":
                graphs.save_program(program, file)
            elif name == "onnx":
                graphs.save_onnx(program, graph, metadata.get(part, {}), file)
            elif (whole := self.out / PLACES["onnx"] / file.name).exists():
                graphs.quantise(whole, file)
            else:
                with tempfile.TemporaryDirectory() as scratch:
                    whole = Path(scratch, file.name)
                    graphs.save_onnx(program, graph, metadata.get(part, {}), whole)
                    graphs.quantise(whole, file)
            digests[file.name] = file_digest(file)
        record = {
            "version": GRAPHS_VERSION,
            "format": name,
            "graphs": [*self._programs(stretch)],
            "digests": digests,
            "sherpa_onnx": for_sherpa,
            **predictor_sizes(model),
            "max_symbols": self.max_symbols,
            "frame_seconds": self.bundle.frame_seconds / stretch,
            "stretch": float(stretch),
            "longest_seconds": self.bundle.provenance.get("longest_seconds"),
            "features": recipe.features.model_dump(mode="json"),
            "spellings": self.vocabulary.spellings,
        }
        write_json(folder / RECORD, record)

    def _programs(self, stretch: Fraction) -> dict[str, tuple[graphs.Graph, Any]]:
        if stretch not in self._traced:
            parts = graphs_of(self.bundle.model.requires_grad_(False), stretch)
            self._traced[stretch] = {
                part: (graph, graphs.trace(graph)) for part, graph in parts.items()
            }
        return self._traced[stretch]

    @cached_property
    def _greedy_texts(self) -> dict[str, Any]:
        defaults = type(self.decode)()  # the graphs hold no language model, hotwords or chunks
        greedy: dict[str, Any] = (
            {"method": "ctc_greedy"} if hasattr(defaults, "method") else {"beam": 1}
        )
        if self.max_symbols > 1:
            greedy["max_symbols"] = self.max_symbols
        return self._answers(self.bundle.assembled(defaults, **greedy))

    @torch.no_grad()
    def _answers(self, model: Any) -> dict[str, Any]:
        return {key: answer(model, given) for key, given in self.inputs.items()}

    def _error_rate(self, texts: Mapping[str, str]) -> float:
        """Of words, and of characters in Chinese and Japanese."""
        return Counts.of(Alignment.of(u.text, texts[u.id], "mixed") for u in self.checked).rate

    def _input_of(self, utterance: Utterance) -> Any:
        if not takes_audio(self.assembled):
            return self.bundle.blueprint.input_vocabulary.encode(utterance.text)
        given = input_of(utterance, self.assembled.sample_rate)
        return given[None] if given.dim() == 2 else given

    def _check(self, name: str, found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        if wrong := [key for key in expected if not self._agree(found[key], expected[key])]:
            ours, theirs = (own[wrong[0]] for own in (found, expected))
            example = f": '{ours}' for '{theirs}'" * isinstance(theirs, str | float)
            raise StapesError(
                f"{name} differs from the bundle on {len(wrong)} of {len(expected)} dev "
                f"utterances, such as {wrong[0]}{example}. It was not kept. Use the bundle, and "
                "report this as a bug."
            )

    def _agree(self, found: Any, expected: Any) -> bool:
        if isinstance(expected, str):
            return bool(found == expected)
        found, expected = torch.as_tensor(found), torch.as_tensor(expected)
        if found.shape != expected.shape:
            return False
        if self.bundle.blueprint.recipe.speaks:
            error, _ = mel_errors(expected.numpy(), found.numpy(), self.bundle.sample_rate)
            return error <= AUDIO_TOLERANCE
        return bool(found.allclose(expected, rtol=1e-4, atol=1e-4))
