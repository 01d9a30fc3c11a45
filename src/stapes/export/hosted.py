"""Transcribing with an export that only its runtime can run: sherpa-onnx or faster-whisper."""

from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import Tensor

from stapes.errors import StapesError, needing_extra
from stapes.export.layout import EXPORT_AGAIN, GRAPHS_VERSION, RECORD
from stapes.export.runtimes import Runner
from stapes.io.checksums import verify_checksums
from stapes.io.files import read_json
from stapes.pretrained.encoder import SAMPLE_RATE

NEEDS = {"longest_seconds": float | None, "checksums": dict[str, str]}
Transcribe = Callable[[NDArray[np.float32]], str]


def runner_of(folder: Path) -> Runner | None:
    """How the export in a folder is run. None if it is none, or is for no other runtime."""
    if not (file := folder / RECORD).is_file():
        return None
    stored = read_json(file, GRAPHS_VERSION, remedy=EXPORT_AGAIN).get("runner")
    try:
        return None if stored is None else Runner.model_validate(stored)
    except ValidationError:
        raise StapesError(f"{file}: has a damaged runner. {EXPORT_AGAIN}") from None


def is_hosted(folder: Path) -> bool:
    """Whether it takes a `HostedRecogniser`. Stapes runs the other exports itself."""
    runner = runner_of(folder)
    return bool(runner and runner.package != "transformers") and (
        "graphs" not in read_json(folder / RECORD)
    )


class HostedRecogniser:
    """An export of a pretrained model, opened in its runtime. It gives text, and no times.

    Raises:
        StapesError: A file is missing or damaged, or the runtime is not installed.
    """

    sample_rate = SAMPLE_RATE

    def __init__(self, folder: Path) -> None:
        record = read_json(folder / RECORD, GRAPHS_VERSION, NEEDS, EXPORT_AGAIN)
        verify_checksums(folder / RECORD, record["checksums"], EXPORT_AGAIN)
        self.longest_seconds: float | None = record["longest_seconds"]
        runner = runner_of(folder)
        assert runner
        is_sherpa = runner.package == "sherpa-onnx"
        with needing_extra("onnx" if is_sherpa else "ctranslate2", str(folder)), chdir(folder):
            self._transcribe = _in_sherpa(runner) if is_sherpa else _in_faster_whisper(runner)

    def transcribe(self, waveforms: Sequence[Tensor]) -> list[str]:
        """The text of each waveform (samples,), at `sample_rate`."""
        return [self._transcribe(waveform.numpy()).strip() for waveform in waveforms]


def _in_sherpa(runner: Runner) -> Transcribe:
    from sherpa_onnx import OfflineRecognizer

    load = getattr(OfflineRecognizer, runner.loader.partition(".")[2])
    recogniser = load(**runner.options, num_threads=torch.get_num_threads())

    def transcribe(samples: NDArray[np.float32]) -> str:
        stream = recogniser.create_stream()
        stream.set_option("remove_cjk_space", "0")
        if runner.tokens_per_second:
            stream.set_option("max_tokens_per_second", str(runner.tokens_per_second))
        stream.accept_waveform(SAMPLE_RATE, samples)
        recogniser.decode_stream(stream)
        return str(stream.result.text)

    return transcribe


def _in_faster_whisper(runner: Runner) -> Transcribe:
    from faster_whisper import WhisperModel

    model = WhisperModel(".", "cpu", cpu_threads=torch.get_num_threads())
    suppressed = read_json(Path("config.json"))["suppress_ids"]
    options = {**runner.options, "suppress_tokens": suppressed, "without_timestamps": True}
    return lambda samples: "".join(each.text for each in model.transcribe(samples, **options)[0])
