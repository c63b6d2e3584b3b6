"""The kind and the batch of each of a server's steps, as its marks state them."""

from collections import defaultdict

import numpy as np

from tracegen.analysis.host import Host, joined_events
from tracegen.analysis.step_marks import SERVER_MARK, VERIFY, server_marks, windows_of
from tracegen.traces.arrays import Ints
from tracegen.traces.batches import Batch, batch_of
from tracegen.traces.launches import PHASES, Launches


def step_batches(launches: Launches, steps: Ints) -> list[Batch]:
    """The batch of each of these steps, or no entry at all if they are not a server's.

    A step that holds several of a server's, or that also trains, has none. Of several processes, the one with the most
    launches speaks for the file.
    """
    r, schedule = launches.recording, launches.schedule
    if schedule.steps_from != "marks" or not len((host := Host(r)).named(SERVER_MARK)):
        return []
    *_, thread, called = joined_events(r, r.graphs)
    step, found = np.append(schedule.step, schedule.graph_step), dict[int, Batch]()
    for process, _ in sorted(host.processes(), key=lambda pair: len(pair[1])):
        marks, rows = server_marks(host, process), host.process_of[thread] == process
        numbers, first = np.unique(windows_of(host, marks).at(called[rows]), return_index=True)
        stated, of_step = _stated(host, process, marks), defaultdict(list)
        for number, at in zip(numbers[numbers > 0].tolist(), step[rows][first[numbers > 0]].tolist(), strict=True):
            of_step[at].append(stated.get(number, Batch()))
        found |= {at: batches[0] for at, batches in of_step.items() if len(batches) == 1}
    for trains in np.unique(schedule.step[schedule.phase == PHASES.index("backward")]).tolist():
        found.pop(trains, None)
    return [found.get(number, Batch()) for number in steps.tolist()] if found else []


def _stated(host: Host, process: int, marks: Ints) -> dict[int, Batch]:
    """By the number of each of `marks`, the first batch that it or a mark inside it states.

    A pass that verifies comes before all others, which are then a draft model's.
    """
    inner = np.append(host.named(VERIFY, process), host.named(SERVER_MARK, process))
    labels = host.spans.label_id[inner].tolist()
    batches = {label: batch_of(host.spans.labels[label].name) for label in set(labels)}
    numbers = windows_of(host, marks).at(host.spans.start_ns[inner]).tolist()
    pairs = zip(numbers[::-1], labels[::-1], strict=True)
    return {number: batches[label] for number, label in pairs if batches[label] != Batch()}
