"""A report as one self-contained web page, or as a fragment for a notebook."""

from fastope.errors import import_extra
from fastope.stats.results import Evaluation


def render_html(evaluation: Evaluation) -> str:
    """A whole page. It runs no script and loads nothing."""
    return _render("page.html.j2", evaluation)


def render_fragment(evaluation: Evaluation) -> str:
    """The same content as one element, whose styles apply only inside it."""
    return _render("report.html.j2", evaluation)


def _render(template: str, evaluation: Evaluation) -> str:
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "html")
    from fastope.report.html.view import environment

    return environment().get_template(template).render(evaluation=evaluation)
