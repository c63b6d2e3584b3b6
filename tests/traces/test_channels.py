import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from builders import recording

from tracegen.corpus.index import read_entry
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.arrays import Samples
from tracegen.traces.channels import channel_names, channel_values, joined, sets_of
from tracegen.traces.formulas import ACTIVE_CYCLES, ELAPSED_CYCLES, METRICS, THROUGHPUT
from tracegen.traces.steps import make_steps
from tracegen.traces.trace_file import make_trace


def measured(metrics):
    return recording([(0, 9)], metrics={name: np.array([float(value)]) for name, value in metrics.items()})


@pytest.mark.parametrize(
    ("metrics", "sets"),
    [
        ({"other": 1}, ("launch",)),
        ({METRICS["l2_hit_pct"]: 1}, ("counters", "launch")),
        ({THROUGHPUT["sm"]: 1}, ("throughput", "launch")),
        ({THROUGHPUT["sm"]: 1, METRICS["l2_hit_pct"]: 1}, ("counters", "throughput", "launch")),
    ],
)
def test_the_sets_that_a_recording_has(metrics, sets):
    assert sets_of(measured(metrics)) == sets


def test_several_sets_are_stacked_in_one_order():
    both = joined(["throughput", "counters+throughput"])
    metrics = {ACTIVE_CYCLES: 30, ELAPSED_CYCLES: 40, "dram__throughput.avg.pct_of_peak_sustained_elapsed": 20}
    values = dict(zip(channel_names(both), channel_values(measured(metrics), both)[:, 0], strict=True))
    assert (both, len(values)) == ("counters+throughput", 30)
    known = {name: value for name, value in values.items() if not np.isnan(value)}
    assert known == {"SMs Active [Throughput %]": 0.75, "throughput: dram": 0.2}
    with pytest.raises(InputError, match="counters, throughput, launch"):
        joined(["counters+speed"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("profiles/ncu/raw_page.csv", [0, 2, 4, 5]),
        ("profiles/ncu/details_display_names.csv", range(6)),
        ("profiles/ncu/gui_export_h800.csv", range(6)),
        ("public/ncu/vectorsparse_01.csv.gz", [0, 1, 2, 5]),
    ],
)
def test_real_files_have_throughput(shared, name, expected):
    assert np.flatnonzero(np.isfinite(channel_values(read_profile(shared / name), "throughput")[:, 0])).tolist() == [
        *expected
    ]


def test_the_console_text_gives_the_values_that_it_prints(shared):
    values = channel_values(read_profile(shared / "public/ncu/cuda_kernel_library_01.txt.gz"), "throughput")
    assert values[:5, 0] == pytest.approx([0.9223, 0.9223, 0.3710, 0.8750, 0.5033])


def test_a_trace_holds_samples_in_idle_bins_too_and_gaps_stay_missing(tmp_path):
    start = np.array([0, 100, 200, 400])
    samples = Samples(start, start + 100, 0 * start, {"SMs Active [Throughput %]": np.array([10.0, 20, 30, 40])})
    both = recording([(0, 50), (310, 512)], samples=samples, metrics={METRICS["l2_hit_pct"]: np.array([50, np.nan])})
    data = make_trace(both)[0]["data"]
    assert data[13, [0, 75, 150, 250, 450]] == pytest.approx([0.1, 0.1, 0.2, 0.3, 0.4])
    store(place := Location(tmp_path, "m", "v"), both)
    stored = read_entry(place).load("counters", "bins").values
    assert np.isnan([stored[13, 350], stored[7, 350], stored[7, 75]]).all() and stored[7, 0] == 0.5
    np.testing.assert_allclose(stored, make_steps(both, "counters", "bins").values)
    assert channel_values(both, "counters")[13] == pytest.approx([0.1, 0.4])


def test_channels_13_to_16_follow_the_samples_of_a_real_export(shared, tmp_path):
    (tmp_path / "p").write_bytes(gzip.decompress((shared / "public/nsys/a100_cnn_gpu_metrics.sqlite.gz").read_bytes()))
    window = list(read_profile(tmp_path / "p").windows())[1]
    tensor = make_trace(window)[0]
    edges = tensor["time_edges_ns"] + window.start_ns.min()
    times = np.linspace(edges[0], edges[-1], 512 * 200, endpoint=False)
    metric = "SELECT metricId FROM TARGET_INFO_GPU_METRICS WHERE metricName = ?"
    query = f"SELECT timestamp, value FROM GPU_METRICS WHERE metricId = ({metric})"
    with closing(sqlite3.connect(tmp_path / "p")) as database:
        for row, name in enumerate(("SM Active", "DRAM Read Throughput", "DRAM Write Throughput", "Tensor Active"), 13):
            when, value = np.array(sorted(database.execute(query, [name]))).T
            expected = value[np.searchsorted(when, times, "right") - 1].reshape(512, -1).mean(1) / 100
            assert tensor["data"][row] == pytest.approx(expected, abs=0.01) and expected.max() > 0.1
