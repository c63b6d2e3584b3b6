"""Scores per step and what they rest on, as the flat table of numbers in a checkpoint's `validation`.

A key joins a level, a measure and perhaps a slice, as in `l1_macro_f1_low_vendor_AMD`. An unknown figure has no key.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracegen.evaluation.basis import basis_of, classes_of
from tracegen.evaluation.items import Items
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.meta import ModelMeta
from tracegen.traces.steps import Steps

_COUNTS = {"steps": "n", "traces": "n_traces", "groups": "n_groups"}


def step_basis(level: str, traces: Sequence[Steps], groups: Sequence[str], trained: Sequence[int]) -> dict[str, Any]:
    """Return what any model's scores on the steps of these traces rest on."""
    truths = (getattr(trace, level) for trace in traces)
    support = np.array([np.bincount(truth[truth >= 0], minlength=len(trained)) for truth in truths], float)
    return basis_of(level, support, groups, trained)


def to_validation(items: Items, further: Mapping[str, float | None], name: str = "") -> dict[str, float]:
    """Return the counts and scores of the items, and `further` figures, under the keys of the slice `name`."""
    support = items.confusion().support
    basis = items.basis(support)
    figures = {key: basis[count] for key, count in _COUNTS.items()} | items.scores() | dict(further)
    figures |= {f"support_{label}": int(n) for label, n in zip(LEVELS[items.level], support, strict=True) if n}
    return {f"{items.level}_{key}{_suffix(name)}": value for key, value in figures.items() if value is not None}


def validation_scores(meta: ModelMeta, level: str, name: str = "") -> dict[str, Any] | None:
    """Return a slice's figures with the keys of a `Basis`, or None if the checkpoint does not say what they rest on."""
    start, end = f"{level}_", _suffix(name)
    figures = {
        key.removeprefix(start).removesuffix(end): value
        for key, value in meta.validation.items()
        if key.startswith(start) and key.endswith(end)
    }
    if not figures.keys() >= _COUNTS.keys():
        return None
    support = [figures.get(f"support_{label}", 0) for label in LEVELS[level]]
    counts = {count: int(figures[key]) for key, count in _COUNTS.items()}
    return figures | counts | classes_of(level, support, meta.step_counts[level])


def validation_levels(meta: ModelMeta) -> dict[str, dict[str, Any]]:
    """Return the `validation_scores` of all steps, by level."""
    return {level: scores for level in LEVELS if (scores := validation_scores(meta, level))}


def validation_slices(meta: ModelMeta) -> dict[str, dict[str, Any]]:
    """Return the L1 `validation_scores` of each slice, by its name."""
    names = [key.removeprefix("l1_steps_") for key in meta.validation if key.startswith("l1_steps_")]
    return {name: scores for name in names if (scores := validation_scores(meta, "l1", name))}


def _suffix(name: str) -> str:
    return f"_{name}" if name else ""
