"""The data check, as a page of its own and as part of an experiment's."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stapes.corpus.findings import MEANINGS
from stapes.corpus.manifest import REJECTED, RERUN, UNREAD
from stapes.files import parse_json
from stapes.text_files import numbered_lines

LISTED = 2000  # of the rejections, and of what was not read


def fill(template: str, **values: Any) -> str:
    loader = PackageLoader("stapes.report", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return templates.get_template(template).render(**values)


def data_section(
    summary: Mapping[str, Any], data: Path, findings: Mapping[str, Any]
) -> dict[str, Any]:
    """`findings` are those that depend on the recipe."""
    return {
        "corpus": summary,
        "rejected": _first_rows(data / REJECTED),
        "unread": _first_rows(data / UNREAD) if summary.get("unread") else [],
        "findings": {MEANINGS[kind]: f for kind, f in {**summary["findings"], **findings}.items()},
    }


def _first_rows(path: Path) -> list[dict[str, Any]]:
    lines = islice(numbered_lines(path), LISTED)
    needs = {"where": str, "reason": str}
    return [parse_json(line, place, needs=needs, remedy=RERUN) for place, line in lines]


def render_check(
    source: str, summary: Mapping[str, Any], data: Path, findings: Mapping[str, Any] | None = None
) -> str:
    return fill(
        "check.html", source=Path(source).name, **data_section(summary, data, findings or {})
    )
