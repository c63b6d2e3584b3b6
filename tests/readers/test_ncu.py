import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegen.labels.call import Call
from tracegen.system.errors import InputError
from tracegen.traces.channels import channel_values
from tracegen.traces.formulas import DURATION, METRICS, THROUGHPUT
from tracegen.traces.recording import Context

HIT = METRICS["l2_hit_pct"]
STACK = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
CONSOLE = """[12] app@host
  void k<(int)4>(float *) (8, 1, 1)x(32, 2, 1), Context 1, Stream 7, Device 0, CC 9.0
    Section: Launch Statistics
    Registers Per Thread register/thread 40
    Duration usecond 2.50
    L2 Hit Rate % (!) n/a
    Avg. Not Predicated Off Threads Per Warp 31.5
"""
GUI = f"""ID,0,1
Function Name,f,g
Demangled Name,f<1>(),g<2>()
Grid Size,"16384,    2,    1","1,    1,    1"
{DURATION} [us],1.5,2
smsp__inst_executed.sum [inst],27770 {{929}},n/a
"""


def table(*rows, delimiter=","):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return out.getvalue()


def raw(columns, *rows, delimiter=","):
    """A raw page. `columns` maps names to units."""
    launches = ([i, 9, f"k{i}", *row] for i, row in enumerate(rows))
    header = ["ID", "Process ID", "Kernel Name", *columns]
    return table(header, ["", "", "", *columns.values()], *launches, delimiter=delimiter)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("unit", "duration", "hit", "ns"),
    [
        ("ns", "1,234,567", "1", 1234567),
        ("nsecond", "1.234.567", "1", 1234567),
        ("ns", "1\u202f234", "1", 1234),
        ("ns", "18,688", "1", 18688),
        ("ns", "4,000", "1", 4000),
        ("ns", "4.000", "1", 4000),
        ("ns", "4.000", "50.5", 4),
        ("ns", "1.2E+06", "1", 1200000),
        ("", "42", "1", 42),
        ("us", "12,5", "1", 12500),
        ("usecond", "1,234", "50.11", 1234000),
        ("us", "1,234", "50,11", 1234),
        ("ms", "1.5", "1", 1500000),
        ("msecond", "0,125", "1", 125000),
        ("second", "2", "1", 2 * 10**9),
    ],
)
def test_numbers_and_units(read, delimiter, unit, duration, hit, ns):
    assert read(raw({DURATION: unit, HIT: "%"}, [duration, hit], delimiter=delimiter)).duration_ns.tolist() == [ns]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (raw({DURATION: "us"}, ["1,234"]), "does not settle"),
        (raw({DURATION: "us"}, ["1,234"], ["1.5"], ["1,5"]), "does not settle"),
        (raw({DURATION: "fortnight"}, [1]), f"{DURATION} has the unknown unit 'fortnight'"),
        (raw({DURATION: "ns", HIT: "byte"}, [1, 1]), "unknown unit 'byte'"),
        (raw({DURATION: ""}, ["6.75"]), "has no unit"),
        (raw({DURATION: "ns"}, ["soon"]), "not a number"),
        (raw({DURATION: "ns"}, ["1e400"]), "out of range"),
        (raw({DURATION: "ns"}, ["n/a"]), f"no kernel durations.*{DURATION}"),
        (raw({DURATION: "ns"}, [1234])[:-3], "cut short"),
        (raw({DURATION: "ns"}, [1], [2]).replace("k0", "k\n0"), "broken off"),
        (CONSOLE[:-2], "cut short"),
        (table(["Kernel Name", "Invocations", "Average"], ["k", 2, 3]), "--page raw.*without --print-summary"),
        ("  k (1, 1, 1)x(1, 1, 1), Device 0, CC 8.6, Invocations 1\n", "without --print-summary"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "reserves GPU counters for administrators"),
        ("==WARNING== No kernels were profiled.\n", "no profiled kernels"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_report_without_ncu_is_refused_with_the_export_command(read, monkeypatch):
    monkeypatch.setattr("tracegen.readers.ncu.report.find_ncu", lambda: None)
    with pytest.raises(InputError, match=r"ncu --import .* --csv --page raw"):
        read(b"NVR\0\2\0\0\0")


def test_other_output_is_skipped_and_short_rows_lack_values(read):
    head, units, a, b = raw({DURATION: "ns", HIT: "%", "other": "furlong"}, [5, 50, 1], [7]).splitlines(True)
    log = "==PROF== Connected\n" + "step\n" * 20000
    recording = read(log + head + units + 'say "hi\n1,2,3,4\n' + b + "working..." + a + "done")
    assert recording.names == ("k0", "k1") and recording.end_ns.tolist() == [5, 12]
    np.testing.assert_equal(recording.metrics, {DURATION: [5, 7], HIT: [50, np.nan], "other": [1, np.nan]})
    assert recording.units == {DURATION: "ns", HIT: "%", "other": "furlong"}


def test_a_page_saved_by_pandas(read):
    assert read(f"ID,Kernel Name,{DURATION}\n,,us\n0.0,k,1.5\n").duration_ns.tolist() == [1500]


def test_appended_runs_follow_each_other(read):
    assert read(raw({DURATION: "ns"}, [5]) + raw({DURATION: "us"}, [1])).end_ns.tolist() == [5, 1005]


def test_each_device_has_its_own_timeline(read):
    recording = read(raw({"Device": "", DURATION: "ns"}, [0, 5], [0, 7], [1, 3]))
    assert (recording.device.tolist(), recording.start_ns.tolist()) == ([0, 1, 0], [0, 0, 5])


def test_an_untimed_launch_is_dropped_with_a_flag(read):
    recording = read(raw({DURATION: "ns"}, [5], ["n/a"]))
    assert len(recording) == 1 and "launches_dropped" in recording.provenance.flags


def test_ranges_keep_their_colons(read):
    cell = '7  "<default domain>:tracegen_17:none:none:none:none:none:none" "D:a::b:none:none:RGB:0xff:ASCII:a::b" '
    recording = read(raw({STACK: "", DURATION: "ns"}, [cell, 1], ["", 1]))
    assert [recording.contexts[i].ranges for i in recording.context_id] == [("tracegen_17", "a::b"), ()]


def test_other_names_come_out_under_hoppers(read):
    columns = {
        DURATION: "ns",
        "sm__pipe_tensor_subpipe_hmma_cycles_active.avg.pct_of_peak_sustained_active": "%",
        "dram__bytes_op_read.sum.pct_of_peak_sustained_elapsed": "%",
        "smsp__average_warps_issue_stalled_barrier_per_issue_active.ratio": "inst",
        "smsp__average_warp_latency_per_inst_issued.ratio": "cycle",
    }
    expected = {METRICS["hmma_pct"]: [10], METRICS["dram_read_pct"]: [20], METRICS["barrier_pct"]: [25]}
    as_given = {name: [value] for name, value in zip(columns, [1, 10, 20, 2, 8], strict=True)}
    np.testing.assert_equal(read(raw(columns, [1, 10, 20, 2, 8])).metrics, as_given | expected)


def test_occupancy_is_the_pytorch_profilers_estimate(read):
    """It reports 7% for 141 blocks of 128 threads on an H100, which fits 16 such blocks on each of 132 SMs."""
    columns = {DURATION: "ns", "sm__maximum_warps_per_active_cycle_pct": "%", "launch__waves_per_multiprocessor": ""}
    assert read(raw(columns, [1, 100, round(141 / 16 / 132, 2)], [1, 25, 3])).shape[:, -1].tolist() == [7, 25]


def test_console_text(read):
    recording = read(CONSOLE)
    assert recording.names == ("void k<(int)4>(float *)",) and recording.duration_ns.tolist() == [2500]
    assert recording.shape[0, :7].tolist() == [8, 1, 1, 32, 2, 1, 40]
    np.testing.assert_equal(
        recording.metrics, {DURATION: [2500], METRICS["threads_on"]: [31.5], "launch__registers_per_thread": [40]}
    )
    assert recording.process.tolist() == ["12"]


def test_transposed_export_of_several_launches(read):
    recording = read(GUI)
    assert recording.names == ("f<1>()", "g<2>()") and recording.shape[0, :3].tolist() == [16384, 2, 1]
    np.testing.assert_equal(recording.metrics, {DURATION: [1500, 2000], METRICS["inst"]: [27770, np.nan]})


@pytest.mark.parametrize(
    ("unit", "text", "base", "value"),
    [
        ("Gbyte/s", "1.5", "byte/s", 1.5e9),
        ("Kbyte/block", "2", "byte/block", 2000),
        ("cycle/nsecond", "1.5", "cycle/s", 1.5e9),
        ("sector/ms", "3", "sector/s", 3000),
        ("Mhz", "941.5", "hz", 941.5e6),
        ("usecond", "2", "ns", 2000),
        ("furlong/fortnight", "-4", "furlong/fortnight", -4),
    ],
)
def test_every_metric_is_kept_in_its_base_unit(read, unit, text, base, value):
    recording = read(raw({DURATION: "ns", "m": unit, "policy": ""}, [1, text, "Spread"]))
    assert set(recording.metrics) == {DURATION, "m"}
    assert (recording.metrics["m"][0], recording.units["m"]) == (pytest.approx(value), base)


def test_display_names_that_repeat_lose_no_value(read):
    rows = [
        ("Duration", "us", 1), ("Memory Throughput", "Gbyte/s", 2), ("Memory Throughput", "%", 3), ("Load", "%", 4),
        ("Load", "%", 4), ("Load", "%", 5), ("Load", "Kbyte", 6), ("Grid Offset", "", "1, 128, 128"),
    ]  # fmt: skip
    header = ["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"]
    metrics = read(table(header, *([0, "k", *row] for row in rows))).metrics
    assert {name: values[0] for name, values in metrics.items()} == {
        DURATION: 1000, "dram__bytes.sum.per_second": 2e9, THROUGHPUT["memory"]: 3, "Load": 4, "Load #2": 5,
        "Load [byte]": 6000,
    }  # fmt: skip


def test_a_further_metric_that_is_ambiguous_is_flagged_and_never_guessed(read):
    unsettled = read(raw({DURATION: "ns", "m": ""}, [1, "1,234"], [1, "7"]))
    np.testing.assert_equal(unsettled.metrics["m"], [np.nan, 7])
    assert "metrics_dropped" in unsettled.provenance.flags
    assert unsettled.provenance.details["ambiguous_metrics"] == ["m"]
    for other, value in (("2,520,000", 1234), ("0,5", 1.234)):
        assert read(raw({DURATION: "ns", "m": ""}, [1, "1,234"], [1, other])).metrics["m"][0] == value


def test_console_columns_are_found_by_the_dashes_above_them(read):
    recording = read(
        CONSOLE
        + "    ---------------------------- ----------- ------------\n"
        + "    Avg. Active Threads Per Warp                       32\n"
        + "    Active Warps Per Scheduler          warp        11.98\n"
        + "    ---------------------------- ----------- ------------\n"
        + "    OPT   Est. Local Speedup: 85.31%\n"
    )
    shown = {name: (recording.metrics[name][0], recording.units.get(name)) for name in recording.metrics if " " in name}
    assert shown == {"Avg. Active Threads Per Warp": (32, None), "Active Warps Per Scheduler": (11.98, "warp")}


def test_pytorchs_nvtx_ranges_are_operators(read):
    names = ("step 3", "aten::mm, seq = 1, op_id = 2, sizes = [[8, 4], [4, 1]]")
    cell = "7  " + " ".join(f'"<default domain>:{name}:none:none:none:none:none:none"' for name in names)
    recording = read(raw({STACK: "", DURATION: "ns"}, [cell, 1]))
    assert recording.contexts == (Context((Call("aten::mm", ((8, 4), (4, 1))),), ranges=("step 3",)),)
    assert recording.process.tolist() == ["9"]


DETAILS = table(
    ["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"], [0, "k", "Duration", "us", "1,234.5"]
)
PIECES = st.sampled_from([b"", b'"', b",", b"\n", b"\0", b"-", b"e999", b"9" * 30, b"ID", b"\xff", "²".encode()])


@pytest.mark.parametrize("text", [CONSOLE, GUI, DETAILS, raw({DURATION: "ns", HIT: "%"}, ["1,234", 5], [7, 1.5])])
@given(edits=st.lists(st.tuples(st.integers(0, 400), st.integers(0, 8), PIECES), min_size=1, max_size=4))
def test_damage_gives_a_result_or_a_refusal(read, text, edits):
    data = text.encode()
    for place, length, piece in edits:
        start = place % len(data)
        data = data[:start] + piece + data[start + length :]
    try:
        recording = read(data)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert (recording.duration_ns >= 0).all()
        channel_values(recording, "counters")
