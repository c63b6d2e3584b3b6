"""The files that `benchmark` writes."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tracegen.benchmark.measures import truth_of
from tracegen.evaluation.basis import gaps, in_words
from tracegen.report.figures import WIDTH, rendered, styled
from tracegen.system.files import write_bytes, write_csv, write_json
from tracegen.system.outputs import new_result

Result = Mapping[str, Any]

_PANELS = {
    "trace.l1.macro_f1": "L1 macro-F1 per trace",
    "trace.l2.macro_f1": "L2 macro-F1 per trace",
    "step.l1.macro_f1": "L1 macro-F1 per step",
    "step.l2.macro_f1": "L2 macro-F1 per step",
}


def headline_slice(result: Result, measure: str) -> str:
    """Return the slice to show a measure on first: `mean of folds` if each fold is one group with a score, else `all`.

    With one group per fold, a score pooled over all of them would mostly reflect the longest.
    """
    slices, truth = result["slices"], truth_of(measure)
    by_group = result["data"]["folds"] == slices["all"]["n_groups"] > 1
    if by_group and 0 < slices["mean of folds"]["basis"][truth]["n_folds"] == slices["all"]["basis"][truth]["n_groups"]:
        return "mean of folds"
    return "all"


def slice_title(result: Result, name: str) -> str:
    """Return the words that stand beside a slice's scores: its name, and `leaks` if its split does."""
    return name + ", leaks" * result["slices"][name]["leaks"]


def write_benchmark(out: Path, result: Result) -> None:
    """Write the result of `benchmark` into the folder `out`, as `benchmark.json`, `.csv` and `.png`.

    An earlier benchmark there moves to `out/earlier/`.
    """
    header = ["source", "slice", "n_traces", "n_groups", "model", "measure", "value", "low", "high"]
    header += ["n_classes", "untested", "no_score", "split"]
    with new_result(out, "benchmark") as folder:
        write_json(folder / "benchmark.json", result)
        write_csv(folder / "benchmark.csv", header, _rows(result))
        write_bytes(folder / "benchmark.png", rendered(_figure(result)))


def _rows(result: Result) -> Iterator[list[Any]]:
    source = result["data"]["source"]
    for name, part in result["slices"].items():
        for model, measures in part["models"].items():
            for measure, score in measures.items():
                basis = part["basis"][truth_of(measure)]
                figures = (score[key] if score else None for key in ("value", "low", "high"))
                yield [
                    *(source, name, basis["n_traces"], basis["n_groups"], model, measure),
                    *(None if figure is None else round(figure, 4) for figure in figures),
                    *(len(basis["classes"]), " ".join(basis["untested"]), basis["no_score"]),
                    "leaks" if part["leaks"] else "grouped",
                ]
    for model, speed in result["speed"].items():
        yield from ([source, "all", None, None, model, key, round(x, 2), *[None] * 6] for key, x in speed.items())


@styled
def _figure(result: Result) -> Figure:
    models, bases = list(result["slices"]["all"]["models"]), {}
    colours = ["#d62728" if model == "tracegen" else "#8a9bb0" for model in models]
    figure = Figure(figsize=(WIDTH, 2.8 + 0.5 * len(models)), layout="constrained")
    panels = figure.subplots(3, 2, sharey=True).ravel()
    for axes, (measure, title) in zip(panels, _PANELS.items(), strict=False):
        part = result["slices"][name := headline_slice(result, measure)]
        basis = bases[title] = part["basis"][truth_of(measure)]
        if basis["no_score"]:
            axes.text(0.5, 0.5, "no score", ha="center", va="center", transform=axes.transAxes)
        for row, score in enumerate(measures[measure] for measures in part["models"].values()):
            if score:
                axes.barh(row, score["value"], color=colours[row])
                reach = (score["value"],) * 2 if score["low"] is None else (score["low"], score["high"])
                axes.plot(reach, (row, row), color="black", linewidth=1)
                axes.text(max(*reach, score["value"]) + 0.01, row, f"{score['value']:.3f}", va="center")
        axes.set_title(f"{slice_title(result, name)}\n{in_words(basis)}", fontsize=7)
        axes.set(xlim=(0, 1.15), xlabel=title)
    speeds = (("training_s", "Seconds to tune and train"), ("traces_per_s", "Traces per second"))
    for axes, (key, title) in zip(panels[len(_PANELS) :], speeds, strict=True):
        values = [result["speed"].get(model, {}).get(key, float("nan")) for model in models]
        bars = axes.barh(range(len(models)), values, color=colours, log=bool(result["speed"]))
        axes.bar_label(bars, fmt=lambda x: f"{x:,.0f}" if x >= 10 else f"{x:.2g}", padding=3)
        axes.set_xlabel(f"{title}, on {result['cores']} cores")
        axes.margins(x=0.3)
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    panels[0].set_yticks(range(len(models)), models)
    panels[0].invert_yaxis()
    data = result["data"]
    figure.suptitle(textwrap.fill(f"{data['n_traces']} {data['source']} traces, {data['method']}", 100))
    notes = [
        f"Steps are {result['model']['steps']}. Lines are 95% intervals, which are unknown with one group.",
        *(textwrap.fill(sentence, 120) for sentence in gaps(bases)),
    ]
    figure.supxlabel("\n".join(notes), x=0.01, ha="left")
    return figure
