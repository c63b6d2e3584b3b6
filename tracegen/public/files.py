"""Getting public profiles onto this machine: downloaded into the user's cache, or found among local copies."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegen.errors import InputError
from tracegen.files import write_text
from tracegen.progress import notice, track
from tracegen.public.manifest import PublicFile
from tracegen.resources import cache_dir

_TIMEOUT_S = 30
_GONE = (404, 410, 451)


class Found(NamedTuple):
    paths: dict[PublicFile, Path]
    unavailable: dict[PublicFile, str]
    """Each with the reason."""


def local_copies(files: Sequence[PublicFile], source: Path) -> Found:
    """A copy lies at the manifest's `file` under `source`, or in `source` itself under its downloaded name."""
    if not source.is_dir():
        raise InputError(f"{source}: is not a folder; name the one that holds the copies, or leave it out to download")
    found = Found({}, {})
    for file in files:
        if path := next(filter(Path.is_file, (source / file.file, source / file.file_name)), None):
            found.paths[file] = path
        else:
            found.unavailable[file] = f"the folder of copies has no {file.file}"
    return found


def downloaded(files: Sequence[PublicFile], optional: Collection[PublicFile] = ()) -> Found:
    """Download what the cache lacks. Each file is checked and kept as it arrives, so a rerun goes on from there.

    A network failure is refused with instructions, unless only `optional` files are still missing.
    """
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    cache = cache_dir("public")
    paths = {file: cache / file.file_name for file in files}
    wanted = [file for file, path in paths.items() if not path.is_file() or pooch.file_hash(str(path)) != file.sha256]
    if wanted:
        notice(f"Downloading {len(wanted)} public profiles into {cache}.")
    unavailable = {}
    for done, file in enumerate(track(wanted, "Downloading")):
        try:
            pooch.retrieve(file.url, file.sha256, file.file_name, cache, None, pooch.HTTPDownloader(timeout=_TIMEOUT_S))
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if status in _GONE:
                unavailable[file] = f"it is gone from {file.url} (HTTP {status})"
                continue
            cause = f"HTTP {status}" if status else type(error).__name__
            if not set(wanted[done:]) <= set(optional):
                raise _offline(wanted[done:], cache, cause) from None
            unavailable |= dict.fromkeys(wanted[done:], f"it could not be downloaded ({cause})")
            break
        except ValueError:  # how Pooch reports a wrong checksum
            unavailable[file] = f"what {file.url} serves does not have the manifest's checksum"
    return Found({file: path for file, path in paths.items() if file not in unavailable}, unavailable)


def _offline(missing: Sequence[PublicFile], cache: Path, cause: str) -> InputError:
    listing, first = cache / "missing.txt", missing[0]
    write_text(listing, "".join(f'url = "{file.url}"\noutput = "{file.file_name}"\n' for file in missing))
    return InputError(
        f"{len(missing)} public profiles could not be downloaded ({cause}), starting with {first.url} as "
        f"{first.file_name}; run this again to resume, or take the list {listing} to a machine with a network, run "
        f"`curl --fail --config missing.txt` there, and put the files into {cache}"
    )
