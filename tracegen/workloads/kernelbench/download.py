"""Fetches the pinned KernelBench commit into the user's cache, once."""

import http.client
import re
import shutil
import tarfile
import urllib.request
import zlib
from pathlib import Path

from filelock import FileLock

from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.resources import cache_dir

COMMIT = "423217d9fda91e0c2d67e4a43bf62f96f6d104f1"
URL = f"https://github.com/ScalingIntelligence/KernelBench/archive/{COMMIT}.tar.gz"

_WANTED = re.compile(r"[\w-][\w.-]*/(LICENSE|KernelBench/level[0-9]/\w[\w.+-]*\.py)", re.ASCII)
_MAX_BYTES = 2**28
"""Of the archive, and of its content."""
_TIMEOUT_S = 30


def pinned_checkout() -> Path:
    """Return the cached folder with the pinned commit's problems and licence, and download it if it is absent."""
    target = cache_dir("kernelbench") / COMMIT
    if target.is_dir():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.is_dir():
                _install(target)
    except (OSError, EOFError, ValueError, zlib.error, tarfile.TarError, http.client.HTTPException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot fetch KernelBench ({cause}); download {URL}, unpack it and pass source=") from None
    return target


def _install(target: Path) -> None:
    work = target.with_suffix(".partial")
    shutil.rmtree(work, ignore_errors=True)  # left by a killed process
    work.mkdir()
    try:
        _fetch(work / "archive")
        _unpack(work / "archive", work / "content")
        (work / "content").rename(target)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _fetch(archive: Path) -> None:
    with urllib.request.urlopen(URL, timeout=_TIMEOUT_S) as response, archive.open("wb") as stream:
        notice(f"Downloading KernelBench {COMMIT[:7]} into {cache_dir('kernelbench')}.")
        while chunk := response.read(2**20):
            stream.write(chunk)
            _check_size(stream.tell())


def _unpack(archive: Path, folder: Path) -> None:
    """Writes regular files with expected names only, so no link or `..` can lead out of `folder`."""
    with tarfile.open(archive, "r:gz") as members:
        for member in members:
            _check_size(member.offset_data + member.size)
            match = _WANTED.fullmatch(member.name)
            if match and member.isfile() and not member.issparse() and (content := members.extractfile(member)):
                path = folder / match[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
        # Gzip's checksum is at the end, and tarfile stops before it.
        while members.fileobj and members.fileobj.read(2**20):
            _check_size(members.fileobj.tell())
    if not any(folder.glob("KernelBench/level1/*.py")):
        raise ValueError("the archive has no problems")


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ValueError(f"the archive exceeds {_MAX_BYTES >> 20} MiB")
