"""The `stapes` command. A subcommand's module is imported only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TextIO, cast

from stapes import __version__
from stapes.cli.commands import run_command
from stapes.errors import StapesError, suggest
from stapes.io.console import STANDARD_OUTPUT, NamedOutput, log_last_words, start_logging

COMMANDS = {
    "init": "create a project that Snakemake and DVC can run",
    "doctor": "check the GPUs, cores, memory, disk and network for training",
    "prepare": "read a corpus into checked train, dev and test manifests",
    "check": "find the problems that a recipe would have with a corpus",
    "write": "convert a prepared corpus for Kaldi, WeNet or NeMo",
    "resolve": "decide the `auto` settings that depend on the corpus",
    "features": "compute fbank or MFCC features, as Kaldi archives",
    "cmvn": "compute CMVN statistics: the features' mean and variance",
    "vocab": "train the tokenizer: unigram, BPE, characters or words",
    "train": "train a model under torchrun, or resume from a checkpoint",
    "average": "checkpoint averaging: turn a finished run into a bundle",
    "tune": "choose the search, its weights and an n-gram LM on the dev set",
    "bundle": "give a bundle its search, language model or vocoder",
    "export": "export to TorchScript, ONNX or torch.export, and verify it",
    "decode": "write a bundle's hypotheses for the dev and test sets",
    "score": "compute WER, CER, BLEU, perplexity or audio quality",
    "report": "write an experiment's HTML report",
    "compare": "compare experiments, with paired significance tests",
    "runs": "list every run: its state, progress, best score and size",
    "pause": "have a run save and pause, wherever it is running",
    "clean": "show what takes the space, and free what nothing needs",
    "evaluate": "score models on any corpus, side by side, with their speed",
    "transcribe": "speech recognition (ASR): recordings to text or subtitles",
    "align": "forced alignment: the time of each word of a transcript",
    "segment": "cut long recordings with loose transcripts into a corpus",
    "label": "pseudo-labelling: a teacher model makes a corpus of bare audio",
    "audit": "find a corpus's wrong labels, and correct them on a page",
    "translate": "machine translation of text, or speech translation",
    "sample": "draw sentences from a language model",
    "synthesize": "text to speech (TTS)",
    "denoise": "speech enhancement: remove the noise from recordings",
    "convert": "voice conversion, or resynthesis with a vocoder",
    "dvc": "run one stage of dvc.yaml",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A user's mistake is logged with no traceback.

    Args:
        argv: The arguments after `stapes`. By default, those of this process.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:12}{purpose}" for name, purpose in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="stapes",
        description="Train ASR, TTS and other speech models reproducibly.",
        epilog=f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"stapes {__version__}")
    parser.add_argument("command", help="one of those below; each has its own --help")
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    if command not in COMMANDS:
        parser.error(f"there is no command '{command}'. {suggest(command, COMMANDS)}")

    start_logging(None)
    try:
        with redirect_stdout(cast(TextIO, NamedOutput(sys.stdout))):
            run_command(arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        _discard_output()
        return 141
    except (StapesError, OSError) as cause:
        error = StapesError.of(cause)
        log_last_words(error)
        os_error = cause.__cause__ or cause  # a stage raises it as a StapesError
        if getattr(os_error, "filename", None) == STANDARD_OUTPUT:
            _discard_output()
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


def _discard_output() -> None:
    """Send stdout to /dev/null, or Python would flush it again at exit and print that failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
