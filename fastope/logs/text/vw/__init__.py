"""Vowpal Wabbit's logs, as text or JSON. In all of them the column `action` counts from 0."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request
from fastope.logs.files.file import File, LogFile
from fastope.logs.formats import Part, once_for_file
from fastope.logs.text.blocks import TextFile, TextFormat
from fastope.logs.text.vw.dialects import Dialect, detect_dialect
from fastope.logs.text.vw.json_logs import read_json
from fastope.logs.text.vw.predictions import Predictions, names_actions
from fastope.logs.text.vw.text_logs import read_text

# Each action's hashed features take a kilobyte, however short its line.
_CANDIDATE_BLOCK_BYTES = 2**18
_KINDS_OF_LOG = ("slate", "density")


@dataclass(frozen=True)
class VowpalWabbit(TextFormat):
    is_json: bool  # or else either, by the file's first line
    predictions: LogFile | None = None
    log_defaults: Mapping[str, str] = field(default_factory=dict)

    def defaults(self, file: LogFile) -> Mapping[str, str]:
        dialect = Dialect("dsjson", True) if self.is_json else Dialect("cb", False)
        with suppress(InputError):  # raised again when the file is read
            dialect = detect_dialect(TextFile(file), self.is_json)
        if dialect.label == "ca" and self.predictions and names_actions(self.predictions):
            return dialect.defaults | {"target_action": "target_action"}
        return dialect.defaults

    def parts(self, file: File, asked: int) -> list[Part]:
        return [] if self.predictions else super().parts(file, asked)

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        size = _CANDIDATE_BLOCK_BYTES if "candidates" in request.columns else None
        with TextFile(file, block_bytes=size) as text:
            dialect = once_for_file(part, "dialect", lambda: self._dialect(text))
            given = self.predictions
            predictions = Predictions(given, file.name, dialect) if given else None
            read = read_json if dialect.is_json else read_text
            yield from read(text, part, request, dialect, predictions)
            if predictions:
                predictions.finish()

    def _dialect(self, text: TextFile) -> Dialect:
        dialect = detect_dialect(text, self.is_json)
        is_blank = text.is_small and not bytes(text.head().data).strip()
        if not is_blank and any(
            dialect.defaults.get(key) != self.log_defaults.get(key) for key in _KINDS_OF_LOG
        ):
            raise InputError(
                f"{text.name} holds {dialect.label} examples, and the log began as another kind. "
                "Evaluate each kind by itself."
            )
        return dialect
