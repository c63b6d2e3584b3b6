"""What a picture of a stored trace says beside its values: the workload's name, and when each step ran."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracegen.corpus.layout import IMPORTED, Location, profile_window
from tracegen.traces.arrays import Ints
from tracegen.traces.binning import Bins
from tracegen.traces.npz import MAX_ARRAY_BYTES, array_names
from tracegen.traces.recording_file import read_recording
from tracegen.traces.steps import StepKind
from tracegen.traces.trace_file import read_tensor


class Caption(NamedTuple):
    """A trace's name and time axis."""

    name: str
    kind: StepKind
    edges_ns: Ints | None
    """The start of each step and the end of the last, counted from the first. None if the trace stores no times."""
    end_to_end: bool = False
    """Whether the profile had no start times, so that its launches lie end to end."""


def read_caption(trace: Location | Path, kind: StepKind, max_bytes: int = MAX_ARRAY_BYTES) -> Caption:
    """The caption of a trace, in a corpus or not, or of a single file that holds a tensor or a Recording."""
    file, name = trace.fullest if isinstance(trace, Location) else trace, workload_name(trace)
    if "launches" in array_names(file):
        recording = read_recording(file, max_bytes)
        start, end = recording.start_ns, recording.end_ns
        edges = Bins.over(start, end).edges if kind == "bins" else np.r_[start, end.max()]
        return Caption(name, kind, edges - edges[0], "end_to_end" in recording.provenance.flags)
    tensor = read_tensor(file, max_bytes)
    stored = tensor.arrays.get("time_edges_ns", np.zeros(0))
    is_axis = stored.shape == (len(tensor.steps) + 1,) and stored.dtype.kind in "iuf" and (np.abs(stored) < 2**62).all()
    if not is_axis or stored[-1] <= stored[0]:
        return Caption(name, kind, None)
    edges = stored.astype(np.int64)
    return Caption(name, kind, edges - edges[0], bool(tensor.meta and "end_to_end" in tensor.meta.flags))


def workload_name(trace: Location | Path) -> str:
    """`<motif>/<variant>`, or a profile's name and window. Outside a corpus, the name of the folder or file."""
    if isinstance(trace, Path):
        return trace.name
    if not trace.motif:
        place = re.fullmatch(".*/kernels/([^/]+)/_out(?:/(.+))?", trace.folder.resolve().as_posix())
        if not place:
            return trace.folder.resolve().name
        trace = Location(trace.root, place[1], place[2] or "")
    window = profile_window(trace.path) if trace.motif == IMPORTED else None
    return f"{window.name}/{window.window}" if window else trace.name
