"""The result of an evaluation."""

import json
import marshal
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fastope.errors import InputError, require_choice
from fastope.storage import FilePath, atomic_path, check_output

if TYPE_CHECKING:
    import pyarrow as pa

REQUIREMENTS = {"better": ("better",), "likely better": ("better", "likely better")}


class Report:
    def __init__(self, result: dict[str, Any]) -> None:
        """Takes over `result`, in which no two places may hold the same list or dict."""
        self._frozen = marshal.dumps(result, 2)  # loads ten times as fast as a deepcopy
        self._unshared = [result]  # until the first `to_dict` gives it away

    @property
    def _result(self) -> dict[str, Any]:
        """To read, not to keep."""
        return next(iter(self._unshared), None) or marshal.loads(self._frozen)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints, as a copy."""
        try:
            return self._unshared.pop()
        except IndexError:
            return marshal.loads(self._frozen)

    def to_json(self) -> str:
        return json.dumps(self._result, allow_nan=False)

    def to_text(self, *, details: bool = False) -> str:
        """One screen or, with `details`, every estimate, bound and segment."""
        from fastope.report.text import plain_text

        return plain_text(self._result, details)

    def show(self, *, details: bool = False) -> None:
        """Print the text, in colour and to the width of the terminal if there is one."""
        from fastope.report.text import print_text

        print_text(self._result, details)

    def to_arrow(self) -> "pa.Table":
        """A row for each metric, segment and target."""
        from fastope.report.table import as_table

        return as_table(self._result)

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        import polars

        return polars.from_arrow(self.to_arrow())

    def to_html(self) -> str:
        """One self-contained page."""
        from fastope.report.html import render_html

        return render_html(self._result)

    def save_html(self, path: FilePath) -> None:
        check_output(path, "web page")
        page = self.to_html()
        with atomic_path(path) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def meeting(self, verdict: str = "better") -> list[str]:
        """The targets with this verdict, or a stronger one, in every metric."""
        require_choice("requirement", verdict, REQUIREMENTS)
        reports = metric_reports(self._result)
        return [
            name
            for name in reports[0]["ranking"]
            if all(each["targets"][name]["verdict"] in REQUIREMENTS[verdict] for each in reports)
        ]

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        try:
            from fastope.report.html import render_fragment

            return render_fragment(self._result)
        except InputError:  # without the html extra, a notebook shows the text
            return None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


def metric_reports(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list(result["metrics"].values()) if "metrics" in result else [dict(result)]
