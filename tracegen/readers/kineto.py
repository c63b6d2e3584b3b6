"""Reads the JSON that the PyTorch profiler (Kineto) exports."""

import re
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tracegen.readers.kineto_events import NO_ARGS, Args, Event, integer, interval, launch_shape
from tracegen.readers.nesting import Nesting, distinct_contexts, table
from tracegen.readers.source import NoKernels, Source, refusal
from tracegen.readers.trace_events import CHUNK_BYTES, TraceEvents
from tracegen.traces.recording import SHAPE_COLUMNS, Ints, Provenance, Recording, Transfers

_JSON = re.compile(rb'\s*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[{\]]|\Z))')
_MODULE = "nn.Module: "
_DETAILS = {
    "baseTimeNanoseconds": "base_time_ns",
    "cuda_runtime_version": "cuda_runtime_version",
    "cuda_driver_version": "cuda_driver_version",
    "host_name": "host_name",
}


def recognises(head: bytes) -> bool:
    """Say whether a file starts like a JSON object or a list of objects."""
    return _JSON.match(head) is not None


def read(source: Source, chunk_bytes: int = CHUNK_BYTES) -> Recording:
    """Build a Recording from a Chrome trace, of which about `chunk_bytes` are decoded at a time."""
    collector = _Collector(source.path)
    handlers = collector.handlers()
    chunks = TraceEvents(source, Event, chunk_bytes)
    for events in chunks:
        for event in events:
            if event.ph == "X" and (handle := handlers.get(event.cat)):
                handle(event)
    return collector.recording(chunks.metadata)


class _Collector:
    """Keeps what a Recording needs of each event, in compact rows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._nesting = Nesting()
        self._names: dict[str, int] = {}
        self._kernels = array("q")
        self._shapes = array("d")
        self._transfers = array("q")
        self._has_counter_ranges = False

    def handlers(self) -> dict[str | None, Callable[[Event], None]]:
        by_categories = {
            "kernel Kernel": self._kernel,
            "gpu_memcpy gpu_memset Memcpy Memset": self._transfer,
            "cuda_runtime cuda_driver Runtime": self._call,
            "cpu_op Operator": self._operator,
            "user_annotation": self._range,
            "python_function": self._function,
            "cuda_profiler_range": self._counter_range,
        }
        return {name: handle for names, handle in by_categories.items() for name in names.split()}

    def _kernel(self, event: Event) -> None:
        args = event.args or NO_ARGS
        times = interval(event)
        if times is None:
            cause = f"kernel {(event.name or '')[:60]!r} has no valid start and duration"
            raise refusal(self._path, cause, "record the profile again")
        self._kernels.extend((*times, *self._place(event, args, event.name or ""), integer(args.correlation)))
        self._shapes.extend(launch_shape(args))

    def _transfer(self, event: Event) -> None:
        args = event.args or NO_ARGS
        if times := interval(event):
            kind = (event.name or "").partition(" (")[0][:64]
            self._transfers.extend((*times, *self._place(event, args, kind), integer(args.size)))

    def _place(self, event: Event, args: Args, name: str) -> tuple[int, int, int]:
        device, stream = integer(args.device), integer(args.stream)
        return (
            device if device >= 0 else integer(event.pid, 0),
            stream if stream >= 0 else integer(event.tid, 0),
            self._names.setdefault(name, len(self._names)),
        )

    def _call(self, event: Event) -> None:
        correlation = integer((event.args or NO_ARGS).correlation)
        if correlation >= 0 and (times := interval(event)):
            self._nesting.add_call((str(event.pid), str(event.tid)), *times, correlation, event.name or "")

    def _operator(self, event: Event) -> None:
        args = event.args or NO_ARGS
        dims = args.old_dims if args.dims is NO_ARGS.dims else args.dims
        self._span(event, ("operator", event.name or "", bytes(dims), bytes(args.types), bytes(args.values)))

    def _range(self, event: Event) -> None:
        self._span(event, ("range", event.name or ""))

    def _function(self, event: Event) -> None:
        if event.name and event.name.startswith(_MODULE):
            self._span(event, ("module", event.name.removeprefix(_MODULE)))

    def _span(self, event: Event, label: tuple[Any, ...]) -> None:
        if times := interval(event):
            order = integer((event.args or NO_ARGS).external_id)
            self._nesting.add_span((str(event.pid), str(event.tid)), *times, order, label)

    def _counter_range(self, event: Event) -> None:
        self._has_counter_ranges = True

    def recording(self, metadata: dict[str, Any]) -> Recording:
        if not self._kernels:
            raise refusal(self._path, *self._why_no_kernels(), NoKernels)
        names = sorted(self._names)
        rank = np.argsort([self._names[name] for name in names])
        kernels, order = _in_start_order(table(self._kernels, 6), rank)
        start, end, device, stream, name_id, correlation = kernels
        used, name_id = np.unique(name_id, return_inverse=True)
        stacks = self._nesting.enclosing(correlation)
        context_id, contexts = distinct_contexts(stacks.get(id_, ()) for id_ in correlation.tolist())
        del stacks  # a tuple per launch, which would add to the peak of memory
        moves, _ = _in_start_order(table(self._transfers, 6), rank)
        kinds = np.array([names[i] for i in moves[4]], np.str_)
        threads = self._nesting.threads()
        thread_id, call_ns = self._nesting.callers(correlation, threads)
        return Recording(
            start_ns=start,
            end_ns=end,
            device=device,
            stream=stream,
            name_id=name_id,
            names=tuple(names[i] for i in used),
            shape=np.frombuffer(self._shapes).reshape(-1, len(SHAPE_COLUMNS))[order],
            context_id=context_id,
            contexts=contexts,
            correlation=correlation,
            provenance=_provenance(metadata, int(device[0])),
            transfers=Transfers(moves[0], moves[1], moves[2], moves[3], size=moves[5], kind=kinds),
            threads=threads,
            thread_id=thread_id,
            call_ns=call_ns,
            spans=self._nesting.spans(threads),
        )

    def _why_no_kernels(self) -> tuple[str, str]:
        if self._has_counter_ranges:
            cause = "it has CUPTI counter ranges but no timed kernels"
            return cause, "record it again without profiler_metrics in experimental_config"
        if self._transfers:
            return "it has GPU copies but no kernels", "profile a step that computes on the GPU"
        return "it has no GPU events", "record it on a GPU with ProfilerActivity.CUDA among the activities"


def _in_start_order(rows: Ints, name_rank: Ints) -> tuple[Ints, Ints]:
    """The columns, sorted so that the order of the file's events leaves no trace, and that order."""
    columns = rows.T.copy()
    columns[4] = name_rank[columns[4]]
    order = np.lexsort(columns[::-1])
    return np.ascontiguousarray(columns[:, order]), order


def _provenance(metadata: dict[str, Any], device_id: int) -> Provenance:
    listed = metadata.get("deviceProperties")
    devices = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    device = next((entry for entry in devices if entry.get("id") == device_id), {})
    # ROCm counts CPUs among its devices, so its ids may lie beyond the list.
    if not device and len({str(entry.get("name")) for entry in devices}) == 1:
        device = devices[0]
    job = metadata.get("distributedInfo")
    place = {key: job[key] for key in ("rank", "world_size") if isinstance(job, dict) and type(job.get(key)) is int}
    return Provenance(
        source="measured",
        backend="kineto",
        device={key: value for key, value in device.items() if key != "id"},
        details={ours: metadata[key] for key, ours in _DETAILS.items() if key in metadata} | place,
    )
