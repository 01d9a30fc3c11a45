"""The CPU time that a loader worker spends on a second of audio, on LibriSpeech's FLAC files."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.measuring import Row
from stapes.batching.data import SpeechData
from stapes.recipe import load_recipe
from stapes.stages.features import features
from stapes.stages.prepare import prepare
from stapes.stages.vocab import vocab
from stapes.text.vocabulary import Vocabulary

CASES = {
    "stored features": "augment.speed=0 features.max_stored=0",
    "FLAC": "augment.speed=0",
    "FLAC with speed perturbation": "",
    "the same, with noise and reverberation": "augment.noise.folder={data}/noise "
    "augment.reverb.folder={data}/rooms",
}


def rows() -> Iterator[Row]:
    data, threads = Path(os.environ["STAPES_TEST_DATA"]), torch.get_num_threads()
    torch.set_num_threads(1)  # as in a worker
    with tempfile.TemporaryDirectory() as name:
        out, plain = Path(name), load_recipe("rnnt_librispeech", "vocab.size=300")
        prepare(data / "LibriSpeech", out / "data", plain)
        vocab(out / "data", out / "vocab", plain)
        tokenizer = Vocabulary.load(out / "vocab")
        for what, settings in CASES.items():
            recipe = load_recipe(
                "rnnt_librispeech", f"batch.seconds=600 {settings}".format(data=data)
            )
            store = features(out / "data", out / "features", recipe, jobs=1)
            corpus = SpeechData(out / "data", store, tokenizer, recipe.batch, recipe.augment)
            stream, _ = corpus.training_stream(lambda tokens: 1)
            stream.load(stream.epoch_batches(0, 1)[0])  # it opens the files, and fills the caches
            started = time.process_time()
            seconds = sum(
                stream.load(each).counts["seconds"] for each in stream.epoch_batches(0, 2)
            )
            cost = (time.process_time() - started) / seconds
            yield f"Loading {what}", "", "", f"{1e3 * cost:.3f} ms for a second", ""
    torch.set_num_threads(threads)
