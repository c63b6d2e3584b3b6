"""Confusion matrices as figures: of a whole level, and of the L2 classes of one L1 class."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.report.figures import WIDTH, axes_at, short_name, styled
from tracegen.report.page import COLOURS, percent
from tracegen.traces.arrays import Ints

# Lengths are in points.
_INCH, _LARGEST_CELL, _GAP, _BAND, _AXIS_LABEL = 72, 18, 3, 4, 13
_FONT, _SMALLEST_FONT = 7, 5.5
_MOST_WITH_NUMBERS = 28
_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


class Matrix(NamedTuple):
    """Counts by true class (rows) and predicted class (columns), with their labels."""

    counts: Ints
    rows: Sequence[str]
    columns: Sequence[str]
    parents: Sequence[int] = ()
    """In the matrix of all L2 classes, the L1 class of each."""
    others: int = 0
    """How many of the last columns are whole L1 classes, after the L2 classes of the rows' own."""


def whole_matrix(counts: Ints) -> Matrix | None:
    """All L1 classes, or the L2 classes that occur in the truth or a prediction. None if nothing is counted."""
    if not counts.any():
        return None
    if len(counts) == len(L1):
        return Matrix(counts, L1, L1)
    shown = np.flatnonzero(counts.any(0) | counts.any(1))
    names = list(map(short_name, shown))
    return Matrix(counts[np.ix_(shown, shown)], names, names, [PARENT[i] for i in shown])


def matrices_by_l1(counts: Ints) -> Iterator[tuple[str, Matrix]]:
    """From the counts of L2 classes, a matrix for each L1 class that would have more than one cell.

    What was taken for another L1 class is in a column for that class, so each row keeps its whole count.
    """
    child_of = np.array(PARENT)[:, None] == np.arange(len(L1))
    for l1, name in enumerate(L1):
        own, rows = child_of[:, l1], counts[child_of[:, l1]]
        shown = np.flatnonzero(own & (counts.any(1) | rows.any(0)))
        others = [other for other in np.flatnonzero((rows @ child_of).any(0)) if other != l1]
        if len(shown) + len(others) > 1:
            cells = np.hstack([counts[np.ix_(shown, shown)], counts[shown] @ child_of[:, others]])
            names = list(map(short_name, shown))
            yield name, Matrix(cells, names, names + [L1[other] for other in others], others=len(others))


def left_out_of(matrix: Matrix) -> int:
    """How many classes the matrix of all L2 classes lacks."""
    return len(L2) - len(matrix.rows) if matrix.parents else 0


@styled
def confusion_figure(matrix: Matrix, title: str) -> Figure:
    """A matrix in percent of each row. One with too many classes for legible numbers has a colour bar instead."""
    support, (down, across) = matrix.counts.sum(1), matrix.counts.shape
    has_numbers = across <= _MOST_WITH_NUMBERS
    rows = [f"{name} ({n:,})" if has_numbers else name for name, n in zip(matrix.rows, support, strict=True)]
    size = float(np.interp(across, (_MOST_WITH_NUMBERS, len(L2)), (_FONT, _SMALLEST_FONT)))
    gap = _GAP + _BAND * bool(matrix.parents)
    left, below = (_longest(labels, size) + gap + _GAP for labels in (rows, matrix.columns))
    cell = min(_LARGEST_CELL, (WIDTH * _INCH - left - _AXIS_LABEL) / across)
    figure = Figure(figsize=(across * cell / _INCH, down * cell / _INCH))
    axes = axes_at(figure, 0, 0, *figure.get_size_inches())
    axes.set(xlim=(0, across), ylim=(down, 0), xticks=[], yticks=[])
    cells = _fill(axes, matrix.counts, min(_FONT, max(cell / 2.5, _SMALLEST_FONT)) if has_numbers else None)

    # Plain text, since ticks take several times as long to lay out.
    for i, name in enumerate(rows):
        axes.text(
            -gap / cell, i + 0.5, name, ha="right", va="center", size=size, c="black" if support[i] else "#777777"
        )
    for i, name in enumerate(matrix.columns):
        style = "italic" if i >= across - matrix.others else "normal"
        axes.text(i + 0.5, down + gap / cell, name, ha="center", va="top", rotation=90, size=size, style=style)
    axes.text(-left / cell, down / 2, "True class" + " (count)" * has_numbers, ha="right", va="center", rotation=90)
    others = " (italic: another L1 class)" * bool(matrix.others)
    axes.text(across / 2, down + below / cell, f"Predicted class{others}", ha="center", va="top")
    if matrix.others:
        axes.axvline(across - matrix.others, color="black", linewidth=1)
    above = _mark_l1_classes(axes, matrix.parents, cell) if matrix.parents else 0
    axes.text(across / 2, -(above + _GAP) / cell, title, ha="center", va="bottom", size=_FONT + 1)
    if not has_numbers:
        place = axes_at(figure, across * cell / _INCH - 2, -(below + _GAP) / _INCH - 0.08, 1.9, 0.08)
        figure.colorbar(cells, place, orientation="horizontal", ticks=[0, 5, 25, 50, 100], label="% of the row")
    return figure


def _longest(labels: Sequence[str], size: float) -> float:
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(label, font, ismath=False)[0] for label in labels)


def _fill(axes: Axes, counts: Ints, font: float | None) -> PolyCollection:
    """Colour the cells that have a count, and with a `font` write their shares. A row without any is grey."""
    support, filled = counts.sum(1), np.argwhere(counts)
    shares = counts[counts > 0] / support[filled[:, 0]]
    squares: Any = filled[:, None, ::-1] + _CORNERS
    cells = PolyCollection(squares, array=100 * shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), linewidths=0)
    axes.add_collection(cells, autolim=False)
    diagonal: Any = np.arange(len(counts))[:, None, None] + _CORNERS
    axes.add_collection(PolyCollection(diagonal, facecolors="none", edgecolors="#999999", lw=0.3, zorder=2))
    for row in np.flatnonzero(support == 0):
        axes.axhspan(row, row + 1, color="#ececec", linewidth=0)
    for (row, column), share in zip(filled, shares, strict=True) if font else ():
        words, colour = percent(share).removesuffix("%"), "white" if share > 0.42 else "black"
        axes.text(column + 0.5, row + 0.5, words, ha="center", va="center", size=font, c=colour, in_layout=False)
    return cells


def _mark_l1_classes(axes: Axes, parents: Sequence[int], cell: float) -> float:
    """Box each L1 class, name it above its columns, and repeat its colour at the sides. Returns the names' height."""
    first, band, end = 0, _BAND / cell, len(parents)
    for parent, members in groupby(parents):
        size, colour = len(list(members)), COLOURS[L1[parent]]
        axes.add_artist(Rectangle((first, first), size, size, fill=False, ec=colour, lw=0.9, zorder=3))
        for corner, *extent in (((first, -band), size, band), ((first, end), size, band), ((-band, first), band, size)):
            axes.add_artist(Rectangle(corner, *extent, fc=colour, ec="white", lw=0.4, clip_on=False))
        axes.text(first + size / 2, -band - _GAP / cell, L1[parent], ha="center", va="bottom", rotation=90)
        first += size
    borders = np.flatnonzero(np.diff(parents)) + 1
    for lines in (axes.hlines, axes.vlines):
        lines(borders, 0, end, "#bbbbbb", linewidth=0.3)
    return _BAND + 2 * _GAP + _longest([L1[parent] for parent in set(parents)], _FONT)
