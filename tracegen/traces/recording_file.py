"""A Recording on disk: an `.npz` of columns, with its texts in one JSON header."""

from pathlib import Path

import msgspec
import numpy as np

from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.arrays import Samples, SpanLabel, Spans, Thread, no_ints
from tracegen.traces.npz import MAX_ARRAY_BYTES, Arrays, read_arrays, write_arrays
from tracegen.traces.recording import (
    OPTIONAL_COLUMNS,
    SHAPE_COLUMNS,
    Context,
    LabelPolicy,
    Provenance,
    Recording,
    Transfers,
)
from tracegen.traces.replays import Pairing
from tracegen.traces.upgrading import corrected
from tracegen.traces.versions import RECORDING

_COLUMNS = ("start_ns", "end_ns", "device", "stream", "name_id", "context_id")
_TRANSFER_COLUMNS = ("start_ns", "end_ns", "device", "stream", "size")
_SPAN_COLUMNS = ("start_ns", "end_ns", "thread_id", "label_id")
_SAMPLE_COLUMNS = ("start_ns", "end_ns", "device")
_CALLS = {part: {f"{part[:-1]}_{name}": name for name in ("thread_id", "call_ns")} for part in ("transfers", "graphs")}
"""For both fields of the type `Transfers`, the names of their optional columns in the file and in the class."""
_REQUIRED = ("header", "launches", "shape", "metrics", "transfers")
_OPTIONAL = (*OPTIONAL_COLUMNS, *_CALLS["transfers"], "graphs", *_CALLS["graphs"], "spans", "sample_times", "samples")


class Header(msgspec.Struct):
    """All of a stored Recording that is not an array."""

    format_version: int
    names: tuple[str, ...]
    contexts: tuple[Context, ...]
    provenance: Provenance
    declared: str | None
    metrics: tuple[str, ...]
    transfer_kinds: tuple[str, ...]
    units: dict[str, str]
    sampled_metrics: tuple[str, ...]
    threads: tuple[Thread, ...]
    span_labels: tuple[SpanLabel, ...]
    label_policy: LabelPolicy
    graph_kinds: tuple[str, ...]


def write_recording(path: Path, recording: Recording) -> None:
    """Store a Recording as an `.npz` in the current format version, atomically."""
    header = Header(
        RECORDING.version,
        recording.names,
        recording.contexts,
        recording.provenance,
        recording.declared,
        tuple(recording.metrics),
        tuple(recording.transfers.kind.tolist()),
        recording.units,
        tuple(recording.samples.metrics),
        recording.threads,
        recording.spans.labels,
        recording.label_policy,
        tuple(recording.graphs.kind.tolist()),
    )
    arrays = {
        "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
        "launches": np.stack([getattr(recording, column) for column in _COLUMNS]),
        "shape": recording.shape,
        "metrics": np.array(list(recording.metrics.values()), np.float64),
    }
    arrays |= {name: column for name in OPTIONAL_COLUMNS if (column := getattr(recording, name)) is not None}
    for part, calls in _CALLS.items():
        events = getattr(recording, part)
        arrays[part] = np.array([getattr(events, column) for column in _TRANSFER_COLUMNS], np.int64)
        arrays |= {key: column for key, name in calls.items() if (column := getattr(events, name)) is not None}
    if len(recording.spans):
        arrays["spans"] = np.array([getattr(recording.spans, column) for column in _SPAN_COLUMNS], np.int64)
    if recording.samples.metrics:
        arrays["sample_times"] = np.array([getattr(recording.samples, column) for column in _SAMPLE_COLUMNS], np.int64)
        arrays["samples"] = np.array(list(recording.samples.metrics.values()), np.float64)
    write_arrays(path, arrays)


def read_header(path: Path) -> Header:
    """Return a stored Recording's header, without loading its arrays."""
    return _header(path, read_arrays(path, ["header"]))


def _header(path: Path, arrays: Arrays) -> Header:
    try:
        fields = msgspec.json.decode(arrays["header"].tobytes(), type=dict)
        return msgspec.convert(RECORDING.upgraded(path, fields), Header, str_keys=True)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{path}: is damaged ({error}); capture or import it again") from None


def read_recording(path: str | Path, max_bytes: int = MAX_ARRAY_BYTES) -> Recording:
    """Load a Recording that this or an earlier version stored.

    A damaged file raises `InputError`, and so does an array of more than `max_bytes`.
    """
    return read_corrected(user_path(path), max_bytes)[0]


def read_corrected(path: Path, max_bytes: int = MAX_ARRAY_BYTES) -> tuple[Recording, bool]:
    """As `read_recording`. Also say whether it was corrected in a way that outdates the trace stored with it."""
    arrays: Arrays = {
        "spans": np.zeros((len(_SPAN_COLUMNS), 0), np.int64),
        "sample_times": np.zeros((len(_SAMPLE_COLUMNS), 0), np.int64),
        "samples": np.zeros((0, 0)),
        "graphs": np.zeros((len(_TRANSFER_COLUMNS), 0), np.int64),
        **read_arrays(path, _REQUIRED, _OPTIONAL, max_bytes),
    }
    header = _header(path, arrays)
    if not _consistent(arrays, header):
        raise InputError(f"{path}: is damaged (its arrays do not fit together); capture or import it again")
    recording = Recording(
        **dict(zip(_COLUMNS, arrays["launches"], strict=True)),
        names=header.names,
        shape=arrays["shape"],
        contexts=header.contexts,
        provenance=header.provenance,
        metrics=dict(zip(header.metrics, arrays["metrics"], strict=True)),
        transfers=_transfers(arrays, "transfers", header.transfer_kinds),
        graphs=_transfers(arrays, "graphs", header.graph_kinds),
        declared=header.declared,
        correlation=arrays.get("correlation"),
        thread_id=arrays.get("thread_id"),
        call_ns=arrays.get("call_ns"),
        pairing=arrays.get("pairing"),
        captured_ns=arrays.get("captured_ns"),
        units=header.units,
        samples=Samples(
            **dict(zip(_SAMPLE_COLUMNS, arrays["sample_times"], strict=True)),
            metrics=dict(zip(header.sampled_metrics, arrays["samples"], strict=True)),
        ),
        threads=header.threads,
        spans=Spans(**dict(zip(_SPAN_COLUMNS, arrays["spans"], strict=True)), labels=header.span_labels),
        label_policy=header.label_policy,
    )
    if header.format_version >= 3:
        return recording, False
    new = corrected(recording)
    return new, new.contexts != recording.contexts or not np.array_equal(new.shape, recording.shape, equal_nan=True)


def _transfers(arrays: Arrays, part: str, kinds: tuple[str, ...]) -> Transfers:
    return Transfers(
        **dict(zip(_TRANSFER_COLUMNS, arrays[part], strict=True)),
        kind=np.array(kinds, np.str_),
        **{name: arrays[key] for key, name in _CALLS[part].items() if key in arrays},
    )


def _consistent(arrays: Arrays, header: Header) -> bool:
    launches, spans, sample_times = arrays["launches"], arrays["spans"], arrays["sample_times"]
    count, sampled = launches.size // len(_COLUMNS), sample_times.size // len(_SAMPLE_COLUMNS)
    sizes = {"transfers": len(header.transfer_kinds), "graphs": len(header.graph_kinds)}
    integers: dict[str, tuple[int, ...]] = {
        "launches": (len(_COLUMNS), count),
        **{part: (len(_TRANSFER_COLUMNS), size) for part, size in sizes.items()},
        "spans": (len(_SPAN_COLUMNS), spans.size // len(_SPAN_COLUMNS)),
        "sample_times": (len(_SAMPLE_COLUMNS), sampled),
        **{name: (count,) for name in OPTIONAL_COLUMNS if name in arrays},
        **{name: (size,) for part, size in sizes.items() for name in _CALLS[part] if name in arrays},
    }
    floats = {
        "shape": (count, len(SHAPE_COLUMNS)),
        "metrics": (len(header.metrics), count) if header.metrics else (0,),
        "samples": (len(header.sampled_metrics), sampled),
    }
    if (
        not count
        or any((arrays[name].shape, arrays[name].dtype) != (shape, np.int64) for name, shape in integers.items())
        or any((arrays[name].shape, arrays[name].dtype.kind) != (shape, "f") for name, shape in floats.items())
        or np.isinf(arrays["shape"]).any()
    ):
        return False
    indices = (
        (launches[-2], header.names),
        (launches[-1], header.contexts),
        *((column, header.threads) for name, column in arrays.items() if name.endswith("thread_id")),
        (arrays.get("pairing", no_ints()), tuple(Pairing)),
        (spans[-2], header.threads),
        (spans[-1], header.span_labels),
    )
    in_range = all(((index >= 0) & (index < len(table))).all() for index, table in indices)
    return in_range and all(
        (times[0] <= times[1]).all() for times in (launches, arrays["transfers"], arrays["graphs"], spans, sample_times)
    )
