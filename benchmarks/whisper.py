"""python -m benchmarks.whisper BUNDLE DATA

Whisper against transformers, on a bundle that `train_whisper` made and the `prepare` stage's output
for its corpus: training steps, transcribing the test set, and ten minutes of speech in one file.
The bundle must have started from a name on the hub, since it keeps no path to a folder.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from statistics import median

import torch
from torch import Tensor, nn
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.utils.logging import set_verbosity_error

from benchmarks.measuring import Row, take_turns, time_row
from stapes.audio.config import WaveformSettings
from stapes.batching.corpus import TrainingCorpus
from stapes.batching.speech import SpeechBatch
from stapes.bundle import Bundle
from stapes.corpus.manifest import Utterance, read_split
from stapes.families.whisper.model import WhisperModel
from stapes.families.whisper.task import WhisperTask
from stapes.families.whisper.windows import Window
from stapes.inference.sets import batches_by_length
from stapes.inference.transcriber import Transcriber
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment
from stapes.task import MAIN, Context, Rows
from stapes.text.normalise import Normaliser
from stapes.training.distributed.launch import TUNING

RATE = 16000
PEER_BATCH = 16  # of transformers' `generate`
PAUSE_SAMPLES = RATE // 2  # between the clips of the long recording


class Peer:
    """A bundle's weights in transformers, with the same tokens suppressed."""

    def __init__(self, bundle: Bundle) -> None:
        model = bundle.model
        assert bundle.blueprint.base and isinstance(model, WhisperModel)
        folder = bundle.blueprint.base.snapshot().folder
        self.model = WhisperForConditionalGeneration.from_pretrained(folder)
        self.model.model.load_state_dict(dict(model.named_parameters()))
        self.extractor = WhisperFeatureExtractor.from_pretrained(folder)
        self.tokenizer, controls = bundle.blueprint.tokenizer, model.controls
        generation = self.model.generation_config
        generation.suppress_tokens, generation.begin_suppress_tokens = (
            [token for token in listed if not model.learnt_tokens[token]]
            for listed in (controls.suppressed, controls.suppressed_first)
        )
        codes = {token: code for code, token in controls.languages.items()}
        code = codes.get(model.stated_language or int(model.learnt_language))
        self.options = {"language": code, "task": "transcribe"} if codes else {}

    def features(self, waveforms: Sequence[Tensor]) -> Tensor:
        samples = [waveform.numpy() for waveform in waveforms]
        return self.extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features

    def transcribe(self, waveforms: Sequence[Tensor]) -> list[str]:
        batches = (waveforms[i : i + PEER_BATCH] for i in range(0, len(waveforms), PEER_BATCH))
        found = (self.model.generate(self.features(batch), **self.options) for batch in batches)
        return [self.tokenizer.decode(row) for tokens in found for row in tokens.tolist()]

    def transcribe_long(self, recording: Tensor) -> str:
        """Whisper's sequential long-form decoding, which moves on by its own timestamps."""
        inputs = self.extractor(
            recording.numpy(),
            sampling_rate=RATE,
            return_tensors="pt",
            truncation=False,
            padding="longest",
            return_attention_mask=True,
        )
        tokens = self.model.generate(**inputs, **self.options, return_timestamps=True)
        return self.tokenizer.decode(tokens[0].tolist())


def training_steps(bundle: Bundle, data: Path, steps: int) -> Iterator[Row]:
    """Whole steps with AdamW, on batches of the recipe's first epoch.

    transformers gets the same utterances, each padded to a window, with their features ready.
    """
    blueprint, peer = bundle.blueprint, Peer(bundle)
    recipe, builder = blueprint.recipe, blueprint.build_pretrained()
    parts = blueprint.vocabulary, blueprint.tokenizer, recipe.augment, WaveformSettings(RATE)
    task = builder.task(TrainingCorpus(data, *parts), {})
    assert isinstance(task, WhisperTask)
    for name in recipe.train.freeze:
        task.model.get_submodule(name).requires_grad_(False)
    task.model.train()
    peer.model.train()
    ours, theirs = (
        torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], 1e-6, fused=True)
        for model in (task.model, peer.model)
    )

    def step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
        optimizer.step()
        optimizer.zero_grad()

    def our_step(batch: SpeechBatch) -> None:
        [term] = task.objective(batch, Context(0, 1, {})).terms.values()
        step(ours, term.total)

    def for_peer(rows: Rows) -> tuple[Tensor, Tensor]:
        # A clip that ends a full window is whole in another one, so it is not counted here.
        windows = map(Window.of, rows)
        crossing = task.controls.window_samples
        clips = [c for w in windows for c in (w.clips[:-1] if w.samples == crossing else w.clips)]
        utterances = [task.main.utterances[clip] for clip in clips]
        prompt, end = task.controls.prompt(task.language)[1:], task.controls.end
        labels = [torch.tensor([*prompt, *task.tokenizer.encode(u.text), end]) for u in utterances]
        features = peer.features([input_of(utterance, RATE) for utterance in utterances])
        return features, nn.utils.rnn.pad_sequence(labels, True, -100)

    def seconds(rows: Rows) -> tuple[float, float]:
        batch, (features, labels) = stream.load(rows).to(torch.device("cpu")), for_peer(rows)
        times = take_turns(
            {
                "theirs": lambda: step(theirs, peer.model(features, labels=labels).loss),
                "ours": lambda: our_step(batch),
            },
            1,
        )
        return times["theirs"][0], times["ours"][0]

    stream = task.streams[MAIN]
    batches = stream.epoch_batches(0, 1)
    seconds(batches[0][:1])  # a warm-up
    mixed = [(rows, seconds(rows)) for rows in batches[:steps]]
    cut = [pair for pair in mixed if not any(Window.of(row).is_padded for row in pair[0])]
    for what, chosen in (("on cut windows", cut), ("on the recipe's mix of windows", mixed)):
        if times := [pair for _, pair in chosen]:
            means = (sum(side) / len(times) for side in zip(*times, strict=True))
            yield time_row(f"A Whisper step {what}, {len(times)} batches", "transformers", *means)


def word_error_rate(bundle: Bundle, said: Sequence[str], heard: Sequence[str]) -> str:
    recipe = bundle.blueprint.recipe
    plain = Normaliser(recipe.prepare.text.model_copy(update=recipe.scoring_text))
    pairs = [Alignment.of(plain(a), plain(b), "word") for a, b in zip(said, heard, strict=True)]
    return f"{100 * sum(pair.errors for pair in pairs) / sum(pair.words for pair in pairs):.1f}"


@torch.no_grad()
def transcribing(
    what: str, bundle: Bundle, test: Sequence[Utterance], rounds: int
) -> Iterator[Row]:
    """Greedy search from waveforms to text. Both take the utterances sorted by length."""
    recogniser, peer, batches = bundle.recogniser(beam=1), Peer(bundle), batches_by_length(test)
    waveforms = [[input_of(utterance, RATE) for utterance in batch] for batch in batches]
    texts: dict[str, list[str]] = {}

    def ours() -> None:
        texts["ours"] = [text for batch in waveforms for text in recogniser.transcribe(batch)]

    def theirs() -> None:
        texts["theirs"] = peer.transcribe([waveform for batch in waveforms for waveform in batch])

    for entrant in (peer, recogniser):  # a warm-up
        entrant.transcribe(waveforms[0][:1])
    seconds = map(median, take_turns({"theirs": theirs, "ours": ours}, rounds).values())
    yield time_row(f"Transcribing the test set, {what}", "`generate`", *seconds)
    said = [utterance.text for batch in batches for utterance in batch]
    their_rate, our_rate = (word_error_rate(bundle, said, heard) for heard in texts.values())
    yield "Its WER", "`generate`", their_rate, our_rate, ""


@torch.no_grad()
def long_form(bundle: Bundle, held_out: Sequence[Utterance], minutes: float) -> Iterator[Row]:
    """The WER of clips one by one, and of the same clips joined into one recording."""
    utterances, duration = list[Utterance](), 0.0
    for utterance in cycle(held_out):
        utterances.append(utterance)
        if (duration := duration + utterance.duration + PAUSE_SAMPLES / RATE) >= 60 * minutes:
            break
    clips, said = [input_of(u, RATE) for u in utterances], [u.text for u in utterances]
    recording = torch.cat([part for clip in clips for part in (clip, torch.zeros(PAUSE_SAMPLES))])
    recogniser, peer = bundle.recogniser(), Peer(bundle)
    on_clips = word_error_rate(bundle, said, recogniser.transcribe(clips))
    yield "WER on dev and test clips", "", "", on_clips, ""
    ours = Transcriber(recogniser, bundle.longest_seconds, bundle).transcribe(recording)
    heard = peer.transcribe_long(recording), ours.text
    rates = (word_error_rate(bundle, [" ".join(said)], [text]) for text in heard)
    yield f"WER on them as {minutes:g} minutes", "sequential", next(rates), next(rates), ""
    ends = torch.tensor([len(clip) + PAUSE_SAMPLES for clip in clips]).cumsum(0) / RATE
    middles = torch.tensor([(word.start + word.end) / 2 for word in ours.words])
    spoken_in = torch.searchsorted(ends, middles).clamp_max(len(clips) - 1).tolist()
    by_time = [""] * len(clips)
    for word, clip in zip(ours.words, spoken_in, strict=True):
        by_time[clip] += f" {word.text}"
    yield (
        "The same, each word in the clip of its time",
        "",
        "",
        word_error_rate(bundle, said, by_time),
        "",
    )


def main() -> None:
    parts = ("steps", "published", "tuned", "long")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    if not TUNING.keys() <= os.environ.keys():  # the trainer's allocator settings, for the peer too
        os.execve(sys.executable, sys.orig_argv, TUNING | dict(os.environ))
    torch.set_flush_denormal(True)
    set_verbosity_error()

    bundle = Bundle.load(options.bundle)
    published = Bundle(bundle.blueprint, bundle.blueprint.build_pretrained(), {})
    dev, test = (list(read_split(options.data, split)) for split in ("dev", "test"))
    measurements = {
        "steps": training_steps(bundle, options.data, options.steps),
        "published": transcribing("as published", published, test, options.rounds),
        "tuned": transcribing("fine-tuned", bundle, test, options.rounds),
        "long": long_form(bundle, dev + test, options.minutes),
    }
    print("| What | Peer | Peer's figure | Stapes | Ratio |\n|---|---|---|---|---|")
    for row in (row for name in options.only for row in measurements[name]):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
