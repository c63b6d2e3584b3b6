"""Reads the ranges with which the profiler, a server or the program itself marks its steps."""

import re
from typing import NamedTuple

import numpy as np

from tracegen.analysis.host import BACKWARD, STEP_MARK, Host
from tracegen.traces.arrays import NO_TIME, Ints

SERVER_MARK = re.compile(
    r"execute_(\d|context_\d|new_\d|model$)|gpu_model_runner: preprocess$"  # vLLM
    r"|step\[(?!DRAFT|draft)[A-Za-z]|scheduler\.run_batch$"  # SGLang, without the passes of a draft model
    r"|\[Executor\] _forward_step"  # TensorRT-LLM
    r"|(dummy_)?(eager_)?(prefill|decode)\[bs="  # ATOM
)
"""The ranges that servers open once per step. Most of their names tell the kind and size of the batch."""
_DECODE, VERIFY = re.compile(r"step\[(DECODE|decode)"), re.compile(r"step\[(TARGET_)?VERIFY")
_OWN_MARKS = [
    re.compile(rf"\W*(?:(?:train|training|global)[ _]?)?(?:{words}){number}\W*$", re.IGNORECASE)
    for number in (r"[\W_]*(\d{1,18})(?:(?: to | of | ?/ ?)\d+)?", "()")
    for words in ("step|iter|iteration", "batch")
]
"""How programs name their steps, such as `iteration 12`, in order of precedence. The group is the number, if any."""
_NEVER_CLOSED = 2**62


class Windows(NamedTuple):
    """The start, end and number of each step on the host, in start order."""

    start_ns: Ints
    end_ns: Ints
    number: Ints

    def at(self, times: Ints) -> Ints:
        """The number of the window that holds each time, or -1. Windows include their ends."""
        row = np.searchsorted(self.start_ns, times, "right") - 1
        inside = (times > NO_TIME) & (times <= np.append(self.end_ns, NO_TIME)[row])
        return np.where(inside, np.append(self.number, -1)[row], -1)


def windows_of(host: Host, spans: Ints) -> Windows:
    """These spans as windows, numbered from 1."""
    return Windows(host.spans.start_ns[spans], host.spans.end_ns[spans], np.arange(len(spans)) + 1)


def marked_steps(host: Host, process: int, launches: Ints) -> Windows | None:
    """The steps that ranges mark in one process, or None.

    The profiler's marks win, except over a server's marks that they do not tell apart.
    """
    profiled, served = _profilers(host, process), server_marks(host, process)
    if profiled and len(served) and not len(host.named(BACKWARD, process)):
        around = profiled.at(host.spans.start_ns[served])
        profiled = profiled if around.min() >= 0 and len(np.unique(around)) == len(around) else None
    if profiled:
        return profiled
    return _servers(host, process, launches, served) if len(served) else _programs(host, process, launches)


def server_marks(host: Host, process: int) -> Ints:
    """The outermost span that marks each step of a server, in start order."""
    marks = _once(host, host.named(SERVER_MARK, process))
    if len(verifying := host.named(VERIFY, process)) > 1:
        # Older versions of SGLang mark a draft model's passes as decoding, before each step that verifies them.
        decodes, verifies = np.isin(marks, host.named(_DECODE, process)), np.isin(marks, verifying)
        if decodes[:-1][verifies[1:]].all():
            return marks[~decodes]
    return marks


def _once(host: Host, marks: Ints) -> Ints:
    """Without those that lie mostly inside an earlier one. One that was never closed counts only if it is the last."""
    if len(marks) < 2:
        return marks
    marks = marks[(host.spans.end_ns[marks] < _NEVER_CLOSED) | (marks == marks[-1])]
    start, end, _ = windows_of(host, marks)
    middle = np.where(end < _NEVER_CLOSED, start + (end - start) // 2, start)
    return marks[middle >= np.maximum.accumulate(np.append(NO_TIME, end))[:-1]]


def _profilers(host: Host, process: int) -> Windows | None:
    if not len(marks := host.named(STEP_MARK, process)):
        return None
    start, end, _ = windows_of(host, marks)
    number = np.array([int(host.name(row).partition("#")[2]) for row in marks], np.int64)
    firsts = np.flatnonzero(np.r_[True, (number[1:] != number[:-1]) | (start[1:] > np.maximum.accumulate(end)[:-1])])
    return Windows(start[firsts], np.maximum.reduceat(end, firsts), number[firsts])


def _servers(host: Host, process: int, launches: Ints, marks: Ints) -> Windows:
    """A step goes on after its mark, with sampling and the next inputs, unless the program turns to other work."""
    start, end, number = windows_of(host, marks)
    until = np.append(start[1:] - 1, _NEVER_CLOSED)
    backward, calls = host.spans.start_ns[host.named(BACKWARD, process)], np.sort(host.call_ns[launches])
    serves = np.searchsorted(backward, end) >= np.searchsorted(backward, until)
    before, at_end, at_next = np.searchsorted(calls, [start, end, until])
    serves[-1] &= at_next[-1] - at_end[-1] <= (np.append(at_next[:-1], at_end[-1]) - before).max()
    return Windows(start, np.where(serves, until, end), number)


def _programs(host: Host, process: int, launches: Ints) -> Windows | None:
    """The steps that the program names itself. They keep their numbers if those rise."""
    for pattern in _OWN_MARKS:
        if not len(every := host.named(pattern, process)):
            continue
        marks = _once(host, every)
        windows = windows_of(host, marks)
        numbers = [int(found[1] or -1) for row in marks if (found := pattern.match(host.name(row)[:200]))]
        if _are_steps(host, process, launches, windows, numbers[0] >= 0) and not _at_once(host, every, marks):
            rising = numbers[0] >= 0 and (np.diff(numbers) > 0).all()
            return windows._replace(number=np.array(numbers, np.int64)) if rising else windows
    return None


def _at_once(host: Host, every: Ints, marks: Ints) -> bool:
    """Whether several threads work on different steps at the same time."""
    outer, spans = marks[(np.searchsorted(marks, every, "right") - 1).clip(0)], host.spans
    return bool(
        ((spans.thread_id[every] != spans.thread_id[outer]) & (spans.label_id[every] != spans.label_id[outer])).any()
    )


def _are_steps(host: Host, process: int, launches: Ints, windows: Windows, numbered: bool) -> bool:
    """Such a name may also stand for the stages of one pass, for an inner loop, or for the optimiser's step."""
    called, backward = host.call_ns[launches], host.spans.start_ns[host.named(BACKWARD, process)]
    if (len(backward) and (windows.at(backward) < 0).all()) or (not numbered and len(windows.number) < 2):
        return False
    step = windows.at(called)
    meanwhile = np.count_nonzero((called >= windows.start_ns[0]) & (called <= windows.end_ns[-1]))
    if not meanwhile or np.count_nonzero(step >= 0) < (0.5 if numbered else 0.9) * meanwhile:
        return False
    # Steps run the same kernels, and stages do not.
    size = len(windows.number) + 2
    kernels = np.unique(host.recording.name_id[launches][step >= 0].astype(np.int64) * size + step[step >= 0])
    later = kernels[kernels % size > (kernels % size).min()]
    return bool(2 * np.isin(later - 1, kernels).sum() >= len(later))
