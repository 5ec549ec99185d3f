"""Comparing with what the release reported, and the list of what has changed on purpose."""

import json
import lzma
import math
import zipfile
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

CHECKPOINT_FILE = "_fastope.checkpoint"

_TARGETS = "target", "rival", "uniform", "choice", "table", "from_column", "scores", "softmax"
_NOW_GUARANTEED = "*open*", "metrics", "*clusters*", "weights*"
# Patterns over paths such as "clicks.targets.target.lift.interval", which start with the case's
# name. A match leaves out all that lies below it. Give each its reason.
CHANGED: tuple[str, ...] = (
    # The bound needs no identical rows, and covers clusters and open ranges. A test compares
    # its width with the release's.
    *(f"*.{key}.interval" for key in ("logging", "lift", *_TARGETS)),
    "*.shared_bounds",
    *(
        f"{case}.{key}"
        for case in _NOW_GUARANTEED
        for key in ("*verdict", "*recommended", "*absent")
    ),
    # Their mean weight is above 1, which now fails a check.
    *(
        f"{case}.{key}"
        for case in ("*counts", "trials", "parquet", "csv")
        for key in ("*verdict", "rec*", "*warnings", "targets.*.ci", "targets.*.absent")
    ),
    # The lift is measured from the headline estimate.
    *(f"*.lift.{key}" for key in ("value", "stderr", "ci")),
    # A long tail, a heavy row, or weight that the log lacks withholds a normal interval.
    *(
        f"{case}.ci"
        for case in ("*open*", "*.revenue.*", "segments.groups.#1.*", "*weights*.targets.*")
    ),
    "*weights*.warnings",
    # The logger's value is over skipped rows too, as its interval is.
    "skipped.logging",
    # Segments share δ, and a lift that is twice as clear as needed outweighs its skewness.
    "*.groups.*.verdict",
    "table.*verdict",
)
# These differ for a log that is read today, and must stay for sums that the release saved.
CHANGED_UNLESS_SAVED: tuple[str, ...] = (
    "full_open.*.unsupported_mass",  # it is now summed under an open range too
)


@cache
def reference():
    return json.loads(lzma.decompress((Path(__file__).parent / "v1/reports.json.xz").read_bytes()))


def assert_as_released(found, key, *, saved=False, rel=1e-10):
    """`found` holds everything under this key of the reference, and perhaps more."""
    changed = CHANGED if saved else CHANGED + CHANGED_UNLESS_SAVED
    wrong = list(_differences(found, reference()[key], key.partition("/")[2], changed, rel))
    assert not wrong, f"{len(wrong)} differences:\n" + "\n".join(wrong[:30])


def _differences(found, expected, path, changed, rel):
    if any(fnmatchcase(path, pattern) for pattern in changed):
        return
    if isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        expected = _by_place(expected)
    if isinstance(expected, dict) and isinstance(found, dict | list):
        found = _by_place(found) if isinstance(found, list) else found
        for key, value in expected.items():
            yield from _differences(found.get(key, ...), value, f"{path}.{key}", changed, rel)
    elif isinstance(expected, float) and isinstance(found, float | int):
        if not math.isclose(found, expected, rel_tol=rel, abs_tol=rel / 100):
            yield f"{path} is {found!r}, not {expected!r}"
    elif found != expected:
        yield f"{path} is {'missing' if found is ... else repr(found):.200}, not {expected!r:.200}"


def _by_place(items):
    return {f"#{place}": item for place, item in enumerate(items)}


def relocate(source, copy, old, new):
    """Copy a saved file, as if the logs that it read from one folder had been in another."""
    old, new = (json.dumps(Path(folder).as_posix())[1:-1].encode() for folder in (old, new))
    Path(copy).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(copy, "w") as moved:
        for member in archive.infolist():
            content = archive.read(member)
            is_header = member.filename == "header.json"
            moved.writestr(member, content.replace(old, new) if is_header else content)
