import json
from unittest.mock import patch

import numpy as np
import pytest
from builders import recording
from hypothesis import given
from hypothesis import strategies as st

from tracegen.labels.taxonomy import L1, L2, PARENT, label_named
from tracegen.traces.binning import Bins
from tracegen.traces.channels import channel_names
from tracegen.traces.formulas import METRICS
from tracegen.traces.recording import Transfers
from tracegen.traces.recording_file import read_recording, write_recording
from tracegen.traces.steps import make_steps
from tracegen.traces.trace_file import make_trace

spans = st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 900)), min_size=1, max_size=20)


def test_classes_and_channels_are_kernelsights():
    assert (len(L1), len(L2), len(channel_names("counters"))) == (12, 73, 24)
    assert (L2[0], L2[72], channel_names("counters")[13]) == ("matmul_bmm", "other_misc", "SMs Active [Throughput %]")
    assert all(name.startswith(L1[parent]) for name, parent in zip(L2, PARENT, strict=True))


@given(spans, st.sampled_from([0, 1_712_195_495_505_582_988]))
def test_bins_keep_every_nanosecond_and_count_overlap_once(pairs, origin):
    start, length = np.array(pairs).T
    bins = Bins.over(start + origin, start + length + origin)
    assert np.bincount(bins.launch, bins.overlap_ns).tolist() == length.tolist()
    busy = {t for s, n in pairs for t in range(s, s + n)}
    assert bins.busy @ np.diff(bins.edges) == pytest.approx(len(busy))


def test_a_bin_is_weighted_by_time_and_missing_channels_are_listed():
    metrics = {METRICS["l2_hit_pct"]: np.array([80.0, 40.0, 130.0])}
    tensor, _ = make_trace(recording([(0, 25), (25, 75), (51_100, 51_200)], metrics=metrics))
    hit = tensor["data"][7]
    assert hit[[0, 1, 511]] == pytest.approx([0.25 * 0.8 + 0.5 * 0.4, 0, 1])
    assert set(json.loads(str(tensor["meta"]))["missing"]) == set(channel_names("counters")) - {"hit: l2"}


def test_bin_labels_overlap_and_segments():
    launches = recording([(0, 300), (100, 150), (400, 450), (450, 512)], ["aten::mm", "aten::relu", None, "aten::pow"])
    _, labels = make_trace(launches)
    gemm, elementwise = label_named("matmul_gemm"), L1.index("elementwise")
    assert labels["workload_l1"][[0, 350, 420, 500]].tolist() == [gemm.l1, -1, -1, elementwise]
    assert labels["workload_l2"][[0, 500]].tolist() == [gemm.l2, -1]
    assert labels["mask_any_kernel"][[350, 420]].tolist() == [False, True]
    assert labels["multihot_n_active"][120] == 2
    assert labels["multihot_has_overlap"]
    assert (labels["segment_starts"].tolist(), labels["segment_ends"].tolist()) == ([0, 450], [300, 512])
    assert labels["segment_predecessor_l1"].tolist() == [-1, gemm.l1]


def test_the_declared_class_wins_in_bins_and_the_operator_in_launches():
    unfused = recording([(0, 600), (600, 900)], ["aten::mean", None], declared="normalization_rmsnorm")
    assert {L2[i] for i in make_steps(unfused, "launch", "bins").l2} == {"normalization_rmsnorm"}
    assert [L2[i] for i in make_steps(unfused, "launch", "launches").l2] == ["reduction_mean", "normalization_rmsnorm"]


def test_windows_hold_every_launch_once_and_never_merge_devices():
    moves = Transfers(*(np.array([0, 70]),) * 2, *(np.zeros(2, int),) * 3, np.array(["Memset"] * 2))
    whole = recording([(10 * i, 10 * i + 5) for i in range(10)], device=[0, 1] * 5, transfers=moves)
    with patch("tracegen.traces.recording.WINDOW", 3):
        windows = list(whole.windows())
    assert sorted(t for w in windows for t in w.start_ns) == whole.start_ns.tolist()
    assert [set(w.device) for w in windows] == [{0}, {0}, {1}, {1}]
    assert [len(w.transfers) for w in windows] == [1, 1, 0, 0]


def test_a_recording_survives_the_disk(tmp_path):
    big = 1_712_195_495_505_582_988
    before = recording([(big, big + 1)], ["aten::mm"], metrics={"m": np.array([np.nan])}, declared="matmul_gemm")
    write_recording(tmp_path / "r.npz", before)
    after = read_recording(tmp_path / "r.npz")
    assert (after.start_ns[0], after.contexts, after.provenance) == (big, before.contexts, before.provenance)
    assert after.declared == "matmul_gemm"
    assert np.isnan(after.metrics["m"]).all()
