"""What a Recording lacks, and how its timelines came about. `predict` and `import` both say this."""

from typing import Any, TypedDict

import numpy as np

from tracegen.system.errors import InputError
from tracegen.traces.arrays import Ints, rows_by
from tracegen.traces.recording import RENUMBERED, Recording
from tracegen.traces.replays import Replays, describe_replays, on_replays

LEFT_OUT = {
    "launches": ("launches_dropped", "launches_without_duration"),
    "copies": ("copies_dropped", "copies_without_duration"),
}
"""For the events that had no valid time: their flag, and the key of their count in `Provenance.details`."""

_SENTENCES = {
    "end_to_end": "The file has no start times, so its launches lie end to end and idle time is unknown.",
    "launches_dropped": "{launches} without a valid start or duration {launches_were} left out.",
    "copies_dropped": "{copies} without a valid start or duration {copies_were} left out.",
    "metrics_dropped": "Metric values such as 1,234 were left out, since the file does not show whether the comma "
    "is a decimal mark; export it with `LC_ALL=C ncu --import`.",
    "graphs_not_expanded": "Kernels inside CUDA graphs are not listed, so their time counts as unsure; record with "
    "`nsys profile --cuda-graph-trace=node`.",
    "graphs_not_replayed": "The file holds the capture of CUDA graphs and no replay, so their kernels are not in it; "
    "give it as capture=, with a profile of the replays.",
    "devices_renumbered": "Several processes use the same device number, so each has a timeline of its own{devices}.",
    "processes_share_gpu": "Several processes ran on one GPU, and its timeline holds the launches of them all.",
    "callers_unknown": "The file holds several processes and does not show which of them made some launches, so those "
    "have no operator; give each rank's own file to get them.",
}
_REFUSALS = {
    "ids_repeat": "which mixed ranks with the same process id in it; give each rank's own profile",
    "processes_unclear": "which could not tell its processes apart; give each rank's own profile",
    "graphs_lost": "which left out the time of its CUDA graphs; give the profile itself, or import that again",
}
"""The flags that only Recordings of format versions 1 and 2 have."""
_LISTED = 8
_SINGULAR = {"launches": "launch", "copies": "copy"}


class Data(TypedDict):
    """Where the launches came from, how many they are, and what is amiss."""

    source: str
    reader: str
    gpu: str | None
    flags: list[str]
    n_launches: int
    kernel_ns: int
    left_out: dict[str, int]
    renumbered: list[dict[str, Any]]
    graph_replays: Replays | None


def describe_data(recording: Recording) -> Data:
    """Return the `data` part of `summary.json`. A Recording that cannot give right figures raises `InputError`."""
    r, details = recording, recording.provenance.details
    for flag in sorted(_REFUSALS.keys() & r.provenance.flags):
        raise InputError(f"this Recording was stored by an earlier tracegen, {_REFUSALS[flag]}")
    launches = rows_by(r.device) if RENUMBERED in details else {}
    return {
        "source": r.provenance.source,
        "reader": r.provenance.backend,
        "gpu": r.gpu_names,
        "flags": list(r.provenance.flags),
        "n_launches": len(r),
        "kernel_ns": sum(r.duration_ns.tolist()),
        "left_out": {what: details[key] for what, (_, key) in LEFT_OUT.items() if key in details},
        "renumbered": [
            {"device": new, "in_file": old, "process": _process(r, launches[new])}
            for new, old in details.get(RENUMBERED, ())
            if new in launches
        ],
        "graph_replays": describe_replays(r),
    }


def _process(r: Recording, rows: Ints) -> str:
    return "" if r.thread_id is None else max(r.threads[i].process for i in np.unique(r.thread_id[rows]).tolist())


def with_left_out(recording: Recording, launches: int, copies: int) -> Recording:
    """Return a copy that counts so many further launches and copies as left out."""
    made = recording.provenance
    flags, details = dict.fromkeys(made.flags), dict(made.details)
    for (flag, key), number in zip(LEFT_OUT.values(), (launches, copies), strict=True):
        if number:
            flags[flag], details[key] = None, details.get(key, 0) + number
    return recording.with_provenance(flags=tuple(flags), details=details)


def caveats(data: Data) -> list[str]:
    """Return a sentence for each flag in `data`, and those on its graph replays."""
    devices = ", ".join(
        f"device {entry['device']} is device {entry['in_file']} of "
        + (f"process {ascii(entry['process'][:60])[1:-1]}" if entry["process"] else "another process")
        for entry in data["renumbered"][:_LISTED]
    ) + ", and so on" * (len(data["renumbered"]) > _LISTED)
    words = {"devices": devices and f": {devices}"}
    for what, singular in _SINGULAR.items():
        count = data["left_out"].get(what, "Some")
        words[what], words[f"{what}_were"] = (f"1 {singular}", "was") if count == 1 else (f"{count} {what}", "were")
    return [
        _SENTENCES[flag].format(**words) if flag in _SENTENCES else f"The recording is flagged {flag}."
        for flag in data["flags"]
    ] + list(on_replays(replays) if (replays := data["graph_replays"]) else ())
