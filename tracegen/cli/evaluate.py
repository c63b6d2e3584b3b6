"""usage: tracegen evaluate [ckpt=FILE] [architecture=MODULE.CLASS] [root=DIR] [part=test|val|train|all] [out=DIR]

Scores a model and writes its report. By default: the newest run, on its own test split.
"""

from typing import Any, Literal

from tracegen.api.places import newest
from tracegen.api.settings import Invocation
from tracegen.cli.tables import print_table
from tracegen.system.errors import InputError

_SCORES = ("accuracy", "macro-F1", "majority accuracy", "majority macro-F1")


def _scores(own: dict[str, Any]) -> list[float | None]:
    return [side[score] for side in (own, own["majority"]) for score in ("accuracy", "macro_f1")]


def run(call: Invocation) -> None:
    """Score the model, write its report, and print the main scores."""
    from tracegen.api.evaluate import evaluate_part, write_report
    from tracegen.evaluation.scoring import UNIT
    from tracegen.networks.architectures.registry import described
    from tracegen.networks.checkpoint import BEST, checkpoint_at
    from tracegen.networks.model import Model

    part: str = call.get("part", Literal["test", "val", "train", "all"])
    checkpoint = call.path("ckpt") or newest(BEST)
    if not checkpoint:
        raise InputError(f"there is no runs/*/{BEST}; run `tracegen train`, or name a model with ckpt=FILE")
    checkpoint = checkpoint_at(checkpoint)
    model = Model.load(checkpoint, call.get("architecture", str | None))
    result = evaluate_part(model, call.path("root"), part, call.get("max_array_bytes", int))
    metrics = result.metrics
    page = write_report(call.path("out") or checkpoint.parent, model, result)
    print(f"{checkpoint} on {metrics['data']['n_traces']} {metrics['data']['source']} traces ({part}):")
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
    print(*metrics["warnings"], f"Report: {page.resolve()}", sep="\n")
