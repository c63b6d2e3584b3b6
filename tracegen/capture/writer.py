"""Finds the workloads that a corpus still lacks, and stores each result of a sweep as it arrives."""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracegen.capture.backends import Backend, NotCompiled, Outcome
from tracegen.capture.worker import Failed
from tracegen.corpus.failures import Failure, clear_failure, record_failure
from tracegen.corpus.layout import Location, find_recordings
from tracegen.corpus.privacy import placeholder
from tracegen.corpus.splits import how_to_split_anew
from tracegen.corpus.store import corpus_lock, set_aside_trace, store_captured, stored_provenance
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import earlier_folder
from tracegen.traces.recording import ORIGIN, TIMELINE_ONLY, Provenance, Recording
from tracegen.traces.recording_file import read_recording
from tracegen.workloads.base import Workload
from tracegen.workloads.edits import changes

_BATCH_S = 30
"""Where results arrive one by one and not in batches, `on_batch` is called after this many seconds."""


@dataclass
class Tally:
    """The result of a sweep: how many workloads were captured, already present, unfinished, skipped or failed."""

    captured: int = 0
    present: int = 0
    """Workloads that were in the corpus before the sweep, or that another process stored first."""
    left: int = 0
    """Workloads that were not finished within the time budget."""
    problems: list[Failure] = field(default_factory=list)
    flags: Counter[str] = field(default_factory=Counter)
    without_counters: int = 0
    """How many of the unfinished, skipped and failed workloads have at least their timeline stored."""
    not_compiled: int = 0
    """How many of the skipped workloads suit the GPU, and were skipped for want of a working nvcc or CUTLASS."""
    replaced: int = 0
    """How many traces of edited workloads have moved to the folder `earlier`."""
    earlier: Path | None = None
    outdated: int = 0
    """How many edited workloads still have their old traces, for want of new ones."""


def _edits_of(workload: Workload, stored: Provenance | None) -> list[str]:
    """Return what has changed in a workload since its trace was stored: `code`, `group`, or names of settings."""
    if not stored:
        return []
    regrouped = ["group"] * (placeholder(stored.group) != placeholder(workload.group))
    return changes(workload.details, stored.details, is_cuda=bool(workload.libraries)) or regrouped


class OutdatedTraces:
    """The stored traces that a sweep of `workloads` replaces. They move to one `earlier/<n>`, laid out as a corpus.

    `todo` are those that it will capture, and `edited` says what has changed in each edited one, by name. This tells
    the user of them, and counts them in `tally`.
    """

    def __init__(
        self,
        root: Path,
        workloads: Sequence[Workload],
        todo: Sequence[Workload],
        edited: dict[str, list[str]],
        tally: Tally,
    ) -> None:
        self._root, self._edited, self._tally = root, edited, tally
        if edited:
            name, changed = next(iter(edited.items()))
            notice(f"Capturing {len(edited)} edited workloads again, such as {name} (changed: {', '.join(changed)}).")

        # A problem file is named by its content, so its old traces have other names, and are found by its path.
        self._of_files: dict[str, list[Location]] = defaultdict(list)
        namesakes: dict[str, Path] = {}
        files = [workload for workload in workloads if ORIGIN in workload.details]
        origins, groups, motifs = {w.details[ORIGIN] for w in files}, {w.group for w in files}, {w.motif for w in files}
        for place in find_recordings(root) if files else ():
            if place.motif in motifs and (stored := stored_provenance(place)) and stored.group not in groups:
                if (origin := stored.details.get(ORIGIN, "")) in origins:
                    self._of_files[origin].append(place)
                elif name := stored.details.get("file", ""):
                    namesakes[name] = Location(root, place.motif, place.variant.partition("/")[0]).folder
        for name in sorted(namesakes.keys() & {workload.details.get("file") for workload in todo}):
            notice(
                f"{namesakes[name]} is of another file named {name}, and stays. If that was an earlier "
                f"version of this one, remove the folder and {how_to_split_anew(root)}."
            )
        for origin in self._of_files.keys() - {workload.details.get(ORIGIN) for workload in todo}:
            del self._of_files[origin]
        tally.outdated = len(edited) + len(self._of_files)

    def make_way_for(self, workload: Workload, place: Location) -> None:
        """Move out the traces that a new capture of `workload`, which belongs at `place`, replaces."""
        tally = self._tally
        with corpus_lock(self._root):  # another sweep may have replaced them already
            old = [at for at in self._of_files.pop(workload.details.get(ORIGIN, ""), ()) if at.recording.exists()]
            for at in old + [place] * bool(_edits_of(workload, stored_provenance(place))):
                tally.earlier = tally.earlier or earlier_folder(self._root)
                set_aside_trace(at, tally.earlier)
                tally.replaced += 1
        self._edited.pop(workload.name, None)
        tally.outdated = len(self._edited) + len(self._of_files)


@dataclass
class TraceWriter:
    """Writes a sweep's results into the corpus at `root`, and counts them. The threads of all devices share one."""

    root: Path
    backend: type[Backend]
    recordings_only: bool
    on_recording: Callable[[Workload, Recording], None] | None
    on_batch: Callable[[], object] | None
    tally: Tally

    def __post_init__(self) -> None:
        self._lock = threading.RLock()
        self._timelines: set[str] = set()
        self._batch_began = time.monotonic()

    def place(self, workload: Workload) -> Location:
        """Return where the workload's files belong in the corpus."""
        return Location(self.root, workload.motif, workload.variant)

    def missing(self, workloads: Sequence[Workload], cache_control: str) -> list[Workload]:
        """Return the workloads that are absent or were edited, in the order given but with earlier failures last.

        This also sets the tally's starting counts, and tells the user of stored traces that have other settings.
        """
        todo, other_control, edited = [], 0, {}
        for workload in workloads:
            place = self.place(workload)
            if not (place.recording if self.recordings_only else place.tensor).exists():
                todo.append(workload)
            elif changed := _edits_of(workload, stored := stored_provenance(place)):
                todo.append(workload)
                edited[workload.name] = changed
            elif stored and self.backend.adds_counters and stored.backend == TIMELINE_ONLY:
                todo.append(workload)
                self._timelines.add(workload.name)
            elif stored and stored.backend == self.backend.name:
                other_control += stored.details.get("cache_control", "none") != cache_control
        self._outdated = OutdatedTraces(self.root, workloads, todo, edited, self.tally)
        if other_control and self.backend.adds_counters:
            notice(
                f"{other_control} stored traces were captured with another cache_control, and are not replaced. "
                f"To capture them with cache_control={cache_control}, use a new root=DIR."
            )
        self.tally.present, self.tally.left = len(workloads) - len(todo), len(todo)
        self.tally.without_counters = len(self._timelines)
        return sorted(todo, key=lambda workload: self.place(workload).failure.exists())

    def stored_timeline(self, workload: Workload) -> Recording | None:
        """Return the workload's stored timeline if counters can be added to it, and otherwise None.

        It must have been checked for lost kernels, and have no failure on record.
        """
        place = self.place(workload)
        if workload.name in self._timelines and not place.failure.exists():
            with contextlib.suppress(InputError):
                stored = read_recording(place.recording)
                if "lead_in" in stored.provenance.details:
                    return stored
        return None

    def store_timeline(self, workload: Workload, recording: Recording) -> None:
        """Store a timeline before its counters are tried, unless the workload already has one."""
        with self._lock:
            if workload.name not in self._timelines:
                self._store(workload, recording, overwrite=False)
                self._timelines.add(workload.name)
                self.tally.without_counters += 1
            self._end_long_batch()

    def write(self, outcome: Outcome) -> None:
        """Store an outcome's Recording, or record why it was skipped or failed, and update the tally."""
        workload, result, tally = outcome.workload, outcome.result, self.tally
        place = self.place(workload)
        with self._lock:
            has_timeline = workload.name in self._timelines
            if isinstance(result, Recording):
                is_new = self._store(workload, result, overwrite=has_timeline)
                tally.captured += is_new
                tally.present += not is_new
                tally.without_counters -= has_timeline
                tally.flags.update(result.provenance.flags if is_new else ())
                if self.on_recording and is_new:
                    self.on_recording(workload, result)
            else:
                status, log = ("failed", result.log) if isinstance(result, Failed) else ("skipped", "")
                if isinstance(result, Failed):
                    what = "keeps its timeline, but has no counters" if has_timeline else "failed"
                    notice(f"{place.name} {what}: {result}")
                tally.problems.append(Failure(place.name, status, str(result), self.backend.name, log))
                tally.not_compiled += isinstance(result, NotCompiled)
                record_failure(place, tally.problems[-1], outcome.raw_files)
            tally.left -= 1
            if not self.backend.adds_counters:
                self._end_long_batch()

    def end_batch(self) -> None:
        """Call `on_batch`. No thread stores anything while it runs."""
        with self._lock:
            if self.on_batch:
                self.on_batch()
            self._batch_began = time.monotonic()

    def _end_long_batch(self) -> None:
        if time.monotonic() - self._batch_began > _BATCH_S:
            self.end_batch()

    def _store(self, workload: Workload, recording: Recording, *, overwrite: bool) -> bool:
        place = self.place(workload)
        self._outdated.make_way_for(workload, place)
        is_new = store_captured(place, recording, with_trace=not self.recordings_only, over_timeline=overwrite)
        clear_failure(place)
        return is_new
