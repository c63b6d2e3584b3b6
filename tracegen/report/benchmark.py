"""The files that `benchmark` writes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tracegen.report.figures import png
from tracegen.system.files import write_bytes, write_csv, write_json
from tracegen.system.outputs import new_result

Result = Mapping[str, Any]

_PANELS = {
    "trace.l1.macro_f1": "L1 macro-F1 per trace",
    "trace.l2.macro_f1": "L2 macro-F1 per trace",
    "step.l1.macro_f1": "L1 macro-F1 per step",
    "step.l2.macro_f1": "L2 macro-F1 per step",
}


def headline_slice(result: Result) -> str:
    """Return the name of the slice to show first: `mean of folds` if each fold is one group, and otherwise `all`.

    With one group per fold, a score pooled over all of them would mostly reflect the longest.
    """
    by_group = result["data"]["folds"] == result["slices"]["all"]["n_groups"] > 1
    return "mean of folds" if by_group else "all"


def write_benchmark(out: Path, result: Result) -> None:
    """Write the result of `benchmark` into the folder `out`, as `benchmark.json`, `.csv` and `.png`.

    An earlier benchmark there moves to `out/earlier/`.
    """
    header = ["source", "slice", "n_traces", "n_groups", "model", "measure", "value", "low", "high"]
    with new_result(out, "benchmark") as folder:
        write_json(folder / "benchmark.json", result)
        write_csv(folder / "benchmark.csv", header, _rows(result))
        write_bytes(folder / "benchmark.png", png(_figure(result)))


def _rows(result: Result) -> Iterator[list[Any]]:
    source = result["data"]["source"]
    for name, part in result["slices"].items():
        for model, measures in part["models"].items():
            for measure, score in measures.items():
                if score:
                    figures = (None if score[key] is None else round(score[key], 4) for key in ("value", "low", "high"))
                    yield [source, name, part["n_traces"], part["n_groups"], model, measure, *figures]
    for model, speed in result["speed"].items():
        yield from ([source, "all", None, None, model, key, round(x, 2), None, None] for key, x in speed.items())


def _figure(result: Result) -> Figure:
    name = headline_slice(result)
    models = result["slices"][name]["models"]
    colours = ["#d62728" if model == "tracegen" else "#8a9bb0" for model in models]
    figure = Figure(figsize=(13, 2.6 + 0.55 * len(models)), layout="constrained")
    panels = figure.subplots(2, 3, sharey=True).T.ravel()
    for axes, (measure, title) in zip(panels, _PANELS.items(), strict=False):
        for row, score in enumerate(measures[measure] for measures in models.values()):
            if score:
                axes.barh(row, score["value"], color=colours[row])
                reach = (score["value"],) * 2 if score["low"] is None else (score["low"], score["high"])
                axes.plot(reach, (row, row), color="black", linewidth=1)
                axes.text(max(*reach, score["value"]) + 0.01, row, f"{score['value']:.3f}", va="center", fontsize=9)
        axes.set(title=title, xlim=(0, 1.13))
    speeds = (("training_s", "Seconds to tune and train"), ("traces_per_s", "Traces per second"))
    for axes, (key, title) in zip(panels[len(_PANELS) :], speeds, strict=True):
        values = [result["speed"].get(model, {}).get(key, float("nan")) for model in models]
        bars = axes.barh(range(len(models)), values, color=colours, log=bool(result["speed"]))
        axes.bar_label(bars, fmt=lambda x: f"{x:,.0f}" if x >= 10 else f"{x:.2g}", padding=3, fontsize=9)
        axes.set(title=f"{title}, on {result['cores']} cores")
        axes.margins(x=0.2)
    panels[0].set_yticks(range(len(models)), list(models))
    panels[0].invert_yaxis()
    data = result["data"]
    figure.suptitle(
        f"{data['n_traces']} {data['source']} traces, {data['method']} ({name}). Steps are "
        f"{result['model']['steps']}; lines are 95% intervals."
    )
    return figure
