"""When a GPU communicated, and whether another kernel hid that."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import Host
from tracegen.analysis.intervals import NEVER, Intervals
from tracegen.analysis.unrecorded import unrecorded
from tracegen.labels.operators import communicates
from tracegen.traces.arrays import no_ints, rows_by
from tracegen.traces.launches import ROWS, Launches


class Communication(TypedDict):
    """The time of collectives and of copies between GPUs. It is exposed where no other kernel ran on their device."""

    time_ns: int
    overlapped_ns: int
    exposed_ns: int
    unknown_ns: NotRequired[int]
    """Beside a graph that was timed as a whole, or work that the file lacks. Only given if there is any."""


def communicating_copies(launches: Launches) -> NDArray[np.bool_]:
    """Which of the Recording's transfers count as `communication`: those between GPUs, or for a collective."""
    moves = launches.recording.transfers
    talks = np.strings.find(moves.kind, "PtoP") >= 0
    if not len(moves):
        return talks
    host = Host(launches.recording)
    s, spans = host.spans, host.where(lambda label: label.kind in ("operator", "range") and communicates(label.name))
    copies = rows_by(host.copy_thread) if len(spans) else {}
    for thread, at in rows_by(s.thread_id[spans]).items():
        rows = copies.get(thread, no_ints())
        inside = Intervals.of(s.start_ns[spans[at]], s.end_ns[spans[at]]).hold(host.copy_call_ns[rows])
        talks[rows] |= inside & ~np.strings.startswith(moves.kind[rows], "Memset")
    return talks


def _communication(launches: Launches) -> Iterator[tuple[int, Intervals, Intervals, Intervals]]:
    """Each device with communication: when that ran, when no recorded kernel hid it, and when surely nothing did."""
    r, talks = launches.recording, launches.shown == ROWS.index("communication")
    moves = r.transfers.take(communicating_copies(launches))
    for device in np.union1d(r.device[talks], moves.device).tolist():
        here = r.device == device
        kernels, others = (Intervals.of(r.start_ns[rows], r.end_ns[rows]) for rows in (here & talks, here & ~talks))
        copies, graphs, other_kernels, other_graphs = (
            Intervals.of(events.start_ns[events.device == device], events.end_ns[events.device == device])
            for events in (moves, r.graphs, launches.schedule.other_kernels, launches.schedule.other_graphs)
        )
        talking = kernels.joined(copies)
        alone = talking.without(others.joined(other_kernels))
        unknown = graphs.joined(other_graphs).joined(unrecorded(launches).get(device, NEVER))
        yield device, talking, alone, alone.without(unknown)


def exposed_communication(launches: Launches) -> dict[int, Intervals]:
    """For each device with communication, the times in which that ran and surely no other kernel did."""
    return {device: exposed for device, _, _, exposed in _communication(launches)}


def communication(launches: Launches) -> Communication | None:
    """The time in which communication ran, split by whether another kernel ran on its device too. None if unknown."""
    totals = [[part.total for part in parts] for _, *parts in _communication(launches)]
    if not totals or "end_to_end" in launches.recording.provenance.flags:  # Nsight Compute runs one kernel at a time
        return None
    time, alone, exposed = map(sum, zip(*totals, strict=True))
    split = Communication(time_ns=time, overlapped_ns=time - alone, exposed_ns=exposed)
    if alone > exposed:
        split["unknown_ns"] = alone - exposed
    return split
