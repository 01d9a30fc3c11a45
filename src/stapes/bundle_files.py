"""The names of a bundle's files, for code that cannot wait for torch."""

from pathlib import Path

from stapes.errors import StapesError

INDEX, WEIGHTS, RECIPE = "bundle.json", "model.safetensors", "recipe.yaml"
SEARCH_FILES = "decode"  # the folder of its language model, vocoder or hotwords


def model_in(path: Path) -> Path:
    """The bundle in an experiment's folder. Any other path is returned as it is."""
    return path / "model" if (path / "model" / INDEX).is_file() else path


def require_bundle(folder: Path, setting: str = "") -> None:
    for name in (INDEX, WEIGHTS, RECIPE):
        if not (folder / name).is_file():
            raise StapesError(
                f"{setting}{': ' * bool(setting)}{folder}: has no {name}, so it is no bundle. Name "
                "the model/ folder of an experiment."
            )
