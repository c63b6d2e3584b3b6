"""The gate `max_slowdown=`: whether the second of two profiles has slower steps than the first."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from tracegen.analysis.batches import step_of
from tracegen.analysis.changes import noise
from tracegen.analysis.compared_file import File
from tracegen.analysis.comparison import Comparison, Like
from tracegen.analysis.findings import duration
from tracegen.analysis.likeness import listed
from tracegen.analysis.mean_step import spread
from tracegen.system.errors import InputError

PASSED, FAILED, NOT_COMPARED = 0, 1, 2
_RARE, _MANY = 3, 5
"""Batches of fewer than 3 steps are judged together, where a kind has 5 or more of them."""


class Verdict(NamedTuple):
    """The exit status, and a line that gives the reason."""

    status: int
    text: str


class _Slowdown(NamedTuple):
    """The `share` by which some steps got longer, the share that is noise if that is known, and the words for it."""

    share: float
    noise: float | None
    text: str


def allowed_slowdown(value: object) -> float:
    """The setting as a share. From 1 on, it is more likely a percentage than a doubling."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise InputError(f"max_slowdown={value} is not a share from 0 to under 1; for 5%, write max_slowdown=0.05")
    return value


def not_compared(why: str) -> Verdict:
    """The verdict for files that are not known to be as fast, nor to be slower."""
    return Verdict(NOT_COMPARED, f"Not compared: {why}")


def verdict(compared: Comparison, allowed: float) -> Verdict:
    """Fail if any like steps are slower by more than `allowed` and than their noise.

    To pass, like steps must also be at least half of each file's.
    """
    likes = [like for like in compared.like if like.length.alike and all(like.length.times)]
    if not likes:
        return not_compared(_why_not(compared))
    slowdowns, limit = sorted(_slowdowns(likes), key=lambda row: -row.share), f"the {100 * allowed:g}% allowed"
    over = [row for row in slowdowns if round(row.share, 9) > allowed]
    if real := [row for row in over if row.share > (row.noise or 0)]:
        return Verdict(FAILED, f"Failed: {real[0].text}, which is more than {limit}.")
    counts = [
        (sum(like.steps[i] for like in likes), _steps_in(compared, file), file) for i, file in enumerate(compared.files)
    ]
    part = listed(
        (f"{like:,} of {steps:,} steps in {file.name}" for like, steps, file in counts if like < steps), " and "
    )
    if any(2 * like < steps for like, steps, _ in counts):
        return not_compared(f"only {part} have their like in the other file. Profile the same work in both runs.")
    rest = f" Only {part} have their like in the other file." * bool(part)
    if over:
        return Verdict(
            PASSED,
            f"Passed: {over[0].text}, but up to {over[0].noise or 0:.1%} is within the spread of the steps. "
            f"Profile more steps to tell a smaller change.{rest}",
        )
    return Verdict(
        PASSED, f"Passed: {'at worst, ' * (len(slowdowns) > 1)}{slowdowns[0].text}, which is within {limit}.{rest}"
    )


def _steps_in(compared: Comparison, file: File) -> int:
    """Its whole steps of all kinds, without those in which a server is idle."""
    return sum(timing["steps"] for timing in compared.basis.groups(file.mean).values()) or file.steps


def _slowdowns(likes: list[Like]) -> Iterator[_Slowdown]:
    """Among many batches of a step or two, one would be slow by chance, as one of many like steps is."""
    rare = defaultdict(list)
    for like in likes:
        before, after = (ns or 0 for ns in like.length.times)
        share = after / before - 1
        text = f"the {like.length.name} goes from {duration(before)} to {duration(after)} ({share:+.1%})"
        if min(like.steps) < _RARE:
            rare[like.kind].append(_Slowdown(share, like.length.noise, text))
        else:
            yield _Slowdown(share, like.length.noise, text)
    for kind, rows in rare.items():
        if len(rows) < _MANY:
            yield from rows
            continue
        share = median(row.share for row in rows)
        apart = spread(np.array([1 + row.share for row in rows]), np.zeros(len(rows), np.int64))
        text = f"the {step_of(kind)}s of {len(rows):,} rare batches change by a median of {share:+.1%}"
        yield _Slowdown(share, noise([apart], [len(rows)]), text)


def _why_not(compared: Comparison) -> str:
    if stepless := " or ".join(file.name for file in compared.files if not file.mean["steps"]):
        return f"no steps were found in {stepless}. Mark them, as the PyTorch profiler's step() does."
    if untimed := " and ".join(file.name for file in compared.files if not file.mean["duration_ns"]):
        return f"the steps of {untimed} have no known duration. Record with the PyTorch profiler or Nsight Systems."
    reason = (
        compared.basis.reason or "The steps are not alike. Profile two or more steps of the same work in both runs."
    )
    return reason[0].lower() + reason[1:]
