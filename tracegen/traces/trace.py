"""A Recording as KernelSight's two sets of arrays."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.traces.binning import Bins
from tracegen.traces.channels import REGISTRY, bin_values, channel_names, richest_set, sampled_channels, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, N_CODES, ORIGINS, bin_labels, launch_labels
from tracegen.traces.npz import Arrays
from tracegen.traces.recording import Credit, Ints, Recording
from tracegen.traces.versions import TRACE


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


def make_trace(recording: Recording) -> Trace:
    """Bin a Recording into the arrays that a corpus stores. Times count from the start of the first launch."""
    bins, channel_set = Bins.over(recording.start_ns, recording.end_ns), richest_set(recording)
    names, values = np.array(channel_names(channel_set)), bin_values(recording, channel_set, bins)
    sampled = tuple(sampled_channels(recording, channel_set))
    weight = np.where(np.isin(names, sampled)[:, None], 1, bins.busy)
    missing = np.array([np.isnan(row).all() for row in values])
    p, present = recording.provenance, sets_of(recording)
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
