"""The style and the formats of all figures, the heat map of a trace, a run's curves, and channels' importance.

A figure is drawn at the size at which a paper prints it, so its fonts are not scaled down there.
"""

import io
import textwrap
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap, Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from tracegen.corpus.captions import Caption
from tracegen.labels.taxonomy import L1, L2, LEVELS, PARENT
from tracegen.report.page import COLOURS
from tracegen.traces.channels import SHAPE_SET, channel_names

if TYPE_CHECKING:  # `show` draws without PyTorch
    from tracegen.evaluation.importance import Importance

Format = Literal["png", "pdf", "svg"]
FORMATS: tuple[Format, ...] = get_args(Format)
Curves = Mapping[str, Mapping[int, float]]
"""By column of `metrics.csv`: the values by epoch, counted from 1."""

WIDTH = 6.9
"""The most inches that a figure's content takes. With its margins, that is the width of a page."""
DPI = 200
_MARGIN, _FONT, _MISSING = 0.05, "DejaVu Sans", "#c4c4c4"
_LINEAR_BELOW = 0.001
_TIME_UNITS = {"s": 1e9, "ms": 1e6, "µs": 1e3, "ns": 1.0}
_PANELS = {
    "Loss": {"train_loss": "training crops", "val_loss": "validation"},
    "Validation macro-F1": {"val_l1_macro_f1": "L1", "val_l2_macro_f1": "L2"},
}
_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif", "font.sans-serif": [_FONT, "Verdana", "Arial"], "font.size": 7,
    "axes.titlesize": 8, "figure.titlesize": 8, "figure.labelsize": 7, "axes.linewidth": 0.5,
    "xtick.major.size": 2, "ytick.major.size": 2, "xtick.major.width": 0.5, "ytick.major.width": 0.5,
    "lines.linewidth": 1, "legend.frameon": False, "text.parse_math": False, "text.usetex": False,
    "text.hinting": "no_hinting", "pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "tracegen",
}  # fmt: skip
styled = rc_context(_STYLE)
"""Decorates a function that draws."""


@styled
def rendered(figure: Figure, kind: Format = "png") -> bytes:
    """The figure as the content of a file, cropped to what it shows. Text stays text in PDF and SVG."""
    figure.set_dpi(DPI)
    renderer, stream = FigureCanvasAgg(figure).get_renderer(), io.BytesIO()
    texts = {text: text.get_text() for text in figure.findobj(Text) if not _is_plain(text.get_text())}
    for text in texts:
        _give_glyphs(text, kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # whoever opens an SVG file brings the fonts
        # `bbox_inches="tight"` gives the same picture, but draws the figure once more to measure it.
        if layout := figure.get_layout_engine():
            layout.execute(figure)
            figure.set_layout_engine(None)
        box = figure.get_tightbbox(renderer).padded(_MARGIN)
        undated = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}[kind]
        figure.savefig(stream, format=kind, dpi=DPI if kind == "png" else 2 * DPI, bbox_inches=box, metadata=undated)
    for text, words in texts.items():
        text.set_text(words)
    return stream.getvalue()


def _is_plain(words: str) -> bool:
    return words.isascii() and words.replace("\n", "").isprintable()


def _give_glyphs(text: Text, kind: Format) -> None:
    """Add the fonts that the text needs. A character that cannot be drawn is spelt as its code, and not as a box."""
    fonts = {c: _font_with(c) for c in text.get_text() if c.isprintable()}
    text.set_fontfamily(["sans-serif", *sorted({font for font in fonts.values() if font} - {_FONT})])
    kept = {"\n", *(c for c, font in fonts.items() if font or kind == "svg")}
    text.set_text("".join(c if c in kept else ascii(c)[1:-1] for c in text.get_text()))


@cache
def _font_with(character: str) -> str | None:
    """The name of an installed TrueType font that has the character."""
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != _FONT, font.name)):
        is_regular = (font.style, font.weight) == ("normal", 400) and not font.name.startswith(("Last Resort", "cm"))
        if is_regular and font.fname.lower().endswith((".ttf", ".ttc")):
            with suppress(OSError, RuntimeError):
                if font_manager.get_font(font.fname).get_char_index(ord(character)):
                    return font.name
    return None


def axes_at(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """New axes, placed in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def short_name(l2: int) -> str:
    """An L2 class's name without that of its L1 class."""
    return L2[l2].removeprefix(f"{L1[PARENT[l2]]}_")


def short_channel(name: str) -> str:
    """A channel's name without its unit, which would mislead beside a value from 0 to 1."""
    return name.removesuffix(" [Throughput %]")


@styled
def trace_figure(
    values: NDArray[Any],
    channels: Sequence[str],
    strips: Mapping[str, NDArray[Any]],
    title: str,
    caption: Caption,
    l2: Sequence[int] | NDArray[Any] = (),
    marked: Collection[str] = (),
) -> Figure:
    """Channels as a heat map, over one strip of L1 classes for each entry of `strips`, where -1 is no class.

    The workload's name stands above `title`. The legend names the classes `l2`, and the `marked` channels are bold.
    """
    left, width, tall, low = 1.5, 4.8, 0.115 * max(len(channels), 10), 0.14 * len(strips)
    figure = Figure(figsize=(WIDTH, tall + low + 0.05))
    heat, below = axes_at(figure, left, low + 0.05, width, tall), axes_at(figure, left, 0, width, low)
    span = _time_axis(below, caption, values.shape[1])
    scale, ticks, meaning = _scale(values, channels)
    place: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    image = heat.imshow(values, cmap="YlGnBu", norm=scale, extent=(0, span, len(channels) - 0.5, -0.5), **place)
    heat.set(facecolor=_MISSING, xticks=[], yticks=[])
    for row, name in enumerate(channels):  # as plain text, since ticks take several times as long to lay out
        weight = "bold" if name in marked else "normal"
        heat.text(-span / 80, row, short_channel(name), ha="right", va="center", size=6.5, weight=weight)
    lines = [*textwrap.wrap(caption.name, 72, max_lines=3), *textwrap.wrap(title, 84)]
    heat.set_title("\n".join(lines), y=1, loc="left")
    bar = figure.colorbar(image, axes_at(figure, left + width + 0.06, low + 0.05, 0.09, tall), label=meaning)
    bar.set_ticks(ticks, labels=[f"{tick:g}" for tick in ticks], fontsize=6.5)
    bar.minorticks_off()

    classes = np.array(list(strips.values()))
    palette = ListedColormap(["white", *(COLOURS[name] for name in L1)])
    below.imshow(classes, palette, vmin=-1.5, vmax=len(L1) - 0.5, extent=(0, span, len(strips) - 0.5, -0.5), **place)
    below.set_yticks(range(len(strips)), list(strips), fontsize=6.5)
    below.hlines(np.arange(1, len(strips)) - 0.5, 0, span, "white", linewidth=1)
    keys = {_with_children(i, l2): COLOURS[L1[i]] for i in np.unique(classes) if i >= 0}
    keys |= {"no class": "white"} if (classes < 0).any() else {}
    keys |= {"no value": _MISSING} if np.isnan(values).any() else {}
    figure.legend(
        handles=[Patch(fc=colour, ec="#888888", lw=0.3, label=name) for name, colour in keys.items()],
        loc="upper center",
        bbox_to_anchor=(0.5, -0.33 / figure.get_figheight()),
        ncols=min(6, 120 // (8 + max(len(line) for name in keys for line in name.splitlines()))),
    )
    return figure


def _scale(values: NDArray[Any], channels: Sequence[str]) -> tuple[Normalize, list[float], str]:
    """The colour scale, its ticks and its label. Launch shapes are logarithms already."""
    known = np.nan_to_num(values)
    bottom, top = min(0.0, float(known.min())), max(1.0, float(known.max()))
    if set(channels) <= set(channel_names(SHAPE_SET)):
        return Normalize(bottom, top), [0, 0.5, 1], "Scaled log of the size"
    powers = 10.0 ** np.arange(np.log10(_LINEAR_BELOW), np.floor(np.log10(top)) + 1)
    ticks = [*-powers[-powers >= bottom], 0, *powers]
    return SymLogNorm(_LINEAR_BELOW, 0.5, bottom, top), ticks, "Channel value (log scale)"


def _time_axis(axes: Axes, caption: Caption, steps: int) -> float:
    """Label the x axis, and return its length. Launches are equally wide, so that short ones show too."""
    if caption.edges_ns is None:
        axes.set_xlabel("Time bin (the trace stores no times)")
        return steps
    unit = next((unit for unit, size in _TIME_UNITS.items() if caption.edges_ns[-1] >= 2 * size), "ns")
    times = caption.edges_ns / _TIME_UNITS[unit]
    label = f"{'Kernel time' if caption.end_to_end else 'Time'} ({unit})"
    if caption.kind == "bins":
        axes.set_xlabel(label)
        return float(times[-1])
    ticks = np.unique(np.linspace(0, steps, 9).round().astype(int))
    axes.set_xticks(ticks, [f"{time:.4g}" for time in times[ticks]])
    axes.set_xlabel(f"{label}, with an equally wide column for each launch")
    return steps


def _with_children(l1: int, l2: Sequence[int] | NDArray[Any]) -> str:
    children = [short_name(i) for i in sorted(set(l2)) if i >= 0 and PARENT[i] == l1]
    return textwrap.fill(f"{L1[l1]}: {', '.join(children)}", 48) if children else L1[l1]


@styled
def curves_figure(curves: Curves, epoch: int, title: str, unit: str) -> Figure:
    """A panel for the losses and one for the scores per `unit`, with a line at the evaluated `epoch`."""
    panels = {name: lines for name, lines in _PANELS.items() if lines.keys() & curves.keys()}
    figure = Figure(figsize=(WIDTH / 2 * len(panels), 2.4), layout="constrained")
    for axes, (name, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for column, marker in zip(filter(curves.__contains__, lines), "os", strict=False):
            axes.plot(*zip(*curves[column].items(), strict=True), marker=marker, markersize=2.5, label=lines[column])
        axes.axvline(epoch, color="#888888", linestyle=":", label="this model")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        is_loss = name == "Loss"
        axes.set(xlabel="Epoch", ylabel=name if is_loss else f"{name} per {unit}", ylim=(0, None if is_loss else 1.02))
        axes.grid(alpha=0.25)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, borderaxespad=0)
    figure.suptitle(title)
    return figure


@styled
def importance_figure(importance: "Importance", title: str) -> Figure:
    """Bars for the families and then the channels that have a rank: the fall of the log-odds, and of macro-F1."""
    families, channels = ([row for row in rows if row["rank"]] for rows in (importance.families, importance.channels))
    rows, places = families + channels, np.r_[: len(families), np.arange(len(channels)) + len(families) + 0.6]
    levels = [level for level in LEVELS if rows[0][f"{level}_macro_f1_fall"] is not None]
    figure = Figure(figsize=(WIDTH, 0.9 + 0.15 * len(rows)), layout="constrained")
    first, *others = figure.subplots(1, 1 + len(levels), sharey=True, squeeze=False)[0]
    for axes in others[1:]:
        axes.sharex(others[0])
    labels = {"log_odds_fall": "log-odds of the true class"}
    labels |= {f"{level}_macro_f1_fall": f"{level.upper()} macro-F1 per {rows[0]['unit']}" for level in levels}
    colours = ["#08519c"] * len(families) + ["#6baed6"] * len(channels)
    for axes, (key, label) in zip((first, *others), labels.items(), strict=True):
        axes.barh(places, [row[key] for row in rows], color=colours)
        axes.axvline(0, color="black", linewidth=0.5)
        axes.set(xlabel=f"Fall of the\n{label}", ylim=(places[-1] + 0.8, -0.8), axisbelow=True)
        axes.locator_params("x", nbins=4)
        axes.grid(axis="x", alpha=0.25)
    names = [f"family: {row['name']}" for row in families] + [short_channel(row["name"]) for row in channels]
    first.set_yticks(places, names)
    figure.suptitle(title)
    return figure
