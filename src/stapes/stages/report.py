"""The `report` stage: an experiment's scores, findings and errors as a page, and its model card."""

import logging
from pathlib import Path

from stapes.io.text_files import first_characters
from stapes.report.about import About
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
    card: bool = True,
) -> None:
    """Write an experiment's HTML report, and log its findings.

    Args:
        results: The folder with `train/`, `model/`, `test.hyp`, `metrics.json` and any `export/`.
        data: The output of `prepare`.
        out: The HTML file to write. The audio clips that it plays go into a folder beside it.
        about: The experiment's `plan/report.yaml`, if Snakemake or DVC ran it. The report then
            gives the command that reproduces it.
        overwrite: Whether `out` may replace a file that is not a report.
        card: Whether to write the bundle's model card too, if `out` is in `results`.

    Raises:
        StapesError: If a result is missing or damaged, or if writing `out` would lose an input or a
            file of the user's.
    """
    from stapes.report.card import write_model_card
    from stapes.report.diagnosis import diagnose
    from stapes.report.experiment import Reported
    from stapes.report.page import write_page  # matplotlib is slow to import

    results, data, out = Path(results), Path(data), Path(out)
    about = None if about is None else Path(about)
    folders = results / "train", results / "model", results / "export", data
    inputs = [file for folder in folders for file in folder.glob("*") if file.suffix != ".html"]
    inputs += filter(None, [results / "metrics.json", *results.glob("*.hyp"), about])
    check_outputs([out], inputs, overwrite or is_page(out))
    experiment = Reported(results, data, About.load(about) if about else None)
    write_page(out, experiment, diagnoses := diagnose(experiment))
    if card and out.parent.samefile(results):
        write_model_card(experiment)
    for diagnosis in diagnoses:
        log.warning("%s", diagnosis)
    log.info("Wrote %s", out)


def is_page(file: Path) -> bool:
    """Whether the file is a page that Stapes wrote, even a copied or restored one."""
    return file.is_file() and TITLE_END in first_characters(file, 1000)
