"""The data check, as a page of its own and as part of an experiment's."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stapes.corpus.findings import MEANINGS
from stapes.corpus.manifest import REJECTED
from stapes.files import parse_json
from stapes.text_files import numbered_lines

LISTED = 2000  # rejections


def fill(template: str, **values: Any) -> str:
    loader = PackageLoader("stapes.report", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return templates.get_template(template).render(**values)


def data_section(
    summary: Mapping[str, Any], data: Path, findings: Mapping[str, Any]
) -> dict[str, Any]:
    """`findings` are those that depend on the recipe."""
    lines = islice(numbered_lines(data / REJECTED), LISTED)
    return {
        "corpus": summary,
        "rejected": [parse_json(line, place) for place, line in lines],
        "findings": {MEANINGS[kind]: f for kind, f in {**summary["findings"], **findings}.items()},
    }


def render_check(
    source: str, summary: Mapping[str, Any], data: Path, findings: Mapping[str, Any] | None = None
) -> str:
    return fill(
        "check.html", source=Path(source).name, **data_section(summary, data, findings or {})
    )
