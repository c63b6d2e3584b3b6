"""Profiles of small programs, written event by event. Times are microseconds."""

import json


class Program:
    def __init__(self, **metadata):
        self.events, self.metadata = [], metadata

    def span(self, name, start, end, cat="user_annotation", tid=1, pid=1, **args):
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end - start}
        self.events.append(event | {"args": args})

    def call(self, at, api="cudaLaunchKernel", tid=1, pid=1):
        """Returns its correlation id."""
        self.span(api, at, at + 1, "cuda_runtime", tid, pid, correlation=len(self.events) + 1)
        return len(self.events)

    def kernel(self, name, at, start=None, time=5, op="aten::mm", tid=1, pid=1, stream=7, device=0, call=None):
        if op:
            self.span(op, at - 1, at + 2, "cpu_op", tid, pid)
        start, call = at + 2 if start is None else start, call or self.call(at, tid=tid, pid=pid)
        self.span(name, start, start + time, "kernel", stream, device, correlation=call, device=device, stream=stream)

    def copy(self, kind, at, start, time, size):
        args = {"correlation": self.call(at, "cudaMemcpyAsync"), "device": 0, "stream": 7, "bytes": size}
        self.span(kind, start, start + time, "gpu_memcpy", 7, 0, **args)

    def write(self, path):
        path.write_text(json.dumps(self.metadata | {"traceEvents": self.events}))
        return path


def training(steps=(7, 8), marks=True, backward=20, copies=1, collective=0, lag=0, **metadata):
    """Each step has copies, a forward kernel of 10 µs, a backward one from autograd's thread, and an update of 3 µs."""
    p = Program(**metadata)
    for i, step in enumerate(steps):
        t = 1000 + 1000 * i
        if marks:
            p.span(f"ProfilerStep#{step}", t, t + 999)
        for n in range(copies):
            p.copy("Memcpy DtoD (Device -> Device)", t + 2 * n + 1, t + 2 * n + 2, 2, 4000)
        p.kernel("fwd", t + 50, time=10)
        p.span("my backward", t + 100, t + 400)
        p.span("autograd::engine::evaluate_function: ReluBackward0", t + 105, t + 120, "cpu_op", tid=2)
        p.kernel("bwd", t + 110, time=backward, op="aten::threshold_backward", tid=2)
        if collective:
            p.kernel("ncclDevKernel_AllReduce", t + 300, t + 112 + backward + lag, collective, None, stream=9)
        p.span("Optimizer.step#SGD.step", t + 500, t + 600)
        p.kernel("update", t + 510, time=3, op="aten::add_")
    return p


def server(*steps):
    """A step for each mark and kernel time. It lasts 20 µs longer than its kernel."""
    p, t = Program(), 1000
    for number, (mark, time) in enumerate(steps):
        p.span(f"ProfilerStep#{number}", t, t + time + 19)
        p.span(mark, t + 1, t + time + 18)
        p.kernel("gemm", t + 5, time=time)
        t += time + 20
    return p
