"""The source files that decide each stage's output.

An entry is a file or a whole package, relative to `stapes/`. One that begins with `!` is left out
of the others. Code that only plans, checks settings, finds runs, writes files or prints belongs to
no stage. `tests/test_stage_code.py` fails if a file is placed nowhere, or if a stage executes code
that its list lacks.

`train` lists nothing of `scoring/`, though it measures its dev metrics with it: an edit to scoring
is meant to score a model again, and must not cost its training.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from stapes.io.resources import PACKAGE

SUFFIXES = (".py", ".html")

_READING_AUDIO = (
    *("audio/channels.py", "audio/containers.py", "audio/media.py", "audio/mp3.py"),
    *("audio/reading.py", "audio/recording.py", "audio/samples.py", "audio/sndfile.py"),
    "audio/spool.py",
)
_FRONT_END = (
    *("audio/config.py", "audio/fbank.py", "audio/front_end.py", "audio/mel_scale.py"),
    *("audio/mel_spectrogram.py", "audio/torchaudio_support.py"),
)
_STORED_FEATURES = ("audio/archive.py", "audio/config.py", "audio/store.py")
_MANIFESTS = ("corpus/manifest.py", "corpus/relative_audio.py")
_USERS_TEXT_FILES = ("io/tables.py", "io/text_files.py")
_NORMALISATION = (
    *("text/aloud.py", "text/config.py", "text/english.py", "text/languages.py"),
    "text/normalise.py",
)
_TOKENIZER = ("text/pieces.py", "text/spelling.py", "text/tokenizer.py", "text/vocabulary.py")
_LEARNING_TOKENS = (
    *("corpus/vocabularies.py", "text/learning.py", "text/reuse.py", "io/text_files.py"),
    *("text/word_counts.py", *_MANIFESTS, *_NORMALISATION, *_TOKENIZER),
)
_BLUEPRINT = (
    "bundle/blueprint.py",
    "pretrained",
    "recipe/published.py",
    "audio/cmvn.py",
    "io/tensor_files.py",
    *_TOKENIZER,
)
_BUNDLING = ("recipe/bundling.py", "recipe/stored.py", "io/bundle_index.py", "io/provenance.py")
_AVERAGING = (
    *("stages/average.py", "training/average.py", "training/history.py", "training/weights.py"),
    *("bundle/writing.py", *_BLUEPRINT, *_BUNDLING),
)
_MODEL = (
    *("families", "nn", "recognition", "search", "synthesis"),
    *("audio/archive.py", "audio/waveforms.py", "losses/config.py", "losses/matmul.py"),
    *(*_BLUEPRINT, *_FRONT_END, *_MANIFESTS, *_NORMALISATION, *_READING_AUDIO),
)
_INFERENCE = (*_MODEL, "bundle", "io/text_files.py", "recipe/stored.py", "text/sentences.py")
_SCORING = (
    *("scoring", "audio/mel_scale.py", *_NORMALISATION, *_READING_AUDIO, *_USERS_TEXT_FILES),
    # References are read as `prepare` reads them.
    *("corpus/entry.py", "corpus/formats", "corpus/ids.py", "corpus/locate.py"),
    *("corpus/transcripts.py", "text/unspoken.py", *_MANIFESTS),
)
# Each reads the user's files as `prepare` does, and transcribes as `stapes transcribe` does.
_CURATING = (
    *(*_INFERENCE, "corpus/formats", "corpus/ids.py", "corpus/recordings.py", "text/unspoken.py"),
    *("audio/blocks.py", "audio/pauses.py", "audio/silero.py", "audio/speech_detection.py"),
    *("inference/audio_input.py", "inference/transcriber.py", "text/spoken.py"),
    *("text/word_breaks.py", "text/wording.py", "config/curation.py", "curation/hearing.py"),
    "stages/recordings.py",
)

STAGE_CODE: dict[str, tuple[str, ...]] = {
    "segment": (*_CURATING, "stages/segment.py", "curation/matching.py", "curation/segmenting.py"),
    "audit": (
        *(*_CURATING, "stages/audit.py", "curation/auditing.py", "curation/labelling.py"),
        *("curation/opinions.py", "corpus", "audio/levels.py", *_USERS_TEXT_FILES),
        *("report/audit.py", "report/audit.html", "report/data.py", "report/frame.html"),
    ),
    "label": (*_CURATING, "stages/label.py", "curation/labelling.py"),
    "prepare": (
        *("stages/prepare.py", "corpus", "audio/archive.py", "audio/levels.py", "audio/pipes.py"),
        "text/unspoken.py",
        *("text/sentences.py", *_NORMALISATION, *_READING_AUDIO, *_USERS_TEXT_FILES),
        *("report/data.py", "report/check.html", "report/data.html", "report/frame.html"),
        *("!corpus/documents.py", "!corpus/transcripts.py", "!corpus/vocabularies.py"),
        *("!corpus/whole.py", "!corpus/writing.py", "!corpus/recordings.py"),
    ),
    "resolve": ("stages/resolve.py", "recipe/resolved.py", *_LEARNING_TOKENS),
    "features": (
        *("stages/features.py", "audio/extraction.py"),
        *(*_FRONT_END, *_MANIFESTS, *_READING_AUDIO, *_STORED_FEATURES),
    ),
    "cmvn": ("stages/cmvn.py", "audio/cmvn.py", *_STORED_FEATURES),
    "vocab": ("stages/vocab.py", "stages/resolve.py", "recipe/resolved.py", *_LEARNING_TOKENS),
    "train": (
        *("stages/frozen_layers.py", "recipe/auto.py", "recipe/fitting.py", "text/word_counts.py"),
        *("stages/worker.py", "task.py", "training", "batching", "losses", "config/spans.py"),
        *("audio/effects.py", "corpus/documents.py", "corpus/findings.py", "runs/inputs.py"),
        *(*_MODEL, *_STORED_FEATURES, "!training/average.py", "!training/memory.py"),
        *("audio/pauses.py", "!training/threads.py", "!training/health.py"),
        *("stages/training_task.py", "!training/distributed/network.py"),
        *("!training/status.py", "!training/callbacks/tracking.py"),
        # Validation searches greedily, on whole utterances, and times no words.
        *("!search/arpa.py", "!search/hotwords.py", "!search/ngram.py", "!search/trie.py"),
        *("!search/kenlm_trie.py", "!search/kneser_ney.py"),
        *("!recognition/alignment.py", "!recognition/chunks.py", "!recognition/inputs.py"),
        *("!recognition/stream.py", "!recognition/transcript.py", "!recognition/words.py"),
        *("!synthesis/recordings.py", "!synthesis/script.py"),
        "!recognition/durations.py",
    ),
    "average": _AVERAGING,
    "tune": (
        *("stages/tune.py", "inference/tuning.py", "inference/sets.py", "batching/buckets.py"),
        *("stages/decode.py", "scoring/normalisation.py"),  # the references, as the model writes
        *("scoring/alignment.py", "scoring/units.py"),
        *(*_AVERAGING, *_INFERENCE),
    ),
    "bundle": ("stages/bundle.py", *_BUNDLING),
    "export": (
        *("stages/export.py", "export", "config/export.py", "io/provenance.py", *_INFERENCE),
        *("text/spoken.py", "text/word_breaks.py"),  # for the delay of a stream's words
        *("scoring/alignment.py", "scoring/signals.py", "scoring/units.py"),  # its checks
    ),
    "decode": (
        *("stages/decode.py", "inference/audio_sets.py", "inference/sets.py", *_INFERENCE),
        *("audio/blocks.py", "audio/effects.py", "audio/pauses.py", "corpus/documents.py"),
        *("batching/buckets.py", "batching/libraries.py", "batching/waveform.py"),
        *("inference/evaluated.py", "inference/transcriber.py"),  # for a teacher
        # These write the files that `score` reads.
        *("scoring/normalisation.py", "scoring/perplexity.py", "scoring/transcripts.py"),
    ),
    "score": ("stages/score.py", *_SCORING),
    "report": (
        *("stages/report.py", "report", "corpus/findings.py", "io/provenance.py", *_SCORING),
        *("recipe/stored.py", "training/history.py", "training/run_folder.py"),
        *("io/bundle_index.py", "corpus/catalog.py"),  # the model card, and its licences
        *("!report/audit.py", "!report/audit.html"),
    ),
}


def source_files(stage: str) -> list[Path]:
    """The files of Stapes whose code decides a stage's output, in a fixed order."""
    listed: set[str] = set()
    left_out: set[str] = set()
    for entry in STAGE_CODE[stage]:
        (left_out if entry[0] == "!" else listed).update(_files_in(entry.removeprefix("!")))
    return [PACKAGE / name for name in sorted(listed - left_out)]


def frozen_layers_files() -> list[Path]:
    """The files whose code decides what a pretrained encoder's frozen layers make of a clip."""
    entries = ("pretrained", *_FRONT_END, *_READING_AUDIO)
    return [PACKAGE / name for name in sorted({name for e in entries for name in _files_in(e)})]


def _files_in(entry: str) -> Iterator[str]:
    path = os.path.join(PACKAGE, entry)
    if os.path.isdir(path):
        for name in os.listdir(path):
            if not name.startswith((".", "__pycache__")):  # an editor's backups begin with a dot
                yield from _files_in(f"{entry}/{name}")
    elif entry.endswith(SUFFIXES) and os.path.exists(path):
        yield entry
