"""Reads the profiles that `capture=` names, and pairs other profiles with them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tracegen.readers.graphs.captured import Graph
from tracegen.readers.graphs.pairing import paired
from tracegen.readers.kineto import reader
from tracegen.readers.profile import open_profile
from tracegen.readers.source import open_source, refusal
from tracegen.system.console import notice
from tracegen.system.files import visible_files
from tracegen.traces.recording import Recording
from tracegen.traces.replays import describe_replays

_HOW = "record the capture with torch.profiler.profile, with the CPU and CUDA activities and record_shapes=True"
_PROFILE_KEY = re.compile(rb'"(traceEvents|schemaVersion|ph)"')


class Capture:
    """The graphs in a PyTorch profile, or in a folder of them. A folder's other files are passed over."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        files = [file for file in visible_files(path) if _is_profile(file, max_bytes)] if path.is_dir() else [path]
        self.path, self._graphs = path, [graph for file in files for graph in _read(file, max_bytes)]
        if not self._graphs:
            cause = "capture= holds no capture of a CUDA graph, from StreamBeginCapture to StreamEndCapture"
            raise refusal(path, cause, f"give the replays as the profile, and {_HOW}")
        if not any(node.calls for graph in self._graphs for node in graph.nodes):
            raise refusal(path, "capture= has no operators in its CUDA graphs", _HOW)

    def pair(self, recording: Recording, name: object) -> Recording:
        """Give a Recording's replays their operators, and say so if the capture is of no use to it."""
        r = paired(recording, self._graphs)
        if not (replays := describe_replays(r)):
            whole = "; record it with `nsys profile --cuda-graph-trace=node`" * bool(len(r.graphs))
            notice(f"{name}: lists no kernels of replayed CUDA graphs, so capture= is not used for it{whole}.")
        elif not replays["paired"]:
            notice(
                f"{name}: none of its CUDA graph replays could be paired with {self.path}; "
                "give the capture of the same program, model and batch sizes."
            )
        return r


def _is_profile(path: Path, max_bytes: int) -> bool:
    with open_source(path, max_bytes) as source:
        return reader.recognises(source.head) and bool(_PROFILE_KEY.search(source.head))


def _read(path: Path, max_bytes: int) -> Iterator[Graph]:
    """The processes of two files are kept apart, even where their ids are equal."""
    with open_profile(path, max_bytes) as (module, source):
        if module is not reader:
            raise refusal(path, "capture= takes only files of the PyTorch profiler", _HOW)
        return (replace(graph, process=f"{path}:{graph.process}") for graph in reader.read_graphs(source))
