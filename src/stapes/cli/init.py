"""Create a project folder in which `snakemake --cores all train_rnnt` and `dvc repro` work."""

import logging
import shlex
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.files import write_text
from stapes.io.resources import TEMPLATE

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


def run(options: Namespace) -> None:
    folder: Path = options.folder
    if existing := [name for name in PROJECT_FILES if (folder / name).exists()]:
        raise StapesError(f"{folder}: already has {', '.join(existing)}. Name a new folder.")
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
