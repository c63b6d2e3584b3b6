"""The starter corpus: Recordings without their traces, which are rebuilt from them."""

import itertools
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from tracegen.corpus.layout import Location, find_failures, find_recordings, find_traces
from tracegen.corpus.store import copy_files, corpus_lock, set_aside_trace, store, stored_provenance
from tracegen.system.console import track
from tracegen.system.files import atomic_write, earlier_folder
from tracegen.system.outputs import new_result
from tracegen.traces.recording import TIMELINE_ONLY
from tracegen.traces.recording_file import read_recording

_TAR_OVERHEAD = 120
"""A generous figure for what a member's header takes once compressed."""


def combine(starter: Path, captured: Path, root: Path) -> None:
    """Make the corpus `root` hold the traces of both `starter` and `captured`, and no others.

    Where both have a workload, the captured trace is used, unless only the starter's has counters.
    """
    origins = {(at.motif, at.variant): at for at in find_recordings(starter)}
    for at in find_traces(captured):
        shipped = origins.get((at.motif, at.variant))
        if not (shipped and _lacks_counters(at) and not _lacks_counters(shipped)):
            origins[at.motif, at.variant] = at
    if stale := [at for at in find_traces(root) if (at.motif, at.variant) not in origins]:
        with corpus_lock(root):
            earlier = earlier_folder(root)
            for at in stale:
                set_aside_trace(at, earlier)
    for key, origin in track(list(origins.items()), "Building traces"):
        target = Location(root, *key)
        newest = origin.tensor if origin.root == captured else origin.recording
        if target.tensor.exists() and target.tensor.stat().st_mtime_ns >= newest.stat().st_ctime_ns:
            continue
        if origin.recording.exists():
            store(target, read_recording(origin.recording), overwrite=True)
            continue
        with corpus_lock(root):
            target.recording.unlink(missing_ok=True)
            copy_files(origin, target)


def _lacks_counters(location: Location) -> bool:
    stored = stored_provenance(location)
    return stored is not None and stored.backend == TIMELINE_ONLY


class Archives:
    """Packs the Recordings of the corpus `root` into the `.tar.gz` file `first`, then `NAME.2.tar.gz` and so on.

    Each holds at most `max_bytes`, except that a larger Recording gets one of its own. The Recordings at `places` come
    first. Failures and their raw files get up to an eighth of the first archive.
    Every path in an archive starts with the folder `prefix`.
    """

    def __init__(self, root: Path, places: Sequence[Location], first: Path, prefix: str, max_bytes: int) -> None:
        self.root, self._places, self._first, self._prefix, self._max_bytes = root, places, first, prefix, max_bytes
        self.counts: dict[Path, int] = {}
        """The number of Recordings in each archive that `pack` wrote last."""
        self.left_out = 0
        """How many files of failures are in none."""
        # Checked now, before any timeline gains its counters.
        self._replaceable = {archive for archive in self._existing() if _is_unpacked(archive, root, prefix)}

    def pack(self) -> None:
        """Write the archives. Those that are there move to `earlier/` if they hold anything that the corpus lacked."""
        recordings, failures = _contents(self.root, self._places)
        parts = [_fitting(recordings, failures, self._max_bytes)]
        packed = set(parts[0])
        while rest := {path: cost for path, cost in recordings.items() if path not in packed}:
            parts.append(_fitting(rest, {}, self._max_bytes) or [next(iter(rest))])
            packed.update(parts[-1])
        archives, existing = dict(zip(self._names(), parts, strict=False)), self._existing()
        folder, is_free = self._first.parent, self._replaceable.issuperset(existing)
        with nullcontext(folder) if is_free else new_result(folder, "archive", lambda _: existing) as out:
            # Last first: as the starter grows, Recordings move to later archives, and so are never in none.
            for path, part in reversed(archives.items()):
                _write(out / path.name, part, self.root, self._prefix)
        for stale in existing - archives.keys() if is_free else ():
            stale.unlink(missing_ok=True)
        self.counts = {path: sum(file in recordings for file in part) for path, part in archives.items()}
        self.left_out, self._replaceable = len(recordings) + len(failures) - len(packed), set(archives)

    def _names(self) -> Iterator[Path]:
        yield self._first
        stem = self._first.name.removesuffix(".tar.gz")
        yield from (self._first.with_name(f"{stem}.{number}.tar.gz") for number in itertools.count(2))

    def _existing(self) -> list[Path]:
        names = self._names()
        return [*filter(Path.exists, [next(names)]), *itertools.takewhile(Path.exists, names)]


def _is_unpacked(archive: Path, root: Path, prefix: str) -> bool:
    """Whether every file of the archive is in the corpus `root`, byte for byte."""
    with suppress(tarfile.TarError, OSError, EOFError, zlib.error), tarfile.open(archive, "r:gz") as tar:
        for member in tar:
            path, content = root / member.name.removeprefix(f"{prefix}/"), member.isfile() and tar.extractfile(member)
            if not (content and path.is_file() and path.read_bytes() == content.read()):
                return False
        return True
    return False


def _contents(root: Path, first: Sequence[Location]) -> tuple[dict[Path, int], dict[Path, int]]:
    """The Recordings and the files of failures, each with the bytes that it takes."""
    records = find_failures(root)
    raw = [path for record in records for path in sorted(record.parent.glob("[!.]*")) if path.is_file()]
    raw = [path for path in raw if path.name != records[0].name]
    present = find_recordings(root)
    wanted = set(present)
    recordings = [at.recording for at in dict.fromkeys([*(at for at in first if at in wanted), *present])]

    def costs(paths: Sequence[Path]) -> dict[Path, int]:
        return {path: path.stat().st_size + _TAR_OVERHEAD for path in paths}

    return costs(recordings), costs([*records, *raw])


def _fitting(recordings: dict[Path, int], failures: dict[Path, int], max_bytes: int) -> list[Path]:
    reserved = min(sum(failures.values()), max_bytes // 8)
    chosen: list[Path] = []
    used = 0
    for costs, limit in ((recordings, max_bytes - reserved), (failures, max_bytes)):
        for path, cost in costs.items():
            if used + cost < limit:
                chosen.append(path)
                used += cost
    return chosen


def _write(archive: Path, files: Sequence[Path], root: Path, prefix: str) -> None:
    with (
        atomic_write(archive) as stream,
        tarfile.open(fileobj=stream, mode="w:gz", format=tarfile.GNU_FORMAT, compresslevel=3) as tar,
    ):
        for path in files:
            member = tarfile.TarInfo(f"{prefix}/{path.relative_to(root).as_posix()}")
            member.size, member.mtime = path.stat().st_size, int(path.stat().st_mtime)
            with path.open("rb") as content:
                tar.addfile(member, content)
