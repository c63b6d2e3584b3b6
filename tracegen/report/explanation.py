"""A model's answer for one trace, in words and in a figure."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tracegen.corpus.captions import Caption
from tracegen.labels.taxonomy import L1, L2, label_named
from tracegen.networks.predictions import l1_probabilities
from tracegen.report.figures import short_channel, styled, trace_figure
from tracegen.traces.steps import Steps

if TYPE_CHECKING:
    from tracegen.evaluation.explaining import Explanation

_LINE = 125


def answer_in_words(explanation: "Explanation") -> str:
    """The answer with its confidence, or `unsure` with the best guess."""
    whole = explanation.prediction.trace
    coarse = f"{L1[whole.l1]} (confidence {whole.l1_confidence:.2f})"
    fine = f"{L2[whole.l2]} (confidence {whole.l2_confidence:.2f})"
    if not whole.sure_of:
        why = "" if whole.familiar else ", since the trace is unlike its training data"
        return f"unsure{why}; the best guess is {coarse}"
    if not explanation.knows_l2:
        return coarse
    return fine if whole.sure_of == 2 else f"{coarse}; unsure at L2, where the best guess is {fine}"


def likeliest_in_words(explanation: "Explanation") -> str:
    """The likeliest classes with their probabilities. If the first lies outside the answer, the sums say why."""
    words = ", ".join(f"{name} {probability:.3f}" for name, probability in explanation.likeliest)
    answered, first = int(explanation.prediction.trace.l1), label_named(explanation.likeliest[0].name).l1
    sums = l1_probabilities(explanation.prediction.probabilities)
    by_l1 = f"; summed by L1 class, {L1[answered]} {sums[answered]:.3f} and {L1[first]} {sums[first]:.3f}"
    return words + by_l1 * (first != answered)


def value_in_words(value: float | None) -> str:
    """A channel's value: a launch shape in full, and a counter with three digits."""
    return "unknown" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 5):.3g}"


@styled
def explained_figure(
    steps: Steps,
    channels: Sequence[str],
    title: str,
    caption: Caption,
    explanation: "Explanation",
    notes: Sequence[str],
) -> Figure:
    """A trace with the model's answers under the truth, and its reasons below. The deciding channels are bold."""
    answers, busy = explanation.prediction.steps, steps.weight > 0
    strips = {
        "Truth": steps.l1,
        "Model's best guess": np.where(busy, answers.l1, -1),
        "Model, where sure": np.where(busy & (answers.sure_of > 0), answers.l1, -1),
    }
    marked = [channel.name for channel in explanation.channels]
    l2 = np.r_[steps.l2, answers.l2[busy & (answers.sure_of == 2) & explanation.knows_l2]]
    figure = trace_figure(steps.values, channels, strips, title, caption, l2, marked)
    deciding = "; ".join(
        f"{short_channel(name)} = {value_in_words(value)} (log-odds {fall:+.2f})"
        for name, fall, value, *_ in explanation.channels
    )
    nearest = "; ".join(f"{name} ({true_class})" for name, true_class, _ in explanation.nearest)
    lines = [
        f"Answer: {answer_in_words(explanation)}.",
        f"Likeliest classes, before calibration: {likeliest_in_words(explanation)}.",
        f"For {explanation.answer} against {explanation.rival}: {deciding or 'no channel alone'}.",
        f"Nearest training traces: {nearest or 'unknown'}.",
        " ".join(notes),
    ]
    text = "\n".join(textwrap.fill(line, _LINE, subsequent_indent="    ", max_lines=4) for line in lines)
    bottom = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer()).y0
    figure.text(0.01, (bottom - 0.05) / figure.get_figheight(), text, va="top", linespacing=1.4)
    return figure
