"""Reads an SQLite export of Nsight Systems."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tracegen.readers.nsys.database import UNKNOWN, Database
from tracegen.readers.nsys.host import LATEST_NS, pid_of, read_host
from tracegen.readers.nsys.samples import read_samples
from tracegen.readers.source import NoKernels, Source, refusal
from tracegen.traces.recording import Floats, Ints, Provenance, Recording, Transfers

_KERNEL, _MEMCPY, _MEMSET, _GRAPHS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE")
)
_PLACE = ("start", "end", "deviceId", "streamId")
_SHAPE = (
    "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "registersPerThread", "staticSharedMemory",
    "dynamicSharedMemory",
)  # fmt: skip
_COPIES = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}


def recognises(head: bytes) -> bool:
    """Say whether a file is an SQLite database. Its tables are checked when it is read."""
    return head.startswith(b"SQLite format 3\0")


def read(source: Source) -> Recording:
    """Build a Recording from an export. A gzipped one is unpacked into a temporary file first."""
    with source.as_file() as file:
        return read_database(file, source.path)


def read_database(file: str | Path, path: str | Path) -> Recording:
    """Build a Recording from the SQLite `file`. Errors name `path`, the file that the user gave."""
    path = Path(path)
    try:
        with closing(Database(file)) as database:
            return _recording(database, path)
    except (sqlite3.Error, UnicodeError) as error:
        raise refusal(path, f"the database is cut short or damaged ({error})", "export it again") from None


def _recording(database: Database, path: Path) -> Recording:
    table = database.integers(_KERNEL, (*_PLACE, "demangledName", "shortName", "correlationId", "globalPid", *_SHAPE))
    has_graphs = any(database.rows(_GRAPHS, ["start"]))
    if not table.size:
        remedy = "record it with `nsys profile --trace=cuda,nvtx --cuda-graph-trace=node`"
        raise refusal(path, "it has no kernels" + " but those inside CUDA graphs" * has_graphs, remedy, NoKernels)
    if not _timed(table[0], table[1]).all():
        raise refusal(path, "a kernel has no valid start and end", "export it again")
    ordinals = _ordinals(database, pid_of(table[7]), table[2])
    table[2] = _gpus(ordinals, pid_of(table[7]), table[2])
    table = table[:, np.lexsort(table[3::-1])]
    start, end, device, stream, long_name, short_name, correlation, process = (row.copy() for row in table[:8])
    strings = {key: str(value) for key, value in database.rows("StringIds", ["id", "value"])}
    keys, key_of = np.unique(np.where(long_name == UNKNOWN, short_name, long_name), return_inverse=True)
    names = {name: i for i, name in enumerate(sorted({strings.get(key, "") for key in keys.tolist()}))}
    gpus = dict(database.rows("TARGET_INFO_GPU", ["id", "name"]))
    gpu = {"name": str(gpus[device[0]])} if gpus.get(device[0]) else {}
    return Recording(
        start_ns=start,
        end_ns=end,
        device=device.clip(0),
        stream=stream.clip(0),
        name_id=np.array([names[strings.get(key, "")] for key in keys.tolist()])[key_of],
        names=tuple(names),
        shape=_shape(table[8:]),
        correlation=correlation,
        provenance=Provenance("measured", "nsys", device=gpu, flags=("graphs_not_expanded",) * has_graphs),
        transfers=_transfers(database, ordinals),
        samples=read_samples(database),
        **read_host(database, strings, process, correlation),
    )


def _ordinals(database: Database, pid: Ints, device: Ints) -> Ints:
    """Rows of process, device and GPU, for the processes whose kernels do not name their GPUs by id.

    Such a process numbers the devices that CUDA_VISIBLE_DEVICES leaves it, so several may have a device 0.
    """
    rows = database.integers("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"]).T
    rows = rows[rows[:, 2] != UNKNOWN]
    own = [p for p in np.unique(rows[:, 0]) if not np.isin(device[pid == p], rows[rows[:, 0] == p, 2]).all()]
    return rows[np.isin(rows[:, 0], own)]


def _gpus(ordinals: Ints, pid: Ints, device: Ints) -> Ints:
    gpu = device.copy()
    for owner, ordinal, id_ in ordinals:
        gpu[(pid == owner) & (device == ordinal)] = id_
    return gpu


def _timed(start: Ints, end: Ints) -> Any:
    return (start != UNKNOWN) & (start > -LATEST_NS) & (start <= end) & (end < LATEST_NS)


def _shape(columns: Ints) -> Floats:
    """Nsight Systems has no occupancy."""
    sizes = np.where(columns[:-2] > 0, columns[:-2], np.nan)
    shared = np.where(columns[-2:] >= 0, columns[-2:], np.nan).sum(0)
    return np.column_stack([*sizes, shared, np.full(len(shared), np.nan)])


def _transfers(database: Database, ordinals: Ints) -> Transfers:
    columns = (*_PLACE, "bytes", "globalPid", "copyKind")
    copies, fills = (database.integers(table, columns) for table in (_MEMCPY, _MEMSET))
    kinds = [f"Memcpy {_COPIES.get(kind, '')}".strip() for kind in copies[-1].tolist()] + ["Memset"] * fills.shape[1]
    start, end, device, stream, size, process, _ = np.hstack([copies, fills])
    device = _gpus(ordinals, pid_of(process), device)
    order = np.argsort(start, kind="stable")
    moves = Transfers(start, end, device.clip(0), stream.clip(0), size, np.array(kinds, np.str_))
    return moves.take(order[_timed(start, end)[order]])
