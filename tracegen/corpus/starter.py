"""The starter corpus: Recordings without their traces, which are rebuilt from them."""

import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from tracegen.corpus.layout import Location, find_failures, find_recordings, find_traces
from tracegen.corpus.store import corpus_lock, store
from tracegen.files import atomic_write
from tracegen.progress import track
from tracegen.traces.recording_file import read_recording

_TAR_OVERHEAD = 120
"""A generous figure for what a member's header takes once compressed."""


def combine(starter: Path, captured: Path, root: Path) -> None:
    """Bring `root` up to date with both. Where both have a workload, the capture wins."""
    origins = {(at.motif, at.variant): at for at in (*find_recordings(starter), *find_traces(captured))}
    for stale in find_traces(root):
        if (stale.motif, stale.variant) not in origins:
            stale.tensor.unlink()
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
            for source, copy in ((origin.labels, target.labels), (origin.tensor, target.tensor)):
                with source.open("rb") as reader, atomic_write(copy) as writer:
                    shutil.copyfileobj(reader, writer)


def pack(root: Path, first: Sequence[Location], archive: Path, prefix: str, max_bytes: int) -> tuple[int, int]:
    """Archive what fits: Recordings (those in `first` ahead), then failures with their raw files.

    Failures keep up to an eighth of the room. Returns how many Recordings went in, and how many files did not.
    """
    records = find_failures(root)
    raw = [path for record in records for path in sorted(record.parent.glob("[!.]*")) if path.is_file()]
    raw = [path for path in raw if path.name != records[0].name]
    recordings = [at.recording for at in dict.fromkeys([*first, *find_recordings(root)]) if at.recording.exists()]
    cost = {path: path.stat().st_size + _TAR_OVERHEAD for path in (*records, *recordings, *raw)}
    reserved = min(sum(cost[path] for path in (*records, *raw)), max_bytes // 8)
    chosen: list[Path] = []
    used = 0
    for paths, limit in ((recordings, max_bytes - reserved), ([*records, *raw], max_bytes)):
        for path in paths:
            if used + cost[path] < limit:
                chosen.append(path)
                used += cost[path]
    with atomic_write(archive) as stream, tarfile.open(fileobj=stream, mode="w:gz", format=tarfile.GNU_FORMAT) as tar:
        for path in chosen:
            member = tarfile.TarInfo(f"{prefix}/{path.relative_to(root).as_posix()}")
            member.size, member.mtime = path.stat().st_size, int(path.stat().st_mtime)
            with path.open("rb") as content:
                tar.addfile(member, content)
    return len(set(chosen) & set(recordings)), len(cost) - len(chosen)
