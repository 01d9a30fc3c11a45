"""What dvc.yaml and params.yaml must hold for DVC to see each stage's settings."""

from pathlib import Path

from stapes.config.assignments import Tree, read_assignments
from stapes.errors import StapesError
from stapes.io.files import write_text
from stapes.io.text_files import read_text
from stapes.io.yaml import YAMLError, parse_yaml
from stapes.pipeline.graph import READ_CORPUS, STAGES, UPGRADE
from stapes.pipeline.params import CHOICES, FILE
from stapes.recipe import Recipe
from stapes.recipe.sections import SECTIONS

DVC_YAML = Path("dvc.yaml")
# The keys that params.yaml must have. `family` is a recipe's own, and seldom overridden.
KEYS = (*CHOICES, *(name for name in Recipe.model_fields if name != "family"))


def params_of(stage: str) -> list[str]:
    """The keys of params.yaml that a stage lists under `params` in dvc.yaml."""
    if stage == "report":  # it gives the whole command
        return list(KEYS)
    choices = ["corpus"] if stage in READ_CORPUS else []
    choices += ["recipe"] if stage == "train" else []
    return [*choices, *(name for name in SECTIONS[stage] if name in KEYS)]


def watched_values(stage: str) -> Tree:
    """The values that DVC would record for a stage's `params` now."""
    tree = _read_mapping(FILE)
    return {key: tree.get(key) for key in params_of(stage)}


def check_dvc_yaml() -> None:
    """Raise StapesError if dvc.yaml lacks a stage or its `params`, and would so miss a change."""
    stages = _read_mapping(DVC_YAML).get("stages")
    for name in STAGES:
        stage = stages.get(name) if isinstance(stages, dict) else None
        listed = stage.get("params") or [] if isinstance(stage, dict) else None
        if listed is None or any(key not in listed for key in params_of(name)):
            raise StapesError(
                f"{DVC_YAML}: lacks the stage {name}, or some of its params, which this version of "
                f"Stapes needs. {UPGRADE}"
            )


def complete_params(file: Path) -> list[str]:
    """Add to params.yaml, with no value, each key that DVC would miss. Return those keys.

    Raises:
        StapesError: If the file is no valid YAML, or is written so that lines cannot be added.
    """
    if file.exists():
        read_assignments(file)  # for its messages
    tree, text = _read_mapping(file), read_text(file) if file.exists() else ""
    missing: Tree = {key: None if key in CHOICES else {} for key in KEYS if key not in tree}
    if missing:
        lines = [f"{key}: {'null' if key in CHOICES else '{}'}" for key in missing]
        completed = "\n".join([*text.splitlines(), *lines, ""])
        if _parse_mapping(completed) != tree | missing:
            raise StapesError(f"{file}: DVC needs these keys too. Add them: {', '.join(lines)}")
        write_text(file.resolve(), completed)
    return list(missing)


def _read_mapping(file: Path) -> Tree:
    return _parse_mapping(read_text(file)) if file.exists() else {}


def _parse_mapping(text: str) -> Tree:
    try:
        tree = parse_yaml(text)
    except YAMLError:
        return {}
    return tree if isinstance(tree, dict) else {}
