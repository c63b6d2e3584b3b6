"""Opens a profile as a stream of UTF-8, whatever its compression and encoding."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from isal import igzip, isal_zlib

from tracegen.system.errors import InputError
from tracegen.system.text import as_utf8

_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 1 << 16


class NoKernels(InputError):
    """The profile is valid, but no kernel ran while it was recorded."""


def refusal(path: str | Path, cause: str, remedy: str, kind: type[InputError] = InputError) -> InputError:
    """Make the error for a file that cannot be used, with the one-line message `path: cause; remedy`."""
    return kind(" ".join(f"{path}: {cause}; {remedy}".splitlines()))


def cut_short(path: str | Path, place: str = "") -> InputError:
    """Make the error for a file that ends too early. `place` says where, as in `at line 7`."""
    cause = f"the file is cut short {place}".rstrip()
    return refusal(path, cause, "copy it again, or let the profiler finish writing it")


class Source:
    """An open profile, as a reader gets it: decompressed, in UTF-8, and without a byte-order mark.

    Binary content passes unchanged. Reading more than `max_bytes` raises `InputError`.
    """

    def __init__(self, path: str | Path, stream: BufferedIOBase, max_bytes: int) -> None:
        self.path = Path(path)
        self._stream = stream
        self._max_bytes = max_bytes
        self._count = 0
        head, self._as_utf8 = as_utf8(self._read_raw(_HEAD_BYTES))
        self.head = head
        """The first 64 KiB or so, by which a format is recognised. `read` starts with them too."""
        self._pending = self.head

    def read(self, size: int) -> bytes:
        """Return up to `size` further bytes. The result is empty only at the end of the file."""
        while not self._pending and (raw := self._read_raw(size)):
            self._pending = self._as_utf8(raw)
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        """Yield a path for formats that cannot be streamed: the file itself, or a temporary decompressed copy."""
        if self.path.is_file() and not isinstance(self._stream, igzip.IGzipFile):
            yield self.path.resolve()
            return
        with tempfile.TemporaryDirectory(prefix="tracegen-") as folder:
            yield self.copy_to(Path(folder, "content"))

    def copy_to(self, path: str | Path) -> Path:
        """Write the content that has not been read yet to `path`, and return that path."""
        path = Path(path)
        with path.open("wb") as copy:
            while chunk := self.read(1 << 20):
                copy.write(chunk)
        return path

    def _read_raw(self, size: int) -> bytes:
        try:
            raw = self._stream.read(min(size, self._max_bytes - self._count + 1))
        except EOFError:
            raise cut_short(self.path) from None
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise refusal(self.path, f"its gzip data is damaged ({error})", "copy it again") from None
        self._count += len(raw)
        if self._count > self._max_bytes:
            raise _too_large(self.path, self._max_bytes)
        return raw


def _too_large(path: Path, max_bytes: int) -> InputError:
    cause = f"its content is larger than the limit of {max_bytes:,} bytes"
    return refusal(path, cause, "profile fewer steps, or raise max_bytes")


@contextmanager
def open_source(path: str | Path, max_bytes: int) -> Iterator[Source]:
    """Open a plain or gzipped profile. An unreadable file, or content over `max_bytes`, raises `InputError`."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(_GZIP):
                with igzip.IGzipFile(fileobj=file) as unzipped:
                    yield Source(path, unzipped, max_bytes)
            elif path.stat().st_size > max_bytes:
                raise _too_large(path, max_bytes)
            else:
                yield Source(path, file, max_bytes)
    except OSError as error:
        cause = f"it cannot be read ({error.strerror or error})"
        raise refusal(path, cause, "name a profile file that you may read") from None
