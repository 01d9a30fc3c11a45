"""python -m benchmarks.exports MODEL EXPORT DATA SPLIT: each export in its runtime, and its bundle.

Everything runs on one thread, one utterance at a time, and streams get 100 ms at a time. Each row
has the WER of a whole set, without case or punctuation, and the CPU time. For an export it also has
how far its words' starts are from the bundle's at the median, on the first 25 utterances.
"""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

import stapes
from stapes.bundle import Bundle
from stapes.corpus.manifest import read_split
from stapes.export.hosted import runner_of
from stapes.inference.transcriber import Transcriber
from stapes.io.files import read_json
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment
from stapes.scoring.normalisation import normaliser

TIMED_UTTERANCES, BEAM = 25, 8
plain = normaliser({"case": "lower", "punctuation": "remove"}, [])
Starts = list[tuple[str, float]]


def as_words(pieces: Sequence[tuple[str, float]], are_words: bool) -> Starts:
    """Join a runtime's tokens. A word starts with its first token that is not a bare space."""
    words: Starts = []
    is_open = False
    for piece, start in pieces:
        if is_open and not (are_words or piece[:1].isspace()):
            words[-1] = words[-1][0] + piece, words[-1][1]
        elif is_open := bool(piece.strip()):
            words.append((piece, start))
    return words


def gaps(ours: Starts, theirs: Starts) -> list[float]:
    """How much later each word that both have starts in the second."""
    blocks = Levenshtein.opcodes(*([plain(word) for word, _ in each] for each in (ours, theirs)))
    return [
        theirs[block.dest_start + offset][1] - ours[block.src_start + offset][1]
        for block in blocks
        if block.tag == "equal"
        for offset in range(block.src_end - block.src_start)
    ]


def main(model: Path, export: Path, data: Path, split: str) -> None:
    torch.set_num_threads(1)
    bundle, utterances = Bundle.load(model), read_split(data, split)
    rate, formats = bundle.sample_rate, read_json(export / "export.json")["formats"]
    waveforms = [input_of(utterance, rate) for utterance in utterances]

    def show(name: str, texts: Sequence[str], seconds: float, more: str = "") -> None:
        pairs = zip(utterances, texts, strict=True)
        alignments = [Alignment.of(plain(utterance.text), plain(text)) for utterance, text in pairs]
        wer = 100 * sum(a.errors for a in alignments) / sum(a.words for a in alignments)
        speed = sum(map(len, waveforms)) / rate / seconds
        print(f"{name:32} WER {wer:5.2f}  {speed:6.1f} times real time  {more}", flush=True)

    @torch.no_grad()
    def measure(name: str, transcribe: Callable[[Tensor], str]) -> None:
        started = time.process_time()
        texts = list(map(transcribe, waveforms))
        show(name, texts, time.process_time() - started)

    def streamed(waveform: Tensor, **search: object) -> str:
        stream = bundle.stream(**search)
        for piece in waveform.split(rate // 10):
            stream.accept(piece)
        return stream.close()

    greedy = bundle.recogniser(type(bundle.spec.decode)(), **bundle.spec.searches["greedy"])
    if formats.keys() & {"torchscript", "transformers", "ctranslate2"}:
        measure("the bundle", bundle.recogniser())
    if formats.keys() & {"onnx", "onnx_int8", "torch_export"}:
        measure("the bundle, greedy", greedy)
    if any("streaming" in name for name in formats):
        measure("the bundle's stream", streamed)
        uncut = partial(streamed, pause_seconds=0)  # the runtime gets no endpoints either
        measure("the same, greedy", partial(uncut, **bundle.spec.searches["greedy"]))
        if bundle.spec.has_stateless_predictor:  # the runtime's beam search has no CTC rescoring
            search = {"beam": BEAM, "ctc_weight": 0, "lm": "", "length_bonus": 0}
            measure("the same, a plain beam", partial(uncut, **search))
    transcriber, timed = Transcriber(greedy, None, bundle), waveforms[:TIMED_UTTERANCES]
    ours = [[(w.text, w.start) for w in transcriber.transcribe(each).words] for each in timed]
    arrays = [waveform.numpy() for waveform in waveforms]
    for entry in formats.values():
        path = export / entry["path"]
        name = f"{entry['path']}, {entry['bytes'] / 1e6:.1f} MB"
        if not (runner := runner_of(path)):
            whole = stapes.load(path).transcribe_whole
            measure(name, lambda waveform, whole=whole: whole([waveform])[0])
            continue
        heard = runner.run(path, arrays, rate, on_one_core=True)
        starts = runner.run(path, arrays[:TIMED_UTTERANCES], rate, "starts", True).results
        theirs = (as_words(each, runner.package != "sherpa-onnx") for each in starts)
        late = [gap for pair in zip(ours, theirs, strict=True) for gap in gaps(*pair)]
        apart = f"{1000 * median(map(abs, late)):.0f} ms apart, {1000 * median(late):+.0f} late"
        show(name, heard.results, sum(heard.seconds), f"{apart}, in {runner.installed}")
        if runner.tail_seconds and bundle.spec.has_stateless_predictor:
            runner.options |= {"decoding_method": "modified_beam_search", "max_active_paths": BEAM}
            heard = runner.run(path, arrays, rate, on_one_core=True)
            show("the same, a plain beam", heard.results, sum(heard.seconds))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), sys.argv[4])
