"""Confusion matrices as figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.report.page import COLOURS

_MOST_IN_LARGE_TYPE = 24


def shown_classes(counts: NDArray[Any]) -> NDArray[np.intp]:
    """The classes that a confusion figure has: all of L1, and those of L2 that occur in the truth or a prediction."""
    return np.flatnonzero(counts.any(0) | counts.any(1)) if len(counts) == len(L2) else np.arange(len(counts))


def confusion_figure(counts: NDArray[Any], title: str) -> Figure:
    """A confusion matrix in percent of each row, for the `shown_classes`. L2 classes are boxed by their L1 class."""
    fine, shown = len(counts) == len(L2), shown_classes(counts)
    left_out = len(counts) - len(shown)
    if not len(shown):
        figure = Figure(figsize=(7.5, 1))
        figure.suptitle(
            f"{title}\nNothing here has an L2 label, so all {left_out} classes are left out", parse_math=False
        )
        return figure
    names, counts = [(L2 if fine else L1)[i] for i in shown], counts[np.ix_(shown, shown)]
    support, dense = counts.sum(1), len(shown) > _MOST_IN_LARGE_TYPE
    shares = counts / np.where(support, support, np.nan)[:, None]
    side = float(np.interp(len(shown), (2, len(L1), len(L2)), (4, 7, 15)))
    figure = Figure(figsize=(side + 0.5, side))
    axes = figure.subplots()
    axes.set_facecolor("#ececec")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    size = 8.5 if dense else 10
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=size)
    axes.set_yticks(range(len(names)), [f"{n} ({s})" for n, s in zip(names, support, strict=True)], fontsize=size)
    for label, count in zip(axes.get_yticklabels(), support, strict=True):
        label.set_color("black" if count else "#999999")
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.55 else "black"
        axes.text(column, row, f"{share * 100:.0f}", ha="center", va="center", fontsize=5.5 if dense else 9, c=colour)
    if fine:
        _box_families(axes, [PARENT[i] for i in shown])
    axes.set_xlabel("Predicted class" + "; a box holds one L1 class" * fine)
    axes.set_ylabel("True class (its count); grey rows have a count of 0")
    note = f"\nClasses left out, with neither truth nor predictions: {left_out}" if left_out else ""
    axes.set_title(f"{title}\n% of each row{note}", y=1, parse_math=False)
    figure.colorbar(image, ax=axes, fraction=0.02, pad=0.02, format=lambda share, _: f"{share:.0%}")
    return figure


def _box_families(axes: Axes, parents: Sequence[int]) -> None:
    for index in sorted(set(parents)):
        name, first, size = L1[index], parents.index(index) - 0.5, parents.count(index)
        axes.add_patch(Rectangle((first, first), size, size, fill=False, edgecolor=COLOURS[name], linewidth=2))
        axes.axhline(first, color="#bbbbbb", linewidth=0.4)
        axes.axvline(first, color="#bbbbbb", linewidth=0.4)
