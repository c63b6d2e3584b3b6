"""The command `evaluate`. Its help loads no PyTorch."""

from collections.abc import Mapping
from typing import Any, Literal

from tracegen.api.settings import Invocation
from tracegen.cli.scores import COUNTS, SCORES, cells, say
from tracegen.evaluation.basis import INTERVALS, gaps
from tracegen.system.console import print_table
from tracegen.system.wording import counted

_ORIGINS = {
    "operator_or_declared": "On operator or declared labels",
    "name": "On labels from kernel or file names, which are less sure",
}


def run_evaluate(call: Invocation) -> None:
    """usage: tracegen evaluate [ckpt=FILE] [architecture=MODULE.CLASS] [root=DIR] [part=test|val|train|all] [out=DIR]

    Scores a model and writes its report. By default: the newest run, on its own test split.
    """
    from tracegen.api.models import evaluate, load_model, newest_model
    from tracegen.evaluation.scoring import UNIT
    from tracegen.networks.architectures.registry import described

    part: Literal["test", "val", "train", "all"] = call.get("part", Literal["test", "val", "train", "all"])
    model = load_model(call.path("ckpt") or newest_model(), call.get("architecture", str | None))
    assert model.path
    out = call.path("out") or model.path.parent
    result = evaluate(model, call.path("root"), part=part, out=out, max_array_bytes=call.get("max_array_bytes", int))
    metrics = result.metrics
    print(
        f"{model.path} on {counted(metrics['data']['n_traces'], metrics['data']['source'] + ' trace')} ({result.part}):"
    )
    levels = {f"{unit} {level.upper()}": metrics[unit][level] for unit, level in result.confusions}
    _print_scores(levels)
    steps = metrics[UNIT[model.meta.steps]]["l1"]
    if steps["by_origin"]["name"]["n"] == steps["n"]:
        print("All these labels come from kernel or file names, which are less sure than operators.")
    elif steps["by_origin"]["name"]["n"]:
        for origin, title in _ORIGINS.items():
            print(f"\n{title} ({result.part}):")
            of_origin = {name: scores["by_origin"][origin] for name, scores in levels.items()}
            _print_scores({name: scores for name, scores in of_origin.items() if scores["n"]})
    print()
    majority = ", ".join(f"{s['majority']['class']} ({name})" for name, s in levels.items() if s["majority"]["class"])
    say(f"The majority class is the commonest in the model's training data: {majority}.", INTERVALS, result.advice)
    print(f"Architecture: {described(model.meta.architecture)}")
    print(*metrics["warnings"], f"Report: {(out / 'report.html').resolve()}", sep="\n")


def _print_scores(by_name: Mapping[str, Mapping[str, Any]]) -> None:
    """Print entries of `metrics.json` as a table, and then what they leave out."""
    rows = [[name, *cells(scores), *map(scores["majority"].get, SCORES)] for name, scores in by_name.items()]
    print_table(["per", *COUNTS, *SCORES.values(), *(f"majority\n{title}" for title in SCORES.values())], rows)
    say(*gaps(by_name))
