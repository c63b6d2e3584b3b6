"""The record of workloads and public profiles that gave no trace, or no counters."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from tracegen.corpus.layout import IMPORTED, Location, find_failures
from tracegen.system.errors import InputError
from tracegen.system.files import write_json

MANIFEST_BACKEND = "manifest"
"""The `backend` of a public profile that could not be had."""


class Failure(msgspec.Struct, frozen=True):
    """Why a workload or a public profile has no trace, or no counters: the content of a `failure.json`."""

    workload: str
    status: str
    """`failed` or `skipped`."""
    reason: str
    backend: str
    log: str = ""


class _Listed(msgspec.Struct):
    raw_files: list[str] = []


def record_failure(location: Location, failure: Failure, raw_files: Sequence[Path] = ()) -> None:
    """Store `failure` for the trace at `location`, in place of any earlier one, with copies of the `raw_files`."""
    clear_failure(location)
    listed = {"raw_files": [path.name for path in raw_files]} if raw_files else {}
    write_json(location.failure, msgspec.to_builtins(failure) | listed)
    for path in raw_files:
        shutil.copyfile(path, location.failure.with_name(path.name))


def clear_failure(location: Location) -> None:
    """Remove the failure that is stored for `location`, and the raw files that it lists. Other files stay."""
    with suppress(FileNotFoundError, msgspec.MsgspecError, UnicodeError):
        listed = msgspec.json.decode(location.failure.read_bytes(), type=_Listed).raw_files
        for path in location.failure.parent.iterdir():
            if path.name in listed:
                path.unlink(missing_ok=True)
    location.failure.unlink(missing_ok=True)


def read_failures(root: Path, motif: str = "") -> list[Failure]:
    """The failures that a corpus has stored, for one `motif` or for all."""
    failures = []
    for path in find_failures(root, motif):
        try:
            failures.append(msgspec.json.decode(path.read_bytes(), type=Failure))
        except msgspec.MsgspecError as error:
            raise InputError(f"{path}: is damaged ({error}); remove it") from None
    return failures


def left_out_files(root: Path) -> dict[str, str]:
    """The public profiles that the corpus should have and lacks: the reason for each, by its name."""
    return {one.workload: one.reason for one in read_failures(root, IMPORTED) if one.backend == MANIFEST_BACKEND}


def left_out_warning(names: Collection[str]) -> str:
    """The sentence to show beside scores, given the names of the public profiles that were left out."""
    return (
        "The scores are not those of the whole corpus, since these public profiles were left out: "
        f"{', '.join(sorted(names))}."
    )
