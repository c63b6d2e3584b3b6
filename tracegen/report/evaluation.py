"""The files that `evaluate` writes."""

import csv
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracegen.corpus.captions import read_caption
from tracegen.corpus.index import Entry
from tracegen.evaluation.basis import INTERVALS, estimate_in, gaps, in_words
from tracegen.evaluation.scoring import UNIT, Evaluation
from tracegen.evaluation.validation import validation_levels
from tracegen.labels.taxonomy import L1, LEVELS
from tracegen.networks.checkpoint import CURVES
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.report.figures import Curves, Format, curves_figure, rendered, trace_figure
from tracegen.report.matrices import confusion_figure, shown_classes
from tracegen.report.page import write_page
from tracegen.system.console import notice
from tracegen.system.files import write_bytes, write_csv, write_json
from tracegen.system.outputs import new_result, report_files
from tracegen.system.wording import counted
from tracegen.traces.recording import Ints

Row = Mapping[str, Any]

_EXAMPLES = 3
_CONFUSIONS = 12
_CURVES = ("train_loss", "val_loss", "val_l1_macro_f1", "val_l2_macro_f1")


def write_evaluation(
    out: Path,
    model: Model,
    evaluation: Evaluation,
    *,
    figures: Format = "png",
    importance: Any = None,
    training: Sequence[Entry] = (),
) -> Path:
    """Write the tables, figures and page, and return the page's path. An earlier report moves to `out/earlier/`.

    `confusion_l1` and `confusion_l2` count traces; the same names with `_bin` or `_launch` count steps.
    """
    meta, metrics, per_trace = model.meta, evaluation.metrics, evaluation.per_trace()
    mark = "simulated" if "simulated" in (metrics["data"]["source"], meta.source) else "measured"
    per_class = [row | {"source": mark} for row in evaluation.per_class()]
    with new_result(out, "report", report_files) as folder:
        matrices = []
        for (unit, level), confusion in evaluation.confusions.items():
            counts, names = confusion.counts, LEVELS[level]
            stem = f"confusion_{level}" + ("" if unit == "trace" else f"_{unit}")
            image = rendered(confusion_figure(counts, f"{level.upper()} per {unit}, {evaluation.part} ({mark})"))
            write_bytes(folder / f"{stem}.png", image)
            rows = ([name, *row] for name, row in zip(names, counts.tolist(), strict=True))
            write_csv(folder / f"{stem}.csv", [f"true class ({mark})", *names], rows)
            mistakes, left_out = _commonest(counts, names), len(names) - len(shown_classes(counts))
            matrices.append({"unit": unit, "level": level, "image": image, "mistakes": mistakes, "left_out": left_out})
        for name, table in (("per_class", per_class), ("predictions", per_trace)):
            write_csv(folder / f"{name}.csv", list(table[0]), (list(row.values()) for row in table))
        write_json(folder / "metrics.json", metrics)

        drawn = None
        if curves := _curves(model):
            drawn = rendered(curves_figure(curves, meta.epoch, f"Training on {meta.source} traces", UNIT[meta.steps]))
            write_bytes(folder / "curves.png", drawn)
        examples = []
        for i in _examples(per_trace):
            row, trace, predicted = per_trace[i], evaluation.traces[i], evaluation.predictions[i].steps.l1
            strips = {"true L1": trace.l1, "predicted L1": np.where(trace.weight > 0, predicted, -1)}
            title = f"true: {row['true_l2'] or row['true_l1'] or 'unlabelled'}, predicted: {row['l2']} ({mark})"
            figure = trace_figure(
                trace.values,
                meta.channels,
                strips,
                title,
                read_caption(evaluation.entries[i].location, meta.steps, evaluation.entries[i].max_bytes),
            )
            examples.append({"path": row["path"], "image": rendered(figure)})
        write_page(
            folder / "report.html",
            "evaluation.html",
            m=metrics,
            part=evaluation.part,
            advice=evaluation.advice,
            intervals=INTERVALS,
            estimate=estimate_in,
            counted=counted,
            mark=mark,
            training=drawn,
            validation=_validation_in_words(meta),
            matrices=matrices,
            per_class=per_class,
            examples=examples,
            sure_of=Counter(row["sure_of"] for row in per_trace),
            only_l1=_only_l1(per_trace),
        )
    return out / "report.html"


def _curves(model: Model) -> Curves:
    """The losses and scores in the `metrics.csv` beside the checkpoint. Empty if there is none, or another run's."""
    if not model.path or not (path := model.path.with_name(CURVES)).is_file():
        return {}
    try:
        with path.open(newline="", encoding="utf-8-sig") as stream:
            rows = list(csv.DictReader(stream))
        curves = {name: {int(r["epoch"]) + 1: float(r[name]) for r in rows if r.get(name)} for name in _CURVES}
    except (ValueError, KeyError, TypeError, csv.Error):
        curves = {name: {} for name in _CURVES}
    epoch, loss = model.meta.epoch, model.meta.validation.get("loss", 0)
    if epoch not in curves["train_loss"] or not math.isclose(curves["val_loss"].get(epoch, 0), loss, rel_tol=1e-4):
        notice(f"{path} is damaged or is not the log of this model, so the report has no training curves.")
        return {}
    unscored = {f"val_{level}_macro_f1" for level, s in validation_levels(model.meta).items() if s["no_score"]}
    return {name: values for name, values in curves.items() if values and name not in unscored}


def _validation_in_words(meta: ModelMeta) -> list[str]:
    """Sentences with the model's validation scores and what they rest on."""
    levels = {level.upper(): scores for level, scores in validation_levels(meta).items()}
    return [
        f"This model's validation macro-F1 at {level} is {estimate_in(scores, 'macro_f1')}, on {in_words(scores)}."
        for level, scores in levels.items()
        if not scores["no_score"]
    ] + gaps(levels)


def _commonest(counts: Ints, names: Sequence[str]) -> list[Row]:
    wrong = counts - np.diag(counts.diagonal())
    cells = sorted(np.argwhere(wrong).tolist(), key=lambda cell: -wrong[cell[0], cell[1]])[:_CONFUSIONS]
    return [
        {"true": names[i], "predicted": names[j], "count": wrong[i, j], "share": wrong[i, j] / counts[i].sum()}
        for i, j in cells
    ]


def _only_l1(per_trace: Sequence[Row]) -> dict[str, list[Row]]:
    """The traces whose L1 class is sure and whose L2 class is not, by L1 class."""
    rows = [row for row in per_trace if row["sure_of"] == "l1"]
    return {name: of_class for name in L1 if (of_class := [row for row in rows if row["l1"] == name])}


def _examples(per_trace: Sequence[Row]) -> list[int]:
    """The most confident right and wrong answers, each of another L1 class."""
    chosen: list[int] = []
    for right in (True, False):
        by_class: dict[str, int] = {}
        for i, row in sorted(enumerate(per_trace), key=lambda pair: -pair[1]["l2_confidence"]):
            if (row["true_l1"] == row["l1"] and row["true_l2"] in ("", row["l2"])) == right:
                by_class.setdefault(row["true_l1"], i)
        chosen += list(by_class.values())[:_EXAMPLES]
    return chosen
