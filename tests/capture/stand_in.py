"""A GPU and an ncu that are not there, under the real passes in real processes. Run as a script, this is the ncu.

Programs run on the CPU, and each outermost operator but a view counts as one kernel. Variables set the faults:

LOSE      `growing`: a process's k-th profile loses its first k kernels. `all`, or a number: so many, each time
LAUNCH_S  what a launch takes under ncu
BUFFERED  ncu writes its report only when its program has ended
STUBBORN  ncu does not end when its program has
REFUSE    ncu prints this and collects nothing
UNTAGGED  ncu reports no NVTX ranges
OLD       ncu is version 2023.1: it lacks the newer flags, and autograd's thread is outside the caller's ranges
EXCLUSIVE the GPU takes one process at a time
BROKEN    the GPU with this CUDA_VISIBLE_DEVICES runs no kernel
"""

import contextlib
import csv
import fcntl
import itertools
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

NVTX = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
VIEWS = {"aten::view", "aten::t", "aten::detach", "aten::empty"}
NEWER_FLAGS = ("--pipeline-boost-state", "--nvtx-push-pop-scope", "--import-sass")
_profiles = itertools.count(1)


def timeline(workload, raw):
    return _passes().timeline(workload, raw)


def counters(workload, tag):
    return _passes().counters(workload, tag)


def setup():
    return _passes().setup()


def first_kernel():
    return _passes().first_kernel()


def under_ncu():
    return "REPORT" in os.environ


def note(name, text):
    with Path(os.environ["NOTES"], name).open("a") as file:
        print(text, file=file)


@cache
def _passes():
    """In a worker, where the test's own patches do not reach."""
    import torch

    from tracegen.capture import passes

    if os.environ.get("BROKEN", "none") == os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    if os.environ.get("EXCLUSIVE"):
        context = os.open(Path(os.environ["NOTES"], "context"), os.O_CREAT)  # open until the process ends
        fcntl.flock(context, fcntl.LOCK_EX | fcntl.LOCK_NB)
    passes.GPU, passes.profile = torch.device("cpu"), _gpu_profile
    torch.cuda.get_device_capability = lambda: (9, 0)
    torch.cuda.get_device_properties = lambda: SimpleNamespace(uuid="0")
    torch.cuda.get_device_name = lambda: os.environ.get("GPU_NAME", "stand-in")
    torch.cuda.profiler.profile, torch.cuda.nvtx.range = contextlib.nullcontext, _replayed
    note("workers", "ncu" if under_ncu() else "timeline")
    return passes


def _launching(events):
    """The operators that count as a launch, in order."""
    busy_until = 0
    for event in sorted((e for e in events if e.get("cat") == "cpu_op"), key=lambda e: (e["ts"], -e["dur"])):
        if event["ts"] >= busy_until:
            busy_until = event["ts"] + event["dur"]
            if event["name"] not in VIEWS:
                yield event


def _kernel(operator):
    return operator["name"].removeprefix("aten::") + "_kernel"


@contextlib.contextmanager
def _gpu_profile(**options):
    import torch

    def export(path):
        real.export_chrome_trace(path)
        profile = json.loads(Path(path).read_text())
        number, rule = next(_profiles), os.environ.get("LOSE", "0")
        lost = number if rule == "growing" else 10**9 if rule == "all" else int(rule)
        for i, operator in enumerate(list(_launching(profile["traceEvents"]))):
            middle, args = operator["ts"] + operator["dur"] / 2, {"correlation": i + 1}
            call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": middle, "dur": 0.002, "args": args}
            shape = {"device": 0, "stream": 7, "grid": [8, 1, 1], "block": [128, 1, 1]}
            kernel = {"cat": "kernel", "name": _kernel(operator), "ts": middle + 5, "dur": 1, "args": args | shape}
            profile["traceEvents"] += [operator | call] + [operator | kernel] * (i >= lost)
        Path(path).write_text(json.dumps(profile))

    with torch.profiler.profile(**options) as real:
        yield SimpleNamespace(export_chrome_trace=export)


@contextlib.contextmanager
def _replayed(tag):
    """Appends a block to the report for each launch, in two halves. A kernel's counter is the length of its name."""
    import torch

    tag = "" if os.environ.get("UNTAGGED") else tag
    with torch.profiler.profile() as real:
        yield
    with tempfile.NamedTemporaryFile() as file:
        real.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    for name in map(_kernel, _launching(events)):
        note("launches", name)
        is_outside = os.environ.get("OLD") and name.startswith("autograd") and torch._C._is_multithreading_enabled()
        ranges = "" if is_outside else f'1  "<default domain>:{tag}:none:none:none:none:none:none" '
        payload = json.dumps([f"void {name}<float>(int)", ranges, "(8, 1, 1)", 5, len(name)]).encode().ljust(256)
        block = _framed(b"\x10\x01\x28\x80\x02") + payload  # one result, of 256 bytes
        with Path(os.environ["REPORT"]).open("ab", buffering=0) as report:
            report.write(block[:99])
            time.sleep(float(os.environ.get("LAUNCH_S", 0)))
            report.write(block[99:])


def _framed(header):
    return struct.pack("<I", len(header)) + header


START = b"NVR\0" + _framed(b"\x08\x07")


def profile(arguments, run=None):
    """Be ncu around a worker. With `run`, the worker is a fork that calls it, and not a new interpreter."""

    def flag(name):
        return arguments[arguments.index(name) + 1]

    assert flag("--clock-control") == "none"
    for unknown in set(NEWER_FLAGS).intersection(arguments) if os.environ.get("OLD") else ():
        sys.exit(f"==ERROR== unrecognised option '{unknown}'. Use --help for further details.")
    note("starts", flag("--cache-control"))
    if refusal := os.environ.get("REFUSE"):
        print(f"==ERROR== {refusal}", flush=True)
        if "LibraryNotLoaded" in refusal:
            sys.exit(9)
    report = Path(flag("--export"))
    growing = report.with_suffix(".buffer") if refusal or os.environ.get("BUFFERED") else report
    growing.write_bytes(START)
    os.environ["REPORT"] = str(growing)
    if not run:
        status = subprocess.call(arguments[arguments.index("-P") - 1 :])
    elif os.fork():
        status = os.waitstatus_to_exitcode(os.wait()[1])
    else:
        return run()
    if status and os.environ.get("STUBBORN"):
        time.sleep(600)
    if not refusal:
        growing.replace(report)
    sys.exit(abs(status))


def _export(path):
    content, size = Path(path).read_bytes()[len(START) :], 9 + 256
    if len(content) % size:
        sys.exit("==ERROR== Failed to load report file")
    table = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    table.writerow(["ID", "Kernel Name", NVTX, "Grid Size", "gpu__time_duration.sum", "lts__t_sector_hit_rate.pct"])
    table.writerow(["", "", "", "", "ns", "%"])
    table.writerows([at // size, *json.loads(content[at + 9 : at + size])] for at in range(0, len(content), size))


def answer(arguments):
    """Answers a question about ncu itself, and exits. It returns if the arguments ask none."""
    if arguments[0] == "--query-metrics-mode":
        sys.path.insert(0, str(Path(__file__).parents[2]))
        from tracegen.traces.formulas import DURATION, METRICS

        print(DURATION, *(name for name in METRICS.values() if "gh100" in arguments or "tma" not in name))
    elif arguments == ["--help"]:
        print("--nvtx", *(() if os.environ.get("OLD") else NEWER_FLAGS))
    elif arguments == ["--list-chips"]:
        print("ga100, ga10b, gh100")
    elif arguments == ["--version"]:
        print("Version 2023.1.1.0" if os.environ.get("OLD") else "Version 2025.3.1.0")
    else:
        return
    sys.exit()


if __name__ == "__main__":
    answer(sys.argv[1:])
    _export(sys.argv[2]) if sys.argv[1] == "--import" else profile(sys.argv[1:])
