"""Hands the kernels, copies and CPU events of a PyTorch profile to the builder."""

import math
import re
from array import array
from collections.abc import Callable
from dataclasses import replace
from itertools import compress, groupby, islice
from operator import attrgetter
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracegen.readers import limits
from tracegen.readers.builder import Builder, GpuEvents, with_hosts
from tracegen.readers.host import Host, Label
from tracegen.readers.kineto.chunks import CHUNK_BYTES, TraceEvents, is_too_deep, too_deep
from tracegen.readers.kineto.events import (
    NO_ARGS,
    Event,
    integers,
    interval,
    intervals,
    kind_of,
    make_call,
    shape_keys,
    shape_of,
)
from tracegen.readers.kineto.processes import find_owners, shares_a_pid, timeline_owners
from tracegen.readers.source import NoKernels, Source, refusal
from tracegen.readers.values import Numbering, integer, table
from tracegen.traces.arrays import NO_TIME, Thread
from tracegen.traces.grids import with_grids_in_blocks
from tracegen.traces.recording import SHAPE_COLUMNS, Floats, Ints, Provenance, Recording, vendor_of

if TYPE_CHECKING:
    from tracegen.readers.graphs.captured import Graph, Kernel

_T = TypeVar("_T")
_JSON = re.compile(rb'\s*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[{\]]|\Z))')
_LEGACY = re.compile(rb'"pid":\s*"(?:CPU|CUDA) functions"')
_KERNEL, _TRANSFER, _CALL, _SPAN, _COUNTER_RANGE, _OVERHEAD, _FUNCTION, _UNUSED = range(8)
_SPAN_KINDS: dict[str | None, str] = {
    "cpu_op": "operator",
    "Operator": "operator",
    "user_annotation": "range",
    "python_function": "module",
}
_ROLES: dict[str | None, int] = {
    **dict.fromkeys(("kernel", "Kernel"), _KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), _TRANSFER),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), _CALL),
    **dict.fromkeys(_SPAN_KINDS, _SPAN),
    "python_function": _FUNCTION,  # only a module's call is a span
    "overhead": _OVERHEAD,
    "cuda_profiler_range": _COUNTER_RANGE,
}
"""What an event is to a Recording, by its category."""
_GRID_AND_BLOCK = SHAPE_COLUMNS.index("registers")
_OWN_FILES = "give each rank's own file"
_MODULE = "nn.Module: "
_DETAILS = {
    "baseTimeNanoseconds": "base_time_ns",
    "cuda_runtime_version": "cuda_runtime_version",
    "cuda_driver_version": "cuda_driver_version",
}
_HOST_IN_LABEL = re.compile(r"(?:@|\bhost(?:_?name)?\s*[=:]\s*)([\w.-]+)", re.IGNORECASE)
"""In the name or the labels of a process, as in `python@node17` or `host: node17`."""


def recognises(head: bytes) -> bool:
    """Say whether a file starts like a JSON object or a list of objects."""
    return _JSON.match(head) is not None


def read(source: Source, chunk_bytes: int = CHUNK_BYTES) -> Recording:
    """Build a Recording from a Chrome trace, of which about `chunk_bytes` are decoded at a time."""
    return _collected(source, chunk_bytes, _Collector.recording)


def read_graphs(source: Source) -> "list[Graph]":
    """Read only the CUDA graphs that were captured during a profile, which need not have any kernel."""
    return _collected(source, CHUNK_BYTES, lambda collector, _: collector.graphs())


def _collected(source: Source, chunk_bytes: int, result: Callable[["_Collector", dict[str, Any]], _T]) -> _T:
    collector = _Collector(source)
    chunks = TraceEvents(source, chunk_bytes)
    try:
        for events in chunks:
            collector.add(events)
            events.clear()  # so that the next chunk gets this memory, which is still in the CPU's cache
        return result(collector, chunks.metadata)
    except RecursionError:
        raise too_deep(source.path) from None


class _Collector:
    """Keeps what a Recording needs of each event, in compact rows. It works on a column of many events at a time."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._host = Host(make_call)
        self._names = Numbering[str]()
        self._pids = Numbering[str]()
        self._shapes = Numbering[bytes]()
        self._rows = array("q")
        """The columns of `GpuEvents`, row by row. The `process` is an event's `pid` until its owner is found."""
        self._count = 0
        self._kinds: dict[int, str] = {}
        """By row, the kinds of the copies whose names say less, or say it differently."""
        self._checked: dict[str, int] = {}
        self._characters = 0
        self._call_shapes: dict[str, dict[int, int]] = {}
        self._stated_names = Numbering[str]()
        self._call_names: dict[str, dict[int, int]] = {}
        """By process and correlation id, the kernel that a call names, as ROCm's do."""
        self._stretches: dict[str, list[int]] = {}
        self._has_counter_ranges = False
        self._host_names: set[str] = set()

    def add(self, events: list[Event]) -> None:
        """Take the file's next events. An event's `position` counts the kernels and copies before it."""
        role = np.array(bytearray([_ROLES.get(e.cat, _UNUSED) if e.ph == "X" else _UNUSED for e in events]))
        for args in [e.args for e in events if e.ph == "M" and e.args]:
            self._host_names.update(_HOST_IN_LABEL.findall(f"{args.name} {args.labels}"))
        if (is_function := role == _FUNCTION).any():
            is_module = [(event.name or "").startswith(_MODULE) for event in _those(events, is_function)]
            role[is_function] = np.where(is_module, _SPAN, _UNUSED)
        on_gpu = (role == _KERNEL) | (role == _TRANSFER)
        position = self._count + on_gpu.cumsum()
        self._count += int(on_gpu.sum())
        self._has_counter_ranges |= _COUNTER_RANGE in role
        for event in _those(events, role == _OVERHEAD) if _OVERHEAD in role else ():
            if times := interval(event):
                self._host.add(Thread(f"{event.pid}", f"{event.tid}"), *times, 0, ("overhead", event.name or ""))
        if on_gpu.any():
            self._add_rows(_those(events, on_gpu), role[on_gpu] == _KERNEL)
        for chosen, are_calls in ((role == _CALL, True), (role == _SPAN, False)):
            if chosen.any():
                self._add_to_host(_those(events, chosen), position[chosen], are_calls)
        self._check_limits()

    def _check_limits(self) -> None:
        """Check what the last events added to the tables of distinct values."""
        path = self._source.path
        tables: dict[str, tuple[Numbering[Any], int, int]] = {
            "kernel names": (self._names, limits.NAMES, limits.TEXT),
            "kernel names in calls": (self._stated_names, limits.NAMES, limits.TEXT),
            "pids": (self._pids, limits.NAMES, limits.ID_TEXT),
            "threads": (self._host.thread_ids, limits.NAMES, 2 * limits.ID_TEXT),
            "launch shapes": (self._shapes, limits.LABELS, limits.TEXT),
            "operator calls and ranges": (self._host.labels, limits.LABELS, limits.TEXT),
        }
        for what, (values, most, longest) in tables.items():
            limits.require_at_most(path, len(values), most, f"distinct {what}")
            for value in islice(reversed(values), len(values) - self._checked.get(what, 0)):
                parts = value if isinstance(value, tuple) else (value,)
                self._characters += (length := sum(map(len, parts)))
                if length > limits.JSON_DEPTH:
                    limits.require_at_most(path, length, longest, f"characters in one of its {what}")
                    if any(isinstance(part, bytes) and is_too_deep(part) for part in parts):
                        raise too_deep(path)
            self._checked[what] = len(values)
        limits.require_at_most(path, len(self._host_names), limits.TIMELINES, "host names")
        limits.require_at_most(path, self._characters, limits.ALL_TEXT, "characters in its names and arguments")

    def _add_rows(self, events: list[Event], is_kernel: NDArray[np.bool_]) -> None:
        args = [event.args or NO_ARGS for event in events]
        names, size = [event.name or "" for event in events], np.full(len(events), -1)
        device, stream = integers([arg.device for arg in args]), integers([arg.stream for arg in args])
        for i in np.flatnonzero(~is_kernel).tolist():
            names[i], size[i] = names[i].partition(" (")[0][:64], integer(args[i].size)
            if (kind := kind_of(events[i])) != names[i]:
                self._kinds[self._count - len(events) + i] = kind
        device[device < 0] = [integer(event.pid, 0) for event in _those(events, device < 0)]
        stream[stream < 0] = [integer(event.tid, 0) for event in _those(events, stream < 0)]
        columns = (
            *intervals(events), device, stream, self._names.of(names), size,
            integers([arg.correlation for arg in args]),
            self._pids.of([f"{event.pid}" for event in events]),
            np.where(is_kernel, self._shapes.of(shape_keys(args)), -1),
        )  # fmt: skip
        self._rows.frombytes(np.column_stack(columns).tobytes())

    def _add_to_host(self, events: list[Event], position: Ints, are_calls: bool) -> None:
        """Add CUDA calls or other spans, and note how far each process reaches in the file."""
        times, args = intervals(events), [event.args or NO_ARGS for event in events]
        keys = integers([arg.correlation for arg in args] if are_calls else [arg.external_id for arg in args])
        usable = (times[0] > NO_TIME) & ((keys >= 0) | (not are_calls))
        if not usable.all():
            events, times, keys, position = _those(events, usable), times[:, usable], keys[usable], position[usable]
        labels = [("api", event.name or "") for event in events] if are_calls else map(_label, events)
        thread_id, places, first = np.empty(len(events), np.int64), position.tolist(), 0
        for (pid, tid), run in groupby(events, attrgetter("pid", "tid")):
            last = first + len(list(run)) - 1
            thread_id[first : last + 1] = self._host.thread_ids[f"{pid}", f"{tid}"]
            reach = [*self._stretches.get(f"{pid}", ()), places[first], places[last]]
            self._stretches[f"{pid}"], first = [min(reach), max(reach)], last + 1
        self._host.add_many(np.column_stack([*times, keys, self._host.labels.of(labels), thread_id]), are_calls)
        if are_calls:
            shaped = [(i, event.args) for i, event in enumerate(events) if event.args and event.args.grid]
            for (i, _), key in zip(shaped, shape_keys(arg for _, arg in shaped), strict=True):
                self._call_shapes.setdefault(str(events[i].pid), {})[int(keys[i])] = self._shapes[key]
            for i, name in [(i, e.args.kernel) for i, e in enumerate(events) if e.args and e.args.kernel]:
                self._call_names.setdefault(f"{events[i].pid}", {})[int(keys[i])] = self._stated_names[str(name)]

    def graphs(self) -> "list[Graph]":
        """The CUDA graphs that were captured."""
        if not any(label[0] == "api" and "StreamBeginCapture" in label[1] for label in self._host.labels):
            return []
        from tracegen.readers.graphs.captured import captured_graphs

        events = GpuEvents(*table(self._rows, len(GpuEvents._fields)).T)
        names, stated_names = list(self._names), [*self._stated_names, ""]
        grids: list[list[tuple[float, ...]]] = [*map(_grids, self._shapes), [()]]
        columns = (x[events.shape_id >= 0].tolist() for x in (events.correlation, events.name_id, events.shape_id))
        launched = {id_: (names[name], grids[shape][0]) for id_, name, shape in zip(*columns, strict=True)}

        def stated(process: str, id_: int, in_threads: bool) -> "frozenset[Kernel]":
            name, shape = (known.get(process, {}).get(id_, -1) for known in (self._call_names, self._call_shapes))
            return frozenset((stated_names[name], grid) for grid in grids[shape][: 1 + in_threads] if name >= 0 or grid)

        return captured_graphs(self._host, events.correlation, launched, stated)

    def recording(self, metadata: dict[str, Any]) -> Recording:
        graphs, events = self.graphs(), GpuEvents(*table(self._rows, len(GpuEvents._fields)).T)
        if not (events.shape_id >= 0).any():
            if graphs:
                cause = "it holds the capture of CUDA graphs, during which no kernel runs"
                raise refusal(self._source.path, cause, "give it as capture=, with a profile of the replays", NoKernels)
            raise refusal(self._source.path, *self._why_no_kernels(), NoKernels)
        builder = Builder(self._source.path, events, list(self._names))
        devices = np.unique(builder.events.device[builder.events.shape_id >= 0]).tolist()
        del self._rows, events
        processes, flags = self._arrange(builder)
        fields = builder.host_fields(self._host, lambda i: processes[i] if i >= 0 else None)
        del self._host
        shapes = np.array([shape_of(key) for key in self._shapes], np.float64)
        recording = builder.build(_provenance(metadata, flags), shapes, _gpus(metadata, devices), self._kinds, **fields)
        if isinstance(stated := metadata.get("host_name"), str):
            self._host_names.add(stated)
        recording = with_hosts(recording, self._host_names)
        if self._call_shapes:
            recording = self._with_call_shapes(recording, shapes)
        recording = with_grids_in_blocks(recording)
        if not graphs:
            return recording
        from tracegen.readers.graphs.pairing import paired

        recording = paired(recording, graphs, same_profile=True)
        return recording.flagged("graphs_not_replayed") if recording.pairing is None else recording

    def _arrange(self, builder: Builder) -> tuple[list[str], tuple[str, ...]]:
        """Find the process of each kernel and copy. Return the processes, and a flag if some stay unknown."""
        events, pids, calls = builder.events, list(self._pids), self._host.calls()
        owners = find_owners(events, np.flatnonzero(builder.timed), pids, calls, self._stretches)
        if shares_a_pid(events, calls, self._host):
            raise refusal(self._source.path, "it merges processes that have the same process id", _OWN_FILES)
        if owners.may_mix:
            cause = "it merges several processes, and does not show which of them made some launches"
            raise refusal(self._source.path, cause, _OWN_FILES)
        builder.events = events._replace(process=owners.process_id)
        builder.arrange(timeline_owners(events.process, pids, owners))
        return owners.processes, ("callers_unknown",) * bool(owners.unclear.any())

    def _with_call_shapes(self, recording: Recording, shapes: Floats) -> Recording:
        """Some ROCm versions give grid and block only on the call. Its shared memory lacks the static part."""
        shape, thread, correlation = recording.shape.copy(), recording.thread_id, recording.correlation
        assert thread is not None and correlation is not None
        for i in np.flatnonzero(np.isnan(shape[:, :_GRID_AND_BLOCK]).all(1)):
            if (
                of_call := self._call_shapes.get(recording.threads[thread[i]].process, {}).get(correlation[i])
            ) is not None:
                shape[i, :_GRID_AND_BLOCK] = shapes[of_call, :_GRID_AND_BLOCK]
        return replace(recording, shape=shape)

    def _why_no_kernels(self) -> tuple[str, str]:
        if _LEGACY.search(self._source.head):
            cause = "it is from the legacy autograd profiler (torch.autograd.profiler), whose format is not read"
            return cause, "record it with torch.profiler.profile, with ProfilerActivity.CUDA among the activities"
        if self._has_counter_ranges:
            cause = "it has CUPTI counter ranges but no timed kernels"
            return cause, "record it again without profiler_metrics in experimental_config"
        if self._count:
            return "it has GPU copies but no kernels", "profile a step that computes on the GPU"
        return "it has no GPU events", "record it on a GPU with ProfilerActivity.CUDA among the activities"


def _grids(shape_key: bytes) -> list[tuple[float, ...]]:
    """A launch's grid as it is given, and what it is in blocks if it counts threads."""
    shape = shape_of(shape_key)
    grid, block = shape[:3], shape[3:6]
    if any(map(math.isnan, grid)):
        return [()]
    return [tuple(grid), tuple(np.ceil(np.divide(grid, block)).tolist())]


def _those(events: list[Event], mask: NDArray[np.bool_]) -> list[Event]:
    return list(compress(events, mask.tolist()))


def _label(event: Event) -> Label:
    kind, name, args = _SPAN_KINDS[event.cat], event.name or "", event.args or NO_ARGS
    if kind != "operator":
        return kind, name.removeprefix(_MODULE) if kind == "module" else name
    dims = args.old_dims if args.dims is NO_ARGS.dims else args.dims
    return kind, name, b"\0".join((dims, args.types, args.values, args.strides))


def _gpus(metadata: dict[str, Any], used: list[int]) -> dict[int, dict[str, Any]]:
    """The properties of the devices in `used`, as far as the file shows which entry is theirs."""
    listed = metadata.get("deviceProperties")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    by_id: dict[int, dict[str, Any]] = {}
    for entry in entries:
        if by_id.setdefault(id_ := integer(entry.get("id")), entry).get("name") != entry.get("name"):
            by_id[id_] = {}  # merged profiles of different hosts
    # ROCm counts CPUs among its devices, so its ids may lie beyond the list, or be those of other entries.
    alike = len({str(entry.get("name")) for entry in entries}) == 1
    if not alike and 0 not in used and any(vendor_of(str(entry.get("name"))) == "AMD" for entry in entries):
        return {}
    found = {device: by_id.get(device, entries[0] if alike else {}) for device in used}
    return {device: {key: value for key, value in entry.items() if key != "id"} for device, entry in found.items()}


def _provenance(metadata: dict[str, Any], flags: tuple[str, ...]) -> Provenance:
    job = metadata.get("distributedInfo")
    place = {key: job[key] for key in ("rank", "world_size") if isinstance(job, dict) and type(job.get(key)) is int}
    details = {ours: metadata[key] for key, ours in _DETAILS.items() if key in metadata}
    if isinstance(written := metadata.get("traceName"), str):
        details["trace_file"] = PureWindowsPath(written).name  # its first name, which may hold the host
    return Provenance(
        source="measured",
        backend="kineto",
        flags=flags,
        details=details | place,
    )
