"""The real passes, backends and workers, over the stand-in's GPU and ncu."""

import os
import signal
import tarfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from capture import stand_in

from tracegen.api import capture as capture_command
from tracegen.capture.backends import Launch
from tracegen.capture.lost_kernels import RANGE
from tracegen.capture.ncu import NoCounters
from tracegen.capture.nsight import Nsight
from tracegen.capture.sweep import sweep
from tracegen.corpus.failures import read_failures
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import find_recordings
from tracegen.system.errors import InputError
from tracegen.traces.recording_file import read_recording
from tracegen.workloads import composed
from tracegen.workloads.base import Program, Workload

HIT_RATE = "lts__t_sector_hit_rate.pct"
STEPS = ("relu", "tanh", "sigmoid")


def build(steps, fault, device):
    """A `fault` strikes in the counter pass alone."""
    if fault and stand_in.under_ncu():
        steps = fault() or steps
    x = torch.ones(8, device=device)
    return Program(lambda: [getattr(x, step)() for step in steps])


def workload(name, steps=STEPS[:1], fault=None, declared="activation_relu"):
    return Workload("m", name, name, partial(build, steps, fault), declared)


def stored(root):
    return {place.variant: read_recording(place.recording) for place in find_recordings(root)}


def counted(root):
    return {name for name, recording in stored(root).items() if recording.metrics}


def kernels(recording):
    return [recording.names[i].removesuffix("_kernel") for i in recording.name_id]


@pytest.mark.parametrize("backend", [Launch, Nsight])
def test_sixty_workloads_are_whole_though_the_kth_profile_loses_k_kernels(gpu, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("LOSE", "growing")
    steps = {f"w{i}": STEPS[: 1 + i % 3] for i in range(60)}
    tally = sweep(
        [workload(*pair) for pair in steps.items()], tmp_path / "c", backend, recordings_only=backend is Launch
    )
    assert (tally.captured, tally.problems, tally.without_counters) == (60, [], 0)
    recordings = stored(tmp_path / "c")
    for name, recording in recordings.items():
        assert kernels(recording) == list(steps[name]) * recording.provenance.details["iterations"]
        assert not any(context.ranges for context in recording.contexts)
        assert not {RANGE, "aten::neg_"} & {label.name for label in recording.spans.labels}
        if backend is Nsight:
            assert recording.metrics[HIT_RATE].tolist() == [len(recording.names[i]) for i in recording.name_id]
            assert recording.provenance.details["cache_control"] == "all"
    assert recordings["w59"].provenance.details["lead_in"] > 60
    assert gpu("workers").count("timeline") == 1
    assert set(gpu("starts")) <= {"all"}


def test_a_sudden_loss_gets_a_longer_lead_in_and_a_total_one_a_new_worker(gpu, tmp_path, monkeypatch):
    def lose(rule, device):
        if rule != "all" or len(gpu("workers")) == 1:
            os.environ["LOSE"] = rule
        return build(STEPS, None, device)

    workloads = [Workload("m", rule, rule, partial(lose, rule)) for rule in ("100", "all")]
    assert sweep(workloads, tmp_path / "c", Launch).captured == 2
    assert {name: r.provenance.details["lead_in"] for name, r in stored(tmp_path / "c").items()} == {
        "100": 128,
        "all": 32,
    }
    assert gpu("workers") == ["timeline"] * 2


@pytest.mark.slow
def test_a_profiler_that_records_nothing_ends_the_sweep_and_skips_nothing(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("LOSE", "all")
    with pytest.raises(InputError, match="profiler does not work here"):
        sweep([workload(name) for name in "abcd"], tmp_path / "c", Launch)
    assert not stored(tmp_path / "c")
    assert [(f.status, f.reason) for f in read_failures(tmp_path / "c")] == [
        ("failed", "the profiler recorded no kernel at all")
    ] * 3
    assert (tmp_path / "c/failures/m/a/timeline.json.gz").exists()


def test_a_workload_that_launches_nothing_is_skipped(gpu, tmp_path):
    (problem,) = sweep([workload("view", ["t"])], tmp_path / "c", Launch).problems
    assert (problem.status, problem.reason) == ("skipped", "launches nothing")


@pytest.mark.parametrize("mode", ["STREAMED", pytest.param("BUFFERED", marks=pytest.mark.slow)])
def test_each_workload_gets_its_own_counters_whatever_its_neighbours_do(gpu, tmp_path, monkeypatch, mode):
    monkeypatch.setenv(mode, "1")
    root, faults = tmp_path / "c", {"kills_ncu": lambda: os.killpg(0, signal.SIGKILL), "differs": lambda: ["exp"]}
    names = ("a", "kills_ncu", "differs", "b")
    tally = sweep([workload(name, fault=faults.get(name)) for name in names], root, Nsight, cache_control="none")
    assert (counted(root), set(stored(root)), tally.without_counters) == ({"a", "b"}, set(names), 2)
    assert stored(root)["a"].provenance.details["cache_control"] == "none"
    reasons = {problem.workload: problem.reason for problem in tally.problems}
    assert reasons["m/kills_ncu"].startswith("crashed") and "exp_kernel" in reasons["m/differs"]
    assert (root / "failures/m/differs/timeline.json.gz").exists()
    assert gpu("starts") == ["none"] * 2
    assert gpu("launches").count("relu_kernel") == (3 if mode == "BUFFERED" else 2)


@pytest.mark.parametrize("mode", ["STUBBORN", pytest.param("BUFFERED", marks=pytest.mark.slow)])
def test_a_kill_at_the_deadline_keeps_every_finished_workload(gpu, tmp_path, monkeypatch, mode):
    """The deadline is moved to just after the last workload has begun, so the machine's speed plays no part."""
    monkeypatch.setenv(mode, "1")

    class Hurried(Nsight):
        def capture(self, workloads):
            def timeout_s(launches, base_s):
                if launches == 3:
                    self.deadline = time.monotonic() + self.cost.closing_s(11) + 2
                return base_s

            self.cost.timeout_s = timeout_s
            return super().capture(workloads)

    slow = workload("slow", STEPS, lambda: os.environ.update(LAUNCH_S="600"))  # it stops inside a block
    tally = sweep([*(workload(f"w{i}") for i in range(8)), slow, workload("late")], tmp_path / "c", Hurried)
    assert counted(tmp_path / "c") == {f"w{i}" for i in range(8)}
    assert (tally.captured, tally.left, tally.without_counters, tally.problems) == (8, 2, 2, [])


@pytest.mark.slow
def test_a_later_run_adds_counters_and_training_waits_for_them(gpu, tracegen, tmp_path):
    root = tmp_path / "c"
    workloads = [workload(f"{step}{i}", [step], declared=f"activation_{step}") for step in STEPS[:2] for i in range(7)]
    sweep(workloads, root, Launch)
    before = stored(root)
    tally = sweep(workloads[1:], root, Nsight)
    assert (tally.captured, tally.present, tally.without_counters) == (13, 0, 0)
    assert all(np.array_equal(r.start_ns, before[name].start_ns) for name, r in stored(root).items())
    assert [entry.channel_set for entry in read_index(root)] == ["launch", *["counters"] * 13]
    assert sweep(workloads[1:], root, Nsight).present == 13 and sweep(workloads, root, Launch).present == 14
    printed = tracegen("train", "root=c", "out=run", "channels=counters", "trainer.max_epochs=1").err
    assert "Leaving out 1 of the" in printed and "m/relu0" in printed


@pytest.mark.slow
def test_a_timeline_of_another_gpu_is_not_given_this_ones_counters(gpu, tmp_path, monkeypatch, capsys):
    sweep([workload("a")], tmp_path / "c", Launch)
    monkeypatch.setenv("GPU_NAME", "another")
    sweep([workload("a")], tmp_path / "c", Nsight)
    assert (counted(tmp_path / "c"), stored(tmp_path / "c")["a"].provenance.device["name"]) == ({"a"}, "another")
    assert "timed again" in capsys.readouterr().err


@pytest.mark.parametrize("workers", ["spawned"], indirect=True)
def test_a_repeated_link_is_profiled_once(gpu, tmp_path):
    def make(device):
        links = [("activation_relu", 3), ("activation_sigmoid", 1), ("activation_relu", 2), ("activation_tanh", 4)]
        first, second = ([(l2, (2, 2, 2), times) for l2, times in half] for half in (links[:2], links[2:]))
        return composed._side_by_side(first, second, torch.float32, device)

    assert sweep([Workload("m", "chain", "g", make)], tmp_path / "c", Nsight).captured == 1
    assert gpu("launches")[1:] == ["relu_kernel", "sigmoid_kernel", "relu_kernel", "tanh_kernel"]
    assert stored(tmp_path / "c")["chain"].metrics[HIT_RATE][:11].tolist() == [11] * 3 + [14] + [11] * 7


def test_an_old_ncu_gets_only_its_own_flags_and_sees_the_backward_pass(gpu, tmp_path, monkeypatch):
    def train_step(device):
        x = torch.ones(8, device=device, requires_grad=True)
        return Program(lambda: torch.autograd.grad(x.tanh(), x, x))

    monkeypatch.setenv("OLD", "1")
    tally = sweep([Workload("m", "step", "g", train_step), workload("next")], tmp_path / "c", Nsight)
    assert (tally.problems, counted(tmp_path / "c")) == ([], {"step", "next"})
    assert any("TanhBackward" in name for name in stored(tmp_path / "c")["step"].names)


def test_the_two_workers_take_turns_on_an_exclusive_gpu(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("EXCLUSIVE", "1")
    tally = sweep([workload(f"w{i}", STEPS) for i in range(5)], tmp_path / "c", Nsight)
    assert (tally.problems, len(counted(tmp_path / "c"))) == ([], 5)
    assert gpu("workers") == ["timeline", "ncu"] * 2


def test_a_gpu_that_runs_no_kernel_fails_no_workload(gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BROKEN", "1")
    gpus = [{"CUDA_VISIBLE_DEVICES": "0"}, {"CUDA_VISIBLE_DEVICES": "1"}]
    monkeypatch.setattr(Launch, "devices", lambda: gpus)
    assert sweep([workload("a"), workload("b")], tmp_path / "c", Launch).captured == 2
    assert "Leaving out GPU 1, since the GPU runs no kernel" in capsys.readouterr().err
    del gpus[0]
    with pytest.raises(InputError, match=r"no kernel image.*CUDA_VISIBLE_DEVICES"):
        sweep([workload("c")], tmp_path / "c", Launch)
    assert read_failures(tmp_path / "c") == []


def test_refused_counters_end_a_capture_with_the_remedy_and_its_timelines(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("REFUSE", "ERR_NVGPUCTRPERM - The user does not have permission")
    with pytest.raises(InputError, match=r"administrator.*backend=launch"):
        sweep([workload("a")], tmp_path / "c", Nsight)
    assert (set(stored(tmp_path / "c")), read_failures(tmp_path / "c")) == ({"a"}, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"), [("REFUSE", "==ERROR== Something new"), ("UNTAGGED", "and ncu saw 0 in one")]
)
def test_a_fault_that_no_workload_escapes_ends_the_first_batch_with_its_cause(gpu, tmp_path, monkeypatch, fault, said):
    monkeypatch.setenv(fault, "Something new")
    with pytest.raises(NoCounters, match=said):
        sweep([workload(f"w{i}") for i in range(30)], tmp_path / "c", Nsight)
    (failure,) = read_failures(tmp_path / "c")
    assert (len(gpu("starts")), len(stored(tmp_path / "c")), failure.workload) == (1, 12, "m/w0")
    assert (tmp_path / "c/failures/m/w0/batch.ncu-rep.gz").exists() == (fault == "UNTAGGED")


@pytest.mark.slow
def test_ctrl_c_lets_ncu_write_its_report(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("BUFFERED", "1")

    def interrupt():
        while not gpu("hanging"):
            time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    hangs = workload("hangs", fault=lambda: stand_in.note("hanging", "now") or time.sleep(600))
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        sweep([workload("a"), workload("b"), hangs], tmp_path / "c", Nsight)
    assert (counted(tmp_path / "c"), read_failures(tmp_path / "c")) == ({"a", "b"}, [])


def test_the_starter_goes_on_with_timelines_where_counters_are_refused(gpu, tracegen, monkeypatch):
    monkeypatch.setenv("REFUSE", "Failed to initialize the profiler: LibraryNotLoaded.")
    monkeypatch.setattr(capture_command, "gather", lambda _: ([workload(f"w{i}") for i in range(20)], 0))
    printed = tracegen("starter", "timeline_share=0")
    assert "timelines alone" in printed.out and "LibraryNotLoaded" in printed.out
    with tarfile.open("starter.tar.gz") as tar:
        assert len(tar.getnames()) == 20
    assert not counted(Path("data/starter"))
