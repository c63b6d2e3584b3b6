"""How a budget is spent, on a clock that only the stand-in moves."""

import os
import re
import tarfile
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import torch
from capture.clocked import Machine

from tracegen.api.sources import built_in_sources, gather
from tracegen.capture import ncu
from tracegen.capture.backends import Launch, NoTimelines
from tracegen.capture.ncu import NoCounters
from tracegen.capture.nsight import Nsight
from tracegen.capture.order import SUITES, starter_order, suite_of
from tracegen.capture.starter import capture_starter
from tracegen.capture.sweep import sweep
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import find_recordings
from tracegen.traces.recording_file import read_recording
from tracegen.workloads.base import Program, Workload
from tracegen.workloads.cuda.motifs import MOTIFS

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x{}
def get_inputs(): return [torch.rand(64)]
def get_init_inputs(): return []
"""


@cache
def relus(count):
    def build(device):
        x = torch.ones(8, device=device)
        return Program(lambda: [x.relu() for _ in range(count)])

    return build


def launching(count, name, motif="m", declared="activation_relu"):
    return Workload(motif, name, name, relus(count), declared)


def with_counters(root):
    return {place.variant for place in find_recordings(root) if read_recording(place.recording).metrics}


def test_the_cost_per_launch_is_printed_and_nothing_starts_that_cannot_finish(tmp_path, monkeypatch, capsys):
    machine = Machine(launch_s=2).install(monkeypatch)
    workloads = [*(launching(1, f"a{i}") for i in range(12)), launching(40, "long"), launching(2, "short")]
    tally = sweep(workloads, tmp_path, Nsight, budget_s=100)
    assert "2.00 s per launch" in capsys.readouterr().err
    assert machine.now <= 100
    assert "long" not in [workload.variant for workload in machine.counted]
    assert (tally.captured, tally.left, tally.without_counters, tally.problems) == (13, 1, 1, [])
    assert len(read_index(tmp_path)) == 14 and "long" not in with_counters(tmp_path)


def test_a_timeout_grows_with_the_launches_and_still_catches_a_hang(tmp_path, monkeypatch):
    Machine(hangs=("m/hangs",)).install(monkeypatch)
    workloads = [launching(400, "long"), launching(1, "hangs"), launching(1, "after")]
    (failure,) = sweep(workloads, tmp_path, Nsight, timeout_s=45).problems
    assert (failure.workload, failure.reason) == ("m/hangs", "hung: no answer in 46 s")
    assert with_counters(tmp_path) == {"long", "after"}


@pytest.mark.parametrize("budget_s", [1, 7, 15, 30, 45])
def test_no_budget_is_overrun_and_its_end_is_no_failure(tmp_path, monkeypatch, budget_s):
    machine = Machine().install(monkeypatch)
    tally = sweep([launching(3, f"a{i}") for i in range(50)], tmp_path, Nsight, budget_s=budget_s)
    assert machine.now <= budget_s and not tally.problems
    assert tally.captured + tally.left == 50


@pytest.mark.parametrize(("export_s", "budget_s"), [(0.02, 450), (0.1, 450), (0.06, 230)])
def test_the_last_batch_leaves_time_to_read_its_report(tmp_path, monkeypatch, export_s, budget_s):
    machine = Machine(export_s=export_s).install(monkeypatch)
    tally = sweep(
        [launching(10, f"a{i}") for i in range(110)], tmp_path, Nsight, budget_s=budget_s, recordings_only=True
    )
    assert tally.left and tally.captured == sum(workload.motif == "m" for workload in machine.counted)


def test_counters_that_were_not_read_in_time_get_a_notice(tmp_path, monkeypatch, capsys):
    Machine(ncu_end_s=100).install(monkeypatch)
    tally = sweep([launching(1, "a"), launching(1, "b")], tmp_path, Nsight, budget_s=60)
    assert (tally.without_counters, tally.problems) == (2, [])
    assert "ended before 2 workloads got their counters" in capsys.readouterr().err


def test_an_ncu_that_has_worked_is_started_again_and_the_starter_keeps_its_count(tmp_path, monkeypatch):
    workloads = [launching(12, f"a{i}") for i in range(4)]
    Machine(failing_starts=(2, 3)).install(monkeypatch)
    assert sweep(workloads, tmp_path / "passes", Nsight).captured == 4
    Machine(failing_starts=(2, 3, 4)).install(monkeypatch)
    _, counters, timelines = capture_starter(workloads, tmp_path / "stays", Nsight, 500)
    assert (counters.tally.captured, type(counters.ended_by), timelines.tally.present) == (1, NoCounters, 4)


def test_a_refusal_within_a_batch_loses_neither_its_workloads_nor_its_failures(tmp_path, monkeypatch):
    machine = Machine(hangs=("m/hangs",)).install(monkeypatch)

    def held():
        return machine.starts == 2 and machine.counted[-1].variant == "hangs"

    def read_report(*arguments):
        report = machine.read_report(*arguments)
        return report.take([0]) if held() else report

    monkeypatch.setattr(ncu, "explain", lambda _: held() and NoCounters("another tool holds the counters"))
    monkeypatch.setattr(ncu, "read_report", read_report)
    tally = sweep([launching(12, "first"), *(launching(1, name) for name in ("a", "hangs", "b"))], tmp_path, Nsight)
    assert (tally.captured, tally.left, [problem.workload for problem in tally.problems]) == (3, 0, ["m/hangs"])


def test_stored_timelines_get_their_counters_though_no_new_one_can_be_taken(tmp_path, monkeypatch):
    Machine(loses=(*"abcd", "")).install(monkeypatch)
    sweep([launching(1, "stored")], tmp_path, Launch)
    with pytest.raises(NoTimelines):
        sweep([launching(1, name) for name in (*"abcd", "stored")], tmp_path, Nsight)
    assert with_counters(tmp_path) == {"stored"}


@pytest.mark.parametrize("share", [0, 0.25])
@pytest.mark.parametrize(("probe", "expected"), [((), {"a", "e"}), (("",), {"a"})])
def test_lost_timelines_end_the_timelines_only_if_the_probe_is_lost_too(tmp_path, monkeypatch, share, probe, expected):
    Machine(loses=("b", "c", "d", *probe)).install(monkeypatch)
    workloads = [launching(1, name) for name in "abcde"]
    monkeypatch.setattr("tracegen.capture.starter.starter_order", lambda workloads, *_: workloads)
    stages = list(capture_starter(workloads, tmp_path, Nsight, 500, timeline_share=share))
    assert with_counters(tmp_path) == expected
    assert sum(isinstance(stage.ended_by, NoTimelines) for stage in stages) == len(probe)
    assert sum(len(stage.tally.problems) for stage in stages) == 3


def test_timelines_get_their_share_first_and_are_not_timed_twice(tmp_path, monkeypatch):
    machine = Machine(timeline_s={"": 1}).install(monkeypatch)
    workloads = [launching(1 + i % 7, f"a{i}") for i in range(200)]
    batches = []
    stages = capture_starter(workloads, tmp_path, Nsight, 200, on_batch=lambda: batches.append(machine.now))
    assert next(stages).tally.captured == 50 - machine.worker_start_s
    machine.timeline_s[""] = 10**6  # a new timeline now hangs, and must not take the time of those that wait
    counters = next(stages).tally
    assert counters.captured >= 43
    costs = [len(machine.links(workload)[0][0]) for workload in machine.counted if workload.motif == "m"]
    assert costs == sorted(costs)
    assert len(batches) >= 3


def test_the_order_is_suite_by_suite_and_every_class_gets_its_cheapest_first():
    names = ["backendbench/b", "bench_cases/c", "kernelbench/L2_P1", "kernelbench/L1_P1", "kernelbench/L1_P1/dt-fp16"]
    outside = [launching(1, *reversed(name.split("/", 1)), None) for name in names]
    workloads = [*gather(built_in_sources())[0], *outside]
    launches = {workload.name: 1 + len(workload.name) * 7 % 40 for workload in workloads}
    order = starter_order(workloads, launches)
    assert sorted(w.name for w in order) == sorted(launches)

    assert set(Counter(w.declared for w in order[:365]).values()) == {5}
    assert len({w.group for w in order[:365]}) == 365 and len({w.declared for w in order[:73]}) == 73
    for declared in {w.declared for w in order[:73]}:
        costs = [launches[w.name] for w in order[:365] if w.declared == declared]
        assert costs == sorted(costs)
    groups = {(w.motif, w.group) for w in workloads if w.motif in MOTIFS}
    assert {(w.motif, w.group) for w in order[365 : 365 + len(groups)]} == groups
    assert {w.motif for w in order[365:376]} == MOTIFS.keys()

    rest = order[365 + len(groups) :]
    assert [w.variant for w in rest[:4]] == ["L1_P1", "L2_P1", "c", "b"]
    short = [launches[w.name] for w in rest[4 : next(i for i, w in enumerate(rest) if w.motif == "ops")]]
    assert short == sorted(n for name, n in launches.items() if name.startswith("composed/") and n <= 20)
    assert tuple(dict.fromkeys(map(suite_of, order))) == SUITES


@pytest.mark.slow
def test_the_starters_plan_covers_every_class_motif_and_level_1_problem(tracegen, monkeypatch, shared, capsys):
    """With `KERNELBENCH=DIR` this prints the table in docs/scores.md."""
    if not (checkout := os.environ.get("KERNELBENCH")):  # level 1's real problems average 1.5 launches, as these do
        checkout = Path("KernelBench")
        for level in (1, 2):
            (checkout / f"level{level}").mkdir(parents=True)
            for number in range(1, 101):
                launches = 1 + number % 2 if level == 1 else 4
                (checkout / f"level{level}/{number}_P.py").write_text(PROBLEM.format(".relu()" * launches))
    machine = Machine(launch_s=0.35).install(monkeypatch)
    sources = [f"backendbench={shared}/workloads/operator_logs", f"bench_cases={shared}/workloads/bench_cases"]
    printed = tracegen("starter", f"kernelbench={checkout}", *sources)
    with capsys.disabled():
        print(printed.err, printed.out)
    assert machine.now <= 510
    assert "cover 73 of 73 L2 classes and 11 of 11 CUDA motifs" in printed.out
    assert re.search(r"kernelbench level 1 +100 +100 +100 +100", printed.out)
    with tarfile.open("starter.tar.gz") as tar:
        assert sum(name.endswith("recording.npz") for name in tar.getnames()) == len(
            find_recordings(Path("data/starter"))
        )
