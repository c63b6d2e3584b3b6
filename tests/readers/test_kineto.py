import gzip
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from builders import spans_of
from hypothesis import given, settings
from hypothesis import strategies as st

from tracegen.labels.call import Call
from tracegen.readers.kineto import chunks
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.arrays import NO_TIME
from tracegen.traces.recording import Context


def event(cat, name, ts, dur, pid=9, tid=9, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


SHAPE = {"grid": [4, 2, 1], "block": [128, 1, 1], "registers per thread": 32, "shared memory": 0}
INPUTS = {"Input Dims": [[2, 3], []], "Input type": ["float", "Scalar"], "Concrete Inputs": ["", "2"]}
AWKWARD = 'é}, {"traceEvents": ["\\", "x": nan'
EVENTS = [
    event("user_annotation", "step", 0, 100),
    event("python_function", "nn.Module: Net_0", 1, 90),
    event("python_function", "PATH", 2, 80, nested=[{"a": 1}, {"b": 2}]),
    event("cpu_op", "aten::empty", 5, 5),
    event("cpu_op", "aten::mul", 10, 10, **INPUTS),
    event("cpu_op", "aten::relu", 10, 10, tid=8),
    event("cuda_runtime", "cudaGraphLaunch", 10, 4, correlation=1),
    event("kernel", "NAME", 30, 2.5, device=0, stream=7, correlation=1, **SHAPE, **{"est. achieved occupancy %": 0}),
    event("kernel", AWKWARD, 31, 4, device=1, stream=8, correlation=1),
    event("kernel", "orphan", 25, 1, device=0, stream=7, correlation=2),
    event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 22, 1, device=0, stream=7, bytes=64, bandwidth=0.125),
]
DOCUMENT = {"meta": {"traceEvents": []}, "traceEvents": EVENTS, "deviceProperties": [{"id": 0, "name": "GPU"}]}
CLEAN = json.dumps(DOCUMENT, indent=1, ensure_ascii=False).encode()
SLOPPY = CLEAN.replace(b"PATH", b"C:\\new\\users\\").replace(b"NAME", b"a\\q\t\xff").replace(b"0.125", b"inf")


def plain(recording):
    columns = {**vars(recording), **{f"transfers.{k}": v for k, v in vars(recording.transfers).items()}}
    return {key: repr(value) for key, value in columns.items()}


def test_launches_keep_their_process_and_call_and_the_host_its_spans(read):
    r = read(DOCUMENT | {"distributedInfo": {"rank": 3, "world_size": 8}})
    assert [r.threads[i] for i in r.thread_id] == [("9", ""), ("9", "9"), ("9", "9")]
    assert r.call_ns.tolist() == [NO_TIME, 10_000, 10_000]
    assert (r.provenance.details["rank"], r.provenance.details["world_size"]) == (3, 8)
    assert [(start // 1000, end // 1000, kind, name) for start, end, _, kind, name in spans_of(r)] == [
        (0, 100, "range", "step"),
        (1, 91, "module", "Net_0"),
        (5, 10, "operator", "aten::empty"),
        (10, 20, "operator", "aten::relu"),
        (10, 20, "operator", "aten::mul"),
        (10, 14, "api", "cudaGraphLaunch"),
    ]


def test_copies_keep_their_thread_and_call(read):
    call = event("cuda_runtime", "cudaMemsetAsync", 3, 1, tid=8, correlation=5)
    r = read([*EVENTS, event("gpu_memset", "Memset (Device)", 20, 1, device=0, stream=7, correlation=5), call])
    assert [r.threads[i] for i in r.transfers.thread_id] == [("9", "8"), ("9", "")]
    assert r.transfers.call_ns.tolist() == [3000, NO_TIME]
    assert next(r.windows()).transfers.call_ns.tolist() == [3000, NO_TIME]


def test_a_call_that_two_processes_claim_is_given_to_neither(read):
    r = read([*EVENTS, *(event("cuda_runtime", "", 3, 1, pid="rank 1", correlation=id_) for id_ in (1, 2))])
    assert (r.process.tolist(), r.call_ns.tolist()) == (["rank 1", "", ""], [3000, NO_TIME, NO_TIME])


def test_what_a_recording_holds(read):
    r = read(CLEAN)
    assert [r.names[i] for i in r.name_id] == ["orphan", "NAME", AWKWARD]
    assert (r.start_ns.tolist(), r.end_ns.tolist()) == ([25000, 30000, 31000], [26000, 32500, 35000])
    assert (r.device.tolist(), r.stream.tolist()) == ([0, 0, 1], [7, 7, 8])
    np.testing.assert_array_equal(r.shape[1], [4, 2, 1, 128, 1, 1, 32, 0, np.nan])
    inside = Context((Call("aten::mul", ((2, 3), ()), ("float", "Scalar"), ("", "2")),), ("Net_0",), ("step",))
    assert [r.contexts[i] for i in r.context_id] == [Context(), inside, inside]
    assert (r.transfers.kind.tolist(), r.transfers.size.tolist()) == (["Memcpy HtoD"], [64])
    p = r.provenance
    assert (p.source, p.backend, p.device) == ("measured", "kineto", {"name": "GPU"})
    assert p.details == {"file": "p.json", "host_name": []}
    assert re.fullmatch("profile:[0-9a-f]{16}", p.group)
    assert read(CLEAN.replace(b"2.5", b"2.501")).provenance.group != p.group


def test_times_are_exact(read):
    r = read(b'[{"ph": "X", "cat": "kernel", "name": "k", "ts": 1712195498123456.789, "dur": 1.001}]')
    assert (r.start_ns[0], r.end_ns[0]) == (1712195498123456789, 1712195498123457790)


def test_old_categories_and_text_ids(read):
    r = read(
        [
            event("Operator", "aten::mm", 0, 9, pid="9", tid="9", **{"Input dims": [[2, 2]]}),
            event("Runtime", "cudaLaunchKernel", 1, 2, correlation=5),
            event("Kernel", "k", 3, 1, pid="1", tid="stream 7", correlation=5),
        ]
    )
    assert (r.device[0], r.stream[0], r.contexts[0].operators) == (1, 7, (Call("aten::mm", ((2, 2),)),))


def test_the_innermost_128_ranges_are_kept(read):
    ranges = [event("user_annotation", str(i), 1 + i, 1000 - 2 * i) for i in range(130)]
    launch = [event("cuda_runtime", "l", 200, 1, correlation=1), event("kernel", "k", 300, 1, correlation=1)]
    assert read(ranges + launch).contexts == (Context(ranges=tuple(map(str, range(2, 130)))),)


def test_json_is_read_without_importing_the_other_readers_torch_or_sklearn(tmp_path):
    (tmp_path / "p").write_bytes(CLEAN)
    script = "import sys, tracegen; tracegen.read_profile(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "p"], text=True).split()
    assert "tracegen.readers.kineto" in modules and not {"tracegen.readers.ncu", "tracegen.readers.nsys"} & {*modules}
    assert not {"torch", "sklearn"} & {*modules}


def test_a_correlation_id_of_two_processes_gives_no_operator(read):
    other = [event("cpu_op", "aten::mm", 0, 9, pid=4), event("cuda_runtime", "l", 1, 1, pid=4, correlation=1)]
    assert read(EVENTS + other).contexts == (Context(),)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(CLEAN),
        CLEAN.replace(b"\n", b"\r\n"),
        *(CLEAN.decode().encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        gzip.compress(CLEAN.decode().encode("utf-16")),
        EVENTS[::-1],
        json.loads(CLEAN, parse_int=float),
        json.loads(CLEAN, parse_int=str),
    ],
    ids=["gzip", "crlf", "bom", "utf-16", "utf-16-be", "gzip-utf-16", "reversed-list", "floats", "text"],
)
def test_other_spellings_are_the_same_group(read, content):
    assert read(content, "é a=1,b.txt").provenance.group == read(CLEAN).provenance.group


def test_unescaped_text_is_read(read):
    assert set(read(SLOPPY).names) == {"orphan", "a\\q\t\ufffd", AWKWARD}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (gzip.compress(b""), "empty"),
        (gzip.compress(CLEAN)[:-20], "cut short"),
        (gzip.compress(CLEAN)[:-8] + bytes(8), "gzip data is damaged"),
        (gzip.compress(CLEAN)[:10] + b"\xff" * 40, "gzip data is damaged"),
        (b"[INFO] hello", "not a known kind"),
        (b'{"nodes": []}', "no traceEvents"),
        (b'{"traceEvents": []}', "ProfilerActivity.CUDA"),
        (CLEAN + CLEAN, "damaged"),
        (b'[{"ph": "X", "cat": "kernel", "ts": 5, "dur": -1}]', "no valid start and duration"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file_the_cause_and_a_remedy(read, content, cause):
    with pytest.raises(InputError, match=rf"^\S*p\.json: (?=.*; ).*{cause}.*\Z"):
        read(content)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="cannot be read"):
            read_profile(path)


def test_limits(read, monkeypatch):
    for content in (CLEAN, gzip.compress(CLEAN)):
        assert len(read(content, max_bytes=len(CLEAN))) == 3
        with pytest.raises(InputError, match="limit"):
            read(content, max_bytes=len(CLEAN) - 1)
    monkeypatch.setattr(chunks, "MAX_PIECE_BYTES", 1000)
    with pytest.raises(InputError, match="longer than"):
        read(CLEAN.replace(b"NAME", b"x" * 5000), chunk_bytes=100)


@given(st.sampled_from([CLEAN, SLOPPY, json.dumps(EVENTS).encode("utf-16")]), st.integers(1, 3000))
def test_any_chunk_size_gives_the_same_recording(read, content, chunk_bytes):
    assert plain(read(content, chunk_bytes=chunk_bytes)) == plain(read(content, chunk_bytes=1 << 20))


@given(st.integers(1, len(CLEAN) - 1))
def test_any_truncation_is_refused_as_cut_short(read, length):
    with pytest.raises(InputError, match="cut short"):
        read(CLEAN[:length])


@settings(max_examples=300)
@given(st.sampled_from([CLEAN, gzip.compress(CLEAN)]), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4))
def test_damaged_bytes_give_a_recording_or_a_refusal(read, content, where, length, junk):
    at = int(where * len(content))
    try:
        read(content[:at] + junk + content[at + length :])
    except InputError as error:
        assert "\n" not in str(error)


@settings(max_examples=200)
@given(st.data(), st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=4))
def test_odd_values_give_a_recording_or_a_refusal(read, data, value):
    document = json.loads(CLEAN)
    events = document["traceEvents"]
    holder = data.draw(st.sampled_from([document, *events, *(e["args"] for e in events if e["args"])]))
    holder[data.draw(st.sampled_from(sorted(holder)))] = value
    try:
        read(document)
    except InputError as error:
        assert "\n" not in str(error)
