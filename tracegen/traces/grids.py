"""Corrects the grids that ROCm reports in threads."""

from dataclasses import replace

import numpy as np

from tracegen.traces.arrays import NO_TIME
from tracegen.traces.recording import Recording

COUNT_THREADS = {("api", "hipExtModuleLaunchKernel"), ("api", "hipHccModuleLaunchKernel")}
"""The HIP calls that take a global work size, which the PyTorch profiler reports as the grid."""


def with_grids_in_blocks(recording: Recording) -> Recording:
    """Turn the grids that count threads into blocks. A launch without a call goes by the others of its kernel."""
    r, spans = recording, recording.spans
    labels = [i for i, label in enumerate(spans.labels) if label in COUNT_THREADS]
    if not labels or r.thread_id is None or r.call_ns is None:
        return r
    rows = np.isin(spans.label_id, labels)
    calls = set(zip(spans.thread_id[rows].tolist(), spans.start_ns[rows].tolist(), strict=True))
    in_threads = np.array([call in calls for call in zip(r.thread_id.tolist(), r.call_ns.tolist(), strict=True)])
    in_threads |= (r.call_ns == NO_TIME) & np.isin(r.name_id, r.name_id[in_threads])
    shape = r.shape.copy()
    shape[in_threads, :3] = np.ceil(shape[in_threads, :3] / shape[in_threads, 3:6])
    return replace(r, shape=shape)
