"""The largest findings in a profile's summary, as sentences. The terminal and the page start with them."""

from collections.abc import Iterator

from tracegen.analysis.limit_findings import limit_findings
from tracegen.analysis.mean_step import Kind
from tracegen.analysis.summary import Summary
from tracegen.costs.limits import CAUSES
from tracegen.labels.demangling import cut, short_name
from tracegen.system.terminal import visible
from tracegen.system.wording import counted
from tracegen.traces.batches import step_of
from tracegen.traces.launches import NOT_KERNELS

Found = Iterator[tuple[float, str]]
"""Sentences, each with the nanoseconds that it is about."""

_MOST, _LEAST = 5, 3
_WORTH_SAYING = 0.03
"""Of the profile's time. Smaller findings only fill the list up to its least length."""
_NEARLY_ALL = 0.8


def findings(summary: Summary) -> list[str]:
    """Return up to five sentences: where a step goes, if that is known, and then the others by their time."""
    finders = (_classes, _efficiency, _utilisation, _kernel, _idle, _unrecorded, _communication, _copies, _slow_step)
    found = sorted((pair for find in finders for pair in find(summary)), key=lambda pair: -pair[0])
    first, least = list(_step(summary)), _WORTH_SAYING * sum(summary["time_ns"].values())
    large = [text for i, (ns, text) in enumerate(found, len(first)) if ns >= least or i < _LEAST]
    return [*first, *large][:_MOST]


def duration(ns: float) -> str:
    """Format nanoseconds in the largest unit that fits, such as `1.50 ms`."""
    scale, unit = next(pair for pair in ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (0, "ns")) if abs(ns) >= pair[0])
    return f"{ns / scale:.2f} {unit}" if scale else f"{ns:.0f} {unit}"


def plain(text: str, longest: int = 70) -> str:
    """A name from a profile, shortened, on one line, and with its control characters spelled out."""
    return cut(" ".join(visible(text[:1000]).split()), longest)


def percent(part: float, whole: float) -> str:
    """A share such as `42%`, with a decimal where whole percents would say all or nothing."""
    share = part / whole if whole else 0
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def _kernel_ns(summary: Summary) -> int:
    """The time in which kernels ran, also inside graphs that were timed as a whole."""
    return sum(origin["time_ns"] for origin in summary["sources"].values()) + summary["graphs"]["time_ns"]


def _summed_ns(summary: Summary) -> int:
    return summary["data"]["kernel_ns"] + summary["graphs"]["summed_ns"]


def _step(s: Summary) -> Iterator[str]:
    steps, mean = s["steps"], s["per_step"]
    if not steps:
        phases = _phases({name: totals["summed_ns"] for name, totals in s["phases"].items()}, _summed_ns(s))
        yield from [f"The kernels' durations sum to {duration(_summed_ns(s))}.{phases}"] if phases else []
        return
    step = step_of(mean["kind"])
    if mean["kinds"]:
        text, several = f"The {_steps_of(s, mean['kinds'][0])}", mean["steps"] > 1
    else:
        several = len(steps) > 1
        text = f"The typical one of the {len(steps):,} steps" if several else f"Step {steps[0]['step']}"
    if mean["cycle"] > 1:
        text = f"The mean step, with an update in one of every {mean['cycle']:,},"
    text += f" (found from {_FOUND_FROM[s['steps_from']]})" if s["steps_from"] in _FOUND_FROM else ""
    text += " has an unknown duration." if mean["duration_ns"] is None else f" lasts {duration(mean['duration_ns'])}."
    if mean["steps"]:
        work = sum(ns or 0 for row, ns in mean["summed_ns"].items() if row not in ("idle", "unrecorded"))
        work -= sum(kind["per_step"]["summed_ns"] for kind in s["copies"])  # some of which count as communication
        recorded = "recorded " * bool(mean["summed_ns"]["unrecorded"])
        text += f" {f'Per {step}, the' if several else 'Its'} {recorded}kernels' durations sum to {duration(work)}."
    for kind in mean["kinds"][1:]:
        text += f" The {_steps_of(s, kind)} lasts {duration(ns)}." if (ns := kind["duration_ns"]) else ""
    whole = sum(step["summed_ns"] for step in steps)
    if whole < _NEARLY_ALL * _summed_ns(s):
        text += f" Only {percent(whole, _summed_ns(s))} of the kernel time lies in steps."
    yield text + _phases({name: sum(step["phases"].get(name, 0) for step in steps) for name in s["phases"]}, whole)


def _steps_of(s: Summary, kind: Kind) -> str:
    """Such as `typical one of the 40 decode steps (8 to 16 requests)`."""
    count, step = sum(step["kind"] == kind["kind"] for step in s["steps"]), step_of(kind["kind"])
    text = f"typical one of the {count:,} {step}s" if count > 1 else f"one {step}"
    text += " of no stated kind" * (not kind["kind"] and len(s["per_step"]["kinds"]) > 1)
    sizes = {"request": kind["requests"], "token": kind["tokens"] if kind["tokens"] != kind["requests"] else None}
    told = [f"{n[0]:,} to " * (n[0] < n[1]) + counted(n[1], noun) for noun, n in sizes.items() if n]
    return text + f" ({', '.join(told)})" * bool(told)


_FOUND_FROM = {"optimizer": "the optimiser's calls", "graphs": "graph replays", "repetition": "repetition"}


def _phases(times: dict[str, int], whole: int) -> str:
    if len(times) < 2:
        return ""
    shares = sorted(times.items(), key=lambda pair: -pair[1])
    if (rest := whole - sum(times.values())) >= 0.01 * whole:
        shares.append(("unknown", rest))
    listed = ", ".join(f"{name} {percent(ns, whole)}" for name, ns in shares)
    return f" The phases' shares of the summed durations are: {listed}."


def _slow_step(s: Summary) -> Found:
    """In a cycle of accumulation, and among a server's unlike batches, some steps are meant to be longer."""
    mean = s["per_step"]
    if mean["slow_step"] is None or mean["cycle"] > 1 or any(len(kind["batches"]) > 1 for kind in mean["kinds"][:1]):
        return
    number, usual = mean["slow_step"], mean["duration_ns"] or 0
    ns = next(step["duration_ns"] for step in s["steps"] if step["step"] == number)
    slowest = f"slowest {step_of(mean['kind'])}" if mean["kinds"] else "slowest"
    yield ns - usual, f"Step {number} is the {slowest}: it lasts {duration(ns)}, against a typical {duration(usual)}."


def _classes(s: Summary) -> Found:
    times = {row: ns for row, ns in s["time_ns"].items() if row not in NOT_KERNELS}
    times["CUDA graphs"] = s["graphs"]["time_ns"]
    times["unsure"] = max(times["unsure"] - times["CUDA graphs"], 0)
    if largest := sorted(((ns, row) for row, ns in times.items() if ns), reverse=True):
        (ns, row), whole = largest[0], sum(times.values())
        others = " and ".join(f"{name} ({percent(time, whole)})" for time, name in largest[1:3])
        subject = _NO_CLASS.get(row, f"The class {row} takes")
        of = "the kernel time" if whole <= 1.001 * _kernel_ns(s) else "the time of kernels and communication"
        ahead = f", ahead of {others}" if others else ""
        shared = ". Kernels that run at once share that time" * (_kernel_ns(s) < 0.95 * _summed_ns(s))
        yield ns, f"{subject} {percent(ns, whole)} of {of} ({duration(ns)}){ahead}{shared}."


_NO_CLASS = {"unsure": "Kernels whose class is unsure take", "CUDA graphs": "CUDA graphs, timed as a whole, take"}


def _kernel(s: Summary) -> Found:
    top = s["kernels"][0]
    # Its time is part of a class's, which another finding names.
    yield top["time_ns"] / 2, (
        f"The kernel with the most time is {plain(short_name(top['name'])) or 'unnamed'}: {duration(top['time_ns'])} "
        f"in {counted(top['launches'], 'launch')}, {percent(top['time_ns'], _kernel_ns(s))} of the "
        "kernel time."
    )  # fmt: skip


def _gpu(s: Summary, one_does: str, several_do: str) -> str:
    """The start of a sentence about what the profile's GPU does, or what its GPUs do together."""
    count = len(s["devices"])
    return f"The GPU {one_does}" if count == 1 else f"With their times added up, the {count} GPUs {several_do}"


def _idle(s: Summary) -> Found:
    if not (idle := s["idle"]):
        return
    if not (ns := idle["time_ns"]):
        when = "in the recorded time" if s["time_ns"]["unrecorded"] else "between its first event and its last"
        yield from [(0, f"The GPU is never idle {when}.")] * (s["data"]["n_launches"] > 1)
    else:
        gap, known = s["gaps"][0], ns - idle["unknown_ns"]
        text = f"{_gpu(s, 'is', 'are')} idle {percent(ns, sum(s['time_ns'].values()))} of the time ({duration(ns)})"
        if known > ns / 2:
            text += f", and {duration(idle['waiting_for_host_ns'])} of that is spent waiting for the host"
        doing = f", with the host in {plain(gap['host'], 120)}" if gap["host"] else ""
        yield ns, f"{text}. The longest gap is {duration(gap['duration_ns'])}{doing}."


def _unrecorded(s: Summary) -> Found:
    if ns := s["time_ns"]["unrecorded"]:
        yield ns, (
            f"{percent(ns, sum(s['time_ns'].values()))} of the time ({duration(ns)}) is unrecorded: the profiler was "
            "paused, or the file lacks kernels that the host launched."
        )  # fmt: skip


def _communication(s: Summary) -> Found:
    if times := s["communication"]:
        unknown = f" For {duration(ns)}, the file does not show what ran." if (ns := times.get("unknown_ns")) else ""
        yield times["exposed_ns"], (
            f"Communication is under way for {duration(times['time_ns'])}. Of that, {duration(times['exposed_ns'])} "
            f"({percent(times['exposed_ns'], times['time_ns'])}) is exposed: no other kernel runs beside it.{unknown}"
        )  # fmt: skip


def _copies(s: Summary) -> Found:
    if ns := s["time_ns"]["copies"]:
        top = min(s["copies"], key=lambda row: "PtoP" in row["kind"])  # those count as communication
        yield ns, (
            f"{_gpu(s, 'only copies', 'only copy')} for {duration(ns)}, {percent(ns, sum(s['time_ns'].values()))} of "
            f"the time. The largest kind is {plain(top['kind'])}: {counted(top['count'], 'copy')} in "
            f"{duration(top['summed_ns'])}."
        )  # fmt: skip


def _efficiency(s: Summary) -> Found:
    rated = [row for row in s["efficiency"]["classes"] if row["tflops"] or row["gb_per_s"]]
    if row := max(rated, key=lambda row: row["time_ns"], default=None):
        rates = [f"{row['tflops']:,.1f} TFLOP/s"] if (row["tflops"] or 0) >= 1 or not row["gb_per_s"] else []
        rates += [f"{row['gb_per_s']:,.0f} GB/s"] if row["gb_per_s"] else []
        on = f" on the {row['gpu']}" if row["gpu"] and len({other["gpu"] for other in rated}) > 1 else ""
        text = f"The {row['l1']} operators with known shapes{on} ({duration(row['time_ns'])}) reach "
        text += f"{' and '.join(rates)}."
        if row["share_of_peak"] is not None:
            text += f" That is {percent(row['share_of_peak'], 1)} of what the GPU's peaks allow"
            text += f" ({CAUSES[cause]})" if (cause := row["above_peak_cause"]) else ""
            text += f", and they are mostly bound by {row['bound']}." if row["bound"] else "."
        yield row["time_ns"], text


def _utilisation(s: Summary) -> Found:
    """A class may blend unlike kernels, so its means are given only where no kernel has counters of its own."""
    if limits := list(limit_findings(s["limits"], plain)):
        yield from limits
    elif row := max(s["utilisation"], key=lambda row: row["time_ns"], default=None):
        shares = ", ".join(f"{title} {percent(share, 1)}" for title, share in list(row["measured"].items())[:3])
        yield row["time_ns"], f"Measured while {row['l1']} kernels run: {shares}."
