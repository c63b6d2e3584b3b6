"""usage: tracegen show PATH [out=FILE]

Draws a trace, given its folder or one of its files, or summarises a corpus.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tracegen.api.places import run_folder
from tracegen.api.settings import Invocation
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import PARTS, class_of
from tracegen.corpus.failures import read_failures
from tracegen.corpus.index import Entry, read_entry, read_index
from tracegen.corpus.layout import Location, find_failures, find_recordings, find_traces, split_file, trace_at
from tracegen.corpus.splits import read_listing
from tracegen.labels.taxonomy import L2
from tracegen.system.errors import InputError
from tracegen.system.files import write_bytes
from tracegen.system.outputs import new_result
from tracegen.traces.channels import channel_names, preferred_sets, sets_of
from tracegen.traces.npz import array_names
from tracegen.traces.recording_file import read_recording
from tracegen.traces.steps import Steps, make_steps
from tracegen.traces.trace_file import read_tensor

TAKES_FILES = True
_MOST_REASONS = 15


def run(call: Invocation) -> None:
    """Draw the named trace into a PNG file, or print tables of what the named corpus holds."""
    if len(call.files) != 1:
        raise InputError("show takes one path; name a corpus, or a trace's folder or file")
    path = call.files[0]
    max_bytes: int = call.get("max_array_bytes", int)
    if (trace := trace_at(path)) or array_names(path) & {"data", "launches"}:
        with run_folder(call.path("out")) as out:
            _draw(path, *_read(trace, path, max_bytes), out if out.suffix.lower() == ".png" else out / "trace.png")
    elif (traces := find_traces(path)) or find_failures(path):
        _summarise(path, read_index(path, max_bytes) if traces else [])
    elif recordings := find_recordings(path):
        raise InputError(
            f"{path}: holds {len(recordings)} Recordings and no traces; name one to draw it, as {recordings[0].folder}"
        )
    elif window := trace_at(path / "w00000"):
        raise InputError(f"{path}: holds the traces of one profile; name one to draw it, as {window.folder}")
    else:
        raise InputError(f"{path}: is neither a trace nor a corpus with traces; for a profile, use `tracegen predict`")


def _read(trace: Location | None, path: Path, max_bytes: int) -> tuple[Steps, str, str]:
    """The bins, their channel set and their source."""
    if trace:
        path = trace.tensor if trace.tensor.exists() else trace.recording
    is_recording = path == trace.recording if trace else "launches" in array_names(path)
    if is_recording:
        recording = read_recording(path, max_bytes)
        channel_set = preferred_sets(sets_of(recording))
        return make_steps(recording, channel_set, "bins"), channel_set, recording.provenance.source
    if trace and trace.labels.exists():
        entry = read_entry(trace, max_bytes)
        return entry.load(preferred_sets(entry.sets), "bins"), preferred_sets(entry.sets), entry.source
    tensor = read_tensor(path, max_bytes)
    return tensor.steps, tensor.channel_set, tensor.meta.source if tensor.meta else "measured"


def _draw(path: Path, steps: Steps, channel_set: str, source: str, out: Path) -> None:
    from tracegen.report.figures import png, trace_figure

    title = f"{source} trace, mostly {steps.label.name or 'unlabelled'}, busy for {steps.weight.mean():.0%} of its time"
    image = png(trace_figure(steps.values, channel_names(channel_set), {"L1": steps.l1}, title, "bins", steps.l2))
    with new_result(out.parent, "picture") as folder:
        write_bytes(folder / out.name, image)
    print(f"{path}: {title}.\nPicture: {out.resolve()}")


def _summarise(root: Path, entries: Sequence[Entry]) -> None:
    sources = " and ".join(sorted({entry.source for entry in entries}))
    covered = len({entry.label.l2 for entry in entries} - {-1})
    print(f"{root}: {len(entries)} {sources} traces in {len({e.group for e in entries})} groups, ", end="")
    print(f"with {covered} of the {len(L2)} L2 classes as a dominant class.")
    part_of = {
        p: part for part in PARTS if split_file(root, part).exists() for p in read_listing(split_file(root, part))[0]
    }
    columns: dict[str, Callable[[Entry], Sequence[str]]] = {
        "dominant class": lambda entry: [class_of(entry) or "(unlabelled)"],
        "motif": lambda entry: [entry.location.motif],
        "device": lambda entry: [entry.device],
        "channels": lambda entry: sorted(entry.sets),
        "flag": lambda entry: entry.flags,
        "part": lambda entry: [part_of.get(entry.path, "(none)")] if part_of else [],
    }
    for title, names_of in columns.items():
        groups = defaultdict(list)
        for entry in entries:
            for name in names_of(entry):
                groups[name].append(entry.group)
        if groups:
            print()
            print_table(
                [title, "traces", "groups"], ([n, len(own), len(set(own))] for n, own in sorted(groups.items()))
            )
    failures = read_failures(root)
    print(f"\n{len(failures)} workloads or files failed or were skipped.")
    if failures:
        example = {(failure.status, failure.reason): failure.workload for failure in failures}
        reasons = Counter((failure.status, failure.reason) for failure in failures).most_common(_MOST_REASONS)
        print_table(["status", "reason", "such as", "workloads"], ([*key, example[key], n] for key, n in reasons), 3)
