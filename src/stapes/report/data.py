"""The data check in HTML: a page of its own, and a section of an experiment's report."""

from collections.abc import Mapping
from itertools import islice, takewhile
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from stapes.corpus.findings import MEANINGS
from stapes.corpus.manifest import REJECTED, RERUN, UNREAD
from stapes.io.files import parse_json
from stapes.io.text_files import numbered_lines

MAX_ROWS = 2000  # in the table of rejected utterances, and in that of unread input


def data_section(
    summary: Mapping[str, object], data: Path, findings: Mapping[str, object]
) -> dict[str, object]:
    """The variables that the template `data.html` needs.

    Args:
        summary: The contents of the prepared corpus's `corpus.json`.
        data: The folder that `stapes prepare` wrote.
        findings: Warnings that depend on the recipe, by kind. The summary has the corpus's own.
    """
    corpus_findings = summary["findings"]
    assert isinstance(corpus_findings, Mapping)
    return {
        "corpus": summary,
        "rejected": _first_rows(data / REJECTED),
        "unread": _first_rows(data / UNREAD) if summary.get("unread") else [],
        "findings": {
            MEANINGS[kind]: finding for kind, finding in {**corpus_findings, **findings}.items()
        },
    }


def _first_rows(path: Path) -> list[dict[str, object]]:
    """The rows to show. Those outside the share, which come last, have no fault to mend."""
    needs = {"where": str, "reason": str}
    rows = (parse_json(line, at, needs=needs, remedy=RERUN) for at, line in numbered_lines(path))
    return [*islice(takewhile(lambda row: row.get("kind") != "outside_share", rows), MAX_ROWS)]


def verbatim_template(name: str) -> Template:
    """The template of a page for the corpus's owner, which shows paths and texts as they are."""
    loader = PackageLoader("stapes.report", ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(name)


def render_check(
    source: str,
    summary: Mapping[str, object],
    data: Path,
    findings: Mapping[str, object] | None = None,
) -> str:
    """The data check of the corpus `source` as an HTML page. See `data_section` for the rest."""
    return verbatim_template("check.html").render(
        source=Path(source).name, **data_section(summary, data, findings or {})
    )
