"""The framing of a `.ncu-rep` file, as Nsight Compute's `extras/FileFormat/ProfilerReport.proto` gives it.

After four magic bytes come a file header and then blocks, each a header and a payload. A header is a protobuf
message behind its length. `ncu` reads a report that ends between two blocks, and refuses one that ends inside one.
"""

from collections.abc import Iterator
from pathlib import Path

MAGIC = b"NVR\0"

_LENGTH_BYTES = 4
_PAYLOAD_SIZE = 5 << 3
"""The key of `BlockHeader.PayloadSize`: field 5, a varint."""
_VARINT, _SIZED = 0, 2


def drop_partial_block(path: str | Path) -> None:
    """Cut a report that a killed `ncu` left behind back to its last whole block. Any other file stays as it is."""
    path = Path(path)
    size = path.stat().st_size
    with path.open("r+b") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return
        whole = len(MAGIC)
        while (length := int.from_bytes(file.read(_LENGTH_BYTES), "little")) and file.tell() + length <= size:
            payload = _payload_size(file.read(length))  # the file header has none
            if payload is None or file.tell() + payload > size:
                break
            whole = file.seek(file.tell() + payload)
        file.truncate(whole)


def _payload_size(header: bytes) -> int | None:
    """None if this is not a header. Its fields are all integers or messages."""
    stream, size = iter(header), 0
    try:
        for first in stream:
            key, value = _varint(first, stream), _varint(next(stream), stream)
            if key & 7 == _SIZED:
                for _ in range(value):
                    next(stream)
            elif key & 7 != _VARINT:
                return None
            elif key == _PAYLOAD_SIZE:
                size = value
    except StopIteration:
        return None
    return size


def _varint(byte: int, stream: Iterator[int]) -> int:
    value = shift = 0
    while byte & 0x80:
        value, shift, byte = value | (byte & 0x7F) << shift, shift + 7, next(stream)
    return value | byte << shift
