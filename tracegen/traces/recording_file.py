"""A Recording on disk: an `.npz` of columns, with its texts in one JSON header."""

from pathlib import Path

import msgspec
import numpy as np

from tracegen.errors import InputError
from tracegen.traces.npz import MAX_ARRAY_BYTES, Arrays, read_arrays, write_arrays
from tracegen.traces.recording import SHAPE_COLUMNS, Context, Provenance, Recording, Transfers
from tracegen.traces.versions import RECORDING

_COLUMNS = ("start_ns", "end_ns", "device", "stream", "name_id", "context_id")
_TRANSFER_COLUMNS = ("start_ns", "end_ns", "device", "stream", "size")


class _Header(msgspec.Struct):
    format_version: int
    names: tuple[str, ...]
    contexts: tuple[Context, ...]
    provenance: Provenance
    declared: str | None
    metrics: tuple[str, ...]
    transfer_kinds: tuple[str, ...]


def write_recording(path: Path, recording: Recording) -> None:
    header = _Header(
        RECORDING.version,
        recording.names,
        recording.contexts,
        recording.provenance,
        recording.declared,
        tuple(recording.metrics),
        tuple(recording.transfers.kind.tolist()),
    )
    arrays = {
        "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
        "launches": np.stack([getattr(recording, column) for column in _COLUMNS]),
        "shape": recording.shape,
        "metrics": np.array(list(recording.metrics.values()), np.float64),
        "transfers": np.stack([getattr(recording.transfers, column) for column in _TRANSFER_COLUMNS]),
    }
    if recording.correlation is not None:
        arrays["correlation"] = recording.correlation
    write_arrays(path, arrays)


def read_recording(path: Path, max_bytes: int = MAX_ARRAY_BYTES) -> Recording:
    arrays = read_arrays(path, ("header", "launches", "shape", "metrics", "transfers"), ["correlation"], max_bytes)
    try:
        fields = msgspec.json.decode(arrays["header"].tobytes(), type=dict)
        header = msgspec.convert(RECORDING.upgraded(path, fields), _Header)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{path}: is damaged ({error}); capture or import it again") from None
    if not _consistent(arrays, header):
        raise InputError(f"{path}: is damaged (its arrays do not fit together); capture or import it again")
    return Recording(
        **dict(zip(_COLUMNS, arrays["launches"], strict=True)),
        names=header.names,
        shape=arrays["shape"],
        contexts=header.contexts,
        provenance=header.provenance,
        metrics=dict(zip(header.metrics, arrays["metrics"], strict=True)),
        transfers=Transfers(
            **dict(zip(_TRANSFER_COLUMNS, arrays["transfers"], strict=True)),
            kind=np.array(header.transfer_kinds, np.str_),
        ),
        declared=header.declared,
        correlation=arrays.get("correlation"),
    )


def _consistent(arrays: Arrays, header: _Header) -> bool:
    launches, transfers = arrays["launches"], arrays["transfers"]
    count = launches.size // len(_COLUMNS)
    if (
        not count
        or (launches.shape, launches.dtype) != ((len(_COLUMNS), count), np.int64)
        or (transfers.shape, transfers.dtype) != ((len(_TRANSFER_COLUMNS), len(header.transfer_kinds)), np.int64)
        or (arrays["shape"].shape, arrays["shape"].dtype.kind) != ((count, len(SHAPE_COLUMNS)), "f")
        or arrays["metrics"].shape != ((len(header.metrics), count) if header.metrics else (0,))
        or arrays["metrics"].dtype.kind != "f"
        or np.isinf(arrays["shape"]).any()
        or arrays.get("correlation", launches[0]).shape != (count,)
    ):
        return False
    indices = launches[-2:]
    in_range = (indices >= 0).all() and (indices.max(1) < [len(header.names), len(header.contexts)]).all()
    return bool(in_range and (launches[0] <= launches[1]).all() and (transfers[0] <= transfers[1]).all())
