"""From columns to the matrix that trees split."""

from typing import Self

import numpy as np

from fastope.features.categories import Categories
from fastope.features.columns import Contexts
from fastope.features.encoding import Encoding, fit_encoding

_FARTHEST = 1e30  # standard deviations, within float32


class TreeColumns:
    """Numbers are standardised as in an `Encoding`, so that float32 keeps them apart, but are not
    clipped. A category is one column: its rank among the commonest, from 1, or else 0.
    """

    def __init__(self, encoding: Encoding) -> None:
        self.tables, labels = encoding.tables or (), encoding.labels
        self._ranks = {i: Categories(self.tables[i], labels, 0) for i in encoding.categories}
        widths = [1 if table.ndim == 1 else table.shape[1] for table in self.tables]
        self._starts = np.cumsum([0, *widths]).tolist()
        self.width: int = self._starts[-1]
        self.categorical: list[int] = [self._starts[i] for i in self._ranks]

    @classmethod
    def fit(cls, sample: Contexts) -> Self:
        return cls(fit_encoding((), sample, {}))

    def matrix(self, contexts: Contexts, rows: int | None = None) -> np.ndarray:
        """float32, (rows, width). The number of `rows` is needed where there may be no column."""
        out = np.empty((len(contexts[0]) if rows is None else rows, self.width), np.float32)
        for i, (table, part) in enumerate(zip(self.tables, contexts, strict=True)):
            if table.ndim == 1:
                out[:, self._starts[i]] = self._ranks[i].find(part) + 1
            else:
                values = part - table[0]
                values /= table[1]
                own = out[:, self._starts[i] : self._starts[i + 1]]
                np.minimum(np.maximum(values, -_FARTHEST, out=values), _FARTHEST, out=own)
        return out
