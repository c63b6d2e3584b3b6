"""The command `benchmark`. Its help loads no PyTorch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracegen.api.settings import Invocation
from tracegen.api.training_data import training_settings
from tracegen.cli.scores import COUNTS, counts, say
from tracegen.corpus.failures import left_out_warning
from tracegen.evaluation.basis import INTERVALS, few_groups, gaps
from tracegen.evaluation.bootstrap import Estimate
from tracegen.system.console import print_table

_MODELS_PER_TABLE = 4
_MAIN = [f"{unit}.{level}.macro_f1" for unit in ("trace", "step") for level in ("l1", "l2")]


def run_benchmark(call: Invocation) -> None:
    """usage: tracegen benchmark [data=NAME | root=DIR] [experiment=NAME] [without=GLOB] [predictions=FILE]
                              [folds=N] [out=DIR]

    Trains the baselines and our model on the same grouped splits, and compares quality and speed.
    The settings of `tracegen train` apply to our model.
    """
    from tracegen.api.train import benchmark_run

    result, out = benchmark_run(call, training := training_settings(call))
    data, everything = result["data"], result["slices"]["all"]
    say(f"{data['n_traces']} {data['source']} traces, {data['method']}.")
    if "tracegen" in everything["models"]:
        print(f"The model called tracegen has the {training.model.name} architecture.")
    _print_measures(result)
    _print_benchmark_slices(result)
    print()
    say(
        "majority always answers the commonest class of its training and validation data."
        * ("majority" in everything["models"]),
        INTERVALS,
        "For a mean of folds, the bootstrap draws folds." if data["folds"] > 1 else None,
        few_groups(list(everything["basis"].values())) if data["folds"] == 1 else None,
    )
    if data["n_without_channels"]:
        print(f"{data['n_without_channels']} further traces lack the model's channels, and are not scored.")
    if data["left_out"]:
        print(left_out_warning(data["left_out"]))
    if data["source"] == "simulated":
        print("The traces are simulated: these scores say nothing about a real GPU.")
    print(f"Every model, slice and untested class: {out / 'benchmark.csv'}\nPlot: {out / 'benchmark.png'}")


def _print_measures(result: Mapping[str, Any]) -> None:
    """Print every measure on its headline slice, what the measures rest on, and our model's margins."""
    from tracegen.benchmark.measures import truth_of
    from tracegen.report.benchmark import headline_slice, slice_title

    models = result["slices"]["all"]["models"]
    shown = {measure: headline_slice(result, measure) for measure in next(iter(models.values()))}
    parts = {measure: result["slices"][name] for measure, name in shown.items()}
    for some in np.array_split(list(models), math.ceil(len(models) / _MODELS_PER_TABLE)):
        rows: list[list[Any]] = [
            [measure, *(_estimate(part, model, measure) for model in some)] for measure, part in parts.items()
        ]
        for key in ("training_s", "traces_per_s"):
            rows.append([key, *(f"{result['speed'][m][key]:.1f}" if m in result["speed"] else None for m in some)])
        print()
        print_table(["measure" + " (leaks)" * result["slices"]["all"]["leaks"], *some], rows)
    bases = {truth_of(measure): part["basis"][truth_of(measure)] for measure, part in parts.items()}
    titles = {truth_of(measure): slice_title(result, name) for measure, name in shown.items()}
    print()
    print_table(["truth", "slice", *COUNTS], ([key, titles[key], *counts(bases[key])] for key in bases), 2)
    say(*gaps(bases))
    for measure in _MAIN:
        if lead := parts[measure]["margin"].get(measure):
            interval = "unknown" if lead["low"] is None else f"{lead['low']:+.3f} to {lead['high']:+.3f}"
            title = measure + " (leaks)" * parts[measure]["leaks"]
            print(f"{title}: tracegen is {lead['value']:+.3f} against {lead['over']} ({interval}).")


def _print_benchmark_slices(result: Mapping[str, Any]) -> None:
    """Print one measure on every slice, for our model and the best of the others."""
    from tracegen.report.benchmark import slice_title

    measure, slices = "step.l1.macro_f1", result["slices"]
    overall = {model: _estimate(slices["all"], model, measure).value or 0 for model in slices["all"]["models"]}
    models = sorted(overall, key=lambda model: (model == "tracegen", overall[model]))[-2:]
    rows = [
        [slice_title(result, name), *counts(part["basis"]["step.l1"])]
        + [_estimate(part, model, measure) if model in part["models"] else None for model in models]
        for name, part in slices.items()
    ]
    print(f"\n{measure} by slice:")
    print_table(["slice", *COUNTS, *models], rows)
    if any(part["basis"]["step.l1"]["no_score"] for part in slices.values()):
        print("A slice or fold with fewer than two classes gets no score, and is in no mean of folds.")


def _estimate(part: Mapping[str, Any], model: str, measure: str) -> Estimate:
    return Estimate(*map((part["models"][model][measure] or {}).get, Estimate._fields))
