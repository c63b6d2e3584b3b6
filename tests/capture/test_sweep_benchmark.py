"""`benchmarks/sweep.py` over the stand-in's GPU and ncu: what it counts and compares, not how long that takes."""

import numpy as np
from capture.test_passes import STEPS, workload

from benchmarks import sweep as benchmark
from tracegen.capture.nsight import Nsight


def test_alone_restarts_ncu_but_not_the_timeline_worker(gpu, tmp_path):
    _, counted = benchmark.time_alone([workload(step, (step,)) for step in STEPS], tmp_path / "c", Nsight)
    assert counted == 2
    assert gpu("workers") == ["timeline", "ncu", "ncu", "ncu"]
    assert len(benchmark.channel_means(tmp_path / "c", "counters")) == 3


def test_differences_are_shares_of_the_range_and_a_missing_channel_is_not_zero(capsys):
    first = {"a": np.array([0, np.nan]), "b": np.array([4, np.nan]), "only once": np.array([10, np.nan])}
    second = {"a": np.array([1, np.nan]), "b": np.array([1, np.nan])}
    benchmark.print_differences(first, second, ["there", "absent"])
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["there", "median", "20.00%", "largest", "30.00%"],
        ["absent", "missing"],
    ]
