"""Decides what of several profiles can be compared, so that like is set against like."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import gcd, isclose
from typing import Literal, NamedTuple

from tracegen.analysis.findings import percent
from tracegen.analysis.mean_step import WITH_UPDATE, WITHOUT_UPDATE, Kind, MeanStep, Timing, batches_in, shares_of
from tracegen.analysis.summary import Summary
from tracegen.system.wording import counted

Named = Mapping[str, Summary]

_MOST_UNRECORDED = 0.1
_MINOR = 0.05
"""The share of the kernel time below which a kernel does not show how often the program ran."""
_RETUNED = 0.3
"""The share by which other kernels may change a class's launches, while most common kernels keep their count."""
_LEAST_IN_A_WINDOW = 20
_STRAY = 0.1
"""The share of the busiest GPU's launches below which another GPU does not count."""
_SERVING = re.compile(r"flashinfer::|vllm::|sglang::|tensorrt_llm::")
_OTHER_BATCHES = "they are a server's, run mostly other kernels, and do not state their batches."
_SHOWN_BY = {"marks": "marks", "optimizer": "the optimiser's calls", "graphs": "graph replays"}


class Basis(NamedTuple):
    """What is compared, and a sentence that says why it is not more."""

    what: Literal["steps", "step time", "batches", "updates", "whole files", "launches", "nothing"]
    """`batches` and `updates` are only the time of steps of one kind, and `launches` only the time per launch."""
    reason: str = ""

    @property
    def totals(self) -> bool:
        """Whether the summed times of classes and kernels are compared."""
        return self.what in ("steps", "whole files")

    @property
    def suits_ranks(self) -> bool:
        """Whether ranks can be compared. The files of one rank may each hold another part of a cycle."""
        return self.totals or self.what == "updates"

    def groups(self, mean: MeanStep) -> dict[str, Timing]:
        """The groups of a file's steps that are each compared only with their like, such as `step with an update`."""
        if self.what == "updates":
            return {f"step {kind}": timing for kind, timing in mean["updates"].items()}
        batches = batches_in(mean) if self.what in ("steps", "step time", "batches") else {}
        return {str(batch): timing for batch, timing in batches.items() if batch.requests}


class _Kernel(NamedTuple):
    l1: str
    launches: float
    ns: int


def listed(names: Iterable[str], separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    names = list(names)
    return separator.join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def grouped(values: Mapping[str, str]) -> str:
    """Each value with the files that have it, or nothing if all have the same."""
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    return listed((f"{value} in {listed(some)}" for value, some in names.items()), "; ") * (len(names) > 1)


def hides_kernels(summary: Summary) -> bool:
    """Whether the file lacks the kernels inside its CUDA graphs."""
    return "graphs_not_expanded" in summary["data"]["flags"]


def busy_gpus(summary: Summary) -> int:
    """How many GPUs do the file's work."""
    launches = [sum(device["launches"].values()) for device in summary["devices"]]
    return sum(count >= _STRAY * max(launches) for count in launches)


def basis_of(files: Named) -> Basis:
    """Steps are compared where all files have like ones, and whole files where none has any and their work is alike.

    A file whose steps are only repeats can also be taken as a whole.
    """
    stepless = [name for name, s in files.items() if not s["per_step"]["steps"]]
    stepped = [name for name, s in files.items() if s["per_step"]["steps"] and s["steps_from"] != "repetition"]
    if not stepless and ((basis := _of_steps(files)).what != "nothing" or stepped):
        return basis
    if stepped:
        return Basis(
            "nothing",
            f"The files cannot be compared, since steps were found in {listed(stepped)} but not in {listed(stepless)}. "
            "Mark the steps in both runs, as the PyTorch profiler's step() does.",
        )
    return _of_whole_files(files)


def _of_steps(files: Named) -> Basis:
    means = {name: s["per_step"] for name, s in files.items()}
    refusal = "The steps cannot be compared, since"
    if gaps := listed(_unrecorded({name: mean["summed_ns"] for name, mean in means.items()})):
        return Basis("nothing", f"{refusal} much of their time is unrecorded: {gaps}.")
    told = all(any(batch.requests for batch in batches_in(mean)) for mean in means.values())
    if not told and _serve_other_batches(files):
        return Basis("nothing", f"{refusal} {_OTHER_BATCHES}")
    if not told and (kinds := grouped({name: mean["kind"] or "unstated" for name, mean in means.items()})):
        return Basis("nothing", f"{refusal} their kinds differ: {kinds}.")
    if told and not same_batches(mean["kinds"][0] for mean in means.values()):
        return _by_kind(Basis("batches"), means, "the batches differ")
    if all(s["steps_from"] == "marks" for s in files.values()) and _cut_cycles(means.values()):
        return _by_kind(Basis("updates"), means, "they are different parts of a cycle of accumulation")
    ways = {name: _way(s) for name, s in files.items()}
    inferred = any(s["steps_from"] in ("graphs", "repetition") for s in files.values())
    same_graphs = not grouped({name: str(hides_kernels(s)) for name, s in files.items()})
    if (grouped(ways) or (inferred and same_graphs)) and not _same_work(files, per_step=True):
        found = f", and come from {grouped(ways)}" * bool(grouped(ways))
        return Basis("nothing", f"{refusal} they hold different amounts of work{found}.")
    rest = "Classes and kernels cannot be compared, since"
    if not same_graphs:
        hidden = listed(name for name, s in files.items() if hides_kernels(s))
        return Basis("step time", f"{rest} the kernels inside CUDA graphs are absent from {hidden}.")
    gpus = grouped({name: counted(busy_gpus(s), "GPU") for name, s in files.items()})
    if gpus and not _same_work(files, per_step=True):
        return Basis("step time", f"{rest} they are summed over {gpus}.")
    uneven = [name for name, mean in means.items() if not mean["even"] and not told]
    if uneven and len({mean["steps"] for mean in means.values()}) > 1:
        return Basis(
            "step time",
            f"{rest} the steps of {listed(uneven)} are unlike each other, and the files hold different numbers of "
            "them. Compare single steps with step=N.",
        )
    return Basis("steps")


def _by_kind(basis: Basis, means: Mapping[str, MeanStep], why: str) -> Basis:
    kinds = grouped({
        name: listed(
            f"{timing['steps']:,} " + group.replace("step", "step" + "s" * (timing["steps"] > 1), 1)
            for group, timing in basis.groups(mean).items()
        )
        for name, mean in means.items()
    })  # fmt: skip
    return basis._replace(reason=f"The mean steps cannot be compared, since {why}" + f": {kinds}" * bool(kinds) + ".")


def _cut_cycles(means: Collection[MeanStep]) -> bool:
    """Whether the files' typical steps hold different parts of a cycle of gradient accumulation.

    Either their shares of steps with an update differ and one file has too few updates to show its true share, or one
    file's cycles differ in length, as at the end of an epoch, so that its median step has no update.
    """
    counts = [{kind: batch["steps"] for kind, batch in mean["updates"].items()} for mean in means]
    shares = {(WITH_UPDATE in mean["updates"]) / mean["cycle"] for mean in means}
    cut = any(WITHOUT_UPDATE in count and count.get(WITH_UPDATE, 0) < 2 for count in counts)
    irregular = any(
        mean["cycle"] == 1 and count.get(WITHOUT_UPDATE, 0) >= count.get(WITH_UPDATE, 0) > 0
        for mean, count in zip(means, counts, strict=True)
    )
    return all(counts) and (irregular or (cut and len(shares) > 1))


def _way(s: Summary) -> str:
    way, cycle = "a server's marks" if s["per_step"]["kinds"] else str(s["steps_from"]), s["per_step"]["cycle"]
    updates = " with no update" * (list(s["per_step"]["updates"]) == [WITHOUT_UPDATE])
    return _SHOWN_BY.get(way, way) + (f" with an update every {cycle}" if cycle > 1 else updates)


def same_batches(kinds: Iterable[Kind]) -> bool:
    """Whether these are steps of one kind, in which each batch has the same share."""
    first, *others = map(shares_of, kinds)
    return all(
        other.keys() == first.keys() and all(isclose(other[batch], first[batch], rel_tol=0.02) for batch in first)
        for other in others
    )


def _serve_other_batches(files: Named) -> bool:
    """Whether a server's files have most of their time in different kernels, as prefill and decode do."""
    if not all(s["per_step"]["kinds"] or (s["idle"] and _runs_a_served_model(s)) for s in files.values()):
        return False
    times = [{k["name"]: k["per_step"]["summed_ns"] for k in s["kernels"]} for s in files.values()]
    common = set.intersection(*(set(filter(time.get, time)) for time in times))
    return any(2 * sum(time[name] for name in common) <= sum(time.values()) for time in times)


def _runs_a_served_model(s: Summary) -> bool:
    has_layers = s["time_ns"]["matmul"] and s["time_ns"]["attention"]
    return bool(has_layers) and any(_SERVING.search(kernel["name"]) for kernel in s["kernels"])


def _of_whole_files(files: Named) -> Basis:
    if gaps := listed(_unrecorded({name: s["time_ns"] for name, s in files.items()})):
        return Basis("nothing", f"The files cannot be compared, since much of their time is unrecorded: {gaps}.")
    if _serve_other_batches(files):
        return Basis("nothing", f"The files cannot be compared, since {_OTHER_BATCHES}")
    if graphs := grouped({name: counted(s["graphs"]["count"], "graph") for name, s in files.items()}):
        why = f"they differ in the CUDA graphs that were timed as a whole ({graphs})"
    elif not _in_lockstep(files) and (_are_windows(files) or not _same_work(files, per_step=False)):
        counts = grouped({name: counted(s["data"]["n_launches"], "launch") for name, s in files.items()})
        why = "they hold different amounts of work" + f" ({counts})" * bool(counts)
    else:
        return Basis("whole files")
    return Basis("launches", f"The files' totals cannot be compared, since there are no steps to go by and {why}.")


def _unrecorded(times: Mapping[str, Mapping[str, int | None]]) -> Iterator[str]:
    for name, rows in times.items():
        if (ns := rows["unrecorded"] or 0) > _MOST_UNRECORDED * (whole := sum(filter(None, rows.values()))):
            yield f"{percent(ns, whole)} in {name}"


def _in_lockstep(files: Named) -> bool:
    """Different ranks that took part in as many collectives cover the same stretch of their job."""
    ranks = {s["job"]["rank"] for s in files.values()} - {None}
    collectives = {sum(device["launches"]["communication"] for device in s["devices"]) for s in files.values()}
    return len(ranks) == len(files) and len(collectives) == 1 and 0 not in collectives


def _are_windows(files: Named) -> bool:
    """Files of one length with different numbers of launches were cut by a clock, and not by the work."""
    spans = [sum(s["time_ns"].values()) for s in files.values()]
    counts = [s["data"]["n_launches"] for s in files.values()]
    timed = all(s["idle"] for s in files.values())
    return timed and min(spans) > 0.98 * max(spans) and _LEAST_IN_A_WINDOW <= min(counts) < 0.98 * max(counts)


def _same_work(files: Named, per_step: bool) -> bool:
    first, *others = (
        {
            k["name"]: _Kernel(
                next(iter(k["classes"])), count, k["per_step"]["summed_ns"] if per_step else k["summed_ns"]
            )
            for k in s["kernels"]
            if (count := k["per_step"]["count"] if per_step else k["launches"])
        }
        for s in files.values()
    )
    return all(_ran_as_often(first, other, 0.05 if per_step else 0) for other in others)


def _ran_as_often(one: dict[str, _Kernel], other: dict[str, _Kernel], tolerance: float) -> bool:
    """Whether two runs went through their program equally often, though tuning may have renamed or fused kernels.

    They did if most of the time is in classes, or else in common kernels, that have as many launches in both. Where
    they have little in common, their main kernels' counts must have the same greatest divisor.
    """
    pair, common, classes = (one, other), one.keys() & other.keys(), [defaultdict[str, float](float) for _ in range(2)]
    steady = {name for name in common if isclose(one[name].launches, other[name].launches, rel_tol=tolerance)}
    for kernels, counts in zip(pair, classes, strict=True):
        for kernel in kernels.values():
            counts[kernel.l1] += kernel.launches
    mostly_steady = 2 * len(steady) > len(common)
    retuned = {kernels[name].l1 for kernels in pair for name in kernels.keys() - common if mostly_steady}
    steady_classes = {
        l1
        for l1, count in classes[0].items()
        if isclose(count, classes[1][l1], rel_tol=_RETUNED if l1 in retuned else tolerance)
    }

    def share(names: Iterable[str], kernels: dict[str, _Kernel]) -> float:
        return sum(kernels[name].ns for name in names) / max(sum(kernel.ns for kernel in kernels.values()), 1)

    def rounds(kernels: dict[str, _Kernel]) -> int:
        least = min(_MINOR * sum(k.ns for k in kernels.values()), max((k.ns for k in kernels.values()), default=0))
        return gcd(*(round(kernel.launches) for kernel in kernels.values() if kernel.ns >= least))

    if all(share((name for name in ks if ks[name].l1 in steady_classes), ks) > 0.5 for ks in pair):
        return True
    if common and all(2 * share(steady, ks) > share(common, ks) for ks in pair):
        return True
    return min(share(common, ks) for ks in pair) < 4 * _MINOR and rounds(one) == rounds(other)
