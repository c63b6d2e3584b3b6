"""Builds the corpora `public` and `public_counters` from the manifest's profiles."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from tracegen.corpus.deriving import derive_again
from tracegen.corpus.failures import MANIFEST_BACKEND, Failure, clear_failure, left_out_files, record_failure
from tracegen.corpus.importing import ImportSettings, import_profile
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import IMPORTED, Location, find_traces, profile_window, split_file
from tracegen.corpus.store import corpus_lock, require_source
from tracegen.public.files import downloaded, local_copies, read_checked
from tracegen.public.manifest import CORPORA, PublicFile, public_files
from tracegen.system.console import notice, track
from tracegen.system.errors import InputError
from tracegen.system.files import earlier_folder, move_all
from tracegen.system.nvidia import find_program

_PROGRAMS = {"nsys-rep": "nsys", "ncu-rep": "ncu"}
"""What it takes to read an original of each form."""


def build_corpus(name: str, root: Path, source: Path | None = None) -> None:
    """Build the public corpus `name` in `root`, or add the profiles that it still lacks.

    They are read from the local copies in `source`, or else downloaded. A file that cannot be had is named, and
    recorded in the corpus as left out. The next call tries it again. Stored profiles follow today's rules and the
    manifest's labels and groups, for which their files are not needed.
    """
    files = list(filter(CORPORA[name], public_files()))
    require_source(root, "measured")
    with FileLock(root.with_name(f".{root.name}.lock")):  # for the processes of one training run
        stored = _stored(root)
        whole = _whole(files, stored).values()
        wanted = [file for file in files if file not in whole]
        left_out: dict[PublicFile, str] = {}
        if wanted:
            left_out = _add(wanted, root, source, {profile.identity: profile.name for profile in stored})
            _set_aside_parts(root, left_out, stored)
            stored = _stored(root)
        if len(left_out) == len(files):
            reason = Counter(left_out.values()).most_common(1)[0][0]
            example = next(file.name for file in left_out if left_out[file] == reason)
            raise InputError(
                f"none of the {len(files)} profiles of data={name} can be used: for {example}, {reason}; "
                f"check {'data.source' if source else 'the network and any proxy'}"
            )
        if len(left_out) < len(wanted) and split_file(root, "train").exists():
            notice(f"The split was made with fewer files; `tracegen split root={root} fresh=true` makes it with all.")
        for file in files:
            place = Location(root, IMPORTED, file.name)
            if file in left_out:
                record_failure(place, Failure(file.name, "skipped", left_out[file], MANIFEST_BACKEND))
                notice(f"Leaving out {file.name}: {left_out[file]}.")
            else:
                clear_failure(place)
        if count := derive_again(root, {folder: _settings(file) for folder, file in _whole(files, stored).items()}):
            notice(f"Updated {count} traces in {root}, since the rules or the manifest have changed.")


class _Stored(NamedTuple):
    """A profile in the corpus."""

    folder: Path
    name: str
    identity: str


def _stored(root: Path) -> Counter[_Stored]:
    """How many launches the corpus has of each profile."""
    launches: Counter[_Stored] = Counter()
    for entry in read_index(root) if find_traces(root) else ():
        if window := profile_window(entry.path):
            launches[_Stored(entry.location.folder.parent, window.name, window.identity)] += entry.n_kernels
    return launches


def _whole(files: Sequence[PublicFile], stored: Counter[_Stored]) -> dict[Path, PublicFile]:
    """The files that the corpus has with all their launches, by their folder."""
    listed = {(file.name, file.launches): file for file in files}
    return {one.folder: file for one, launches in stored.items() if (file := listed.get((one.name, launches)))}


def _set_aside_parts(root: Path, left_out: Collection[PublicFile], stored: Counter[_Stored]) -> None:
    """Move what the corpus has of the files that are left out to the same place in `root/earlier/<n>`."""
    listed = {file.name: file.launches for file in left_out}
    if parts := [one.folder for one, launches in stored.items() if launches < listed.get(one.name, 0)]:
        with corpus_lock(root):
            earlier = earlier_folder(root)
            move_all((folder, earlier / folder.relative_to(root)) for folder in parts)
        notice(f"{len(parts)} profiles were stored only in part and cannot be completed; they are now in {earlier}.")


def _settings(file: PublicFile) -> ImportSettings:
    return ImportSettings(names=True, group=file.group, fallback=file.label, credit=file.credit)


def _add(files: Sequence[PublicFile], root: Path, source: Path | None, names: dict[str, str]) -> dict[PublicFile, str]:
    """Returns the files that were left out, each with the reason."""
    found = local_copies(files, source) if source else None
    # A copy of a report is its export, which takes no program to read.
    originals = [file for file, path in found.paths.items() if path.name == file.file_name] if found else files
    left_out = {file: reason for file in originals if (reason := _lacking_program(file))}
    if found is None:
        known = left_out_files(root)
        found = downloaded([f for f in files if f not in left_out], optional=[f for f in files if f.name in known])
    if readable := [(file, path) for file, path in found.paths.items() if file not in left_out]:
        notice(f"Importing {len(readable)} public profiles into {root}.")
    for file, path in track(readable, "Importing"):
        try:
            recording = read_checked(file, path)
            if (other := names.setdefault(recording.provenance.identity, file.name)) != file.name:
                raise InputError(f"{path}: is the same profile as {other}; replace the wrong copy, and remove {root}")
        except InputError as error:
            if source:  # the user can mend a local copy, but not an original whose checksum is right
                raise
            left_out[file] = str(error).removeprefix(f"{path}: ").rpartition("; ")[0]
            continue
        import_profile(root, recording, file.name, _settings(file))
    return left_out | found.unavailable


def _lacking_program(file: PublicFile) -> str | None:
    program = _PROGRAMS.get(file.form)
    if program and not find_program(program):
        return f"reading it needs `{program}`, which is not on the PATH or in TRACEGEN_{program.upper()}"
    return None
