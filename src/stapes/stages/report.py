"""The `report` stage: an experiment's scores, learning curves and errors as one HTML page."""

import logging
from pathlib import Path

from stapes.io.text_files import first_characters
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.overwriting import check_outputs

log = logging.getLogger(__name__)

TITLE_END = " · Stapes</title>"


@explaining_os_errors()
def report(
    results: StrPath,
    data: StrPath,
    out: StrPath,
    *,
    about: StrPath | None = None,
    overwrite: bool = False,
) -> None:
    """Write an experiment's HTML report.

    Args:
        results: The folder with `train/`, `model/`, `test.hyp`, `metrics.json` and any `export/`.
        data: The output of `prepare`.
        out: The HTML file to write. The audio clips that it plays go into a folder beside it.
        about: The experiment's `plan/report.yaml`, if Snakemake or DVC ran it. The report then
            gives the command that reproduces it.
        overwrite: Whether `out` may replace a file that is not a report.

    Raises:
        StapesError: If a result is missing or damaged, or if writing `out` would lose an input or a
            file of the user's.
    """
    from stapes.report.page import write_page  # matplotlib is slow to import

    results, data, out = Path(results), Path(data), Path(out)
    about = None if about is None else Path(about)
    folders = results / "train", results / "model", results / "export", data
    inputs = [file for folder in folders for file in folder.glob("*") if file.suffix != ".html"]
    inputs += filter(None, [results / "metrics.json", *results.glob("*.hyp"), about])
    check_outputs([out], inputs, overwrite or _is_report(out))
    write_page(out, results, data, about)
    log.info("Wrote %s", out)


def _is_report(file: Path) -> bool:
    """Whether the file is an earlier result of this stage, even a copied or restored one."""
    return file.is_file() and TITLE_END in first_characters(file, 1000)
