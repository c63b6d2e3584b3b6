"""What differs between profiles: the step time, the waiting in it, then classes and kernels. See docs/predict.md."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import TypedDict

from tracegen.analysis.changes import Change, Wording
from tracegen.analysis.compared_file import File, FileFigures
from tracegen.analysis.findings import duration, percent, plain
from tracegen.analysis.like_steps import like_steps
from tracegen.analysis.likeness import basis_of, busy_gpus, grouped, hides_kernels, listed, same_batches
from tracegen.analysis.ranks import Processes, ranks_of_one_job, slow_rank
from tracegen.analysis.spread import noise
from tracegen.analysis.summary import Summary, is_simulated
from tracegen.analysis.variants import with_variants
from tracegen.traces.batches import step_of
from tracegen.traces.launches import NOT_KERNELS, ROWS
from tracegen.traces.versions import FORMAT_VERSION

_NEARLY, _WORTH_SAYING = 0.9, 0.01
_NOISE = 0.03
"""The share by which a kernel's time per launch varies between two stretches of one run."""
_CALL_NS = 5000
"""About what a call that queues a copy costs the host. It only ranks the kinds of copy."""
_FILES = {"kineto": "PyTorch profiler", "nsys": "Nsight Systems", "ncu": "Nsight Compute"}
_TRAITS: dict[str, Callable[[Summary], object]] = {
    "GPUs": lambda s: s["data"]["gpu"],
    "world sizes": lambda s: s["job"]["world_size"],
    "kinds of file": lambda s: _FILES.get(s["data"]["reader"], s["data"]["reader"]),
    "numbers of GPUs in the files": lambda s: len(s["devices"]),
    "sources of the data": lambda s: s["data"]["source"],
}
_LEAD = "wait for the step's first launch"


class ComparisonSummary(TypedDict):
    """All of `comparison.json`."""

    format_version: int
    files: list[FileFigures]
    slow_rank: int | None
    findings: list[str]
    warnings: list[str]


class Comparison:
    """The changes, findings and warnings for two or more named summaries. `failed` has a message per file left out."""

    def __init__(
        self, summaries: Mapping[str, Summary], failed: Sequence[str] = (), processes: Processes | None = None
    ) -> None:
        self.basis = basis = basis_of(summaries)
        self.files = files = [File(name, summary, basis) for name, summary in summaries.items()]
        self.in_steps = all(file.steps for file in files)
        # A step that no other follows lacks the gap to the next, so its waiting is not like theirs.
        like_gaps = not self.in_steps or len({file.mean["has_gap"] for file in files}) == 1
        kinds = {file.mean["kind"] for file in files}
        self.step = step_of(next(iter(kinds)) if len(kinds) == 1 else None)
        """What the times per step are of, such as `decode step`."""
        self.typical = list(self._typical(like_gaps))
        """The time of the typical step, or what stands in for it."""
        self.like = like_steps([file.mean for file in files], basis, self.typical)
        self.lengths = self.typical + [like.length for like in self.like if like.length not in self.typical]
        waits = {"exposed communication": [f.exposed_ns for f in files], "idle": [f.times["idle"] for f in files]}
        like_waits = basis.totals and like_gaps and len(set(map(busy_gpus, summaries.values()))) == 1
        self.waits = [Change(name, "figure", "", [], ns, like_waits) for name, ns in waits.items()]
        summed = [file.kernel_ns for file in files]
        within = noise(summed, [file.mean["summed_spread"] if file.steps else None for file in files])
        self.all_kernels = Change("all kernels", "class", "", [], [*summed], basis.totals, within)
        classes = (
            Change(row, "class", row, [], [file.times[row] for file in files], basis.totals and row != "unrecorded")
            for row in ROWS
        )
        self.classes = _largest_first([row for row in classes if any(row.times) and row.name != "idle"])
        self.kernels = _kernel_changes(files, basis.totals)
        self.joined_kernels, self.variants = with_variants(self.kernels)
        """With one row for a kernel whose template arguments changed, and both whole names of each such row."""
        self.per_launch = _per_launch(self.joined_kernels) if basis.what == "launches" else []
        """Where totals cannot be compared: the mean launch of each kernel that all files ran."""
        self.ranks, no_ranks = ranks_of_one_job(files, processes or {})
        self.slow_rank, verdict = slow_rank(self.ranks) if self.ranks else (None, "")
        if self.ranks and basis.suits_ranks and len({file.summary["job"]["world_size"] for file in files}) == 1:
            findings = [verdict, *self._rank_findings()]
        else:
            names = listed(file.name for rank in self.ranks for file in rank.files)
            findings = [*self._findings(), f"The ranks of one job are {names}. {verdict}" * bool(verdict)]
        self.findings = list(filter(None, findings))
        left_out = (f"Left out of the comparison: {plain(message, 500)}" for message in failed)
        self.differences = list(_differences(files))
        self.warnings = [*self.differences, *(_outside_steps(files) if basis.what in ("steps", "step time") else ())]
        self.warnings += [*_kinds_shown(files), *no_ranks, *left_out]

    def summary(self) -> ComparisonSummary:
        """The content of `comparison.json`. Its names have no mark for simulated data, so a warning gives that."""
        simulated = [f"Simulated: {file.name}." for file in self.files if is_simulated(file.summary)]
        return {
            "format_version": FORMAT_VERSION,
            "files": [file.figures() for file in self.files],
            "slow_rank": self.slow_rank,
            "findings": self.findings,
            "warnings": [*self.warnings, *simulated],
        }

    def _typical(self, like_gaps: bool) -> Iterator[Change]:
        files, what = self.files, self.basis.what
        alike = what in ("steps", "step time")
        if what == "whole files":
            spans = [max(d["span_ns"] for d in f.summary["devices"]) if f.summary["idle"] else None for f in files]
            yield Change("time from the first event to the last", "figure", "", [], spans, True)
        elif any(file.steps for file in files):
            times = [file.mean["duration_ns"] if file.steps else None for file in files]
            name = f"median {self.step}" if max(file.steps for file in files) > 1 else self.step
            name = "mean step" if any(file.mean["cycle"] > 1 for file in files) else name
            within = noise(times, [file.mean["spread"] for file in files])
            yield Change(name, "figure", "", [], times, alike and like_gaps, within)
            if alike and not like_gaps:
                times = [file.mean["first_to_last_ns"] for file in files]
                yield Change(
                    f"time from a {self.step}'s first launch to its last", "figure", "", [], times, True, within
                )
            if alike and None not in (times := [file.mean["lead_ns"] for file in files]):
                yield Change(_LEAD, "figure", "", [], times, True)

    def _findings(self) -> Iterator[str]:
        """The step time, the waiting, all kernels and up to four of the largest changes, as far as they compare."""
        step = self.step if self.in_steps else None
        words = Wording([f"in {file.name}" for file in self.files], "in each file", step, len(self.files) == 2)
        least = _WORTH_SAYING * max(file.kernel_ns for file in self.files)
        lengths = [row for row in self.lengths if row.change_ns is not None and (row.name != _LEAD or row.over(least))]
        if self.like and self.like[0].length not in self.typical:  # the typical step is a mix of the batches
            lengths = [row for row in lengths if row not in self.typical]
        others = sorted(lengths[1:], key=lambda row: (not row.real, row.share <= 0, -abs(row.share)))
        yield from map(words.length, [*lengths[:1], *others[:2]])
        yield self.basis.reason
        lone = [file.name for file in self.files if not file.mean["has_gap"]]
        if self.basis.what in ("steps", "step time") and 0 < len(lone) < len(self.files):
            yield f"The step time and the waiting cannot be compared, since no two steps adjoin in {listed(lone)}."
        if not lengths:
            steps = (
                f"{duration(ns)} in {f.name}" + f" ({f.mean['kind']})" * bool(f.mean["kind"])
                for f in self.files
                if f.steps and (ns := f.mean["duration_ns"])
            )
            yield f"A step lasts {text}." if (text := listed(steps)) else ""
        if self.basis.what == "launches":
            yield from self._launch_findings(words)
        if self.basis.what in ("steps", "batches"):
            yield from self._other_kinds(words)
        if not self.basis.totals:
            return
        yield from (words.change(row) for row in self.waits if row.over(max(least, self.typical[0].noise_ns)))
        total = self.all_kernels
        least = max(least, total.noise_ns)
        per = f" per {self.step}" * (self.step != "step")
        yield words.change(total) if total.change_ns else f"The kernel time{per} is the same in all files."
        classes = [row for row in self.classes if row.name not in NOT_KERNELS and row.times != total.times]
        kernels = [row for row in self.joined_kernels if row.kind == "kernel"]
        yield from (words.change(row) for row in [*classes[:2], *kernels[:1]] if row.over(least))
        if copies := _heaviest_copies(self.kernels, least):
            whole = (sum(c["count"] for c in f.summary["copies"] if c["kind"] == copies.name) for f in self.files)
            add = self.in_steps and words.in_order and len(set(copies.counts)) > 1
            yield words.change(copies) + (" The whole files have {:,} and {:,}.".format(*whole) if add else "")

    def _other_kinds(self, words: Wording) -> Iterator[str]:
        """For each kind of a server's step that the tables do not compare, the class that changes most in it."""
        summaries = [file.summary for file in self.files]
        if len({(busy_gpus(s), hides_kernels(s)) for s in summaries}) > 1:
            return
        by_kind = [{kind["kind"]: kind for kind in file.mean["kinds"]} for file in self.files]
        for name in list(by_kind[0])[self.basis.totals :]:
            kinds = [of_file[name] for of_file in by_kind if name in of_file]
            if name and len(kinds) == len(by_kind) and same_batches(kinds):
                times = {row: [kind["summed_ns"][row] for kind in kinds] for row in ROWS if row not in NOT_KERNELS}
                top = _largest_first([Change(row, "class", row, [], ns, True) for row, ns in times.items()])[0]
                within = max((like.length.noise for like in self.like if like.kind == name), default=0)
                whole = min(sum(ns or 0 for ns in of_file) for of_file in zip(*times.values(), strict=True))
                if top.over(max(_WORTH_SAYING, within) * whole) and not any(
                    k["summed_ns"]["unrecorded"] for k in kinds
                ):
                    yield words._replace(step=step_of(name)).change(top)

    def _rank_findings(self) -> Iterator[str]:
        """The step time and the waiting, then the kernel and the copies that differ most outside communication."""
        ranks, index = self.ranks, {file.name: i for i, file in enumerate(self.files)}
        if apart := sorted(index.keys() - {file.name for rank in ranks for file in rank.files}):
            yield f"Left out of the ranks, for lack of a rank or of steps in common: {listed(apart)}."

        def by_rank(row: Change) -> Change:
            times = [rank.mean([row.times[index[file.name]] for file in rank.files]) for rank in ranks]
            counts = [[row.counts[index[file.name]] or 0 for file in rank.files] for rank in ranks if row.counts]
            return row._replace(times=times, counts=[*map(fmean, counts, (rank.weights for rank in ranks))])

        step = self.step if self.in_steps else None
        words = Wording([f"on rank {rank.rank}" for rank in ranks], "on each rank", step, in_order=False)
        least = _WORTH_SAYING * max(rank.kernel_ns for rank in ranks)
        lengths = [row for row in map(by_rank, self.lengths) if row.change_ns is not None]
        yield from (words.length(row) for row in lengths[:2] if row.name != _LEAD or row.over(least))
        yield from (words.change(row) for row in map(by_rank, self.waits) if row.over(least))
        rows = _largest_first([by_rank(row) for row in self.kernels if row.l1 != "communication"])
        yield from [words.change(row) for row in rows if row.kind == "kernel" and row.over(least)][:1]
        if copies := _heaviest_copies(rows, least):
            yield words.change(copies)

    def _launch_findings(self, words: Wording) -> Iterator[str]:
        least = _WORTH_SAYING * _NOISE * min(file.kernel_ns for file in self.files)
        changed = [row for row in self.per_launch if row.over(_NOISE * min(ns or 0 for ns in row.times))]
        yield from (words.launch(row) for row in changed[:3] if _effect(row) > least)
        if self.per_launch and not changed:
            yield "The kernels that are in all files take about the same time per launch."


def _kernel_changes(files: list[File], alike: bool) -> list[Change]:
    """A row for each kernel and kind of copy that ran in a step."""
    rows: dict[tuple[str, str], Change] = {}
    for i, file in enumerate(files):
        for name, kind, l1, mean in file.amounts():
            if (kind, name) not in rows:
                absent = [None if l1 in other.unknown else 0 for other in files]
                rows[kind, name] = Change(name, kind, l1, [*absent], absent, alike)
            rows[kind, name].counts[i], rows[kind, name].times[i] = mean["count"], mean["summed_ns"]
    return _largest_first([row for row in rows.values() if any(row.counts)])


def _per_launch(totals: list[Change]) -> list[Change]:
    """The kernels that all files ran, with their mean durations. Files of one kernel each match under any name."""
    kernels = [row for row in totals if row.kind == "kernel"]
    if kernels and all(sum(map(bool, counts)) == 1 for counts in zip(*(row.counts for row in kernels), strict=True)):
        only = [next(row for row in kernels if row.counts[i]) for i in range(len(kernels[0].counts))]
        counts, times = [row.counts[i] for i, row in enumerate(only)], [row.times[i] for i, row in enumerate(only)]
        name = only[0].name if len(kernels) == 1 else "each file's one kernel"
        kernels = [only[0]._replace(name=name, counts=counts, times=times)]
    rows = [
        row._replace(
            times=[round((ns or 0) / (n or 1)) for ns, n in zip(row.times, row.counts, strict=True)], alike=True
        )
        for row in kernels
        if all(row.counts)
    ]
    return sorted(rows, key=lambda row: -_effect(row))


def _effect(per_launch: Change) -> float:
    return abs(per_launch.change_ns or 0) * min(count or 0 for count in per_launch.counts)


def _largest_first(rows: list[Change]) -> list[Change]:
    return sorted(rows, key=lambda row: (-abs(row.change_ns or 0), -max(ns or 0 for ns in row.times)))


def _heaviest_copies(rows: list[Change], least: float) -> Change | None:
    """The kind that changes most. Thousands of small copies take little time on the GPU, but each costs a call."""

    def weight(copies: Change) -> float:
        counts = [count for count in copies.counts if count is not None]
        return abs(copies.change_ns or 0) + _CALL_NS * (max(counts) - min(counts))

    copies = (row for row in rows if row.kind == "copy" and row.change_ns is not None and weight(row) > least)
    return max(copies, key=weight, default=None)


def _differences(files: list[File]) -> Iterator[str]:
    """A sentence for each way in which the profiles are not alike, apart from what ran."""
    for what, trait in _TRAITS.items():
        if text := grouped({file.name: plain(str(value)) for file in files if (value := trait(file.summary))}):
            yield f"The {what} differ: {text}."


def _kinds_shown(files: list[File]) -> Iterator[str]:
    """A sentence that says which of a server's steps the tables are of."""
    kinds = {file.name: f"{step_of(file.mean['kind'])}s" for file in files if file.steps}
    if any(file.mean["kind"] for file in files if file.steps):
        of = grouped(kinds) or next(iter(kinds.values()))
        yield f"The waiting, classes, kernels and copies per step are those of {of}."


def _outside_steps(files: list[File]) -> Iterator[str]:
    """A sentence on what the comparison of steps leaves out, if that is much."""
    shares = []
    for file in files:
        inside = sum(step["summed_ns"] for step in file.summary["steps"])
        whole = file.summary["data"]["kernel_ns"] + file.summary["graphs"]["summed_ns"]
        shares += [f"{percent(inside, whole)} in {file.name}"] * (inside < _NEARLY * whole)
    if shares:
        yield f"Only the steps are compared, and they hold this share of the kernel time: {listed(shares)}."
