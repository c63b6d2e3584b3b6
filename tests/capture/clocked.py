"""Workers that take no real time: they move a clock, and the estimator says what each workload launches."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from builders import recording

from tracegen.api import capture as command
from tracegen.capture import backends, device, ncu, nsight, passes, starter, sweep, writer
from tracegen.capture.join import link_tag
from tracegen.capture.worker import Failed, LostKernels, TimedOut
from tracegen.simulation.estimate import _steps
from tracegen.system.errors import InputError
from tracegen.traces.recording import Context
from tracegen.workloads.base import Program, Skip
from tracegen.workloads.cuda import build


def _estimated(workload, run=None):
    """The kernels' names, for one iteration."""
    one = replace(workload, build=lambda _: Program(run)) if run else workload
    return [step.work.name for step in _steps(one) if not isinstance(step.work, int)]


@dataclass
class Machine:
    """What each step takes, in seconds."""

    launch_s: float = 0.35
    worker_start_s: float = 6
    ncu_start_s: float = 10
    ncu_end_s: float = 4
    export_s: float = 0.02
    timeline_s: dict = field(default_factory=lambda: {"kernelbench": 0.5, "": 0.1})
    hangs: tuple = ()
    loses: tuple = ()
    """The variants whose timelines lose kernels. The probe's is empty."""
    failing_starts: tuple = ()
    starts: int = 0
    now: float = 0
    counted: list = field(default_factory=list)
    report: list = field(default_factory=list)
    kernels: dict = field(default_factory=dict)

    def install(self, monkeypatch):
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=time.sleep)
        for module in (backends, writer, nsight, starter, sweep, command):
            monkeypatch.setattr(module, "time", clock)
        for module in (backends, nsight):
            monkeypatch.setattr(module, "Worker", partial(_Worker, self))
        monkeypatch.setattr(backends.Backend, "devices", classmethod(lambda _: [{}]))
        profiler = SimpleNamespace(metrics=lambda _: [], command=lambda *_, **__: ["ncu"])
        monkeypatch.setattr(ncu, "require_ncu", lambda: profiler)
        monkeypatch.setattr(device, "allows_two_processes", lambda: True)
        monkeypatch.setattr(ncu, "read_report", self.read_report)
        monkeypatch.setattr(build, "_prebuilt", lambda name, arch: build.SOURCES)
        return self

    def links(self, workload):
        """Each link's kernels and repeats; one link for a workload that is no chain."""
        if workload.build not in self.kernels:
            chain = workload.build(torch.device("meta")).links if workload.motif == "composed" else ()
            self.kernels[workload.build] = [(_estimated(workload, run), n) for run, n in chain or [(None, 1)]]
        return self.kernels[workload.build]

    def timeline(self, workload, raw):
        if workload.variant in self.loses:
            raise LostKernels("lost")
        links = self.links(workload)
        names = [f"{name}_{i}_{j}" for i, (kernels, n) in enumerate(links) for j, name in list(enumerate(kernels)) * n]
        if not names:
            raise Skip("launches nothing")
        details = {**workload.details, "iterations": 3, "lead_in": 32, "torch": "2"}
        details |= {"link_repeats": [n for _, n in links]} if len(links) > 1 else {}
        timed = _launches(names * 3, [""] * 3 * len(names), declared=workload.declared)
        gpu = {"name": "clocked", "capability": (9, 0)}
        timed = timed.with_provenance(backend="launch", group=workload.group, device=gpu, details=details)
        return timed, self.timeline_s.get(workload.motif, self.timeline_s[""])

    def counters(self, workload, tag):
        links = self.links(workload)
        rows = [
            (f"{name}_{i}_{j}", link_tag(tag, i) if len(links) > 1 else tag)
            for i, (kernels, _) in enumerate(links)
            for j, name in enumerate(kernels)
        ]
        self.counted.append(workload)
        self.report += rows
        return None, math.inf if workload.name in self.hangs else self.launch_s * len(rows)

    def read_report(self, path, timeout_s):
        rows, self.report = self.report, []
        self.now += min(seconds := self.ncu_end_s + self.export_s * len(rows), max(timeout_s, 0))
        if seconds > timeout_s:
            raise InputError("ncu did not export its report")
        return _launches(*zip(*rows, strict=True), metrics={"lts__t_sector_hit_rate.pct": np.ones(len(rows))})


def _launches(names, ranges, **fields):
    (names, name_id), (ranges, context_id) = (np.unique(texts, return_inverse=True) for texts in (names, ranges))
    made = recording([(10 * i, 10 * i + 5) for i in range(len(name_id))], **fields)
    contexts = tuple(Context(ranges=(text,)) for text in ranges.tolist())
    return replace(made, names=tuple(names.tolist()), name_id=name_id, contexts=contexts, context_id=context_id)


class _Worker:
    def __init__(self, machine, environment, wrapper=(), deadline=math.inf):
        self.machine, self.wrapper, self.deadline, self.running = machine, wrapper, deadline, False

    def call(self, timeout_s, function, *arguments, end=math.inf):
        machine = self.machine
        if not self.running:
            self._spend(machine.ncu_start_s if self.wrapper else machine.worker_start_s, math.inf, end)
            machine.starts += bool(self.wrapper)
            if self.wrapper and machine.starts in machine.failing_starts:
                raise Failed("crashed")
            self.running = True
        answers = {passes.first_kernel: lambda: ((9, 0), 0), passes.setup: lambda: (("clocked", "2"), 0)}
        result, seconds = (answers.get(function) or getattr(machine, function.__name__))(*arguments)
        self._spend(seconds, timeout_s, end)
        return result

    def _spend(self, seconds, timeout_s, end):
        now = self.machine.now
        self.machine.now = max(now, min(now + seconds, now + timeout_s, end, self.deadline))
        if self.machine.now < now + seconds:
            self.running = False
            raise TimedOut(f"hung: no answer in {timeout_s:.0f} s")

    def finish(self, timeout_s=0):
        self.running = False
        return 0

    close = kill = stop = finish

    def log(self):
        return ""
