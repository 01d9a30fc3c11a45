"""Upgrading a project's folder: everything is merged first, and only then written."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from stapes.io.files import replacing
from stapes.io.text_files import read_text
from stapes.pipeline.graph import TRACKED, WORKFLOW_VERSION
from stapes.pipeline.upgrade.blocks import Merged
from stapes.pipeline.upgrade.dvc_yaml import merge_dvc_yaml
from stapes.pipeline.upgrade.rule_blocks import check_rules
from stapes.pipeline.upgrade.rule_names import removed_names, rename_taken
from stapes.pipeline.upgrade.rules import merge_rules
from stapes.pipeline.upgrade.settings_files import merge_params, merge_profile
from stapes.pipeline.upgrade.templates import Texts, project_versions, template
from stapes.pipeline.upgrade.yaml_blocks import read_mapping

INCLUDE = re.compile(r"""^\s*include:\s*["']([^"'{}]+)["']""", re.MULTILINE)


@dataclass
class Outcome:
    """What an upgrade did.

    Attributes:
        changed: The files that were written or removed.
        originals: For each of those that the user had edited, the copy of it as it was.
        notes: What the user must look at, each with its file.
    """

    changed: list[Path] = field(default_factory=list)
    originals: dict[Path, Path] = field(default_factory=dict)
    notes: list[tuple[Path, str]] = field(default_factory=list)


def upgrade_project(folder: Path) -> Outcome:
    """Bring a project's Snakefile, workflow/, profiles/, dvc.yaml and params.yaml up to date.

    Raises:
        StapesError: If the folder is no project, is of a newer version, or has a file that cannot
            be read. Nothing has been written then.
    """
    version, dvc_version = project_versions(folder)
    base = template(version) | {"dvc.yaml": template(dvc_version)["dvc.yaml"]}
    new, outcome = template(WORKFLOW_VERSION), Outcome()
    found = _read_project(folder, [*base, *new])
    renamed, notes = rename_taken(_rules(base), _rules(found), _rules(new))

    texts = {}
    for name in dict.fromkeys([*new, *found]):
        if name in found:
            merged = _merge_file(
                name, base.get(name), renamed.get(name, found[name]), new.get(name)
            )
            texts[name] = merged.text
            notes += [(name, note) for note in merged.notes]
        elif _is_needed(name, base, found):
            texts[name] = new[name]
    for name, text in _rules(texts).items():
        if text != new.get(name):
            notes += [(name, note) for note in removed_names(text)]
    outcome.notes = [(folder / name, note) for name, note in notes]

    _add_what_dvc_needs(folder, outcome)
    # The Snakefile states the version. It comes last, so that an interrupted upgrade is done again.
    for name in sorted(texts, key=lambda name: name == "Snakefile"):
        if texts[name] != found.get(name):
            if name in found and found[name] != base.get(name):
                outcome.originals[folder / name] = _save_original(folder / name)
            _write(folder / name, texts[name])
            outcome.changed.append(folder / name)
    return outcome


def _read_project(folder: Path, shipped: list[str]) -> Texts:
    """The project's copies of the shipped files, and the files of rules that those include."""
    texts, names = {}, list(shipped)
    for name in names:
        if name in texts or not (file := folder / name).is_file():
            continue
        texts[name] = read_text(file)
        if name in shipped and name.endswith(".yaml"):
            read_mapping(file)  # for its messages
            continue
        check_rules(file, texts[name])
        included = (os.path.normpath(Path(name).parent / n) for n in INCLUDE.findall(texts[name]))
        names += [each for each in included if not each.startswith(("..", "/"))]
    return texts


def _rules(texts: Texts) -> Texts:
    return {name: text for name, text in texts.items() if not name.endswith(".yaml")}


def _is_needed(name: str, base: Texts, found: Texts) -> bool:
    """Whether to write a file that the project lacks. A user may have dropped a whole engine."""
    if name == "params.yaml":
        return True
    return "Snakefile" in found and (name not in base or name.startswith("workflow/"))


def _merge_file(name: str, base: str | None, user: str, new: str | None) -> Merged:
    """Merge one file. `base` or `new` is None if that version has no such file."""
    if user == base:
        return Merged(new or "")
    if base is not None and new is None:
        return Merged(user, ["Stapes no longer uses this file. It is kept, since you edited it."])
    merge: Callable[[str, str, str], Merged]
    if name == "dvc.yaml":
        merge = merge_dvc_yaml
    elif name == "params.yaml":
        merge = merge_params
    elif base == new:
        return Merged(user)
    else:
        merge = merge_profile if name.endswith(".yaml") else merge_rules
    return merge(base or "", user, new or "")


def _add_what_dvc_needs(folder: Path, outcome: Outcome) -> None:
    """Have git ignore DVC's outputs, and create the folder that the first stage depends on."""
    gitignore, pattern = folder / ".gitignore", f"/{TRACKED}/".encode()
    content = gitignore.read_bytes() if gitignore.exists() else b""
    if pattern.strip(b"/") not in (line.strip().strip(b"/") for line in content.splitlines()):
        ending = b"\r\n" if b"\r\n" in content else b"\n"
        _write_bytes(gitignore, ending.join([*content.splitlines(), pattern, b""]))
        outcome.changed.append(gitignore)
    if (folder / "dvc.yaml").exists() and not os.path.lexists(folder / "data"):
        (folder / "data").mkdir()  # `configure` depends on it, in a clone too
        (keeper := folder / "data/.gitkeep").touch()
        outcome.changed.append(keeper)


def _save_original(file: Path) -> Path:
    """Copy a file to NAME.orig, or to NAME.orig2 and so on if that holds something else."""
    content = file.read_bytes()
    copies = (file.with_name(f"{file.name}.orig{n if n > 1 else ''}") for n in count(1))
    copy = next(each for each in copies if not each.exists() or each.read_bytes() == content)
    _write_bytes(copy, content)
    return copy


def _write(file: Path, text: str) -> None:
    """Write a file with the line endings that it has, or remove it if there is no text."""
    if not text:
        file.unlink()
    elif file.exists() and b"\r" in file.read_bytes():
        _write_bytes(file, text.replace("\n", "\r\n").encode())
    else:
        _write_bytes(file, text.encode())


def _write_bytes(file: Path, content: bytes) -> None:
    """Write atomically, through a symbolic link, and with the permissions that the file has."""
    with replacing(file.resolve()) as scratch:
        scratch.write_bytes(content)
        if file.exists():
            shutil.copymode(file, scratch)
