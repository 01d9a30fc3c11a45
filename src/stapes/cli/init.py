"""Create a project folder in which `snakemake --cores all train_rnnt` and `dvc repro` work.

With --upgrade, bring an existing project up to date instead.
"""

import logging
import shlex
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.files import write_text
from stapes.io.resources import TEMPLATE
from stapes.pipeline.upgrade.project import upgrade_project

log = logging.getLogger(__name__)

PROJECT_FILES = (
    *("Snakefile", "workflow", "profiles"),
    *("dvc.yaml", ".dvc/config", ".dvcignore"),
    *("params.yaml", "recipes", "data"),
)
GITIGNORES = {
    ".gitignore": "/exp/\n/dvc_outs/\n/.snakemake/\n/dvc_plots/\n/.venv/\n__pycache__/\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="the project's folder, created if need be"
    )
    parser.add_argument(
        "--upgrade",
        action="store_true",
        help="update its Snakefile, workflow/, profiles/, dvc.yaml and params.yaml, and keep or "
        "name your edits",
    )


def run(options: Namespace) -> None:
    if options.upgrade:
        _upgrade(options.folder)
    else:
        _create(options.folder)


def _upgrade(folder: Path) -> None:
    outcome = upgrade_project(folder)
    for file in outcome.changed:
        original = outcome.originals.get(file)
        saved = f"; yours is saved as {original.name}" if original else ""
        log.info("%s %s%s", "Wrote" if file.exists() else "Removed", file, saved)
    log.info("%s is %s up to date.", folder.resolve(), "now" if outcome.changed else "already")
    if outcome.notes:
        log.warning("Check these before you run it:")
    for file, note in outcome.notes:
        log.warning("  %s: %s", file, note)


def _create(folder: Path) -> None:
    if existing := [name for name in PROJECT_FILES if (folder / name).exists()]:
        raise StapesError(
            f"{folder}: already has {', '.join(existing)}. Name a new folder, or add --upgrade to "
            "bring a project up to date."
        )
    for name in PROJECT_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (TEMPLATE / name).is_dir() else shutil.copyfile
        copy(TEMPLATE / name, folder / name)
    for name, patterns in GITIGNORES.items():
        path = folder / name
        write_text(path, (path.read_text() + "\n" if path.exists() else "") + patterns)

    if shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    else:
        with (folder / ".dvc/config").open("a") as config:
            config.write("    no_scm = true\n")
    log.info("Next: cd %s && snakemake --cores all train_rnnt", shlex.quote(str(folder)))
    log.info("Or `dvc repro`. `dvc exp run` needs a first git commit.")
