"""The result of an evaluation."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

from fastope.errors import InputError, require_choice
from fastope.stats import launch
from fastope.stats.results import Evaluation, MetricResult, RatioResult, json_members, to_json
from fastope.storage import FilePath, atomic_path, check_output

if TYPE_CHECKING:
    import pyarrow as pa


class Report(MetricResult):
    """Its attributes mirror its JSON, as in `report.targets["new"].lift.interval`.

    With several metrics, each has them under its name in `metrics`, and each ratio in `ratios`.
    `recommended` and `likely_best` are then the choice over all of them.
    """

    metrics: dict[str, MetricResult]
    ratios: dict[str, RatioResult]

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, (first, *others) = evaluation, evaluation.reports
        self._root = evaluation if others else first
        vars(self).update(vars(evaluation) | vars(self._root))

    if not TYPE_CHECKING:  # which would take any misspelt name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name in MetricResult.__annotations__:
                raise AttributeError(f"This report has several metrics: use .metrics[NAME].{name}")
            raise AttributeError(f"A report has no attribute {name!r}.")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints, as a copy."""
        return to_json(self._root)

    def to_json(self) -> str:
        return "".join(_json_pieces(self._root))

    def write_json(self, file: TextIO) -> None:
        """Write `to_json()` and a line end, a segment at a time: the whole may take gigabytes."""
        file.writelines(_json_pieces(self._root))
        file.write("\n")

    def to_text(self, *, details: bool = False) -> str:
        """One screen or, with `details`, every estimate, bound and segment."""
        from fastope.report.text import plain_text

        return plain_text(self._evaluation, details)

    def show(self, *, details: bool = False) -> None:
        """Print the text, in colour and to the width of the terminal if there is one."""
        from fastope.report.text import print_text

        print_text(self._evaluation, details)

    def to_arrow(self) -> "pa.Table":
        """A row for each metric or ratio, segment or period, and target."""
        from fastope.report.table import as_table

        return as_table(self._evaluation.reports)

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        import polars

        return polars.from_arrow(self.to_arrow())

    def to_html(self) -> str:
        """One self-contained page."""
        from fastope.report.html import render_html

        return render_html(self._evaluation)

    def save_html(self, path: FilePath) -> None:
        check_output(path, "web page")
        page = self.to_html()
        with atomic_path(path) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def meeting(self, verdict: str = "better") -> list[str]:
        """The targets with this verdict, or a stronger one, in every metric, best first.

        A guardrail must hold instead, and the latest period must not veto the target.
        """
        require_choice("requirement", verdict, launch.REQUIREMENTS)
        return launch.meeting(self._evaluation.reports, verdict)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self._root == other._root

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        try:
            from fastope.report.html import render_fragment

            return render_fragment(self._evaluation)
        except InputError:  # without the html extra, a notebook shows the text
            return None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


def _json_pieces(value: Any) -> Iterator[str]:
    members = json_members(value) if isinstance(value, Evaluation | MetricResult) else value
    if not (members and isinstance(members, dict | list)):
        yield json.dumps(value, allow_nan=False, default=json_members)
        return
    is_dict = isinstance(members, dict)
    for place, each in enumerate(members):
        yield ", " if place else "{" if is_dict else "["
        if is_dict:
            yield f"{json.dumps(each)}: "
        yield from _json_pieces(members[each] if is_dict else each)
    yield "}" if is_dict else "]"
