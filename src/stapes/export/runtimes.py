"""The lines that run an export in its runtime. Its page shows them, and its check executes them."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray
from pydantic import BaseModel

from stapes.errors import StapesError

SHERPA = """\
import sherpa_onnx
import soundfile

recogniser = sherpa_onnx.{loader}(
{options})


def recognise(file):
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    samples, stream = samples.mean(1), recogniser.create_stream()
    stream.set_option("remove_cjk_space", "0")  # keep spaces before punctuation and in Chinese
{decoding}

def transcribe(file):
    return " ".join(recognise(file).text.split())


def starts(file):  # of the tokens, in seconds
    result = recognise(file)
    return list(zip(result.tokens, result.timestamps))
"""
TOKEN_LIMIT = '    stream.set_option("max_tokens_per_second", "{}")  # 6 would cut fast speech\n'
WHOLE = """\
    stream.accept_waveform(rate, samples)
    recogniser.decode_stream(stream)
    return stream.result
"""
IN_PIECES = """\
    silence = [0.0] * round({tail} * rate)  # so that the last chunk is decoded too
    pieces = [samples[start : start + rate // 10] for start in range(0, len(samples), rate // 10)]
    for piece in [*pieces, silence]:
        stream.accept_waveform(rate, piece)
        while recogniser.is_ready(stream):
            recogniser.decode_stream(stream)  # get_result now has the text so far
    return recogniser.get_result_all(stream)
"""
TRANSFORMERS = """\
import soundfile
from transformers import pipeline

recogniser = pipeline("automatic-speech-recognition", model=".")


def recognise(file, **options):
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
{more}    return recogniser({{"raw": samples.mean(1), "sampling_rate": rate}}, **options)


def transcribe(file):
    return recognise(file)["text"].strip()
"""
TRANSFORMERS_STARTS = """

def starts(file):  # of the words, in seconds
    words = recognise(file, return_timestamps="word")["chunks"]
    return [(word["text"], word["timestamp"][0]) for word in words]
"""
WHISPER_OPTIONS = """\
    options.setdefault("return_timestamps", len(samples) > 30 * rate)  # long audio needs them
    options["generate_kwargs"] = dict({options})
"""
FASTER_WHISPER = """\
import json

from faster_whisper import WhisperModel, decode_audio

model = WhisperModel(".")  # compute_type="int8" is faster on a CPU
with open("config.json") as config:
    suppressed = json.load(config)["suppress_ids"]  # without those that fine-tuning taught


def recognise(file, **options):
    samples = decode_audio(file)
    options.update({options}, suppress_tokens=suppressed)
    return model.transcribe(samples, without_timestamps=len(samples) <= 30 * 16000, **options)[0]


def transcribe(file):
    return "".join(segment.text for segment in recognise(file)).strip()


def starts(file):  # of the words, in seconds
    segments = recognise(file, word_timestamps=True)
    return [(word.word, word.start) for segment in segments for word in segment.words]
"""
PAGE = """\
# How to run this model

After `pip install {packages}`, in this folder:

```python
{lines}

print(transcribe("talk.wav"))
{starts}```
"""
STAPES_PAGE = """\
# How to run this model

The graphs hold no feature extraction and no search. `export.json` has their settings. With Stapes,
in this folder:

```python
import stapes

print(stapes.load(".").transcribe("talk.wav").text)
```
"""
TORCHSCRIPT_PAGE = """\
# How to run this model

`model.pt` needs only torch, from 2.1 to 2.15. After `pip install 'torch<2.16' soundfile`, in this
folder:

```python
import soundfile
import torch

model = torch.jit.load("model.pt")
samples, rate = soundfile.read("talk.wav", dtype="float32", always_2d=True)
assert rate == model.sample_rate, "resample it first"
print(model(torch.from_numpy(samples.T)))
```
"""
WENET = """
WeNet's runtime loads it too. Without the last option it would lower the case. It drops `<unk>`.

```sh
decoder_main --model_path model.pt --unit_path units.txt --wav_path talk.wav \\
  --sample_rate {rate} --num_bins {bins} --chunk_size {chunk} --lowercase=false
```
"""
# It follows the lines. It takes the name of one of their functions, a file to write, and audio.
CHECK = """
import json, sys, time
function, target, *files = sys.argv[1:]
results, seconds = [], []
for file in files:
    started = time.process_time()
    results.append(globals()[function](file))
    seconds.append(time.process_time() - started)
with open(target, "w") as stream:
    json.dump([results, seconds], stream, default=float)
"""
PACKAGES = {
    "sherpa-onnx": "sherpa-onnx soundfile",
    "transformers": "transformers torch torchaudio soundfile",
    "faster-whisper": "faster-whisper",
}
ONE_CORE = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


class Heard(NamedTuple):
    """What a function of the page returned for each waveform, and the CPU time that each took."""

    results: list[str]
    seconds: list[float]


class Runner(BaseModel):
    """How a runtime runs an export. A folder's `export.json` has it as `runner`."""

    package: Literal["sherpa-onnx", "transformers", "faster-whisper"]
    loader: str = ""
    """For sherpa-onnx, what opens the files, such as `OfflineRecognizer.from_whisper`."""
    options: dict[str, str | bool | int] = {}
    """The keyword arguments of that loader, or of another runtime's search."""
    tokens_per_second: int = 0
    """For Whisper in sherpa-onnx, how many it may write."""
    has_times: bool = True
    """Whether the runtime times this model's words."""
    tail_seconds: float = 0
    """For a stream, the silence that flushes it."""

    @property
    def lines(self) -> str:
        """Python that defines `transcribe(file)` and `starts(file)`, in the export's folder."""
        options = [
            f"{name}={json.dumps(value) if isinstance(value, str) else value}"
            for name, value in self.options.items()
        ]
        if self.package == "faster-whisper":
            return FASTER_WHISPER.format(options=", ".join(options))
        if self.package == "transformers":
            more = WHISPER_OPTIONS.format(options=", ".join(options)) if options else ""
            return TRANSFORMERS.format(more=more) + TRANSFORMERS_STARTS * self.has_times
        decoding = IN_PIECES.format(tail=self.tail_seconds) if self.tail_seconds else WHOLE
        limit = TOKEN_LIMIT.format(self.tokens_per_second) if self.tokens_per_second else ""
        return SHERPA.format(
            loader=self.loader,
            options="".join(f"    {option},\n" for option in options),
            decoding=limit + decoding,
        )

    def page(self, *notes: str) -> str:
        """The folder's README.md: the lines, and then these paragraphs."""
        starts = 'print(starts("talk.wav"))\n' * self.has_times
        page = PAGE.format(packages=PACKAGES[self.package], lines=self.lines, starts=starts)
        return "\n".join([page, *notes])

    @property
    def longest_seconds(self) -> float:
        """The runtime ignores any audio beyond this."""
        return 29.5 if self.loader.endswith("whisper") else math.inf

    @property
    def installed(self) -> str:
        """The name and version of the runtime. Empty if it is not installed."""
        try:
            return f"{self.package} {metadata.version(self.package)}"
        except metadata.PackageNotFoundError:
            return ""

    def run(
        self,
        folder: Path,
        waveforms: Sequence[NDArray[np.float32]],
        rate: int,
        function: Literal["transcribe", "starts"] = "transcribe",
        on_one_core: bool = False,
    ) -> Heard:
        """Call a function of the lines on each waveform. It takes a process, as it may end that."""
        with tempfile.TemporaryDirectory() as scratch:
            files = [str(Path(scratch, f"{number}.wav")) for number in range(len(waveforms))]
            for file, waveform in zip(files, waveforms, strict=True):
                soundfile.write(file, waveform, rate, "FLOAT")
            results = Path(scratch, "results.json")
            command = [sys.executable, "-c", self.lines + CHECK, function, str(results), *files]
            variables = os.environ | (ONE_CORE if on_one_core else {})
            ended = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, check=False
            )
            if ended.returncode or not results.exists():
                said = ended.stderr.decode(errors="replace")[-2000:]
                raise StapesError(f"{folder.name} does not run in {self.installed}:\n{said}")
            return Heard(*json.loads(results.read_bytes()))
