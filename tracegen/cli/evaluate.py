"""usage: tracegen evaluate [ckpt=FILE] [architecture=MODULE.CLASS] [root=DIR] [part=test|val|train|all] [out=DIR]

Scores a model and writes its report. By default: the newest run, on its own test split.
"""

from typing import Any, Literal

from tracegen.api.settings import Invocation
from tracegen.cli.tables import print_table

_SCORES = ("accuracy", "macro-F1", "majority accuracy", "majority macro-F1")


def _scores(own: dict[str, Any]) -> list[float | None]:
    return [side[score] for side in (own, own["majority"]) for score in ("accuracy", "macro_f1")]


def run(call: Invocation) -> None:
    """Score the model, write its report, and print the main scores."""
    from tracegen.api.models import evaluate, load_model, newest_model
    from tracegen.evaluation.scoring import UNIT
    from tracegen.networks.architectures.registry import described

    part: Literal["test", "val", "train", "all"] = call.get("part", Literal["test", "val", "train", "all"])
    model = load_model(call.path("ckpt") or newest_model(), call.get("architecture", str | None))
    assert model.path
    out = call.path("out") or model.path.parent
    result = evaluate(model, call.path("root"), part=part, out=out, max_array_bytes=call.get("max_array_bytes", int))
    metrics = result.metrics
    print(f"{model.path} on {metrics['data']['n_traces']} {metrics['data']['source']} traces ({part}):")
    rows = [[unit, level.upper(), *_scores(metrics[unit][level])] for unit, level in result.confusions]
    print_table(["per", "level", *_SCORES], rows, 2)
    steps = metrics[UNIT[model.meta.steps]]["l1"]
    if steps["by_origin"]["name"]["n"] == steps["n"]:
        print("All these labels come from kernel or file names, which are less sure than operators.")
    elif steps["by_origin"]["name"]["n"]:
        print("\nScores by label origin. Labels from kernel or file names are less sure than the others.")
        rows = [
            [unit, level.upper(), origin.replace("_", " "), own["n"], *_scores(own)]
            for unit, level in result.confusions
            for origin, own in metrics[unit][level]["by_origin"].items()
            if own["n"]
        ]
        print_table(["per", "level", "labels", "count", *_SCORES], rows, 3)
    print(f"Architecture: {described(model.meta.architecture)}")
    print(*metrics["warnings"], f"Report: {(out / 'report.html').resolve()}", sep="\n")
