"""What limits the kernels, as sentences for `findings`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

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


def limit_findings(rows: Sequence[Limit], plain: Callable[[str], str]) -> Iterator[tuple[float, str]]:
    """Sentences on a summary's `limits`, each with the nanoseconds that it is about. `plain` makes a name printable."""
    known = [row for row in rows if row["limited_by"]]
    if not known:
        return
    top, whole = known[0], sum(row["summed_ns"] for row in rows)
    text = f"The kernel {plain(short_name(top['name'])) or 'without a name'}"
    if top["grid"] and sum(row["name"] == top["name"] for row in rows) > 1:
        text += f" with the grid {'x'.join(map(str, top['grid']))}"
    if len(rows) > 1:
        text += f" ({_percent(top['summed_ns'] / (whole or 1))} of the kernel time)"
    text += f" is limited by {_TITLES[top['limited_by']]}"
    # The rates of launches with different limits are a mean that explains none of them.
    alike = top["limits_ns"].get(top["limited_by"], 0) >= 0.95 * top["summed_ns"]
    yield top["summed_ns"], text + (f": {_evidence(top)}.{_stall(top)}" if alike else " for most of its time.")
    times: Counter[str] = Counter()
    for row in rows:
        times.update(row["limits_ns"])
    if len(times) > 1:
        (first, ns), *others = times.most_common(3)
        listed = "".join(f", {_percent(time / whole)} by {_TITLES[limit]}" for limit, time in others)
        yield ns, f"Of the kernel time, {_percent(ns / whole)} is limited by {_TITLES[first]}{listed}."


def _evidence(row: Limit) -> str:
    limit, compute, memory = row["limited_by"], row["compute"], row["memory"]
    if limit == "too_few_blocks":
        return "its grid does not fill the GPU" + (f" ({row['waves']:.2f} waves)" if row["waves"] else "")
    if limit == "latency":
        return "neither compute nor memory reaches 60% of its peak"
    if limit == "compute" and compute is None:
        return f"its busiest pipe reaches {_percent(row['busiest_pipe'])} of its peak"
    share = {"dram": row["dram"], "l2": row["l2_cache"], "l1": row["l1_cache"], "compute": compute}[limit]
    text = f"it reaches {_percent(share)} of that peak"
    if limit == "dram" and row["dram_gb_per_s"]:
        text += f" ({row['dram_gb_per_s']:,.0f} GB/s)"
    title, other = ("memory", memory) if limit == "compute" else ("compute", compute)
    return text if other is None else f"{text}, and {_percent(other)} of the {title} peak"


def _stall(row: Limit) -> str:
    reason, share = next(iter(row["stalls"].items()), ("", 0))
    return f" Its top stall reason is {reason} ({_percent(share)} of the warps' cycles)." if reason else ""


def _percent(share: float | None) -> str:
    return "an unknown share" if share is None else "under 1%" if share < 0.01 else f"{share:.0%}"
