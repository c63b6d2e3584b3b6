"""A time in each of several profiles or ranks, and the sentence that says how it differs between them."""

from typing import NamedTuple

from tracegen.analysis.findings import duration, plain
from tracegen.labels.demangling import short_name
from tracegen.system.wording import amount, counted

_SUBJECTS = {
    ("figure", "exposed communication"): "exposed communication",
    ("figure", "idle"): "idle time",
    ("class", "all kernels"): "time of all kernels",
    ("class", "unsure"): "time of the kernels whose class is unsure",
    ("copy", "Memset"): "time of memsets",
    ("copy", "Memcpy DtoD"): "time of device-to-device copies (Memcpy DtoD)",
    ("copy", "Memcpy HtoD"): "time of host-to-device copies (Memcpy HtoD)",
    ("copy", "Memcpy DtoH"): "time of device-to-host copies (Memcpy DtoH)",
    ("copy", "Memcpy PtoP"): "time of copies between GPUs (Memcpy PtoP)",
}


class Change(NamedTuple):
    """A figure, a class, a kernel or a kind of copy, with its count and time in each profile."""

    name: str
    kind: str
    """`figure`, `class`, `kernel` or `copy`."""
    l1: str
    counts: list[float | None]
    times: list[int | None]
    """None where a profile cannot show it."""
    alike: bool
    """Whether the times measure the same thing. If not, there is no change."""
    noise: float = 0
    """The share of the shortest time up to which a change is within the spread of the steps."""

    @property
    def noise_ns(self) -> float:
        """The largest change that is within the spread of the steps."""
        return round(self.noise * min(ns or 0 for ns in self.times))

    @property
    def change_ns(self) -> int | None:
        """The second time less the first. With more profiles, it is the longest less the shortest."""
        known = [ns for ns in self.times if ns is not None]
        if len(known) < 2 or not self.alike:
            return None
        return known[1] - known[0] if len(self.times) == 2 else max(known) - min(known)

    @property
    def share(self) -> float:
        """The change as a share of the first time, or 0 if there is none."""
        return (self.change_ns or 0) / self.times[0] if self.times[0] else 0

    @property
    def real(self) -> bool:
        """Whether it changes by more than the spread of the steps."""
        return self.over(self.noise_ns)

    def over(self, least_ns: float) -> bool:
        """Whether it changes by more than that."""
        return abs(self.change_ns or 0) > least_ns


class Wording(NamedTuple):
    """Puts changes into sentences. Each of the `places` says where one of the times is from, such as `on rank 2`."""

    places: list[str]
    everywhere: str
    step: str | None
    """What summed times are given per, such as `decode step`. None for whole files."""
    in_order: bool
    """Whether there is a before and an after. If not, a sentence gives the shortest time and the longest."""

    def length(self, row: Change) -> str:
        """For a step time, or what stands in for it."""
        return f"The {row.name} {self._course(row)}."

    def launch(self, row: Change) -> str:
        """For a kernel's mean time per launch."""
        first, last = (row.counts[i] or 0 for i in self._ends(row))
        over = f"over {amount(first)} and {counted(last, 'launch')}"
        return f"The mean launch of {plain(short_name(row.name))} {self._course(row)}, {over}."

    def change(self, row: Change) -> str:
        """For a summed time."""
        start, name = f"Per {self.step}, the" if self.step else "The", plain(short_name(row.name))
        first, last = (row.counts[i] or 0 for i in self._ends(row)) if row.counts else (0, 0)
        noun, having = "copy" if row.kind == "copy" else "launch", [i for i, count in enumerate(row.counts) if count]
        if row.kind == "kernel" and len(having) == 1:
            took = f"{duration(row.times[having[0]] or 0)} in {counted(first or last, noun)}"
            return f"{start} kernel {name} runs only {self.places[having[0]]}, for {took}."
        subject = _SUBJECTS.get((row.kind, row.name), f"time of the {row.kind} {name}")
        counts = f", and from {amount(first)} to {counted(last, noun)}" * (first != last)
        return f"{start} {subject} {self._course(row)}{counts}."

    def _ends(self, row: Change) -> tuple[int, int]:
        known = sorted((ns, i) for i, ns in enumerate(row.times) if ns is not None)
        return (0, 1) if self.in_order else (known[0][1], known[-1][1])

    def _course(self, row: Change) -> str:
        first, last = self._ends(row)
        before, after = row.times[first] or 0, row.times[last] or 0
        if None not in row.times and (before == after if self.in_order else duration(before) == duration(after)):
            return f"is {duration(after)} {self.everywhere}"
        text = f"from {duration(before)} {self.places[first]} to {duration(after)} {self.places[last]}"
        within = ", within the spread of the steps" * (not row.real and row.noise_ns > 0)
        share = f" ({after / before - 1:+.1%}{within})" if before else ""
        return f"{'goes' if self.in_order else 'ranges'} {text}{share}"
