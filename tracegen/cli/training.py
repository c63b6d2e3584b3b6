"""The commands around models: `train`, `evaluate` and `benchmark`. Their help loads no PyTorch."""

import textwrap
from collections.abc import Mapping
from typing import Any, Literal

from tracegen.api.settings import Invocation
from tracegen.api.training_data import training_settings
from tracegen.corpus.failures import left_out_warning
from tracegen.evaluation.basis import INTERVALS, Basis, counted, estimate_in, gaps
from tracegen.system.console import print_table

_WIDTH = 100
_COUNTS = ("traces", "groups", "classes")
_SCORES = {"accuracy": "accuracy", "macro_f1": "macro-F1"}
_ORIGINS = {
    "operator_or_declared": "On operator or declared labels",
    "name": "On labels from kernel or file names, which are less sure",
}
_COLUMNS = {
    "macro_f1": "macro-F1",
    "accuracy": "accuracy",
    "sure_share": "sure",
    "sure_accuracy": "right if sure",
    "sure_share_pooled": "sure, pooled",
    "sure_accuracy_pooled": "right if sure, pooled",
}


def run_train(call: Invocation) -> None:
    """usage: tracegen train [experiment=NAME] [model=NAME] [data=NAME | root=DIR] [out=DIR] [resume=true] [logger=NAME]

    Trains a model, splitting the corpus first if it has no split. Without root= or data=, the corpus is data/captured
    if that holds traces, else data/estimated, else the measured starter, else a simulated one that it builds.
    Experiments: l2_classifier, l1_classifier, launch_classifier.
    data=public and data=public_counters download measured profiles; data.source=DIR reads local copies of them.
    """
    from lightning.pytorch.utilities import rank_zero_only

    from tracegen.api.train import train_run
    from tracegen.networks.architectures.registry import ARCHITECTURES, described
    from tracegen.networks.checkpoint import read_checkpoint

    checkpoint, folds = train_run(call, training_settings(call)), call.settings["folds"]
    if getattr(rank_zero_only, "rank", 0):
        return
    meta = read_checkpoint(checkpoint)[0]
    print(
        (
            "Trained on everything, with a cross-validated"
            if folds
            else f"Epoch {meta.epoch} is the best, with a validation"
        )
        + f" macro-F1 per step of {meta.validation['l1_macro_f1']:.3f} (L1) and "
        f"{meta.validation['l2_macro_f1']:.3f} (L2) on {meta.source} traces."
    )
    print(f"Architecture: {described(meta.architecture)}")
    if meta.name_labels:
        separately = [
            f"{score:.3f} on {origin.replace('_', ' ')} labels"
            for origin in ("operator_or_declared", "name")
            if (score := meta.validation.get(f"l1_macro_f1_{origin}")) is not None
        ]
        print(
            f"{meta.name_labels / sum(meta.step_counts['l1']):.0%} of the training labels come from names. "
            + (f"L1 macro-F1 is {' and '.join(separately)}." if folds else "`evaluate` scores such labels separately.")
        )
    _print_slices(meta.validation)
    if meta.left_out:
        print(left_out_warning(meta.left_out))
    print(f"Model: {checkpoint}")
    if meta.architecture.name not in ARCHITECTURES:
        print(f"To evaluate it or predict with it, give architecture={meta.architecture.name}.")


def _print_slices(scores: Mapping[str, float]) -> None:
    """After `folds=`, print the L1 scores for each origin of labels and each GPU vendor."""
    if names := [key.removeprefix("l1_steps_") for key in scores if key.startswith("l1_steps_")]:
        print("L1 scores of held-out groups. For sure answers each group weighs the same, or if pooled, each step:")
        rows = [
            [
                name.replace("_", " ") + " labels" * (not name.startswith("vendor")),
                int(scores[f"l1_steps_{name}"]),
                *(scores.get(f"l1_{key}_{name}") for key in _COLUMNS),
            ]
            for name in names
        ]
        print_table(["slice", "steps", *_COLUMNS.values()], rows)


def _say(*sentences: str | None) -> None:
    for sentence in filter(None, sentences):
        print(textwrap.fill(sentence, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False))


def _counts(basis: Basis) -> list[int]:
    return [basis["n_traces"], basis["n_groups"], len(basis["classes"])]


def _print_scores(by_name: Mapping[str, Mapping[str, Any]]) -> None:
    """Print entries of `metrics.json` as a table, and then what they leave out."""
    rows = [
        [name, *_counts(scores), *(estimate_in(scores, key) for key in _SCORES), *map(scores["majority"].get, _SCORES)]
        for name, scores in by_name.items()
    ]
    print_table(["per", *_COUNTS, *_SCORES.values(), *(f"majority\n{title}" for title in _SCORES.values())], rows)
    _say(*gaps(by_name))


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
    _say(f"The majority class is the commonest in the model's training data: {majority}.", INTERVALS, result.advice)
    print(f"Architecture: {described(model.meta.architecture)}")
    print(*metrics["warnings"], f"Report: {(out / 'report.html').resolve()}", sep="\n")


_MAIN = [f"{unit}.{level}.macro_f1" for unit in ("trace", "step") for level in ("l1", "l2")]


def run_benchmark(call: Invocation) -> None:
    """usage: tracegen benchmark [data=NAME | root=DIR] [experiment=NAME] [predictions=FILE] [folds=N] [out=DIR]

    Trains the baselines and our model on the same grouped splits, and compares quality and speed.
    The settings of `tracegen train` apply to our model.
    """
    from tracegen.api.train import benchmark_run
    from tracegen.report.benchmark import headline_slice

    result, out = benchmark_run(call, training := training_settings(call))
    data, headline = result["data"], headline_slice(result)
    part = result["slices"][headline]
    models = part["models"]
    print(f"{data['n_traces']} {data['source']} traces, {data['method']} ({headline}):")
    print(f"The model called tracegen has the {training.model.name} architecture.")
    rows = [[name, *(_value(scores[name]) for scores in models.values())] for name in next(iter(models.values()))]
    for key in ("training_s", "traces_per_s"):
        rows.append([key, *(f"{result['speed'][m][key]:.1f}" if m in result["speed"] else None for m in models)])
    print_table(["measure", *models], rows)
    for name in filter(part["margin"].__contains__, _MAIN):
        lead = part["margin"][name]
        interval = "" if lead["low"] is None else f" (95% interval {lead['low']:+.3f} to {lead['high']:+.3f})"
        print(f"{name}: tracegen is {lead['value']:+.3f} against {lead['over']}{interval}.")
    print("\nstep.l1.macro_f1 by slice:")
    rows = [
        [name, part["n_traces"], *(_value(part["models"].get(model, {}).get("step.l1.macro_f1")) for model in models)]
        for name, part in result["slices"].items()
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
