"""Events without a valid time, and what else one odd event may do to a profile."""

import contextlib
import json
import sqlite3
from collections import Counter
from itertools import product

import msgspec
import pytest
from builders import REPOSITORY, write_ncu, write_nsys, write_profile
from hypothesis import given, settings
from hypothesis import strategies as st

from tracegen.readers.kineto.events import Event, interval, intervals
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.arrays import NO_TIME

EPOCH = 1_700_000_000_000_000
GOOD = (REPOSITORY / "tests/faults/good.json").read_text()


def gpu_event(cat, ts, dur):
    return {"ph": "X", "cat": cat, "name": cat, "pid": 0, "tid": 7, "ts": ts, "dur": dur}


def launches(recording):
    return Counter(zip((recording.names[i] for i in recording.name_id), recording.duration_ns.tolist(), strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("times")


@pytest.mark.parametrize(("cat", "what"), [("kernel", "launches"), ("gpu_memcpy", "copies"), ("gpu_memset", "copies")])
@pytest.mark.parametrize(
    ("ts", "dur"),
    [(0, 0), (0, 5), (0, EPOCH + 9), (-EPOCH, 0), (None, 5), ("soon", 5), (EPOCH, -1), (EPOCH, None), (EPOCH, 1e99)],
)
def test_an_untimed_event_is_counted_and_flagged(folder, cat, what, ts, dur):
    r = read_profile(write_profile(folder / "p", [gpu_event("kernel", EPOCH, 5), gpu_event(cat, ts, dur)]))
    assert (r.duration_ns.tolist(), len(r.transfers)) == ([5000], 0)
    assert (r.provenance.flags, r.provenance.details[f"{what}_without_duration"]) == ((f"{what}_dropped",), 1)


@pytest.mark.parametrize("times", [[(EPOCH, 0), (EPOCH + 9, 1)], [(0, 5), (5_000_000, 1)], [(-20, 5), (0, 5)]])
def test_a_duration_of_0_and_a_clock_that_begins_at_0_are_valid(folder, times):
    r = read_profile(write_profile(folder / "p", [gpu_event("kernel", *pair) for pair in times]))
    assert (len(r), r.provenance.flags) == (2, ())


def test_a_real_profile_keeps_its_launches_of_no_duration(shared):
    r = read_profile(shared / "public/kineto/v100_resnet50_2021.json.gz")
    assert ((r.duration_ns == 0).sum(), r.provenance.flags) == (636, ())


def test_untimed_events_on_the_host_enclose_nothing(folder):
    events = json.loads(GOOD)["traceEvents"]
    for event in events[6:]:
        event.update({} if event["cat"] == "Kernel" else {"ts": 0, "dur": 0})
    r = read_profile(write_profile(folder / "p", events))
    assert [len(r.contexts[i].operators) for i in r.context_id] == [1, 1, 0, 0]
    assert r.call_ns[2:].tolist() == [NO_TIME] * 2 and r.spans.start_ns.min() == EPOCH * 1000


ODD = st.sampled_from([0, -1, -0.001, 1, 2, 7, 100, EPOCH, 2**63 - 1, 2**70, 1e300, None, True, "", "7", [], {}])
TEXTS = st.text(st.sampled_from("\"\\\n\t {}[]:,'aé"), max_size=8)
KEYS = ["ts", "dur", "pid", "tid", "name", "cat", "ph", "args", "correlation", "device", "stream", "External id"]


@settings(max_examples=500)
@given(st.integers(0, 12), st.sampled_from(KEYS), ODD | TEXTS, st.booleans(), st.sampled_from([None, 1]))
def test_a_change_to_one_pytorch_event_leaves_the_other_launches_alone(
    folder, read, index, key, value, escaped, indent
):
    events = [*json.loads(GOOD)["traceEvents"], gpu_event("gpu_memcpy", EPOCH, 9) | {"args": {}}]
    for i, event in enumerate(events):
        event.update({"name": f"k{i}", "dur": i} if event["cat"] == "Kernel" else {})
    others = Counter((e["name"], e["dur"] * 1000) for i, e in enumerate(events) if e["cat"] == "Kernel" and i != index)
    (events[index] if key in events[index] else events[index]["args"])[key] = "VALUE"
    written = json.dumps(value) if escaped or not isinstance(value, str) else f'"{value}"'
    text = json.dumps({"traceEvents": events}, indent=indent).replace('"VALUE"', written)
    try:
        found = launches(read(text))
    except InputError as error:
        assert " at line " in str(error)
        with pytest.raises(json.JSONDecodeError):
            json.loads(text)
    else:
        assert found >= others and found.total() <= others.total() + 1


@pytest.fixture(scope="module")
def three_kernels(folder):
    return write_nsys(folder / "n", [(f"k{i}", 1, 0) for i in range(3)]).read_bytes()


@pytest.mark.parametrize(
    "column", ["start", "end", "deviceId", "streamId", "correlationId", "globalPid", "demangledName"]
)
def test_a_change_to_one_nsys_kernel_leaves_the_others_alone(read, three_kernels, column):
    for i, value in product(range(3), [None, 0, -1, 1, 150, 2 << 24, 2**61, 2**63 - 1, -(2**63), 1.5, "text"]):
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
            database.deserialize(three_kernels)
            database.execute(f"UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET [{column}] = ? WHERE rowid = {i + 1}", [value])
            assert launches(read(database.serialize())) >= Counter((f"k{j}", 100) for j in range(3) if j != i)


@given(st.integers(0, 2), st.integers(0, 2), st.sampled_from(["", "0", "1", "2", "-5", "nan", "n/a", "7.0"]))
def test_a_change_to_one_ncu_row_leaves_the_others_alone(folder, read, index, column, value):
    lines = write_ncu(folder / "c", [("k", 10 + i, {}) for i in range(3)]).read_text().splitlines()
    rows = [line.split(",") for line in lines]
    rows[2 + index][column] = f'"{value}"'
    found = launches(read("".join(",".join(row) + "\n" for row in rows)))
    assert found >= Counter(("k", 10 + i) for i in range(3) if i != index)


def test_an_nsys_kernel_with_only_an_end_is_left_out_even_early_in_the_session(tmp_path):
    script = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = 0 WHERE rowid = 2"
    r = read_profile(write_nsys(tmp_path / "n", script=script))
    assert (launches(r), r.provenance.flags) == (Counter([("gemm_a", 100)]), ("launches_dropped",))


PLAIN_TIMES = st.from_regex(r"(0|[1-9][0-9]{0,15})(\.[0-9]{1,3})?", fullmatch=True)
ODD_TIMES = st.sampled_from(["null", '"5"', "-1.5", "1e3", "0.0005", "0.0015", "4611686018427387", "9" * 20, "[1,2]"])


@given(st.lists(st.tuples(PLAIN_TIMES | ODD_TIMES, PLAIN_TIMES), min_size=1, max_size=4))
def test_times_that_are_parsed_at_once_are_those_of_each_event(times):
    events = [msgspec.json.decode(f'{{"ts": {ts}, "dur": {dur}}}', type=Event) for ts, dur in times]
    assert intervals(events).T.tolist() == [list(interval(event) or (NO_TIME, NO_TIME)) for event in events]
