"""Reads untrusted `.npz` files without running their pickles, and writes our own atomically."""

import math
import pickletools
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tracegen.system.errors import InputError
from tracegen.system.files import atomic_write

Arrays = dict[str, NDArray[Any]]

MAX_ARRAY_BYTES = 1 << 30

_TEXT_OPCODES = {"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "UNICODE"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, SyntaxError, RuntimeError, OSError)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write named arrays to a compressed `.npz`, atomically and without pickles."""
    with atomic_write(path) as stream:
        np.savez_compressed(stream, allow_pickle=False, **arrays)


def is_archive(path: Path) -> bool:
    """Say whether a file starts like an `.npz`. One that is cut short counts too."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"PK\x03\x04"
    return False


def is_intact(path: Path) -> bool:
    """Say whether the file is an archive in which every checksum is right. This reads the whole file."""
    with suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        return archive.testzip() is None
    return False


def array_names(path: Path) -> set[str]:
    """Return the names of the arrays in an `.npz`, or none if it is damaged. `read_arrays` reports the damage."""
    with suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}
    return set()


def read_arrays(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), max_bytes: int = MAX_ARRAY_BYTES
) -> Arrays:
    """Return the `required` arrays by name, and those of the `optional` ones that the file has.

    A pickled array of strings is read as text; no pickle is ever executed. A missing or damaged file raises
    `InputError`, and so does an array of more than `max_bytes`.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            present = {name.removesuffix(".npy") for name in archive.namelist()}
            if absent := [key for key in required if key not in present]:
                raise InputError(f"{path}: has no array {absent[0]!r}; write the trace again or remove it")
            keys = [*required, *(key for key in optional if key in present)]
            return {key: _read_member(archive, key, max_bytes) for key in keys}
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: is missing; restore it or remove the trace's folder") from None
    except PermissionError:
        raise InputError(f"{path}: may not be read; change its permissions, or ask its owner to") from None
    except (*_DAMAGE, KeyError) as error:
        raise InputError(
            f"{path}: is damaged ({error}); capture or import it again, restore it, or remove its folder"
        ) from None


def _read_member(archive: zipfile.ZipFile, key: str, max_bytes: int) -> NDArray[Any]:
    with archive.open(f"{key}.npy") as stream:
        old = npy.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        count = math.prod(shape)
        size = archive.getinfo(f"{key}.npy").file_size if dtype.hasobject else count * dtype.itemsize
        if size > max_bytes:
            raise InputError(
                f"{archive.filename}: array {key!r} has {size} bytes, over the limit of {max_bytes}; "
                "raise max_array_bytes if you trust the file"
            )
        if dtype.hasobject:
            return _pickled_strings(stream, count)
        return np.frombuffer(stream.read(size), dtype, count).reshape(shape, order="F" if fortran else "C")


def _pickled_strings(stream: IO[bytes], count: int) -> NDArray[np.str_]:
    """The strings of a pickled object array, or none if it holds anything else.

    NumPy pickles the elements last, as one list.
    """
    strings: list[str] = []
    for opcode, argument, _ in pickletools.genops(stream.read()):
        if opcode.name == "EMPTY_LIST":
            strings = []
        elif opcode.name in _TEXT_OPCODES:
            strings.append(str(argument))
    return np.array(strings if len(strings) == count else [], np.str_)
