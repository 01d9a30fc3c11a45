"""The project files that come with Stapes: recipes, rules and the embedded corpus."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries them inside the package; in a checkout they are the checkout itself.
TEMPLATE = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]


def shipped(relative: str) -> Path:
    """The working directory's copy of a project file if there is one, or else Stapes's copy."""
    return Path(relative) if Path(relative).exists() else TEMPLATE / relative
