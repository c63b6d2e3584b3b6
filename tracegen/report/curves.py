"""The figure of a run's losses and scores per epoch."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curves = Mapping[str, Mapping[int, float]]
"""By column of `metrics.csv`: the values by epoch, counted from 1."""

_PANELS = {
    "Loss": {"train_loss": "training crops", "val_loss": "validation"},
    "Validation macro-F1, per bin or launch": {"val_l1_macro_f1": "L1", "val_l2_macro_f1": "L2"},
}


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
