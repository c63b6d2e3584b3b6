"""`benchmarks/sweep.py` over the stand-in's GPU and ncu: what it counts and compares, not how long that takes."""

from types import SimpleNamespace

import numpy as np
import pytest
from capture.test_passes import workload

from benchmarks import sweep as benchmark
from tracegen.capture.nsight import Nsight


@pytest.mark.parametrize("exclusive", [False, True])
def test_alone_times_one_start_of_ncu_per_workload_and_no_failure(gpu, tmp_path, monkeypatch, exclusive):
    if exclusive:
        monkeypatch.setenv("EXCLUSIVE", "1")
    monkeypatch.setattr(benchmark, "time", SimpleNamespace(perf_counter=lambda: len(gpu("workers"))))
    sample = [workload("first"), workload("mismatch", fault=lambda: ("tanh",)), workload("last")]
    assert benchmark.time_alone(sample, tmp_path / "c", Nsight) == (2, 2)
    assert gpu("workers") == (["timeline", "ncu"] * 3 if exclusive else ["timeline", "ncu", "ncu", "ncu"])
    assert len(benchmark.channel_means(tmp_path / "c", "counters")) == 2


def test_differences_are_shares_of_the_range_among_the_workloads_that_use_a_channel(capsys):
    first = {"a": [0, 0, 0, np.nan], "b": [4, 0, 0, np.nan], "c": [2, 8, 0, 1], "only once": [10, 0, 0, np.nan]}
    second = {"a": [1, 0, 0, np.nan], "b": [1, 0, 0, np.nan], "c": [2, 10, 0, np.nan]}
    benchmark.print_differences(first, second, ["common", "rare", "unused", "absent"])
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "common median 10.00% largest 30.00% over 3",
        "rare median 20.00% largest 20.00% over 1",
        "unused always 0",
        "absent missing",
    ]
