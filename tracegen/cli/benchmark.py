"""usage: tracegen benchmark [data=NAME | root=DIR] [experiment=NAME] [predictions=FILE] [folds=N] [out=DIR]

Trains the baselines and our model on the same grouped splits, and compares quality and speed.
The settings of `tracegen train` apply to our model.
"""

from collections.abc import Mapping
from typing import Any

from tracegen.api.settings import Invocation
from tracegen.api.training_data import training_settings
from tracegen.cli.tables import print_table
from tracegen.corpus.failures import left_out_warning

_MAIN = [f"{unit}.{level}.macro_f1" for unit in ("trace", "step") for level in ("l1", "l2")]


def run(call: Invocation) -> None:
    """Run the benchmark, write its JSON, CSV and plot, and print the main scores."""
    from tracegen.api.train import benchmark_run
    from tracegen.report.benchmark import headline_slice

    result, out = benchmark_run(call, training := training_settings(call))
    data, headline = result["data"], headline_slice(result)
    part = result["slices"][headline]
    models = part["models"]
    print(f"{data['n_traces']} {data['source']} traces, {data['method']} ({headline}):")
    print(f"The model called tracegen has the {training.model.name} architecture.")
    rows = [[name, *(_value(own[name]) for own in models.values())] for name in next(iter(models.values()))]
    for key in ("training_s", "traces_per_s"):
        rows.append([key, *(f"{result['speed'][m][key]:.1f}" if m in result["speed"] else None for m in models)])
    print_table(["measure", *models], rows)
    for name in filter(part["margin"].__contains__, _MAIN):
        lead = part["margin"][name]
        interval = "" if lead["low"] is None else f" (95% interval {lead['low']:+.3f} to {lead['high']:+.3f})"
        print(f"{name}: tracegen is {lead['value']:+.3f} against {lead['over']}{interval}.")
    print("\nstep.l1.macro_f1 by slice:")
    rows = [
        [name, own["n_traces"], *(_value(own["models"].get(model, {}).get("step.l1.macro_f1")) for model in models)]
        for name, own in result["slices"].items()
    ]
    print_table(["slice", "traces", *models], rows)
    if data["n_without_channels"]:
        print(f"{data['n_without_channels']} further traces lack the model's channels, and are not scored.")
    if data["left_out"]:
        print(left_out_warning(data["left_out"]))
    if data["source"] == "simulated":
        print("The traces are simulated: these scores say nothing about a real GPU.")
    print(f"Every measure, slice and interval: {out / 'benchmark.csv'}\nPlot: {out / 'benchmark.png'}")


def _value(score: Mapping[str, Any] | None) -> float | None:
    return score["value"] if score else None
