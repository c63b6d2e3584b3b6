"""The gate `max_slowdown=`: whether the second of two profiles has slower steps than the first."""

from collections.abc import Iterator
from typing import NamedTuple

from tracegen.analysis.changes import Change
from tracegen.analysis.compared_file import File
from tracegen.analysis.comparison import Comparison
from tracegen.analysis.findings import duration
from tracegen.analysis.likeness import hides_kernels, listed
from tracegen.system.errors import InputError

PASSED, FAILED, NOT_COMPARED = 0, 1, 2


class Verdict(NamedTuple):
    """The exit status, and a line that gives the reason."""

    status: int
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
    """Fail if any matching steps are slower by more than `allowed` and by more than their spread.

    To pass, at least half of each file's steps must also have a match in the other.
    """
    likes = [like for like in compared.like if like.length.alike and all(like.length.times)]
    if not likes:
        return not_compared(_why_not(compared))
    rows = sorted((like.length for like in likes), key=lambda row: -row.share)
    over, limit = [row for row in rows if round(row.share, 9) > allowed], f"the {100 * allowed:g}% allowed"
    rest = "".join(f" {sentence}" for sentence in (*compared.differences, *_other_kernels(compared)))
    if real := [row for row in over if row.real]:
        return Verdict(FAILED, f"Failed: {_course(real[0])}, which is more than {limit}.{rest}")
    counts = [
        (sum(like.steps[i] for like in likes), _steps_in(compared, file), file) for i, file in enumerate(compared.files)
    ]
    part = listed(
        (f"{like:,} of {steps:,} steps in {file.name}" for like, steps, file in counts if like < steps), " and "
    )
    if any(2 * like < steps for like, steps, _ in counts):
        return not_compared(f"only {part} match a step of the other file. Profile the same work in both runs.")
    rest += f" Only {part} match a step of the other file." * bool(part)
    why = "the spread of the steps. Profile more steps to detect a change of this size" if over else limit
    return Verdict(PASSED, f"Passed: {'at worst, ' * (len(rows) > 1)}{_course(rows[0])}, which is within {why}.{rest}")


def _course(row: Change) -> str:
    before, after = (duration(ns or 0) for ns in row.times)
    return f"the {row.name} goes from {before} to {after} ({row.share:+.1%})"


def _other_kernels(compared: Comparison) -> Iterator[str]:
    """A rewritten program cannot be told from another one, so both are compared, and the verdict says what differs."""
    common = [row for row in compared.kernels if row.kind == "kernel" and all(row.counts)]
    apart = (2 * sum(row.times[i] or 0 for row in common) < file.kernel_ns for i, file in enumerate(compared.files))
    if compared.basis.totals and not hides_kernels(compared.files[0].summary) and all(apart):
        yield "The steps spend most of their time in different kernels."


def _steps_in(compared: Comparison, file: File) -> int:
    """Its whole steps of all kinds, without those in which a server is idle."""
    return sum(timing["steps"] for timing in compared.basis.groups(file.mean).values()) or file.steps


def _why_not(compared: Comparison) -> str:
    if untimed := " and ".join(file.name for file in compared.files if not file.summary["idle"]):
        return f"the launches of {untimed} have no start times. Record with the PyTorch profiler or Nsight Systems."
    if stepless := " or ".join(file.name for file in compared.files if not file.mean["steps"]):
        return f"no steps were found in {stepless}. Mark them, as the PyTorch profiler's step() does."
    reason = (
        compared.basis.reason or "The steps are not alike. Profile two or more steps of the same work in both runs."
    )
    return reason[0].lower() + reason[1:]
