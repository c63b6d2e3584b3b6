"""What limits the kernels, as sentences for `findings`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracegen.analysis.efficiency import percent
from tracegen.analysis.limits import Limit
from tracegen.labels.demangling import short_name

_TITLES = {
    "dram": "DRAM bandwidth",
    "l2": "the L2 cache",
    "l1": "the L1 cache or shared memory",
    "compute": "compute",
    "latency": "latency",
    "too_few_blocks": "too few blocks",
}
_PEAKS = {
    "compute": "the compute peak",
    "memory": "the memory peak",
    "dram": "the DRAM peak",
    "l2_cache": "the L2 cache's peak",
    "l1_cache": "the L1 cache's peak",
    "tensor_cores": "the tensor cores' peak",
    "occupancy": "full occupancy",
}
_REMEDY = "`ncu --set basic` collects what is missing."


def limit_findings(rows: Sequence[Limit], plain: Callable[[str], str]) -> Iterator[tuple[float, str]]:
    """Sentences on a summary's `limits`, each with the nanoseconds that rank it. `plain` makes a name printable.

    The first is on the kernel with the most time. It is what counters are collected for, so it ranks as all kernels.
    """
    if not rows:
        return
    by_name: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for row in rows:
        by_name[row["name"]] += row["summed_ns"]
        times.update(row["limits_ns"])
    [(name, _)], whole = by_name.most_common(1), by_name.total() or 1
    top, *others = (row for row in rows if row["name"] == name)
    kernel = f"kernel {plain(short_name(name)) or 'without a name'}"
    if top["grid"] and others:
        kernel += f" with the grid {'x'.join(map(str, top['grid']))}"
    if len(rows) > 1:
        kernel += f" ({percent(top['summed_ns'] / whole)} of the kernel time)"
    yield whole, _verdict(top, kernel)
    if len(rows) > 1 and times and (len(times) > 1 or not top["limited_by"]):
        yield max(times.values()), f"Of the kernel time, {_divided(times.most_common(3), whole, times.total())}."


def _verdict(row: Limit, kernel: str) -> str:
    limit, times = row["limited_by"], row["limits_ns"]
    # The rates of launches with different limits are a mean that explains none of them.
    if limit and times.get(limit, 0) >= 0.95 * row["summed_ns"]:
        return f"The {kernel} is limited by {_TITLES[limit]}: {_evidence(row)}.{_stall(row)}"
    if times:
        shares = _divided([*times.items()], row["summed_ns"] or 1, sum(times.values()))
        return f"The launches of the {kernel} differ. Of their time, {shares}."
    return f"The counters do not tell what limits the {kernel}.{_rates(row)}{_stall(row)} {_REMEDY}"


def _divided(times: Sequence[tuple[str, int]], whole: int, known: int) -> str:
    (first, ns), *others = times
    text = f"{percent(ns / whole)} is limited by {_TITLES[first]}"
    text += "".join(f", {percent(ns / whole)} by {_TITLES[limit]}" for limit, ns in others)
    return text + (f"; for {percent(1 - known / whole)} the counters do not tell" if known < 0.99 * whole else "")


def _evidence(row: Limit) -> str:
    limit, compute, memory = row["limited_by"], row["compute"], row["memory"]
    if limit == "too_few_blocks":
        return "its grid does not fill the GPU" + (f" ({row['waves']:.2f} waves)" if row["waves"] else "")
    if limit == "latency":
        return "neither compute nor memory reaches 60% of its peak"
    if limit == "compute" and compute is None:
        return f"its busiest pipe reaches {percent(row['busiest_pipe'] or 0)} of its peak"
    share = {"dram": row["dram"], "l2": row["l2_cache"], "l1": row["l1_cache"], "compute": compute}[limit] or 0
    text = f"it reaches {percent(share)} of that peak"
    if limit == "dram" and row["dram_gb_per_s"]:
        text += f" ({row['dram_gb_per_s']:,.0f} GB/s)"
    title, other = ("memory", memory) if limit == "compute" else ("compute", compute)
    if other is not None:
        text += f", and {percent(other)} of the {title} peak"
    if compute == memory == share and abs(share - (row["l1_cache"] or 0)) < 0.01:
        text += ". Both are the rate of its load and store instructions"
    return text


def _rates(row: Limit) -> str:
    values: dict[str, Any] = dict(row)
    found = [f"{percent(values[rate])} of {peak}" for rate, peak in _PEAKS.items() if values[rate]][:3]
    found += [f"{row['dram_gb_per_s']:,.0f} GB/s in DRAM"] if row["dram_gb_per_s"] else []
    return f" It reaches {', '.join(found)}." if found else ""


def _stall(row: Limit) -> str:
    reason, share = next(iter(row["stalls"].items()), ("", 0))
    return f" Its warps spend {percent(share)} of their cycles in the stall {reason}." if reason else ""
