"""The options that `segment` and `label` share."""

from argparse import ArgumentParser
from pathlib import Path

from stapes.cli.options import add_asr_model, add_overrides, add_overwrite, seconds, shard
from stapes.stages.recordings import MAX_SECONDS


def add_recordings(parser: ArgumentParser, source_help: str) -> None:
    """Add the model, the folders, and how the work is cut and divided."""
    add_asr_model(parser, "an ASR model that gives word times: a bundle, an ONNX export")
    parser.add_argument("--source", type=Path, required=True, metavar="FOLDER", help=source_help)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for segments.jsonl and its account"
    )
    parser.add_argument(
        "--max-seconds",
        type=seconds,
        default=MAX_SECONDS,
        metavar="N",
        help=f"the longest utterance (default: {MAX_SECONDS:g})",
    )
    parser.add_argument(
        "--shard",
        type=shard,
        metavar="K/N",
        help="only transcribe share K of N, from 1; then run the command once without this",
    )
    add_overrides(parser, "decode settings, such as decode.beam=4, or prepare.text.language")
    add_overwrite(parser)
