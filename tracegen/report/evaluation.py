"""The files that `evaluate` writes."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tracegen.corpus.captions import read_caption
from tracegen.corpus.index import Entry
from tracegen.evaluation.basis import INTERVALS, estimate_in, gaps, in_words
from tracegen.evaluation.explaining import Explanation, explain
from tracegen.evaluation.importance import Importance
from tracegen.evaluation.scoring import UNIT, Evaluation
from tracegen.evaluation.validation import validation_levels
from tracegen.labels.taxonomy import L1, LEVELS
from tracegen.networks.checkpoint import CURVES
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.report.explanation import value_in_words
from tracegen.report.figures import Curves, Format, curves_figure, importance_figure, rendered, trace_figure
from tracegen.report.matrices import confusion_figure, left_out_of, matrices_by_l1, whole_matrix
from tracegen.report.mistakes import Row, commonest_confusions, right_traces, worst_classes, wrong_traces
from tracegen.report.page import write_page
from tracegen.system.console import notice
from tracegen.system.files import write_bytes, write_csv, write_json
from tracegen.system.outputs import new_result, report_files
from tracegen.system.wording import counted

_CURVES = ("train_loss", "val_loss", "val_l1_macro_f1", "val_l2_macro_f1")


def write_evaluation(
    out: Path,
    model: Model,
    evaluation: Evaluation,
    *,
    figures: Format = "png",
    training: Sequence[Entry] = (),
) -> Path:
    """Write the tables, figures and page, and return the page's path. An earlier report moves to `out/earlier/`.

    `confusion_l1` and `confusion_l2` count traces; the same names with `_bin` or `_launch` count steps.
    `training` has the model's training traces, among which the nearest to each mistake are looked for.
    """
    meta, metrics, per_trace = model.meta, evaluation.metrics, evaluation.per_trace()
    importance = evaluation.importance
    mark = "simulated" if "simulated" in (metrics["data"]["source"], meta.source) else "measured"
    per_class = [row | {"source": mark} for row in evaluation.per_class()]
    tables = {"per_class": per_class, "predictions": per_trace}
    tables |= {"importance": [row | {"source": mark} for row in importance.rows()]} if importance else {}
    wrong = wrong_traces(per_trace)
    explanations = explain(model, [evaluation.traces[i] for i in wrong], training)
    with new_result(out, "report", report_files) as folder:
        for name, table in tables.items():
            write_csv(folder / f"{name}.csv", list(table[0]), (list(row.values()) for row in table))
        write_json(folder / "metrics.json", metrics)
        writer = _FigureWriter(folder, figures, model, evaluation, per_trace, mark)
        write_page(
            folder / "report.html",
            "evaluation.html",
            m=metrics,
            part=evaluation.part,
            advice=evaluation.advice,
            intervals=INTERVALS,
            estimate=estimate_in,
            counted=counted,
            value_in_words=value_in_words,
            mark=mark,
            without=meta.without,
            is_fine_tuned=bool(meta.ancestors),
            worst={level: worst_classes(evaluation, level) for level in LEVELS},
            mistakes=[
                writer.trace(f"trace_wrong_{n}", i, why)
                for n, (i, why) in enumerate(zip(wrong, explanations, strict=True), 1)
            ],
            examples=[writer.trace(f"trace_right_{n}", i) for n, i in enumerate(right_traces(per_trace), 1)],
            matrices=[writer.matrices(unit, level) for unit, level in evaluation.confusions],
            curves=writer.curves(),
            importance=importance and writer.importance(importance),
            validation=_validation_in_words(meta),
            per_class=per_class,
            sure_of=Counter(row["sure_of"] for row in per_trace),
            only_l1=_only_l1(per_trace),
        )
    return out / "report.html"


@dataclass(frozen=True)
class _FigureWriter:
    """Each method writes the figures of one section into the folder, and returns what the page shows of them."""

    folder: Path
    kind: Format
    model: Model
    evaluation: Evaluation
    per_trace: Sequence[Row]
    mark: str

    def _saved(self, stem: str, figure: Figure) -> Row:
        name, content = f"{stem}.{self.kind}", rendered(figure, self.kind)
        write_bytes(self.folder / name, content)
        return {"file": name, "png": content if self.kind == "png" else rendered(figure, "png")}

    def matrices(self, unit: str, level: str) -> Row:
        confusion, names = self.evaluation.confusions[unit, level], LEVELS[level]
        stem = f"confusion_{level}" + ("" if unit == "trace" else f"_{unit}")
        rows = ([name, *row] for name, row in zip(names, confusion.counts.tolist(), strict=True))
        write_csv(self.folder / f"{stem}.csv", [f"true class ({self.mark})", *names], rows)
        whole = whole_matrix(confusion.counts)
        title = f"per {unit}, % of each row\n{self.evaluation.part} ({self.mark})"
        return {
            "unit": unit,
            "level": level,
            "image": whole and self._saved(stem, confusion_figure(whole, f"{level.upper()} {title}")),
            "left_out": whole and left_out_of(whole),
            "by_l1": {
                name: self._saved(f"{stem}_{name}", confusion_figure(matrix, f"{name} {title}"))
                for name, matrix in (matrices_by_l1(confusion.counts) if level == "l2" else ())
            },
            "mistakes": commonest_confusions(confusion, names),
        }

    def trace(self, stem: str, index: int, why: Explanation | None = None) -> Row:
        meta, row, entry = self.model.meta, self.per_trace[index], self.evaluation.entries[index]
        trace, predicted = self.evaluation.traces[index], self.evaluation.predictions[index].steps.l1
        caption = read_caption(entry.location, meta.steps, entry.max_bytes)
        level = "l2" if row["true_l2"] else "l1"
        truth, answer = row[f"true_{level}"], row[level]
        strips = {"true L1": trace.l1, "predicted L1": np.where(trace.weight > 0, predicted, -1)}
        title = f"true: {truth}, predicted: {answer} ({self.mark})"
        deciding = [channel.name for channel in why.channels] if why else []
        image = self._saved(stem, trace_figure(trace.values, meta.channels, strips, title, caption, (), deciding))
        return {**row, "name": entry.location.name, "truth": truth, "answer": answer, "why": why, "image": image}

    def curves(self) -> Row | None:
        meta, curves = self.model.meta, _curves(self.model)
        title = f"Training on {meta.source} traces" + " (validation leaks)" * meta.validation_leaks
        return self._saved("curves", curves_figure(curves, meta.epoch, title, UNIT[meta.steps])) if curves else None

    def importance(self, importance: Importance) -> Row:
        title = f"Fall of the scores when a channel is shuffled: {self.evaluation.part} ({self.mark})"
        channels, families = (
            [row | {"hardest_hit": _hardest_hit(row)} for row in rows]
            for rows in (importance.channels, importance.families)
        )
        has_falls = any(row["rank"] for row in channels)
        image = self._saved("importance", importance_figure(importance, title)) if has_falls else None
        return {"tables": {"Family": families, "Channel": channels}, "image": image}


def _hardest_hit(row: Row) -> str:
    """The L1 class whose F1 falls most, with that fall. Empty if none falls."""
    fall, name = max((row[f"{name}_f1_fall"] or 0, name) for name in L1)
    return f"{name} ({fall:.3f})" if round(fall, 3) > 0 else ""


def _curves(model: Model) -> Curves:
    """The losses and scores in the `metrics.csv` beside the checkpoint. Empty unless that has the model's epoch."""
    is_logged = model.meta.epoch and not model.meta.is_cut
    if not model.path or not is_logged or not (path := model.path.with_name(CURVES)).is_file():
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


def _only_l1(per_trace: Sequence[Row]) -> dict[str, list[Row]]:
    """The traces whose L1 class is sure and whose L2 class is not, by L1 class."""
    rows = [row for row in per_trace if row["sure_of"] == "l1"]
    return {name: of_class for name in L1 if (of_class := [row for row in rows if row["l1"] == name])}
