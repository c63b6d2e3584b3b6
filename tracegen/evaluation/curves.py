"""A run's losses and scores per epoch, from the `metrics.csv` beside its checkpoint."""

import csv
import math

from tracegen.networks.model import Model
from tracegen.networks.run_files import CURVES
from tracegen.system.console import notice

_COLUMNS = ("train_loss", "val_loss", "val_l1_macro_f1", "val_l2_macro_f1")


def read_curves(model: Model) -> dict[str, dict[int, float]]:
    """Each column's values by epoch, counted from 1. It is empty if there is no log, or the log is another run's."""
    if not model.path or not (path := model.path.with_name(CURVES)).is_file():
        return {}
    try:
        with path.open(newline="", encoding="utf-8-sig") as stream:
            rows = list(csv.DictReader(stream))
        curves = {name: {int(r["epoch"]) + 1: float(r[name]) for r in rows if r.get(name)} for name in _COLUMNS}
    except (ValueError, KeyError, TypeError, csv.Error):
        curves = {name: {} for name in _COLUMNS}
    epoch, loss = model.meta.epoch, model.meta.validation.get("loss", 0)
    if epoch not in curves["train_loss"] or not math.isclose(curves["val_loss"].get(epoch, 0), loss, rel_tol=1e-4):
        notice(f"{path} is damaged or is not the log of this model, so the report has no training curves.")
        return {}
    return {name: values for name, values in curves.items() if values}
