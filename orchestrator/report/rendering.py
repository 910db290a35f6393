"""Fills a page's template. Everything that goes in is escaped."""

import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.report.tables import INTERVAL_NOTE, PLUS_MINUS


def render(template: str, **content: object) -> str:
    environment = Environment(
        loader=PackageLoader("orchestrator.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"PLUS_MINUS": PLUS_MINUS, "INTERVAL_NOTE": INTERVAL_NOTE}
    environment.filters |= {"setting": setting, "headings": _headings}
    return environment.get_template(template).render(**content)


def _headings(sections: str) -> list[tuple[str, str]]:
    """(id, heading) of each section. Users' text is escaped by now, so it cannot pass for one."""
    return re.findall(r'<section id="([\w-]+)">\s*<h2>([^<]*)</h2>', sections)


def setting(value: object) -> str:
    """A setting as a spec would spell it, with no more digits than a reader wants."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
