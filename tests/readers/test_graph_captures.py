"""Operators inside CUDA graphs."""

import gzip
import json
from itertools import count

import numpy as np
import pytest
from builders import write_nsys, write_profile

from tracegen import InputError, predict, read_profile
from tracegen.corpus.deriving import derive_again
from tracegen.traces.labelling import OPERATOR, launch_labels
from tracegen.traces.recording_file import read_recording, write_recording

GEMM, ADD = "ampere_sgemm_128x64_nn", "vectorized_elementwise_kernel<CUDAFunctor_add>"


class Program:
    """Writes a profile from left to right. A model is a list of (operator, shapes, kernels of (name, blocks))."""

    def __init__(self, api="cuda", launch="cudaLaunchKernel"):
        self.events, self.now, self.ids, self.api, self.launch = [], 1000, count(1), api, launch

    def span(self, cat, name, start, tid=1, **args):
        self.now += 2
        event = {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": start, "dur": self.now - start}
        self.events.append(event | {"args": args})
        self.now += 1

    def call(self, name, tid=1, **args):
        self.now += 1
        self.span("cuda_runtime", name, self.now, tid, correlation=(id_ := next(self.ids)), **args)
        return id_

    def kernel(self, name, blocks, id_, stream=7, cat="kernel", overlap=0):
        args = {"device": 0, "stream": stream, "correlation": id_}
        args |= {"grid": [blocks, 1, 1], "block": [128, 1, 1]} if blocks else {}
        self.events.append({"ph": "X", "cat": cat, "name": name, "ts": self.now, "dur": 9 + overlap, "args": args})
        self.now += 10

    def inside(self, name, body, cat="user_annotation"):
        start, self.now = self.now, self.now + 1
        body()
        self.span(cat, name, start)
        return self

    def run(self, model, captured=False, tid=1):
        for operator, shapes, kernels in model:
            start = self.now
            for name, blocks in kernels:
                stated = {"kernel": name, "grid": [blocks, 1, 1], "block": [128, 1, 1]} if self.api == "hip" else {}
                id_ = self.call(self.launch, tid, **stated)
                if not captured:
                    self.kernel(name, blocks, id_)
            self.span("cpu_op", operator, start, tid, **{"Input Dims": shapes, "Input type": ["float"] * len(shapes)})
        return self

    def capture(self, model, name=None):
        if name:
            return self.inside(name, lambda: self.capture(model))
        self.call(f"{self.api}StreamBeginCapture")
        model() if callable(model) else self.run(model, captured=True)
        self.call(f"{self.api}StreamEndCapture")
        return self

    def replay(self, model, name=None, part=slice(None), streams=1):
        if name:
            return self.inside(name, lambda: self.replay(model))
        id_ = self.call(f"{self.api}GraphLaunch")
        for i, (kernel, blocks) in enumerate([kernel for *_, kernels in model for kernel in kernels][part]):
            self.kernel(kernel, self.api != "hip" and blocks, id_, 7 + i % streams, overlap=3 * (streams > 1))
        return self


def rocm():
    return Program("hip", "hipLaunchKernel")


def mm(rows, inner=64, kernel=GEMM):
    return "aten::mm", [[rows, inner], [inner, 32]], [(kernel, rows), ("splitKreduce_kernel", rows)]


def add(rows):
    return "aten::add", [[rows, 32], [rows, 32]], [(ADD, rows)]


def model(rows):
    return [mm(rows), mm(rows), add(rows)]


def flops(*rows):
    return sum(2 * 2 * n * 64 * 32 for n in rows)


def products(result):
    rows = [row for row in result.summary["operators"] if row["operator"] in ("aten::mm", "aten::addmm")]
    return sum(row["calls"] for row in rows), sum(row["flops"] for row in rows)


def outcome(result):
    replays = result.summary["data"]["graph_replays"]
    return replays["paired"], replays["unpaired"]


@pytest.fixture
def pair(tmp_path):
    def pair(replays, capture=None, **options):
        given = capture and write_profile(tmp_path / "capture.json", capture.events)
        return predict(write_profile(tmp_path / "replays.json", replays.events), capture=given, **options)

    return pair


@pytest.mark.parametrize(
    ("replay", "capture", "expected"),
    [
        ("public/kineto/mi300_sglang_decode", "serving/mi300_sglang_decode", (145, 484_358_225_920)),
        ("serving/vllm_piecewise", "serving/vllm_piecewise", (73, 10_526_289_592_320)),
    ],
)
def test_real_servers_give_their_flops(shared, replay, capture, expected):
    result = predict(shared / f"{replay}.json.gz", capture=shared / f"{capture}.capture.json.gz")
    alone, r = predict(shared / f"{replay}.json.gz"), result.launches.recording
    assert products(result) == expected
    has_operator = np.array([bool(context.operators) for context in r.contexts])[r.context_id]
    assert r.duration_ns[has_operator].sum() > 0.9 * r.duration_ns.sum()
    assert r.provenance.identity == alone.launches.recording.provenance.identity
    for key in ("idle", "gaps", "steps_from"):
        assert result.summary[key] == alone.summary[key]
    assert [step["duration_ns"] for step in result.summary["steps"]] == [
        s["duration_ns"] for s in alone.summary["steps"]
    ]
    assert not any(scope["name"].startswith(("capture_", "ProfilerStep")) for scope in result.summary["ranges"])


def test_the_capture_of_another_server_pairs_nothing(shared, capsys):
    result = predict(
        shared / "serving/vllm_piecewise.json.gz", capture=shared / "serving/mi300_sglang_decode.capture.json.gz"
    )
    assert outcome(result) == (0, {"count": 25})
    assert "none of its CUDA graph replays" in capsys.readouterr().err


@pytest.mark.parametrize("warm_up", [False, True])
def test_a_real_eager_profile_gives_the_same_operators_as_a_graph(shared, tmp_path, warm_up):
    path = shared / "profiles/kineto/h100_bert_small.json.gz"
    events = [e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if e.get("ph") == "X"]
    host = [e for e in events if e["cat"] in ("cpu_op", "cuda_runtime", "cuda_driver", "python_function")]
    kernels = [e for e in events if e["cat"] == "kernel"]
    first, last = min(e["ts"] for e in host), max(e["ts"] + e["dur"] for e in host)
    thread = next(e for e in host if e["name"] == "cudaLaunchKernel") | {"dur": 1}

    def call(name, time, id_):
        return thread | {"name": name, "ts": time, "args": {"correlation": id_}}

    def earlier(e):
        args = e.get("args", {})
        return e | {
            "ts": e["ts"] - 2 * (last - first),
            "args": args | {"correlation": args.get("correlation", 0) + 10**8},
        }

    edges = [call("cudaStreamBeginCapture", first - 5, 10**9), call("cudaStreamEndCapture", last + 5, 10**9 + 1)]
    capture = write_profile(tmp_path / "capture.json", host, edges, map(earlier, host + kernels if warm_up else []))
    replayed = [e | {"args": e["args"] | {"correlation": 1}} for e in kernels]
    graph = predict(write_profile(tmp_path / "r.json", [call("cudaGraphLaunch", first, 1)], replayed), capture=capture)
    columns = ["operator", "shapes", "l1", "calls", "time_ns", "flops", "bytes"]
    assert graph.operators[columns].equals(predict(path).operators[columns])


@pytest.mark.parametrize("launch", ["cudaLaunchKernel", "cudaLaunchKernelExC", "cuLaunchKernel", "cuLaunchKernelEx"])
def test_like_calls_and_replays_count_apart(pair, launch):
    replays = Program().replay(model(8), "ProfilerStep#1").replay(model(8), "ProfilerStep#2")
    capture = Program(launch=launch).capture(model(8), "ProfilerStep#7")
    result = pair(replays, capture)
    assert products(result) == (4, flops(8, 8))
    assert next(row["time_ns"] for row in result.summary["operators"] if row["operator"] == "aten::mm") == 8 * 9000
    assert [step["step"] for step in result.summary["steps"]] == [1, 2]
    one = pair(replays, capture, step=2)
    assert (products(one), outcome(one)) == ((2, flops(8)), (1, {}))


def test_a_capture_within_the_profile_needs_no_setting(pair, tmp_path):
    result = pair(Program().run(model(8)).capture(model(8)).replay(model(8)).replay(model(8)))
    assert (products(result), outcome(result)) == ((6, flops(8, 8, 8)), (2, {}))
    assert (result.time_ns["unrecorded"], result.summary["data"]["flags"]) == (0, [])
    write_recording(tmp_path / "r.npz", read_profile(tmp_path / "replays.json"))
    assert products(predict(tmp_path / "r.npz")) == products(result)


def test_operators_on_the_cpu_between_replays_are_no_pause(pair):
    replays = Program()
    for _ in range(3):
        replays.replay(model(8)).now += 1000
        for name in ("aten::mm", "aten::add") * 4:
            replays.now += 100
            replays.span("cpu_op", name, replays.now - 50)
    result = pair(replays, Program().capture(model(8)))
    assert (outcome(result), result.summary["idle"]) == ((3, {}), pair(replays).summary["idle"])


def test_a_graph_from_before_the_profile_is_not_taken_for_a_later_capture(pair):
    assert outcome(pair(Program().replay(model(8)).capture(model(16)).replay(model(8)))) == (0, {"earlier": 2})


def test_graphs_that_are_replayed_as_they_are_captured_are_told_apart(pair):
    result = pair(Program().capture(model(8)).replay(model(8)).capture(model(16)).replay(model(16)))
    assert products(result) == (4, flops(8, 16))


def test_copies_and_the_drivers_calls_are_no_further_kernels(pair):
    capture, replays = Program(), Program()

    def body():
        capture.call("cudaMemsetAsync")
        capture.call("cudaMemcpyAsync")
        capture.run(model(8), captured=True)
        calls = [e for e in capture.events if e["name"] == "cudaLaunchKernel"]
        capture.events += [e | {"name": "cuLaunchKernel", "ts": e["ts"] + 0.5, "dur": 1} for e in calls]

    replays.replay([("", [], [("memcpy32_post", 1)]), *model(8)]).kernel("Memset (Device)", 0, 1, cat="gpu_memset")
    assert products(pair(replays, capture.capture(body))) == (2, flops(8))
    assert outcome(pair(replays, Program().capture(model(8)))) == (0, {"count": 1})


def test_a_training_step_has_its_phases(pair):
    p = Program()

    def step():
        p.run([mm(8)], captured=True)
        start = p.now
        p.run([mm(8, 128)], captured=True, tid=2)
        p.span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", start - 0.5, tid=2)
        p.kernel("another_threads_work", 1, p.call("cudaLaunchKernel", tid=3), stream=9)
        p.inside("Optimizer.step#SGD.step", lambda: p.run([add(8)], captured=True))

    result = pair(Program().replay([mm(8), mm(8, 128), add(8)]), p.capture(step))
    assert result.to_frame().phase.tolist() == ["forward"] * 2 + ["backward"] * 2 + ["optimizer"]
    assert products(result) == (2, flops(4, 8))


def test_a_wrapper_does_not_count_its_inner_call_again(pair):
    p, shapes = Program(), {"Input Dims": [[8, 64], [32, 64]], "Input type": ["float"] * 2}
    cast = "aten::copy_", [[8, 64], [8, 64]], [("copy_kernel", 1)]

    def autocast(captured):
        start = p.now - 0.5
        p.run([cast], captured)
        inner = p.now - 0.25
        p.run([mm(8)], captured)
        p.span("cpu_op", "aten::linear", inner, **shapes)
        p.span("cpu_op", "aten::linear", start, **shapes)

    graph = pair(Program().replay([cast, mm(8)]), p.capture(lambda: autocast(True))).operators
    p = Program()
    autocast(False)
    assert graph.equals(pair(p).operators)


@pytest.mark.parametrize(
    ("replays", "capture", "reason"),
    [
        (Program().replay(model(8)[1:]), Program().capture(model(8)), "count"),
        (rocm().replay([mm(8, kernel="other_gemm")]), rocm().capture([mm(8)]), "names"),
        (Program().replay(model(8)[::-1]), Program().capture(model(8)), "names"),
        (Program().replay(model(16)), Program().run(model(8)).capture(model(8)), "grids"),
        (rocm().replay(model(16), "step[DECODE bs=16]"), rocm().capture(model(32), "capture_32_DECODE"), "batch"),
        (rocm().replay(model(16), "step[DECODE bs=16]"), rocm().capture(model(8)), "batch"),
        (
            rocm().replay(model(16), "step[EXTEND bs=8]"),
            rocm().capture(model(8), "capture_8").capture(model(16), "capture_16"),
            "ambiguous",
        ),
        (rocm().replay(model(16)), rocm().capture(model(8)).capture(model(16)), "ambiguous"),
        (Program().replay(model(8)).replay(model(16)), Program().capture(model(8)), "ambiguous"),
        (Program().replay(model(8)).replay(model(16)), Program().capture(model(16)).capture(model(8)), "ambiguous"),
        (Program().replay(model(8), streams=2), Program().capture([mm(8), mm(8, 128), add(8)]), "forked"),
        (
            Program().replay([("", [], [("triton_poi_fused_add_10", 1)])]),
            Program().capture([("triton_poi_fused_add_1", [[8]], [("", 1)])]),
            "names",
        ),
    ],
)
def test_what_does_not_match_stays_unpaired(pair, replays, capture, reason):
    result = pair(replays, capture)
    assert (outcome(result)[0], list(outcome(result)[1]), result.summary["operators"]) == (0, [reason], [])


def plain(*kinds):
    kernels = {"add": ADD, "_softmax": "softmax_warp_forward", "native_layer_norm": "vectorized_layer_norm_kernel"}
    return [(f"aten::{kind}", [[8, 32]], [(kernels[kind], 8)]) for kind in kinds]


def test_the_classes_of_names_expose_another_model_of_equal_length(pair):
    capture = Program().capture([mm(8), *plain("_softmax", "add", "native_layer_norm")])
    for kinds, expected in (
        (("_softmax", "add", "native_layer_norm"), (1, {})),
        (("native_layer_norm", "add", "_softmax"), (0, {"names": 1})),
        (("add", "add", "add"), (0, {"names": 1})),
    ):
        assert outcome(pair(Program().replay([mm(8), *plain(*kinds)]), capture)) == expected
    assert outcome(pair(Program().replay([mm(8)]), Program().capture(plain("add", "add")))) == (0, {"names": 1})
    attention = Program().replay([("", [], [("flash_fwd_kernel", 8)] * 2)])
    assert outcome(pair(attention, Program().capture([mm(8)]))) == (0, {"names": 1})


def test_the_captures_of_two_ranks_do_not_stand_for_two_batches(tmp_path):
    for rank in range(2):
        write_profile(tmp_path / f"in/rank{rank}.json", Program().capture(model(8)).events)
    one = write_profile(tmp_path / "one.json", Program().replay(model(8)).events)
    two = write_profile(tmp_path / "two.json", Program().replay(model(8)).replay(model(16)).events)
    assert products(predict(one, capture=tmp_path / "in")) == (2, flops(8))
    assert outcome(predict(two, capture=tmp_path / "in")) == (0, {"ambiguous": 2})


def test_a_folders_other_files_are_passed_over_but_no_damaged_profile(tmp_path):
    capture = write_profile(tmp_path / "in/capture.json", Program().capture(model(8)).events)
    replays = write_profile(tmp_path / "replays.json", Program().replay(model(8)).events)
    others = {"config.json": '{"a": 1}', "details.json": '[{"a": 1}]', "profiler_out_0.txt": "Name", "run.log": ""}
    for name, text in others.items():
        capture.with_name(name).write_text(text)
    assert products(predict(replays, capture=capture.parent)) == (2, flops(8))
    capture.with_name("cut.json").write_text(capture.read_text()[:-200])
    with pytest.raises(InputError, match="cut short"):
        predict(replays, capture=capture.parent)


def test_a_warm_up_tells_graphs_apart_by_their_grids(pair):
    capture = Program()
    for rows in (32, 16, 8):
        capture.run(model(rows)).capture(model(rows))
    result = pair(Program().replay(model(8)).replay(model(32)).replay(model(24)), capture)
    assert (products(result), outcome(result)) == ((4, flops(8, 32)), (2, {"grids": 1}))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "mark",
    [
        "step[DECODE bs={}]",
        "execute_context_0(0)_generation_{0}({0})",
        "execute_{0}_context_0(sq0)_generation_1(sq{0})",
    ],
)
def test_a_steps_batch_chooses_the_graph_that_it_is_padded_to(pair, mark, named):
    capture, replays = rocm(), rocm()
    for rows in (32, 16, 4):
        capture.capture(model(rows), f"capture_{rows}_DECODE" if named else None)
    for batch, rows in ((3, 4), (16, 16), (30, 32), (20, 24), (40, 40)):
        replays.replay(model(rows), mark.format(batch))
    result = pair(replays, capture)
    assert (products(result), outcome(result)) == ((6, flops(4, 16, 32)), (3, {"batch": 2}))


def test_the_pieces_of_one_pass_are_paired_in_order(pair):
    pieces, capture, replays = [[mm(8, 64, "gemm_a")], [mm(8, 128, "gemm_b")]], Program(), Program()
    capture.inside("nn.Module: Model_0", lambda: [*map(capture.capture, pieces)], "python_function")
    for _ in range(2):
        replays.inside("nn.Module: Model_0", lambda: [*map(replays.replay, pieces)], "python_function")
    r = pair(replays, capture).launches.recording
    assert [r.contexts[i].operators[0].dims[0][1] for i in r.context_id] == [64, 64, 128, 128] * 2
    assert {context.modules for context in r.contexts} == {("Model_0",)}


def test_branches_are_paired_by_their_kernels(pair):
    wide = "aten::mm", [[16, 64], [64, 32]], [(GEMM, 16)]
    calls = [mm(8), wide, add(8)]
    result = pair(Program().replay(calls[::-1], streams=2), Program().run(calls).capture(calls))
    assert result.to_frame().operator.tolist() == ["aten::add", "aten::mm", "aten::mm", "aten::mm"]
    assert products(result) == (2, flops(4, 8))


def test_a_cut_replay_is_not_taken_for_a_smaller_graph(pair):
    replays = Program().replay(model(8)).replay(model(8), part=slice(4))
    result = pair(replays, Program().capture(model(8)).capture([mm(4), mm(4)]))
    assert (products(result), outcome(result)) == ((2, flops(8)), (1, {"cut": 1}))


def test_the_kernels_of_nsight_systems_are_paired(tmp_path, tracegen):
    script = """
        INSERT INTO StringIds VALUES (9, 'cudaGraphLaunch_v10000');
        DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME WHERE rowid > 1;
        ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD COLUMN nameId DEFAULT 9;
    """
    nsys = write_nsys(tmp_path / "r.sqlite", [("void gemm<(int)4>()", 1, 0), ("splitKreduce_kernel", 1, 0)], (), script)
    calls = [mm(8, kernel="void gemm<4>()")]
    capture = write_profile(tmp_path / "capture.json", Program().run(calls).capture(calls).events)
    assert "capture with the PyTorch profiler, and give capture=FILE" in tracegen("predict", nsys).out
    assert products(predict(nsys, capture=capture)) == (1, flops(4))
    with pytest.raises(InputError, match="only files of the PyTorch profiler"):
        predict(capture, capture=nsys)


def test_a_folder_of_captures_is_read_once_for_several_profiles(tmp_path, monkeypatch):
    from tracegen.readers.kineto import reader

    for rows in (8, 16):
        path = write_profile(tmp_path / f"in/{rows}.json", Program().run(model(rows)).capture(model(rows)).events)
        write_profile(tmp_path / f"replays/{rows}.json", Program().replay(model(rows)).events)
    path.write_bytes(gzip.compress(path.read_bytes()))
    write_profile(tmp_path / "in/eager.json", Program().run(model(4)).events)
    read, seen = reader.read_graphs, []
    monkeypatch.setattr(reader, "read_graphs", lambda source: seen.append(source.path) or read(source))
    results = predict(tmp_path / "replays", capture=tmp_path / "in")
    assert (sorted(products(result)[1] for result in results.values()), len(seen)) == ([flops(8), flops(16)], 3)


def test_messages(tmp_path, tracegen):
    eager = write_profile(tmp_path / "eager.json", Program().run(model(8)).events)
    capture = write_profile(tmp_path / "capture.json", Program().capture(model(8)).events)
    warmed = write_profile(tmp_path / "warmed.json", Program().run(model(8)).capture(model(8)).events)
    replays = write_profile(tmp_path / "replays.json", Program().replay(model(8)).replay([add(8), mm(8)]).events)
    assert "give it as capture=" in tracegen("predict", capture, status=2).err
    assert "give it as capture=" in tracegen("predict", warmed).out
    assert "give capture=FILE" in tracegen("predict", replays).out
    assert "holds no capture" in tracegen("import", replays, f"capture={eager}", status=2).err
    assert "cannot be read" in tracegen("import", replays, "capture=absent.json", status=2).err
    assert "capture= is not used" in tracegen("import", eager, f"capture={capture}").err
    printed = tracegen("import", replays, f"capture={capture}").out
    assert "Paired 1 of 2 CUDA graph replays" in printed and "1 CUDA graph replay is unpaired: no captured" in printed
    page = predict(replays, capture=capture).write(tmp_path / "out").read_text()
    assert "Paired 1 of 2 CUDA graph replays" in page
    with pytest.raises(InputError, match="larger than the limit"):
        predict(replays, capture=warmed, max_bytes=100)


def test_import_keeps_one_profile_with_the_captures_labels(tmp_path, tracegen):
    replays = Program()
    for _ in range(103):  # the first window ends within a product, which then has no cost
        replays.replay([add(8), mm(8), mm(8)])
    path = write_profile(tmp_path / "replays.json", replays.events)
    capture = write_profile(tmp_path / "capture.json", Program().capture([add(8), mm(8), mm(8)]).events)

    def stored():
        return [read_recording(file) for file in sorted((tmp_path / "c").rglob("recording.npz"))]

    def by_operator():
        return sum(int((launch_labels(r)[1] == OPERATOR).sum()) for r in stored())

    tracegen("import", path, "root=c")
    assert by_operator() == 0
    assert "(2 updated)" in tracegen("import", path, "root=c", f"capture={capture}").out
    assert "updated" not in tracegen("import", path, "root=c", f"capture={capture}").out
    printed = tracegen("import", path, "root=c", "group=g").out
    assert "operators of 515 further launches" in printed and "origin: operator 100.0%" in printed
    assert "give capture=" not in printed
    assert (by_operator(), len(stored()), derive_again(tmp_path / "c", {})) == (515, 2, 0)
    assert {r.provenance.group for r in stored()} == {"g"}
    first, second = (
        [row["flops"] for row in predict(r).summary["operators"] if row["flops"] and row["l1"] == "matmul"]
        for r in stored()
    )
    assert (first, second) == ([flops(8) * 102], [flops(4)])
