"""The lines of Vowpal Wabbit text, and the labels before their first bar."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import (
    flags,
    list_lengths,
    places_within,
    spans,
    to_arrow,
    to_numpy,
    where_byte,
)
from fastope.logs.batch import MAX_ACTIONS
from fastope.logs.text.blocks import Block, decode, excerpt

_FORM = "is no label of cb or cb_adf: action:cost:probability | features."
_PARTIAL_LABEL = r"^\d+(:[-+]?[\d.]+([eE][-+]?\d+)?)?$"


class Labels:
    """Arrays over a block's lines, and over the words that are labels: `2`, `2:1`, `2:1:0.5`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        codes = np.frombuffer(block.data, np.uint8)
        offsets = block.line_offsets()
        self._starts, self._stops = offsets[:-1], offsets[1:]
        bars = np.append(np.flatnonzero(where_byte(block.data, b"|")), len(codes))
        self._bars = np.minimum(bars[np.searchsorted(bars, self._starts)], self._stops)
        has_bar = self._bars < self._stops
        self.heads = self._text(self._starts, self._bars, np.arange(self._starts.size))
        worded = np.flatnonzero(to_numpy(pc.binary_length(self.heads), np.int32))
        self.blank = ~has_bar
        self.blank[worded] = False
        touches_bar = has_bar & (codes[self._bars - 1] > ord(" "))
        self._read_words(worded, touches_bar)
        meaningful = has_bar | self.blank | self.shared
        meaningful[self.line[self.is_logged]] = True
        self.refuse(np.flatnonzero(~meaningful), _FORM)

    def _read_words(self, worded: np.ndarray, touches_bar: np.ndarray) -> None:
        split = pc.ascii_split_whitespace(
            self.heads.take(to_arrow(worded)), max_splits=MAX_ACTIONS + 2
        )
        counts, words = list_lengths(split), split.flatten()
        too_many = worded[counts > MAX_ACTIONS + 2]
        self.refuse(too_many, f"has more than the limit of {MAX_ACTIONS:,} actions.")
        line, place = np.repeat(worded, counts), places_within(counts)
        pieces = pc.split_pattern(words, ":", max_splits=3)
        sizes, self._pieces = list_lengths(pieces), pieces.flatten()
        firsts = np.cumsum(sizes) - sizes
        shared = (place == 0) & flags(pc.starts_with(words, "shared"))
        if shared.any():
            shared &= flags(pc.match_substring_regex(words, "^shared(:|$)"))
        self.shared = np.zeros(self._starts.size, bool)
        self.shared[line[shared]] = True
        # The last word is a tag if it starts with ' or, being no whole label, touches the bar.
        is_last = place == np.repeat(counts, counts) - 1
        tag = is_last & (flags(pc.starts_with(words, "'")) | (touches_bar[line] & (sizes != 3)))
        kept = ~tag & ~shared
        # Only a whole label may name its action by a word, and none stands on a shared line.
        unknown = kept & self.shared[line]
        if (partial := np.flatnonzero(kept & (sizes != 3))).size:
            known = pc.match_substring_regex(words.take(to_arrow(partial)), _PARTIAL_LABEL)
            unknown[partial[~flags(known)]] = True
        self.refuse(line[unknown], f"has a word before its first bar that {_FORM}")
        self.line, self.place, self._firsts = line[kept], place[kept], firsts[kept]
        self.is_bare, self.is_logged = sizes[kept] == 1, sizes[kept] == 3
        self.refuse(self.line[sizes[kept] > 3], _FORM)

    def observed(self, example_of_line: np.ndarray, cause: str) -> np.ndarray:
        """Each example's label with a probability above 0, or else one with 0, to be refused."""
        labels = np.flatnonzero(self.is_logged)
        examples = example_of_line[self.line[labels]]
        if np.diff(examples).all():
            return labels
        zero = flags(pc.match_substring_regex(self.piece(labels, 2), r"^[-+]?0*\.?0*([eE].*)?$"))
        self.refuse(self.line[labels[~zero]][1:][np.diff(examples[~zero]) == 0], cause)
        order = np.lexsort((zero, examples))
        return labels[order][np.diff(examples[order], prepend=-1) > 0]

    def piece(self, labels: np.ndarray, place: int) -> pa.Array:
        """The labels' action (0), cost (1) or probability (2), as text."""
        return self._pieces.take(to_arrow(self._firsts[labels] + place))

    def actions(self, labels: np.ndarray) -> np.ndarray:
        ids = self.piece(labels, 0)
        bad = ~flags(pc.match_substring_regex(ids, r"^0*[1-9]\d{0,9}$"))
        self.refuse(self.line[labels[bad]], "needs an action that is a whole number from 1.")
        return to_numpy(ids, np.int64)

    def features(self, lines: np.ndarray) -> pa.Array:
        return self._text(self._bars[lines], self._stops[lines], lines)

    def refuse(self, lines: np.ndarray, cause: str) -> None:
        if lines.size:
            text = self.block.data[self._starts[lines[0]] : self._stops[lines[0]]]
            raise InputError(f"{self.block.position.where(lines[0])}: {excerpt(text)} {cause}")

    def _text(self, starts: np.ndarray, stops: np.ndarray, lines: np.ndarray) -> pa.Array:
        cells = spans(self.block.data, starts, stops)
        text = decode(cells, self.block.position.locator(lines))
        return pc.ascii_trim_whitespace(text)
