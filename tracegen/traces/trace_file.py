"""A trace as KernelSight's two files of arrays: made from a Recording, and read and checked, whoever wrote them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.system.errors import InputError
from tracegen.traces.arrays import Ints
from tracegen.traces.binning import Bins, busy_share
from tracegen.traces.channels import REGISTRY, SHAPE_SET, bin_values, channel_names, sampled_channels, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, N_CODES, ORIGINS, bin_labels, launch_labels, to_codes
from tracegen.traces.npz import MAX_ARRAY_BYTES, Arrays, read_arrays
from tracegen.traces.recording import Credit, Recording
from tracegen.traces.steps import Steps
from tracegen.traces.versions import TRACE, Fields

_REMEDY = "write the trace again or remove its folder"
_PER_KERNEL_ROWS = 13
"""KernelSight's first 13 channels are 0 in an idle bin; the next four are sampled over time."""


class Meta(msgspec.Struct, frozen=True):
    """The `meta` string of `tensor_input.npz`."""

    format_version: int
    source: str
    backend: str = ""
    group: str = ""
    missing: tuple[str, ...] = ()
    device: Any = None
    flags: tuple[str, ...] = ()
    sets: dict[str, bool] = {}
    """For each channel set that was known when the trace was written, whether its Recording has it."""
    sampled: tuple[str, ...] = ()
    """The channels that hold samples over time, and so are not weighted by a bin's busy share."""
    credit: Credit | None = None


class Trace(NamedTuple):
    """A Recording cut into time bins: the arrays of `tensor_input.npz` and those of `labels.npz`, by name."""

    tensor: Arrays
    labels: Arrays


@dataclass(frozen=True)
class StoredTrace:
    """A trace read from disk: its labelled bins, the classes that occur in it, and its counts of kernels."""

    steps: Steps
    channel_set: str
    meta: Meta | None
    """None for a trace that tracegen did not write."""
    l1_labels: tuple[str, ...]
    l2_labels: tuple[str, ...]
    n_kernels: int
    n_unique_kernels: int


@dataclass(frozen=True)
class StoredTensor:
    """A `tensor_input.npz` read without its labels. `arrays` holds the arrays as they are stored."""

    steps: Steps
    """Without labels."""
    channel_set: str
    meta: Meta | None
    arrays: Arrays


def make_trace(recording: Recording) -> Trace:
    """Bin a Recording into the arrays that a corpus stores. Times count from the start of the first launch."""
    bins, p, present = Bins.over(recording.start_ns, recording.end_ns), recording.provenance, sets_of(recording)
    channel_set = "counters" if "counters" in present else SHAPE_SET
    names, values = np.array(channel_names(channel_set)), bin_values(recording, channel_set, bins)
    sampled = tuple(sampled_channels(recording, channel_set))
    weight = np.where(np.isin(names, sampled)[:, None], 1, bins.busy)
    missing = np.array([np.isnan(row).all() for row in values])
    meta = Meta(
        TRACE.version, p.source, p.backend, p.group, tuple(names[missing].tolist()), p.device, p.flags,
        {name: name in present for name in REGISTRY}, sampled, p.credit,
    )  # fmt: skip
    tensor = {
        "data": (np.nan_to_num(values) * weight).astype(np.float32),
        "counter_names": names,
        "time_edges_ns": bins.edges - bins.edges[0],
        "kernels": np.column_stack([recording.start_ns, recording.end_ns]) - bins.edges[0],
        "kernel_names": np.array(recording.names, np.str_)[recording.name_id],
        "kernel_function_index": recording.name_id,
        "meta": np.array(msgspec.json.encode(meta).decode()),
    }
    if (gaps := np.isnan(values) & (weight > 0) & ~missing[:, None]).any():
        tensor["data_missing"] = gaps
    return Trace(tensor, _label_arrays(recording, bins))


def _label_arrays(recording: Recording, bins: Bins) -> Arrays:
    kernel_codes, kernel_origins = launch_labels(recording, declared_wins=True)
    time, codes, origins = bin_labels(bins, kernel_codes, kernel_origins)
    active = time > 0
    l1_multihot = active @ (CODE_L1[:, None] == np.arange(len(L1)))
    n_active = l1_multihot.sum(1).astype(np.int32)
    return {
        "workload_l1": CODE_L1[codes].astype(np.int32),
        "workload_l2": CODE_L2[codes].astype(np.int32),
        "workload_l1_multihot": l1_multihot.astype(np.uint8),
        "workload_l2_multihot": active[:, : len(L2)].astype(np.uint8),
        "multihot_n_active": n_active,
        "multihot_has_overlap": np.array((n_active > 1).any()),
        "mask_labeled": CODE_L1[codes] >= 0,
        "mask_any_kernel": bins.busy > 0,
        **_segment_arrays(recording, bins, codes),
        "vocab_l1": np.array(L1),
        "vocab_l2": np.array(L2),
        "l2_parent_l1": np.array(PARENT, np.int32),
        "workload_origin": origins.astype(np.int8),
        "kernel_origin": kernel_origins.astype(np.int8),
        "vocab_origin": np.array(ORIGINS),
        "time_edges_ns": bins.edges - bins.edges[0],
    }


def _segment_arrays(recording: Recording, bins: Bins, codes: Ints) -> Arrays:
    """A segment is a run of bins with one label. It is named after the kernel with the most time in it."""
    cuts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    labelled = codes[cuts[:-1]] != N_CODES - 1
    starts, ends = cuts[:-1][labelled], cuts[1:][labelled]
    segment_id = np.full(len(codes), -1, np.int32)
    kernel_time = bins.time_per(recording.name_id, len(recording.names))
    names = []
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        segment_id[start:end] = index
        names.append(recording.names[kernel_time[start:end].sum(0).argmax()])
    arrays = {
        "segment_id": segment_id,
        "segment_starts": starts.astype(np.int32),
        "segment_ends": ends.astype(np.int32),
        "segment_kernel_names": np.array(names, np.str_),
        "segment_position": np.arange(len(starts), dtype=np.int32),
    }
    for level, of_code in (("l1", CODE_L1), ("l2", CODE_L2)):
        labels = of_code[codes[starts]].astype(np.int32)
        arrays[f"segment_label_{level}"] = labels
        arrays[f"segment_predecessor_{level}"] = np.r_[np.int32(-1), labels][:-1]
    return arrays


def read_tensor(path: Path, max_bytes: int = MAX_ARRAY_BYTES, extra: Sequence[str] = ()) -> StoredTensor:
    """Read and check a `tensor_input.npz`. `extra` names further arrays to load if the file has them.

    A damaged file raises `InputError`, and so do unknown channels and an array of more than `max_bytes`.
    """
    optional = ("counter_names", "time_edges_ns", "kernels", "kernel_function_index", "meta", "data_missing", *extra)
    return _checked_tensor(path, read_arrays(path, ["data"], optional, max_bytes))


def _checked_tensor(path: Path, tensor: Arrays) -> StoredTensor:
    data = tensor["data"]
    if data.ndim != 2 or data.dtype.kind not in "fiu" or not data.size:
        raise InputError(f"{path}: `data` is not numbers of shape [channels, bins]; {_REMEDY}")
    if not (np.abs(data) <= np.finfo(np.float32).max).all():
        raise InputError(f"{path}: `data` holds NaN or infinity; {_REMEDY}")
    channel_set, meta = _channel_set(path, tensor), _meta(path, tensor)

    values, times = data.astype(np.float32), launch_times(tensor)
    busy = None if times is None else np.clip(busy_share(*times), 0, 1)
    if meta and busy is not None:
        weight = np.where(np.isin(channel_names(channel_set), meta.sampled)[:, None], 1, busy)
        values = np.divide(values, weight, out=np.full(values.shape, np.nan), where=weight > 0).astype(np.float32)
    else:
        # How others weight their bins is unknown, so their values are left as they are.
        active = active_bins(data)
        if busy is None or np.count_nonzero(busy[active]) < 0.9 * active.sum():
            busy = active.astype(float)
    values[np.isin(channel_names(channel_set), meta.missing if meta else ())] = np.nan
    values[_fitting(path, tensor, "data_missing", data.shape, "b", np.zeros(data.shape, bool))] = np.nan
    return StoredTensor(
        Steps(values, busy.astype(np.float32), np.full(len(busy), N_CODES - 1)), channel_set, meta, tensor
    )


def active_bins(data: NDArray[Any]) -> NDArray[np.bool_]:
    """The bins of `data` [channels, bins] in which a kernel ran, judged by the values alone."""
    return np.any(data[:_PER_KERNEL_ROWS] if data[:_PER_KERNEL_ROWS].any() else data, 0)


def read_trace(tensor_path: Path, labels_path: Path, max_bytes: int = MAX_ARRAY_BYTES) -> StoredTrace:
    """Read a `tensor_input.npz` as `read_tensor` does, with the labels of its `labels.npz`."""
    tensor = read_tensor(tensor_path, max_bytes)
    optional_labels = ("vocab_l1", "vocab_l2", "workload_l2_multihot", "workload_origin")
    labels = read_arrays(labels_path, ["workload_l1", "workload_l2"], optional_labels, max_bytes)
    return _labelled(tensor, labels_path, labels)


def as_stored(trace: Trace, path: Path) -> StoredTrace:
    """What `read_trace` would give once `trace` was written. `path` is for messages."""
    return _labelled(_checked_tensor(path, trace.tensor), path, trace.labels)


def _labelled(tensor: StoredTensor, labels_path: Path, labels: Arrays) -> StoredTrace:
    codes = _codes(labels_path, labels, len(tensor.steps))
    present = set(codes.tolist())
    multihot = labels.get("workload_l2_multihot", np.zeros(0))
    if multihot.shape == (len(codes), len(L2)) and multihot.dtype.kind in "biu":
        present |= set(np.flatnonzero(multihot.any(0)).tolist())
    return StoredTrace(
        replace(tensor.steps, codes=codes, origins=_fitting(labels_path, labels, "workload_origin", codes.shape, "i")),
        tensor.channel_set,
        tensor.meta,
        l1_labels=tuple(sorted({L1[i] for i in CODE_L1[list(present)] if i >= 0})),
        l2_labels=tuple(sorted({L2[i] for i in CODE_L2[list(present)] if i >= 0})),
        n_kernels=tensor.arrays.get("kernels", np.zeros(0)).size // 2,
        n_unique_kernels=len(np.unique(tensor.arrays.get("kernel_function_index", []))),
    )


def _fitting(path: Path, arrays: Arrays, key: str, shape: tuple[int, ...], kind: str, default: Any = None) -> Any:
    """An array that a trace need not have. `kind` is its dtype's."""
    if key in arrays and (arrays[key].shape, arrays[key].dtype.kind) != (shape, kind):
        raise InputError(f"{path}: `{key}` does not fit the trace's bins; {_REMEDY}")
    return arrays.get(key, default)


def _texts(arrays: Arrays, key: str) -> tuple[str, ...]:
    return tuple(arrays.get(key, np.zeros(0)).ravel().astype(np.str_).tolist())


def _channel_set(path: Path, tensor: Arrays) -> str:
    names = _texts(tensor, "counter_names")
    stored = {name: channels.names for name, channels in REGISTRY.items() if channels.in_tensors}
    for channel_set, expected in stored.items():
        if len(tensor["data"]) == len(expected) and names in ((), expected):
            return channel_set
    known = channel_names("counters")
    odd = next((f", with {a!r} in place of {b!r}" for a, b in zip(names, known, strict=False) if a != b), "")
    sets = ", ".join(f"the {len(expected)} of `{name}`" for name, expected in stored.items())
    raise InputError(f"{path}: has {len(tensor['data'])} channels{odd}; write a whole set, in its order: {sets}")


def stored_meta(tensor: Arrays) -> Fields:
    """The JSON in a trace's `meta` array as it was written, without any upgrade."""
    return msgspec.json.decode("".join(_texts(tensor, "meta")), type=dict)


def _meta(path: Path, tensor: Arrays) -> Meta | None:
    if "meta" not in tensor:
        return None
    try:
        return msgspec.convert(TRACE.upgraded(path, stored_meta(tensor)), Meta)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path}: `meta` is damaged ({error}); {_REMEDY}") from None


def _codes(path: Path, labels: Arrays, bins: int) -> Ints:
    for level, classes in (("l1", L1), ("l2", L2)):
        row, vocab = labels[f"workload_{level}"], _texts(labels, f"vocab_{level}")
        if row.shape != (bins,) or row.dtype.kind not in "iu" or row.min() < -1 or row.max() >= len(classes):
            raise InputError(
                f"{path}: `workload_{level}` is not {bins} integers from -1 to {len(classes) - 1}; {_REMEDY}"
            )
        if vocab and vocab != classes:
            odd = next((a for a, b in zip(vocab, classes, strict=False) if a != b), f"{len(vocab)} classes")
            raise InputError(f"{path}: `vocab_{level}` differs at {odd!r}; use the classes of tracegen.{level.upper()}")
    return to_codes(labels["workload_l1"].astype(np.int64), labels["workload_l2"].astype(np.int64))


def launch_times(tensor: Arrays) -> tuple[Ints, Ints, Ints] | None:
    """Each launch's start and end, and the edges of the bins, where the tensor has them."""
    kernels, edges = tensor.get("kernels", np.zeros(0)), tensor.get("time_edges_ns", np.zeros(0))
    numeric = all(x.dtype.kind in "iuf" and (np.abs(x) < 2**62).all() for x in (kernels, edges))
    if not numeric or kernels.shape[1:] != (2,) or edges.shape != (tensor["data"].shape[1] + 1,):
        return None
    start, end = kernels.astype(np.int64).T
    return start, end, edges.astype(np.int64)
