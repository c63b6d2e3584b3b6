"""One of the profiles in a comparison, with the figures by which it is set against the others."""

from collections.abc import Iterator
from typing import TypedDict

from tracegen.analysis.likeness import Basis, hides_kernels
from tracegen.analysis.mean_step import Amount
from tracegen.analysis.summary import Summary, is_simulated
from tracegen.traces.launches import NOT_KERNELS, ROWS


class FileFigures(TypedDict):
    """A file's median step, and the exposed communication of all of it. None is unknown."""

    name: str
    step_ns: int | None
    step_kind: str | None
    """For a server, the kind of step that `step_ns` is of."""
    exposed_communication_ns: int | None


class File:
    """The figures of a profile's mean step, or those of all of it where it has none or the `basis` asks for that."""

    def __init__(self, name: str, summary: Summary, basis: Basis) -> None:
        self.name, self.summary, self.mean = name, summary, summary["per_step"]
        self.title = name + " (simulated)" * is_simulated(summary)
        self.unknown = () if summary["idle"] else NOT_KERNELS
        """The rows that it cannot show. Nsight Compute's files have no start times."""
        self.steps = 0 if basis.what in ("whole files", "launches") else self.mean["steps"]
        """How many steps its means are taken over, or 0 if the whole file counts."""
        self.times = self.mean["summed_ns"]
        if not self.steps:
            summed = {row: sum(device["summed_ns"][row] for device in summary["devices"]) for row in ROWS}
            summed |= {row: summary["time_ns"][row] for row in ("idle", "unrecorded")}
            self.times = {row: None if row in self.unknown else ns for row, ns in summed.items()}
        self.kernel_ns = sum(ns or 0 for row, ns in self.times.items() if row not in NOT_KERNELS)
        whole = self.figures()["exposed_communication_ns"]
        self.exposed_ns = self.mean["exposed_communication_ns"] if self.steps and whole is not None else whole

    def figures(self) -> FileFigures:
        """Its entry in `comparison.json`."""
        s, exposed = self.summary, None
        if s["idle"] and not hides_kernels(s):
            if s["communication"]:
                exposed = s["communication"]["exposed_ns"]
            elif s["name_rules"] and all(kernel["name"] for kernel in s["kernels"]):  # the model knows no collectives
                exposed = 0
        return {
            "name": self.name,
            "step_ns": self.mean["duration_ns"],
            "step_kind": self.mean["kind"],
            "exposed_communication_ns": exposed,
        }

    def amounts(self) -> Iterator[tuple[str, str, str, Amount]]:
        """For each kernel and kind of copy: its name, `kernel` or `copy`, its class, and its count and time."""
        for kernel in self.summary["kernels"]:
            total = Amount(count=kernel["launches"], summed_ns=kernel["summed_ns"])
            yield kernel["name"], "kernel", next(iter(kernel["classes"])), kernel["per_step"] if self.steps else total
        for copies in self.summary["copies"]:
            yield copies["kind"], "copy", "copies", copies["per_step"] if self.steps else copies
