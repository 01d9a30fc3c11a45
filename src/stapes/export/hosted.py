"""Transcribing with an export that only its runtime can run: sherpa-onnx or faster-whisper."""

from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import Tensor

from stapes.audio.pauses import split_at_pauses
from stapes.errors import StapesError, needing_extra
from stapes.export.layout import EXPORT_AGAIN, GRAPHS_VERSION, RECORD
from stapes.export.runtimes import Runner
from stapes.families.whisper.controls import whisper_code
from stapes.io.checksums import verify_checksums
from stapes.io.files import read_json
from stapes.pretrained.encoder import SAMPLE_RATE

NEEDS = {"longest_seconds": float | None, "checksums": dict[str, str], "language?": str}
Transcribe = Callable[[NDArray[np.float32]], str]


class PretrainedRecord(NamedTuple):
    """Of the export.json in the folder of a pretrained model's export."""

    runner: Runner
    longest_seconds: float | None  # of a training utterance
    language: str | None  # Whisper's code; empty if it detects one, and None for another model


def runner_of(folder: Path) -> Runner | None:
    """How the export in a folder is run. None if it is none, or is for no other runtime."""
    if not (file := folder / RECORD).is_file():
        return None
    stored = read_json(file, GRAPHS_VERSION, remedy=EXPORT_AGAIN).get("runner")
    try:
        return None if stored is None else Runner.model_validate(stored)
    except ValidationError:
        raise StapesError(f"{file}: has a damaged runner. {EXPORT_AGAIN}") from None


def pretrained_record(folder: Path) -> PretrainedRecord | None:
    """The record of a pretrained model's export, whose files are checked. None for any other."""
    if not runner_of(folder) or "graphs" in read_json(folder / RECORD):
        return None
    record = read_json(folder / RECORD, GRAPHS_VERSION, NEEDS, EXPORT_AGAIN)
    verify_checksums(folder / RECORD, record["checksums"], EXPORT_AGAIN)
    runner = Runner.model_validate(record["runner"])
    return PretrainedRecord(runner, record["longest_seconds"], record.get("language"))


class HostedRecogniser:
    """An export of a pretrained model, opened in its runtime. It gives text, and no times.

    Args:
        folder: The export.
        record: Its record.
        language: For Whisper, a language in place of the record's.

    Raises:
        StapesError: The runtime is not installed.
    """

    sample_rate = SAMPLE_RATE

    def __init__(self, folder: Path, record: PretrainedRecord, language: str = "") -> None:
        self.runner = runner = record.runner.model_copy(deep=True)
        if language and record.language is not None:
            runner.options["language"] = whisper_code(language)
        is_sherpa = runner.package == "sherpa-onnx"
        with needing_extra("onnx" if is_sherpa else "ctranslate2", str(folder)), chdir(folder):
            self._transcribe = _in_sherpa(runner) if is_sherpa else _in_faster_whisper(runner)

    def transcribe(self, waveforms: Sequence[Tensor]) -> list[str]:
        """The text of each waveform (samples,), at `sample_rate`."""
        return [self._text_of(waveform.numpy()) for waveform in waveforms]

    def _text_of(self, samples: NDArray[np.float32]) -> str:
        pieces = [samples]
        if len(samples) > (limit := self.runner.longest_seconds) * SAMPLE_RATE:
            pieces = [piece.samples for piece in split_at_pauses(pieces, SAMPLE_RATE, limit)]
        return " ".join(word for piece in pieces for word in self._transcribe(piece).split())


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
