"""The record of workloads and public profiles that gave no trace, or no counters."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from tracegen.corpus.layout import IMPORTED, Location, find_failures
from tracegen.errors import InputError
from tracegen.files import write_json

MANIFEST_BACKEND = "manifest"
"""The `backend` of a public profile that could not be had."""


class Failure(msgspec.Struct, frozen=True):
    workload: str
    status: str
    """`failed` or `skipped`."""
    reason: str
    backend: str
    log: str = ""


def record_failure(location: Location, failure: Failure, raw_files: Iterable[Path] = ()) -> None:
    clear_failure(location)
    write_json(location.failure, msgspec.to_builtins(failure))
    for path in raw_files:
        shutil.copyfile(path, location.failure.with_name(path.name))


def clear_failure(location: Location) -> None:
    """Folders stay, since they belong to other variants."""
    for path in location.failure.parent.glob("[!.]*"):
        if path.is_file():
            path.unlink(missing_ok=True)


def read_failures(root: Path, motif: str = "") -> list[Failure]:
    failures = []
    for path in find_failures(root, motif):
        try:
            failures.append(msgspec.json.decode(path.read_bytes(), type=Failure))
        except msgspec.MsgspecError as error:
            raise InputError(f"{path}: is damaged ({error}); remove it") from None
    return failures


def left_out_files(root: Path) -> dict[str, str]:
    """The public profiles that the corpus should have and lacks, each with the reason."""
    return {one.workload: one.reason for one in read_failures(root, IMPORTED) if one.backend == MANIFEST_BACKEND}


def left_out_warning(names: Collection[str]) -> str:
    return (
        "The scores are not those of the whole corpus, since these public profiles were left out: "
        f"{', '.join(sorted(names))}."
    )
