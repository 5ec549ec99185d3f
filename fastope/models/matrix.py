"""From columns to the matrix that trees split."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from fastope.events.ids import Index
from fastope.features.columns import Contexts
from fastope.features.encoding import fit_encoding

_FARTHEST = 1e30  # standard deviations, within float32


class TreeColumns:
    """Takes an `Encoding`'s tables. Numbers are standardised, so that float32 keeps them apart. A
    category is one column: its rank among the commonest, from 1, or else 0.
    """

    def __init__(self, tables: Sequence[np.ndarray]) -> None:
        self.tables = tuple(tables)
        self._indexes = {i: Index(table) for i, table in enumerate(tables) if table.ndim == 1}
        widths = [1 if table.ndim == 1 else table.shape[1] for table in tables]
        self._starts = np.cumsum([0, *widths]).tolist()
        self.width: int = self._starts[-1]
        self.categorical: list[int] = [self._starts[i] for i in self._indexes]

    @classmethod
    def fit(cls, sample: Contexts) -> Self:
        return cls(fit_encoding((), sample, {}).tables or ())

    def matrix(self, contexts: Contexts, rows: int | None = None) -> np.ndarray:
        """float32, (rows, width). The number of `rows` is needed where there may be no column."""
        out = np.empty((len(contexts[0]) if rows is None else rows, self.width), np.float32)
        for i, (table, part) in enumerate(zip(self.tables, contexts, strict=True)):
            if table.ndim == 1:
                out[:, self._starts[i]] = self._indexes[i].find(part) + 1
            else:
                values = part - table[0]
                values /= table[1]
                own = out[:, self._starts[i] : self._starts[i + 1]]
                np.minimum(np.maximum(values, -_FARTHEST, out=values), _FARTHEST, out=own)
        return out
