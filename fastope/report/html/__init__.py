"""A report as one self-contained web page, or as a fragment for a notebook."""

from collections.abc import Mapping
from typing import Any

from fastope.errors import import_extra
from fastope.report.result import metric_reports


def render_html(report: Mapping[str, Any]) -> str:
    """A whole page for what `Report.to_dict()` returns. It runs no script and loads nothing."""
    return _render("page.html.j2", report)


def render_fragment(report: Mapping[str, Any]) -> str:
    """The same content as one element, whose styles apply only inside it."""
    return _render("report.html.j2", report)


def _render(template: str, report: Mapping[str, Any]) -> str:
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "html")
    from fastope.report.html.view import environment

    return environment().get_template(template).render(metrics=metric_reports(report))
