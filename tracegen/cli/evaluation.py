"""The command `evaluate`. Its help loads no PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracegen.api.settings import Invocation
from tracegen.cli.scores import COUNTS, SCORES, cells, print_model, say
from tracegen.evaluation.basis import INTERVALS, gaps
from tracegen.labels.taxonomy import LEVELS
from tracegen.system.console import print_table
from tracegen.system.wording import counted

if TYPE_CHECKING:
    from tracegen.evaluation.scoring import Evaluation
    from tracegen.evaluation.sweeps import Sweep
    from tracegen.networks.model import Model

_TOP = 5
_ORIGINS = {
    "operator_or_declared": "On operator or declared labels",
    "name": "On labels from kernel or file names, which are less sure",
}


def run_evaluate(call: Invocation) -> None:
    """usage: tracegen evaluate [ckpt=FILE | ckpt=FOLDER] [root=DIR] [part=test|val|train|all] [out=DIR]
                             [figures=png|pdf|svg] [importance=true] [architecture=MODULE.CLASS]

    Scores a model and writes its report. By default: the newest run or sweep, on its own test split.
    The folder of a sweep gets runs.csv, the means over seeds, and a report for its best run by validation score.
    """
    from tracegen.api.models import Figures, Part, evaluate, load_model, newest_model
    from tracegen.api.sweeps import is_sweep
    from tracegen.evaluation.sweeps import Sweep

    options: dict[str, Any] = {
        "part": call.get("part", Part),
        "figures": call.get("figures", Figures),
        "importance": call.get("importance", bool),
        "max_array_bytes": call.get("max_array_bytes", int),
    }
    architecture: str | None = call.get("architecture", str | None)
    if is_sweep(path := call.path("ckpt") or newest_model()):
        out = call.path("out") or path
        sweep = evaluate(path, call.path("root"), out=out, architecture=architecture, **options)
        assert isinstance(sweep, Sweep)
        _print_sweep(sweep, out)
        return
    model = load_model(path, architecture)
    assert model.path
    out = call.path("out") or model.path.parent
    _print_evaluation(model, evaluate(model, call.path("root"), out=out, **options), out)


def _print_sweep(sweep: "Sweep", out: Path) -> None:
    from tracegen.cli.sweeps import print_sweep
    from tracegen.report.sweep import sweep_tables

    print_sweep(sweep)
    if sweep.best and sweep.evaluation:
        _print_importance(sweep.evaluation, out / sweep.best.name, "the best run's")
    print(f"Tables: {' and '.join(map(str, sweep_tables(out)))}")
    if sweep.best and sweep.evaluation:
        print(f"Report of the best run: {(out / sweep.best.name / 'report.html').resolve()}")
    elif sweep.part:
        print(f"For a run's report, give its folder, as in ckpt={next(run.folder for run in sweep.runs if run.data)}.")


def _print_importance(result: "Evaluation", out: Path, whose: str = "the") -> None:
    if not result.importance:
        return
    first = result.importance.channels[0]
    print(f"\nHow far {whose} scores fall when a channel or a family is shuffled ({result.part}, {first['source']}):")
    falls = {"log_odds_fall": "log-odds of\nthe true class"}
    falls |= {f"{level}_macro_f1_fall": f"{level.upper()} macro-F1\nper {first['unit']}" for level in LEVELS}
    for title, rows in (("channel", result.importance.channels[:_TOP]), ("family", result.importance.families)):
        if ranked := [[row["name"], *map(row.get, falls)] for row in rows if row["rank"]]:
            print_table([title, *falls.values()], ranked)
            print()
    if not first["rank"]:
        print(f"No channel has a rank: {first['note']}.")
    print(f"Every channel and L1 class: {out / 'importance.csv'}")


def _print_evaluation(model: "Model", result: "Evaluation", out: Path) -> None:
    from tracegen.evaluation.scoring import UNIT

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
    print_model(model.meta)
    _print_importance(result, out)
    print(*metrics["warnings"], f"Report: {(out / 'report.html').resolve()}", sep="\n")


def _print_scores(by_name: Mapping[str, Mapping[str, Any]]) -> None:
    """Print entries of `metrics.json` as a table, and then what they leave out."""
    rows = [[name, *cells(scores), *map(scores["majority"].get, SCORES)] for name, scores in by_name.items()]
    print_table(["per", *COUNTS, *SCORES.values(), *(f"majority\n{title}" for title in SCORES.values())], rows)
    say(*gaps(by_name))
