"""Chooses among cases: by operator, by model, and a fixed number per class."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

from tracegen.labels.taxonomy import Label
from tracegen.system.errors import InputError
from tracegen.workloads.backendbench.catalogue import Entry
from tracegen.workloads.base import Workload, in_turn

T = TypeVar("T")


def digest(text: str) -> str:
    """Return 12 hex digits of the text's SHA-256, for names and orderings that are the same on every machine."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def matching(entries: list[Entry], op: str | None, model: str | None) -> list[Entry]:
    """Keep the calls that match the comma-separated globs `op` and `model`. Raises `InputError` if none does."""
    for setting, globs, names_of in (("op", op, _operator_names), ("model", model, _model_names)):
        if globs is None:
            continue
        patterns = [pattern.strip() for pattern in str(globs).split(",")]
        entries = [e for e in entries if any(fnmatchcase(name, p) for name in names_of(e) for p in patterns)]
        if not entries:
            raise InputError(f"{setting}={globs} matches no case; list without it, with format=jsonl, to see the names")
    return entries


def _operator_names(entry: Entry) -> list[str]:
    return [prefix + name for prefix in ("", "aten.", "aten::") for name in (entry.case.name, entry.case.operator)]


def _model_names(entry: Entry) -> list[str]:
    return [name for model in entry.models for name in (model, model.rpartition("/")[2])]


def capped(labelled: list[tuple[Label, Workload]], limit: int) -> list[Workload]:
    """Choose up to `limit` workloads per class among those that are not skipped.

    The choice goes round-robin over operators, and over each operator's groups, so that it is varied.
    """
    running = sorted((pair for pair in labelled if not pair[1].skip), key=lambda pair: digest(pair[1].variant))
    chosen = []
    for members in _grouped(running, lambda pair: pair[0]):
        operators = _grouped((workload for _, workload in members), lambda w: w.details["operator"])
        turns = in_turn(in_turn(_grouped(cases, lambda w: w.group)) for cases in operators)
        rounds = in_turn(_grouped(turns, lambda w: w.group))  # operators may share a group
        chosen += rounds[:limit]
    return chosen


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
