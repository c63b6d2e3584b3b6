"""Confusion matrices, trace heat maps, and the curves of a run."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.report.page import COLOURS

Curves = Mapping[str, Mapping[int, float]]
"""By column of `metrics.csv`: the values by epoch, counted from 1."""

_DPI, _MARGIN_INCHES = 110, 0.1
_MOST_IN_LARGE_TYPE = 24
_PANELS = {
    "Loss": {"train_loss": "training crops", "val_loss": "validation"},
    "Validation macro-F1, per bin or launch": {"val_l1_macro_f1": "L1", "val_l2_macro_f1": "L2"},
}


def png(figure: Figure) -> bytes:
    """The figure as the content of a PNG file, cropped to what it shows."""
    # `bbox_inches="tight"` gives the same picture, but draws the figure once more to measure it.
    figure.set_dpi(_DPI)
    renderer, stream = FigureCanvasAgg(figure).get_renderer(), io.BytesIO()
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(stream, format="png", dpi=_DPI, bbox_inches=figure.get_tightbbox(renderer).padded(_MARGIN_INCHES))
    return stream.getvalue()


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


def trace_figure(
    values: NDArray[Any],
    channels: Sequence[str],
    strips: Mapping[str, NDArray[Any]],
    title: str,
    unit: str,
    l2: Sequence[int] | NDArray[Any] = (),
) -> Figure:
    """Channels as a heat map, over one strip of L1 classes for each entry of `strips`. The legend names `l2`."""
    figure = Figure(figsize=(11, 1.6 + 0.17 * len(channels)))
    heat, below = figure.subplots(2, sharex=True, height_ratios=[len(channels), 1.3 * len(strips)])
    heat.set_facecolor("#ececec")
    top = max(1.0, float(np.nan_to_num(values).max()))
    image = heat.imshow(values, aspect="auto", cmap="viridis", vmin=0, vmax=top, interpolation="nearest")
    heat.set_yticks(range(len(channels)), channels, fontsize=8)
    heat.set_title(title, y=1, fontsize=10, parse_math=False)
    classes = np.array(list(strips.values()))
    palette = ListedColormap(["white", *(COLOURS[name] for name in L1)])
    below.imshow(classes, aspect="auto", cmap=palette, vmin=-1.5, vmax=len(L1) - 0.5, interpolation="nearest")
    below.set_yticks(range(len(strips)), list(strips), fontsize=8)
    below.set_xlabel(f"{unit} (grey: no value, as in most idle bins; white: no label)", fontsize=8)
    figure.subplots_adjust(hspace=0.06, bottom=0.2)
    figure.colorbar(image, ax=[heat, below], fraction=0.02, pad=0.01)
    legend = [Patch(color=COLOURS[L1[i]], label=_with_children(i, l2)) for i in np.unique(classes) if i >= 0]
    if legend:
        figure.legend(
            handles=legend, loc="upper center", bbox_to_anchor=(0.5, 0.06), ncols=3 if len(l2) else 6, fontsize=8
        )
    return figure


def _with_children(l1: int, l2: Sequence[int] | NDArray[Any]) -> str:
    children = [L2[i].removeprefix(f"{L1[l1]}_") for i in sorted(set(l2)) if i >= 0 and PARENT[i] == l1]
    return f"{L1[l1]}: {', '.join(children)}" if children else L1[l1]


def curves_figure(curves: Curves, epoch: int, title: str) -> Figure:
    """A panel for the losses and one for the scores, with a line at the evaluated `epoch`."""
    panels = {name: lines for name, lines in _PANELS.items() if lines.keys() & curves.keys()}
    figure = Figure(figsize=(5.2 * len(panels), 3.6), layout="constrained")
    for axes, (name, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for column in filter(curves.__contains__, lines):
            axes.plot(list(curves[column]), list(curves[column].values()), marker=".", label=lines[column])
        axes.axvline(epoch, color="#888888", linestyle=":", label="this model")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(title=name, xlabel="Epoch", ylim=(0, None if name == "Loss" else 1.02))
        axes.grid(alpha=0.25)
        axes.legend(loc="upper right" if name == "Loss" else "lower right")
    figure.suptitle(title)
    return figure
