"""A Recording on disk: an `.npz` of columns, with its texts in one JSON header."""

from pathlib import Path

import msgspec
import numpy as np

from tracegen.errors import InputError
from tracegen.traces.npz import MAX_ARRAY_BYTES, read_arrays, write_arrays
from tracegen.traces.recording import Context, Provenance, Recording, Transfers
from tracegen.traces.versions import FORMAT_VERSION, require_known_version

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
        FORMAT_VERSION,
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
        require_known_version(path, fields.get("format_version"))
        header = msgspec.convert(fields, _Header)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path}: is damaged ({error}); capture or import it again") from None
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
