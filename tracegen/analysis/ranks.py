"""Tells the ranks of one job among compared profiles, and finds the one that the others wait for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from tracegen.analysis.compared_file import File
from tracegen.analysis.findings import duration, percent
from tracegen.analysis.likeness import basis_of, listed
from tracegen.traces.batches import step_of
from tracegen.traces.launches import NOT_KERNELS, ROWS

Processes = Mapping[str, frozenset[str]]
"""The ids of the processes that made each file's launches."""

_STANDS_OUT = 0.03
"""The least share of a step by which a rank must exceed the others."""
_WORK = [row for row in ROWS if row not in ("communication", "idle", "unrecorded")]
_NOT_ONE_JOB = (
    "The files are not taken for the ranks of one job, because a rank occurs in two runs, or their kernels or steps "
    "differ. To find the slow rank, give the files of one run, all of the same steps."
)


class Rank:
    """A rank's time per step, as a mean over its files. It has one for each cycle of the profiler's schedule."""

    def __init__(self, rank: int, files: list[File]) -> None:
        self.rank, self.files, self.name = rank, files, " + ".join(file.name for file in files)
        self.weights = [file.steps or 1 for file in files]
        self.times = {row: self.mean([file.times[row] for file in files]) for row in ROWS}
        self.kernel_ns = sum(ns or 0 for row, ns in self.times.items() if row not in NOT_KERNELS)
        self.step_ns = self.mean([file.mean["duration_ns"] if file.steps else None for file in files])

    def mean(self, times: Sequence[int | None]) -> int | None:
        """The mean per step of a time that is given for each of its files."""
        known = [ns for ns in times if ns is not None]
        return round(fmean(known, self.weights)) if len(known) == len(times) else None


class _Lead(NamedTuple):
    """By how much a rank exceeds the others in the sum of some `rows`, and which `peers` come close to it."""

    ns: float
    at: int
    peers: list[int]
    rows: list[str]


def ranks_of_one_job(files: list[File], processes: Processes) -> tuple[list[Rank], list[str]]:
    """The largest set of two or more ranks of one job, in order; or none, with a warning if some look like ranks.

    They have one world size, run mostly the same kernels, can be compared, and share steps if those are marked.
    """
    by_size: dict[int | None, dict[int, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if (rank := file.summary["job"]["rank"]) is not None:
            by_size[file.summary["job"]["world_size"]][rank].append(file)
    jobs = sorted((job for job in by_size.values() if len(job) > 1), key=len, reverse=True)
    for job in jobs:
        if not all(_are_cycles(cycles, processes) for cycles in job.values()):
            continue
        if all(marked := [set().union(*map(_marked_steps, cycles)) for cycles in job.values()]):
            common = set.intersection(*marked)
            job = {rank: [file for file in cycles if _marked_steps(file) & common] for rank, cycles in job.items()}
        members = [file for rank in sorted(job) for file in job[rank]]
        if not members or not all(_same_program(members[0], other) for other in members[1:]):
            continue
        basis = basis_of({file.name: file.summary for file in members})
        if basis.suits_ranks:
            ranks = [Rank(rank, [File(file.name, file.summary, basis) for file in job[rank]]) for rank in sorted(job)]
            return ranks, []
    return [], [_NOT_ONE_JOB] * bool(jobs)


def _marked_steps(file: File) -> set[int]:
    return {step["step"] for step in file.summary["steps"]} if file.summary["steps_from"] == "marks" else set()


def _are_cycles(files: list[File], processes: Processes) -> bool:
    """Whether one process wrote them all, each of other steps. A second run has another process or the same steps."""
    steps = [_marked_steps(file) for file in files]
    apart = all(steps) and sum(map(len, steps)) == len(set().union(*steps))
    return len(files) == 1 or (apart and len({processes.get(file.name) for file in files}) == 1)


def _same_program(*pair: File) -> bool:
    first, second = ({kernel["name"] for kernel in file.summary["kernels"]} for file in pair)
    return 2 * len(first & second) >= min(len(first), len(second))


def slow_rank(ranks: list[Rank]) -> tuple[int | None, str]:
    """The rank that the others wait for, if any, and a sentence that names it and the class that makes it slow.

    Ranks wait for each other inside collectives, so the slow one is found by its other kernels and its copies, and
    failing that by its idle time. A rank that stands out only by its communication is waiting, and is not slow.
    """
    times, files = [{row: ns or 0 for row, ns in rank.times.items()} for rank in ranks], ranks[0].files
    world, unit = files[0].summary["job"]["world_size"], f" per {step_of(files[0].mean['kind'])}" * bool(files[0].steps)
    given = f"the {len(ranks):,} ranks given" + (f", of {world:,}" if world else "")
    others = "the other rank" if len(ranks) == 2 else "the median of the other ranks"
    # In a single step, the wait for the last rank to start cannot be told from the step's own time.
    settled = all(file.steps > 1 for rank in ranks for file in rank.files)
    step = median(rank.step_ns or 0 for rank in ranks)
    has_gaps = {not file.steps or file.mean["has_gap"] for rank in ranks for file in rank.files}

    def standing_out(rows: list[str]) -> _Lead | None:
        totals = [sum(time[row] for row in rows) for time in times]
        slow, least = totals.index(max(totals)), _STANDS_OUT * (step if settled and step else min(totals))
        more = _excess(totals, slow)
        peers = [i for i, ns in enumerate(totals) if i != slow and totals[slow] - ns < min(least, more - least)]
        return _Lead(more, slow, peers, rows) if more > least else None

    lead = standing_out(_WORK)
    if len(has_gaps) == 1:
        with_idle = standing_out([*_WORK, "idle"])
        if with_idle and (not lead or (with_idle.at != lead.at and with_idle.ns > lead.ns)):
            lead = with_idle
        lead = lead or (standing_out([*_WORK, "idle", "communication"]) if settled else None)
    if not lead:
        among, verb = f" among {given}" * (len(ranks) != world), "takes" if has_gaps == {True} else "computes"
        return None, f"No rank stands out{among}: none {verb} {_STANDS_OUT:.0%} longer{unit} than {others}."
    more, slow, peers, rows = lead
    row = max(rows, key=lambda row: _excess([time[row] for time in times], slow))
    ns, who = times[slow][row], f"Rank {ranks[slow].rank} ({ranks[slow].name})"
    usual = ns - _excess([time[row] for time in times], slow)
    why = f"{row} takes {duration(ns)}{unit}, against {duration(usual)} on {others}"
    if "communication" in rows:
        return None, f"{who} is the outlier, but only by waiting for others: {why}."
    what = "the slowest" if peers else "the slow one"
    what = what if len(ranks) == world else f"the {'slower' if len(ranks) == 2 else 'slowest'} of {given}"
    by = duration(more) + f" ({percent(more, step)} of a step)" * settled
    where = "outside communication" + ", idle time included" * ("idle" in rows)
    also = f" About as slow: {listed(f'rank {ranks[i].rank}' for i in peers)}." * bool(peers)
    return ranks[slow].rank, f"{who} is {what}, by {by} {where}: {why}.{also}"


def _excess(times: list[int], i: int) -> float:
    return times[i] - median(times[:i] + times[i + 1 :])
