"""The files that each version of `stapes init` copied, and which version a project has."""

import re
from collections.abc import Iterator
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.resources import TEMPLATE
from stapes.io.text_files import read_text
from stapes.io.yaml import parse_yaml
from stapes.pipeline.graph import WORKFLOW_VERSION
from stapes.pipeline.upgrade.yaml_blocks import read_mapping

UPGRADED = ("Snakefile", "workflow", "profiles", "dvc.yaml", "params.yaml")
VERSIONS = Path(__file__).with_name("versions")  # a copy of those for each WORKFLOW_VERSION

Texts = dict[str, str]  # by the file's path within the project


def template(version: int) -> Texts:
    """The files that a version copied into a project."""
    return read_files(TEMPLATE if version == WORKFLOW_VERSION else VERSIONS / str(version))


def read_files(folder: Path) -> Texts:
    """The rules and the YAML files among a folder's `UPGRADED`."""
    files = [folder / name for name in UPGRADED if (folder / name).is_file()]
    files += [f for name in UPGRADED for f in (folder / name).rglob("*") if _is_shipped_kind(f)]
    return {file.relative_to(folder).as_posix(): read_text(file) for file in sorted(files)}


def project_versions(folder: Path) -> tuple[int, int]:
    """The version of a project, and that of its dvc.yaml, which may have been copied apart.

    Raises:
        StapesError: If the folder is no project, or is one of a newer version.
    """
    stated = _snakefile_version(folder / "Snakefile")
    if stated and stated > WORKFLOW_VERSION:
        raise StapesError(
            f"{folder / 'Snakefile'}: has version {stated}, and this Stapes knows up to "
            f"{WORKFLOW_VERSION}. Upgrade Stapes."
        )
    nearest = _dvc_yaml_version(folder / "dvc.yaml", stated)
    if not (version := stated or nearest):
        raise StapesError(
            f"{folder}: is no Stapes project: neither a Snakefile nor a dvc.yaml there runs "
            "Stapes. Name the project's folder, or create one without --upgrade."
        )
    return version, nearest or version


def _is_shipped_kind(file: Path) -> bool:
    return file.suffix in (".smk", ".yaml") and file.is_file()


def _snakefile_version(file: Path) -> int | None:
    code = re.sub("#.*", "", read_text(file)) if file.is_file() else ""
    if "stapes.pipeline" not in code:
        return None
    stated = re.search(r"\bPipeline\([^)]*\bversion\s*=\s*([1-9]\d*)", code)
    return int(stated[1]) if stated else 1  # the first version stated none


def _dvc_yaml_version(file: Path, preferred: int | None) -> int | None:
    """The version whose stages differ least from the file's."""
    if not file.is_file():
        return None
    found = set(_leaves(read_mapping(file)))
    if not preferred and not any("stapes dvc" in leaf for leaf in found):
        return None

    def distance(version: int) -> tuple[int, bool]:
        shipped = set(_leaves(parse_yaml(template(version)["dvc.yaml"])))
        return len(found ^ shipped), version != preferred

    return min(range(WORKFLOW_VERSION, 0, -1), key=distance)


def _leaves(value: object, path: str = "") -> Iterator[str]:
    """Each scalar within a value, after the keys that lead to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}{key}: ")
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path)
    else:
        yield f"{path}{value}"
