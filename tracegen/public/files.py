"""Getting public profiles onto this machine: downloaded into the user's cache, or found among local copies."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegen.public.manifest import PublicFile
from tracegen.readers.profile import read_profile
from tracegen.system.console import notice, track
from tracegen.system.errors import InputError
from tracegen.system.files import write_bytes, write_text
from tracegen.system.resources import cache_dir
from tracegen.traces.recording import Recording

_TIMEOUT_S = 30
_MISSING = "missing.txt"
_GONE, _FORBIDDEN, _TOO_MANY = (404, 410, 451), 403, 429


class Found(NamedTuple):
    """Where each public profile is on this machine, and which ones could not be had."""

    paths: dict[PublicFile, Path]
    unavailable: dict[PublicFile, str]
    """Each with the reason."""


def save_files(files: Sequence[PublicFile], out: Path, source: Path | None) -> Found:
    """Put the `files` into the folder `out`, from the local copies in `source` or else downloaded."""
    found = local_copies(files, source) if source else downloaded(files)
    saved = Found({}, found.unavailable)
    for file, path in found.paths.items():
        target, content = out / path.name, path.read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:  # a local copy may be an export of the original
            read_checked(file, path)
        if target.exists() and target.read_bytes() != content:
            saved.unavailable[file] = f"{target} is another file, and stays; give another out=DIR"
        else:
            write_bytes(target, content)
            saved.paths[file] = target
    return saved


def local_copies(files: Sequence[PublicFile], source: Path) -> Found:
    """Look for `files` in the folder `source`: at the manifest's `file`, or under the name that `download` gives."""
    if not source.is_dir():
        raise InputError(f"{source}: is not a folder; name the one that holds the copies, or leave it out to download")
    found = Found({}, {})
    for file in files:
        places = (source / file.file, source / Path(file.file).name, source / file.file_name)
        if path := next(filter(Path.is_file, places), None):
            found.paths[file] = path
        else:
            found.unavailable[file] = f"the folder of copies has neither {file.file} nor {file.file_name}"
    return found


def downloaded(files: Sequence[PublicFile], optional: Collection[PublicFile] = ()) -> Found:
    """Download the `files` that the user's cache lacks, and return where they are.

    Each is checked and kept as it arrives, so a rerun goes on from there. A network failure raises `InputError`, unless
    only `optional` files are still missing.
    """
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    cache = cache_dir("public")
    paths = {file: cache / file.file_name for file in files}
    wanted = [file for file, path in paths.items() if not path.is_file() or pooch.file_hash(str(path)) != file.sha256]
    if wanted:
        notice(f"Downloading {len(wanted)} public profiles into {cache}.")
    unavailable: dict[PublicFile, str] = {}
    failed: dict[PublicFile, str] = {}
    for done, file in enumerate(track(wanted, "Downloading")):
        try:
            pooch.retrieve(file.url, file.sha256, file.file_name, cache, None, pooch.HTTPDownloader(timeout=_TIMEOUT_S))
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if status in _GONE:
                unavailable[file] = f"it is gone from {file.url} (HTTP {status})"
            elif status in (None, _TOO_MANY):  # the next files would fare no better
                failed |= dict.fromkeys(wanted[done:], f"HTTP {status}" if status else type(error).__name__)
                break
            else:
                failed[file] = f"HTTP {status}"
        except ValueError:  # how Pooch reports a wrong checksum
            unavailable[file] = "the download does not have the manifest's checksum"
    # A server that forbids a few files will go on doing so. Where most are forbidden, a proxy is in the way.
    forbidden = [file for file, cause in failed.items() if cause == f"HTTP {_FORBIDDEN}"]
    if failed.keys() - {*optional, *(forbidden if 2 * len(forbidden) < len(files) else ())}:
        raise _offline(list(failed), cache, next(iter(failed.values())))
    (cache / _MISSING).unlink(missing_ok=True)
    unavailable |= {file: f"it could not be downloaded ({cause})" for file, cause in failed.items()}
    return Found({file: path for file, path in paths.items() if file not in unavailable}, unavailable)


def _offline(missing: Sequence[PublicFile], cache: Path, cause: str) -> InputError:
    listing, first = cache / _MISSING, missing[0]
    write_text(listing, "".join(f'url = "{file.url}"\noutput = "{file.file_name}"\n' for file in missing))
    return InputError(
        f"{len(missing)} public profiles could not be downloaded ({cause}), starting with {first.url} as "
        f"{first.file_name}; run this again to resume, or take the list {listing} to a machine with a network, run "
        f"`curl --fail --config {_MISSING}` there, and put the files into {cache}"
    )


def read_checked(file: PublicFile, path: Path) -> Recording:
    """Read the profile at `path`, and refuse it unless its launches are those that the manifest lists for `file`."""
    remedy = "remove it to go on without it"
    try:
        recording = read_profile(path)
    except InputError as error:
        raise InputError(f"{error}, or {remedy}") from None
    total_ns = int(recording.duration_ns.sum())
    if len(recording) != file.launches or file.total_ns not in (None, total_ns):
        raise InputError(
            f"{path}: has {len(recording)} launches of {total_ns} ns in all, and the manifest lists {file.launches}"
            + (f" of {file.total_ns} ns" if file.total_ns else "")
            + f"; replace it with {file.url}, or {remedy}"
        )
    return recording
