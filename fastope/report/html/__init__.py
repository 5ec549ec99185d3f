"""A report as one self-contained web page, or as a fragment for a notebook."""

from collections.abc import Sequence

from fastope.errors import import_extra
from fastope.stats.results import MetricResult


def render_html(metrics: Sequence[MetricResult]) -> str:
    """A whole page. It runs no script and loads nothing."""
    return _render("page.html.j2", metrics)


def render_fragment(metrics: Sequence[MetricResult]) -> str:
    """The same content as one element, whose styles apply only inside it."""
    return _render("report.html.j2", metrics)


def _render(template: str, metrics: Sequence[MetricResult]) -> str:
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "html")
    from fastope.report.html.view import environment

    return environment().get_template(template).render(metrics=metrics)
