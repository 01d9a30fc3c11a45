"""The `check` stage: find every problem that a recipe would have with a corpus, before training."""

import logging
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from stapes.batching.config import UtteranceBatchSettings
from stapes.batching.libraries import check_libraries
from stapes.batching.screening import Screen, refuse_if_crowded
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import (
    CorpusSummary,
    read_split,
    require_audio,
    require_transcripts,
    require_waveforms,
)
from stapes.corpus.preparation import write_corpus
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.errors import StapesError
from stapes.export.sherpa import tell_if_unsuited
from stapes.io.files import write_text
from stapes.io.machine import usable_cores
from stapes.pretrained.base import Base
from stapes.pretrained.tokenizer import published_tokenizer
from stapes.recipe import Recipe
from stapes.recipe.fitting import fit, fitted
from stapes.recipe.published import bound_to
from stapes.report.data import render_check
from stapes.stages import StrPath, explaining_os_errors
from stapes.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@explaining_os_errors()
def check(
    source: StrPath, out: StrPath, recipe: Recipe, *, jobs: int | None = None
) -> CorpusSummary:
    """Check a corpus against a recipe, and write an HTML report. No features are computed.

    Besides what `prepare` checks, this finds the utterances that training would leave out, and the
    text that the tokenizer could not encode.

    Args:
        source: A file or a folder in any supported format, or the name of a known corpus.
        out: The HTML file to write.
        recipe: The whole recipe, which is checked too.
        jobs: How many threads decode the audio. By default, one per core.

    Returns:
        The summary that `prepare` would return. Its `findings` also have the warnings that training
            would give.

    Raises:
        StapesError: If the recipe contradicts itself, if torchaudio does not match torch, or if the
            recipe cannot train on the corpus. In the last case the report is written first.
    """
    source, out, spec = os.fspath(source), Path(out), recipe.spec
    recipe.check_across_stages()
    recipe.refuse_unsegmented(source)
    tell_if_unsuited(spec, recipe.export.chosen(spec.why_not_exportable))
    if spec.uses_audio:
        _check_torchaudio()
    findings = Findings()
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        summary = write_corpus(source, recipe.prepare, data, jobs or usable_cores())
        if not summary["faults"]:
            try:
                _screen(data, recipe, findings)
            except StapesError as error:
                summary["faults"].append(str(error))
        findings.tell()
        write_text(out, render_check(source, summary, data, findings.by_kind))
    log.info("Wrote %s", out)
    if summary["faults"]:
        raise StapesError("\n".join(summary["faults"]))
    summary["findings"] |= findings.by_kind
    return summary


def _check_torchaudio() -> None:
    """Raise StapesError if torchaudio cannot be imported beside this torch.

    Importing torch takes longer than checking a small corpus. So the import is tried only if torch
    is loaded already, or if the two packages' versions suggest that it will fail.
    """
    if "torch" in sys.modules or not _are_from_same_index("torch", "torchaudio"):
        from stapes.audio.torchaudio_support import import_torchaudio

        import_torchaudio()


def _are_from_same_index(*packages: str) -> bool:
    """Whether all are installed, and their versions end alike: with `+cpu`, say, or with no tag."""
    try:
        return len({metadata.version(name).partition("+")[2] for name in packages}) == 1
    except metadata.PackageNotFoundError:
        return False


def _screen(data: Path, recipe: Recipe, findings: Findings) -> None:
    """Run the checks that the later stages would, and add their warnings to `findings`."""
    base = next((Base.find(name, key) for key, name in recipe.base_models().items()), None)
    train, spec = read_split(data, "train"), bound_to(recipe, base).spec
    if base:
        spec.check_base(base)
        spec.check_exports(base, recipe.export.chosen(spec.why_not_exportable))
    vocabulary = Vocabulary.empty()
    if "vocab" in spec.input_stages:
        if recipe.vocab.type != "none":
            require_transcripts(data)
        vocabulary = learn_vocabularies(train, recipe.vocab)
    if spec.needs_waveforms:
        require_waveforms(data)
    elif spec.uses_features:
        require_audio(data)
    check_libraries(recipe.augment)
    if spec.output == "translation" or not isinstance(recipe.batch, UtteranceBatchSettings):
        return
    tokenizer = spec.tokenizer(vocabulary)
    if base and "vocab" not in spec.input_stages:
        tokenizer = published_tokenizer(base)
    if recipe.train.auto:
        recipe = fitted(recipe, fit(recipe, train, tokenizer))
        spec = recipe.spec
    screen = Screen(tokenizer, spec.front_end, findings)
    highest_speed = max(recipe.augment.speeds(spec.front_end.speeds))
    batch = spec.batch_for(base, tokenizer)
    assert isinstance(batch, UtteranceBatchSettings)
    screened = screen.training(train, batch, spec.fewest_frames, highest_speed)
    for split in ("dev", "test"):
        screen.held_out(read_split(data, split))
    refuse_if_crowded(screened, "the corpus")
