import subprocess
import tarfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch
from builders import REPOSITORY, recording, run_python
from capture.unruly import hang, workload
from forked import fork

from tracegen.capture.backends import Estimate
from tracegen.capture.order import balanced
from tracegen.capture.sweep import sweep
from tracegen.capture.worker import TimedOut, Worker
from tracegen.corpus.failures import read_failures
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import Location, find_recordings, find_traces
from tracegen.corpus.starter import combine
from tracegen.corpus.store import store
from tracegen.traces.recording_file import read_recording, write_recording
from tracegen.workloads import ops


class OneWorker(Estimate):
    @classmethod
    def devices(cls):
        return super().devices()[:1]


def variants(root):
    return {location.variant for location in find_traces(root)}


def test_the_sweep_outlives_its_workers_and_resumes(tmp_path):
    names = ["segfault", "fine1", "killed", "raises", "too_large", "exits", "fine2"]
    tally = sweep([workload(name) for name in names], tmp_path, Estimate)
    assert (tally.captured, tally.left, variants(tmp_path)) == (2, 0, {"fine1", "fine2"})
    assert {f.workload: (f.status, f.reason) for f in read_failures(tmp_path)} == {
        "unruly/segfault": ("failed", "crashed: Segmentation fault"),
        "unruly/killed": ("failed", "crashed: Killed, as when memory runs out"),
        "unruly/exits": ("failed", "crashed: exit status 3"),
        "unruly/raises": ("failed", "ZeroDivisionError: division by zero"),
        "unruly/too_large": ("skipped", "too large for this GPU: CUDA out of memory. Tried to allocate 99 GiB"),
    }
    again = sweep([workload("fine1"), workload("raises", lambda: None)], tmp_path, Estimate)
    assert (again.present, again.captured, len(read_failures(tmp_path))) == (1, 1, 4)


def test_a_hang_is_a_failure_but_the_end_of_the_budget_is_not(tmp_path):
    cut = sweep([workload("hangs"), workload("fine1")], tmp_path, OneWorker, budget_s=1)
    assert (cut.left, cut.problems) == (2, [])
    (failure,) = sweep([workload("hangs")], tmp_path, OneWorker, timeout_s=1).problems
    assert failure.reason.startswith("hung")


@pytest.mark.parametrize("workers", ["spawned"], indirect=True)
def test_a_worker_that_never_starts_is_given_up_at_the_deadline():
    worker = Worker({}, ["sh", "-c", "sleep 600"], deadline=time.monotonic() + 0.2)
    with pytest.raises(TimedOut, match="starting"):
        worker.call(600, print)
    worker.close()


def sweep_until_it_hangs(root, note):
    sweep([workload("fine1"), workload("hangs", partial(hang, note))], root, OneWorker)


def test_a_killed_sweep_takes_its_workers_along_and_keeps_its_traces(tmp_path):
    process = fork(sweep_until_it_hangs, tmp_path / "c", note := tmp_path / "pid")
    while process.is_alive() and not (note.exists() and note.read_text()):
        time.sleep(0.05)
    process.kill()

    def alive():
        state = subprocess.run(["ps", "-o", "stat=", "-p", note.read_text()], capture_output=True, check=False).stdout
        return state.strip()[:1] not in (b"", b"Z")

    assert any(not alive() or time.sleep(0.1) for _ in range(300))
    assert [entry.location.variant for entry in read_index(tmp_path / "c")] == ["fine1"]


def test_any_start_of_the_order_is_balanced_and_shards_partition_it():
    everything = list(ops.workloads())
    order = balanced(everything)
    assert set(Counter(w.declared for w in order[:219]).values()) == {3}
    assert len({w.group for w in order[:730]}) == 730
    assert len({w.variant.rpartition("/")[2] for w in order[:73]}) == 3
    shards = [w.name for i in range(3) for w in balanced(reversed(everything), i, 3)]
    assert sorted(shards) == sorted(w.name for w in everything)


@pytest.mark.slow
def test_two_shards_write_one_corpus_through_submitit(tmp_path):
    pytest.importorskip("submitit")
    settings = "kernel=ops backend=estimate only=matmul_*fp16 shard=0,1 shards=2 hydra/launcher=submitit_local"
    result = run_python(REPOSITORY / "tracegen/run.py", "-m", *settings.split(), "root=a, b", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(read_index(tmp_path / "a, b")) == 30
    assert sum("15 new simulated" in log.read_text() for log in tmp_path.glob("runs/*/.submitit/*/*.out")) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("backend", ["nsight", "launch"])
def test_without_a_gpu_capture_refuses_and_the_doctor_says_why(tracegen, tmp_path, backend):
    assert "backend=estimate" in tracegen("capture", f"backend={backend}", status=2).err
    assert f"backend={backend}: needs" in tracegen("doctor").out
    assert not list(tmp_path.iterdir())


def test_a_captured_timeline_does_not_hide_the_starters_counters(tmp_path):
    for variant, backend in (("a", "nsight"), ("b", "launch")):
        shipped = recording([(0, 9)], group="old").with_provenance(backend=backend)
        write_recording(Location(tmp_path / "starter", "m", variant).recording, shipped)
        store(Location(tmp_path / "new", "m", variant), shipped.with_provenance(backend="launch", group="new"))
    combine(tmp_path / "starter", tmp_path / "new", tmp_path / "both")
    assert [entry.group for entry in read_index(tmp_path / "both")] == ["old", "new"]


def test_a_new_capture_counts_beside_the_starter(tmp_path):
    starter, captured, both = (tmp_path / name for name in ("starter", "captured", "both"))
    for variant in "ab":
        write_recording(Location(starter, "m", variant).recording, recording([(0, 9)], group="old"))
    combine(starter, captured, both)
    time.sleep(0.02)
    for variant in "bc":
        store(Location(captured, "m", variant), recording([(0, 9)], group="new"))
    combine(starter, captured, both)
    assert [entry.group for entry in read_index(both)] == ["old", "new", "new"]


@pytest.mark.slow
def test_the_starter_rehearsal_takes_ops_first_and_goes_on_from_its_archive(tracegen, tmp_path, monkeypatch):
    root, command = Path("data/starter-simulated"), ("starter", "backend=estimate", "budget_s=3600")
    tracegen(*command)
    whole = find_recordings(root)
    earliest = min(whole, key=lambda place: place.recording.stat().st_mtime_ns)
    assert (earliest.motif, read_recording(earliest.recording).provenance.source) == ("ops", "simulated")
    with tarfile.open("starter-simulated.tar.gz") as tar:
        tar.extractall(tmp_path / "elsewhere", tar.getmembers()[:-20], filter="data")
    monkeypatch.chdir(tmp_path / "elsewhere")
    printed = tracegen(*command).out
    assert f"\n20 new simulated traces in {root}; {len(whole) - 20} were there already" in printed
    assert find_recordings(root) == whole
