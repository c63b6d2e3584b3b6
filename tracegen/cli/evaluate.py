"""usage: tracegen evaluate [ckpt=FILE] [root=DIR] [part=test|val|train|all] [out=DIR]

Scores a model and writes its report. By default: the newest run, on its own test split.
"""

from pathlib import Path
from typing import Any, Literal

from tracegen.cli.arguments import Invocation
from tracegen.cli.places import newest
from tracegen.cli.tables import print_table
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
from tracegen.errors import InputError

_SCORES = ("accuracy", "macro-F1", "majority accuracy", "majority macro-F1")


def _scores(own: dict[str, Any]) -> list[float | None]:
    return [side[score] for side in (own, own["majority"]) for score in ("accuracy", "macro_f1")]


def run(call: Invocation) -> None:
    from tracegen.evaluation.scoring import UNIT, evaluate
    from tracegen.networks.checkpoint import BEST, checkpoint_at
    from tracegen.networks.model import Model
    from tracegen.report.evaluation import write_evaluation

    part: str = call.get("part", Literal["test", "val", "train", "all"])
    checkpoint = call.path("ckpt") or newest(BEST)
    if not checkpoint:
        raise InputError(f"there is no runs/*/{BEST}; run `tracegen train`, or name a model with ckpt=FILE")
    checkpoint = checkpoint_at(checkpoint)
    model = Model.load(checkpoint)
    root = call.path("root") or Path(model.meta.corpus)
    if not call.path("root") and not root.is_absolute():
        raise InputError(
            f"{checkpoint}: was trained on a whole corpus; name another to score on with root=DIR part=all"
        )
    if not root.is_dir():
        raise InputError(f"{root}: no such corpus; name the one to score on with root=DIR")
    entries = read_index(root, call.get("max_array_bytes", int))
    result = evaluate(model, entries if part == "all" else current_split(root, entries).parts[part], part)
    metrics = result.metrics
    page = write_evaluation(
        call.path("out") or checkpoint.parent,
        metrics,
        {key: confusion.counts for key, confusion in result.confusions.items()},
        result.per_class(),
        result.per_trace(),
        result.traces,
        [prediction.steps.l1 for prediction in result.predictions],
    )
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
    print(*metrics["warnings"], f"Report: {page.resolve()}", sep="\n")
