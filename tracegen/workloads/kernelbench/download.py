"""Fetches the pinned KernelBench commit into the user's cache once, and checks its files before they are run."""

import hashlib
import io
import re
import tarfile
import zlib
from pathlib import Path
from typing import Any

from filelock import FileLock

from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import staged, visible_files, write_bytes
from tracegen.system.resources import cache_dir

COMMIT = "423217d9fda91e0c2d67e4a43bf62f96f6d104f1"
URL = f"https://github.com/ScalingIntelligence/KernelBench/archive/{COMMIT}.tar.gz"
SHA256 = "b4c32315cb09ee0dcc1f6d81fa56a28034d2aa4496bb47c34792c0bf50aa26e9"
"""The `checksum` of that commit's files. The archive itself has no fixed one, since GitHub may compress it anew."""

_WANTED = re.compile(r"[\w-][\w.-]*/(LICENSE|KernelBench/level[0-9]/\w[\w.+-]*\.py)", re.ASCII)
_MAX_BYTES = 2**28
"""Of the archive, and of its content."""
_TIMEOUT_S = 30


def pinned_checkout() -> Path:
    """Return the cached folder with the pinned commit's problems and licence, and download it if it is absent."""
    target = cache_dir("kernelbench") / COMMIT
    try:
        if not target.is_dir():
            with FileLock(target.with_suffix(".lock")):
                if not target.is_dir():
                    _download(target)
    except (OSError, EOFError, ValueError, ImportError, zlib.error, tarfile.TarError) as error:
        cause = type(error).__name__ if "ConnectionPool" in str(error) else str(error).partition("\n")[0]
        raise InputError(f"cannot fetch KernelBench ({cause}); download {URL}, unpack it and pass source=") from None
    if checksum(target) != SHA256:
        raise InputError(
            f"{target}: its files are not those of KernelBench {COMMIT[:7]}; remove the folder to download them "
            "again, or pass it as source= to run them as they are"
        )
    return target


def checksum(folder: Path) -> str:
    """Return the SHA-256 of what `sha256sum` prints for the files below `folder`, in the order of their paths."""
    names = sorted(str(path.relative_to(folder)) for path in visible_files(folder) if path.parent.name != "__pycache__")
    lines = "".join(f"{hashlib.sha256((folder / name).read_bytes()).hexdigest()}  {name}\n" for name in names)
    return hashlib.sha256(lines.encode(errors="replace")).hexdigest()


class _Archive(io.BytesIO):
    def write(self, chunk: Any) -> int:
        _check_size(self.tell() + len(chunk))
        return super().write(chunk)


def _download(target: Path) -> None:
    """Writes regular files with expected names only, so no link or `..` can lead out of the folder."""
    import pooch

    pooch.HTTPDownloader(timeout=_TIMEOUT_S)(URL, archive := _Archive(), None)
    archive.seek(0)
    with staged(target) as folder, tarfile.open(fileobj=archive, mode="r:gz") as members:
        for member in members:
            _check_size(member.offset_data + member.size)
            match = _WANTED.fullmatch(member.name)
            if match and member.isfile() and not member.issparse() and (content := members.extractfile(member)):
                write_bytes(folder / match[1], content.read())
        if checksum(folder) != SHA256:
            raise ValueError("its files do not have the pinned checksum")
    notice(f"Downloaded KernelBench {COMMIT[:7]} into {target.parent}.")


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ValueError(f"the archive exceeds {_MAX_BYTES >> 20} MiB")
