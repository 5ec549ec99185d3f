"""The result of an evaluation."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from fastope.errors import InputError, require_choice
from fastope.stats import ranking
from fastope.stats.results import MetricResult, json_members, to_json
from fastope.storage import FilePath, atomic_path, check_output

if TYPE_CHECKING:
    import pyarrow as pa


class Report(MetricResult):
    """Its attributes mirror its JSON, as in `report.targets["new"].lift.interval`.

    With several metrics, each has them under its name in `metrics`.
    """

    metrics: dict[str, MetricResult]

    def __init__(self, metrics: Sequence[MetricResult]) -> None:
        self.metrics = {each.metric: each for each in metrics}
        self._metrics = list(metrics)
        if len(metrics) == 1:
            vars(self).update(vars(metrics[0]))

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

        return plain_text(self._metrics, details)

    def show(self, *, details: bool = False) -> None:
        """Print the text, in colour and to the width of the terminal if there is one."""
        from fastope.report.text import print_text

        print_text(self._metrics, details)

    def to_arrow(self) -> "pa.Table":
        """A row for each metric, segment and target."""
        from fastope.report.table import as_table

        return as_table(self._metrics)

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        import polars

        return polars.from_arrow(self.to_arrow())

    def to_html(self) -> str:
        """One self-contained page."""
        from fastope.report.html import render_html

        return render_html(self._metrics)

    def save_html(self, path: FilePath) -> None:
        check_output(path, "web page")
        page = self.to_html()
        with atomic_path(path) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def meeting(self, verdict: str = "better") -> list[str]:
        """The targets with this verdict, or a stronger one, in every metric."""
        require_choice("requirement", verdict, ranking.REQUIREMENTS)
        return ranking.meeting(self._metrics, verdict)

    @property
    def _root(self) -> Any:
        return self._metrics[0] if len(self._metrics) == 1 else {"metrics": self.metrics}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self._root == other._root

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        try:
            from fastope.report.html import render_fragment

            return render_fragment(self._metrics)
        except InputError:  # without the html extra, a notebook shows the text
            return None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


def _json_pieces(value: Any) -> Iterator[str]:
    members = json_members(value) if isinstance(value, MetricResult) else value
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
