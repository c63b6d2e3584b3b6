"""Small Recordings and corpora for tests."""

import contextlib
import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np

from tracegen.labels.call import Call
from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.traces.channels import channel_names
from tracegen.traces.formulas import DURATION
from tracegen.traces.recording import Context, Provenance, Recording

REPOSITORY = Path(__file__).resolve().parents[1]


def recording(spans, operators=None, *, group="g", source="measured", device=None, shape=None, **fields):
    """One launch per (start, end), each under the operator of that name, or under none."""
    start, end = np.array(spans, np.int64).T
    n = len(start)
    operators = operators or [None] * n
    return Recording(
        start_ns=start,
        end_ns=end,
        device=np.array(device or [0] * n),
        stream=np.zeros(n, np.int64),
        name_id=np.arange(n),
        names=tuple(f"kernel_{i}" for i in range(n)),
        shape=np.tile([8.0, 1, 1, 128, 1, 1, 32, 0, 50], (n, 1)) if shape is None else np.array(shape, float),
        context_id=np.arange(n),
        contexts=tuple(Context((Call(name),) if name else ()) for name in operators),
        provenance=Provenance(source, "test", group),
        **fields,
    )


def write_kernelsight_trace(root, motif, variant, data, l2, l1=None):
    """A trace as KernelSight stores it: pickled string arrays, and no `meta`. Returns its path in a split."""
    folder = root / "kernels" / motif / "_out" / variant
    (folder / "input").mkdir(parents=True)
    (folder / "labels").mkdir()
    np.savez(
        folder / "input/tensor_input.npz",
        data=data.astype(np.float32),
        counter_names=np.array(channel_names("counters"), object),
    )
    np.savez(
        folder / "labels/labels.npz",
        workload_l1=(np.where(l2 >= 0, np.array(PARENT)[l2], -1) if l1 is None else l1).astype(np.int32),
        workload_l2=l2.astype(np.int32),
        vocab_l1=np.array(L1, object),
        vocab_l2=np.array(L2, object),
    )
    return (folder / "input/tensor_input.npz").relative_to(root).as_posix()


def planted_corpus(root, classes=(1, 19, 35, 57), groups=5, bins=64, shuffle=False, l1_only=()):
    """Each class has a signature of its own under noise. With `shuffle`, labels have nothing to do with it."""
    rng = np.random.default_rng(0)
    signatures = rng.random((len(L2), 24, 1))
    shown = np.repeat(classes, groups)
    paths = []
    for i, (signature, label) in enumerate(zip(shown, rng.permutation(shown) if shuffle else shown, strict=True)):
        busy = rng.random(bins) < 0.6
        data = (signatures[signature] + rng.normal(0, 0.03, (24, 1)) + rng.normal(0, 0.05, (24, bins))) * busy
        l1, l2 = np.where(busy, PARENT[label], -1), np.where(busy & (label not in l1_only), label, -1)
        paths.append(write_kernelsight_trace(root, "kernelbench", f"L1_P{i}/dt-fp16_s42", data, l2, l1))
    return paths


def listed(root, part):
    return [row["path"] for row in json.loads((root / "splits" / f"{part}.json").read_text())["traces"]]


def run_python(*arguments, cwd, **options):
    words = [sys.executable, *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False, **options)


def kineto_events(launches, device=0, stream=7):
    """Events for (name, start µs, duration µs, operator or None), each launched from a call of its own."""
    events = []
    for i, (name, start, duration, operator) in enumerate(launches):
        id_, host = device * 10**7 + stream * 10**5 + i, {"ph": "X", "pid": 1, "tid": f"{device}.{stream}"}
        args = {"device": device, "stream": stream, "correlation": id_, "grid": [64, 1, 1], "block": [128, 1, 1]}
        events.append({"ph": "X", "cat": "kernel", "name": name, "ts": start, "dur": duration, "args": args})
        events.append(
            host
            | {
                "cat": "cuda_runtime",
                "name": "cudaLaunchKernel",
                "ts": 10 * i + 2,
                "dur": 1,
                "args": {"correlation": id_},
            }
        )
        if operator:
            events.append(host | {"cat": "cpu_op", "name": operator, "ts": 10 * i, "dur": 5})
    return events


def write_profile(path, *event_lists):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"traceEvents": [event for events in event_lists for event in events]}))
    return path


def write_nsys(path, kernels=(("gemm_a", 1, 0), ("plain", 2, 1)), ranges=(), script="", samples=None):
    """Kernels are (name, process, device), all with correlation id 5. Ranges are (text, process).

    Samples are lists of (time, value), by GPU and metric.
    """
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript("""
            PRAGMA page_size = 512;
            CREATE TABLE StringIds (id, value);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid,
                demangledName, gridX, staticSharedMemory, dynamicSharedMemory);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId);
            CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid);
        """)
        for i, (name, process, device) in enumerate(kernels):
            database.execute("INSERT INTO StringIds VALUES (?, ?)", (i, name))
            row = (100 + i, 200 + i, device, 7, 5, process << 24, i, 8, 16, 32)
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?,?,?,?,?,?,?,?,?,?)", row)
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 20, ?, 5)", [process << 24 | 3])
        for text, process in ranges:
            database.execute("INSERT INTO NVTX_EVENTS VALUES (0, 50, 59, ?, ?)", (text, process << 24 | 3))
        if samples:
            database.execute("CREATE TABLE TARGET_INFO_GPU_METRICS (typeId, metricId, metricName)")
            database.execute("CREATE TABLE GPU_METRICS (typeId, metricId, timestamp, value)")
            for gpu, metrics in samples.items():
                for id_, (name, rows) in enumerate(metrics.items()):
                    key = (0x1000100000000 + gpu, id_)
                    database.execute("INSERT INTO TARGET_INFO_GPU_METRICS VALUES (?, ?, ?)", (*key, name))
                    database.executemany("INSERT INTO GPU_METRICS VALUES (?, ?, ?, ?)", [(*key, *row) for row in rows])
        database.executescript(script)
    return path


def spans_of(recording):
    """Rows of start, end, process, kind and name."""
    s = recording.spans
    rows = zip(s.start_ns.tolist(), s.end_ns.tolist(), s.thread_id, s.label_id, strict=True)
    return [(start, end, recording.threads[thread].process, *s.labels[label]) for start, end, thread, label in rows]


def write_ncu(path, launches):
    """A raw page of (kernel name, nanoseconds, {metric: percent})."""
    metrics = list(dict.fromkeys(name for _, _, own in launches for name in own))
    rows = [["ID", "Kernel Name", DURATION, *metrics], ["", "", "ns", *["%"] * len(metrics)]]
    rows += [[i, name, ns, *(own.get(m, "n/a") for m in metrics)] for i, (name, ns, own) in enumerate(launches)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows))
    return path


def code_blocks(page, language):
    """The examples in that language on a page of the docs."""
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def documented_files(page, folder):
    """Write the page's examples that begin with a comment naming their file."""
    for block in code_blocks(page, "(?:python|yaml)"):
        if named := re.match(r"(?:# @.*\n)?# (\S+)\n", block):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(block)
