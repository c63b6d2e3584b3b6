import gzip
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from builders import spans_of, write_nsys

from tracegen.labels.operators import label_calls
from tracegen.readers.nsys import reader, tables
from tracegen.readers.nsys.tables import Database
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.arrays import NO_TIME


@pytest.mark.parametrize(
    ("name", "launches", "total_ns", "devices", "gpu", "labelled"),
    [
        ("h100_two_gpus", 3442, 44829522, 2, None, 1632),  # the others have no runtime call in the file
        ("t4_power_iteration", 3689, 1131742684, 1, "Tesla T4", 0),
        ("a100_old_schema", 5, 88573480, 1, "NVIDIA A100-SXM4-40GB", 0),
    ],
)
def test_real_exports(shared, name, launches, total_ns, devices, gpu, labelled):
    r = read_profile(shared / f"profiles/nsys/{name}.sqlite")
    assert (len(r), r.duration_ns.sum(), len(set(r.device))) == (launches, total_ns, devices)
    assert r.provenance.device.get("name") == gpu
    assert sum(label_calls(r.contexts[i].operators)[0].l1 >= 0 for i in r.context_id) == labelled
    assert np.isnan(r.shape).any(0).tolist() == [False] * 8 + [True]
    assert len(r.transfers) == len(r.transfers.thread_id) > 0
    called = r.transfers.call_ns > NO_TIME
    calls = {(start, name[:7]) for start, _, _, kind, name in spans_of(r) if kind == "api"}
    assert called.any() and {(start, "cudaMem") for start in r.transfers.call_ns[called].tolist()} <= calls


def test_each_process_has_its_own_operators_and_ranges(tmp_path):
    ranges = [
        ("FSDP::pre_forward (shared), op_id = 1", 1),
        ("aten::mm, seq = 3, op_id = 2, sizes = [[8, 4], [4, 1]], input_op_ids = [(0,-1)]", 1),
        ("cub::DeviceReduce::Sum", 2),
        ("aten::relu, op_id = 9", 2),
    ]
    r = read_profile(write_nsys(tmp_path / "p", ranges=ranges))
    contexts = [r.contexts[i] for i in r.context_id]
    assert [label_calls(c.operators)[0].name for c in contexts] == ["matmul_matvec", "activation_relu"]
    assert [c.ranges for c in contexts] == [("FSDP::pre_forward (shared)",), ("cub::DeviceReduce::Sum",)]
    assert r.shape[0, [0, 7]].tolist() == [8, 48]


def test_each_launch_has_its_process_and_call_and_the_host_its_spans(tmp_path):
    script = "DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME WHERE rowid = 2"
    r = read_profile(write_nsys(tmp_path / "p", ranges=[("step", 1), ("aten::mm, op_id = 2", 2)], script=script))
    assert [r.threads[i] for i in r.thread_id] == [("1", "3"), ("2", "")]
    assert r.call_ns.tolist() == [10, NO_TIME]
    assert spans_of(r) == [
        (0, 50, "1", "range", "step"),
        (0, 50, "2", "operator", "aten::mm"),
        (10, 20, "1", "api", ""),
    ]


def test_samples_are_found_by_name_for_each_gpu(tmp_path):
    samples = {
        0: {"SM Active": [(-100, 10), (0, 20), (100, 30), (200, 40), (900, 50)]},
        1: {"PCIe": [(0, 1), (100, 2)], "SM Active": [(100, 80), ("soon", 0)]},
    }
    r = read_profile(write_nsys(tmp_path / "p", samples=samples))
    first, second = (r.samples.take(r.samples.device == gpu) for gpu in (0, 1))
    assert (first.start_ns.tolist(), first.end_ns.tolist()) == ([-100, 0, 100, 200, 900], [0, 100, 200, 300, 1000])
    np.testing.assert_equal(second.metrics, {"PCIe": [1, 2], "SM Active": [np.nan, 80]})
    start, end = np.array([(-50, 50), (150, 350), (400, 800), (0, 200)]).T
    means = r.samples.mean("SM Active", np.array([0, 0, 0, 1]), start, end)
    np.testing.assert_allclose(means, [15, 110 / 3, np.nan, 80])
    assert r.provenance.identity == read_profile(write_nsys(tmp_path / "without")).provenance.identity


def test_an_odd_name_or_gzip_changes_nothing_and_the_file_is_left_alone(tmp_path):
    plain = write_nsys(tmp_path / "a?b#c %20é.txt", script="PRAGMA journal_mode = WAL;")
    before = plain.read_bytes()
    (tmp_path / "z").write_bytes(gzip.compress(before))
    assert read_profile(plain).provenance.group == read_profile(tmp_path / "z").provenance.group
    assert (plain.read_bytes(), len(list(tmp_path.iterdir()))) == (before, 2)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("DROP TABLE {0}", "--trace=cuda"),
        ("DROP TABLE {0}; CREATE VIEW {0} AS WITH r(start) AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT * FROM r",
         "--trace=cuda"),
        ("UPDATE {0} SET end = 'soon'", "no valid start"),
    ],
)  # fmt: skip
def test_refusals(tmp_path, script, cause):
    with pytest.raises(InputError, match=cause):
        read_profile(write_nsys(tmp_path / "p", script=script.format("CUPTI_ACTIVITY_KIND_KERNEL")))


def test_a_truncated_export_is_refused(tmp_path, read):
    with pytest.raises(InputError, match="cut short"):
        read(write_nsys(tmp_path / "p").read_bytes()[:1100])


def test_ranks_that_each_see_a_device_0_stay_apart(tmp_path):
    script = "CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 3 AS gpuId, 0 AS cudaId, 2 AS pid"
    assert read_profile(write_nsys(tmp_path / "p", [("a", 1, 0), ("b", 2, 0)], script=script)).device.tolist() == [0, 3]


def test_graphs_that_hide_their_kernels_are_flagged(tmp_path):
    script = "CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 1 AS start"
    assert read_profile(write_nsys(tmp_path / "p", script=script)).provenance.flags == ("graphs_not_expanded",)


def test_a_report_without_nsys_is_refused_with_the_export_command(read, monkeypatch):
    monkeypatch.setattr(reader, "find_program", lambda name: None)
    with pytest.raises(InputError, match="nsys export --type sqlite"):
        read(b"NVIDIA Tegra Profiler Report 1.")


@pytest.mark.slow
def test_the_real_nsys_exports_a_report_and_has_every_column_that_is_read(tmp_path, monkeypatch):
    """Nsight Compute's package brings an nsys along."""
    if "TRACEGEN_NCU" not in os.environ:
        pytest.skip("TRACEGEN_NCU names no Nsight Compute")
    nsys = next(Path(os.environ["TRACEGEN_NCU"]).parents[1].glob("*/host/target-linux-*/nsys"))
    monkeypatch.setenv("TRACEGEN_NSYS", str(nsys))
    for words in ("profile -t nvtx -s none --cpuctxsw=none -o r true", "export -t sqlite --lazy=false r.nsys-rep"):
        subprocess.run([nsys, *words.split()], cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(InputError, match=r"r\.nsys-rep: it has no kernels.*--trace=cuda"):
        read_profile(tmp_path / "r.nsys-rep")
    schema = Database(tmp_path / "r.sqlite")
    for table, columns in {
        reader._KERNEL: [*reader._EVENT, *reader._SHAPE, "demangledName", "shortName"],
        reader._MEMCPY: [*reader._EVENT, "bytes", "copyKind"],
        reader._MEMSET: [*reader._EVENT, "bytes"],
        tables._RUNTIME: ["start", "end", "globalTid", "correlationId", "nameId"],
        "GPU_METRICS": ["timestamp", "typeId", "metricId", "value"],
        "TARGET_INFO_GPU_METRICS": ["typeId", "metricId", "metricName"],
        reader._GRAPHS: ["start"],
        "NVTX_EVENTS": ["start", "end", "eventType", "globalTid", "text", "textId"],
        "TARGET_INFO_CUDA_DEVICE": ["pid", "cudaId", "gpuId"],
        "TARGET_INFO_GPU": ["id", "name"],
    }.items():
        assert schema.columns(table) >= set(columns)
    schema.close()
