"""Transcribe audio files. Prints each file's path, a tab and its text."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from stapes.config import parse_overrides
from stapes.errors import StapesError
from stapes.pipeline.recipe import RECIPE, load_recipe
from stapes.stages.options import add_overrides


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        type=Path,
        required=True,
        metavar="DIR_OR_FILE",
        help="a bundle, or an exported file",
    )
    parser.add_argument("audio", nargs="+", help="audio files, at any sample rate")
    add_overrides(parser)


def run(options: Namespace) -> None:
    import torch

    from stapes.inference.inputs import each_waveform

    recogniser = _load(options.model, options.set)
    with torch.no_grad():
        for path, waveform in each_waveform(options.audio, recogniser.sample_rate):
            print(f"{path}\t{recogniser(waveform)}", flush=True)


def _load(model: Path, settings: list[str]) -> Any:
    from stapes.bundle import Bundle
    from stapes.export.torchscript import load_scripted
    from stapes.inference.inputs import best_device

    overrides = parse_overrides(settings, "--set")
    if any(override.key[0] != "decode" or model.is_file() for override in overrides):
        raise StapesError(
            "--set takes decode settings only, and needs a bundle: an export's are fixed."
        )
    if not model.exists():
        raise StapesError(f"{model}: does not exist. Name a model/ folder, or export/model.pt.")
    if (model / "export.json").is_file():
        return _load(model / "model.pt", settings)
    if model.is_file():
        if not hasattr(exported := load_scripted(model), "transcribe"):
            raise StapesError(f"{model}: is no recogniser. Name the export of one.")
        return exported
    bundle = Bundle.load(model)
    return bundle.recogniser(load_recipe(model / RECIPE, overrides).decode).to(best_device())
