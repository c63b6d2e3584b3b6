"""The command `show`."""

from pathlib import Path
from typing import NamedTuple

from tracegen.api.places import run_folder
from tracegen.api.settings import Invocation
from tracegen.corpus.assign import PARTS
from tracegen.corpus.captions import Caption, read_caption
from tracegen.corpus.failures import Failure, read_failures
from tracegen.corpus.index import Entry, read_entry, read_index
from tracegen.corpus.layout import Location, find_failures, find_recordings, find_traces, split_file, trace_at
from tracegen.corpus.splits import read_listing
from tracegen.system.errors import InputError
from tracegen.system.files import write_bytes
from tracegen.system.outputs import new_result
from tracegen.traces.channels import channel_names, preferred_sets, sets_of
from tracegen.traces.npz import array_names
from tracegen.traces.recording_file import read_recording
from tracegen.traces.steps import Steps, make_steps
from tracegen.traces.trace_file import read_tensor


class Picture(NamedTuple):
    """A trace that `show` drew."""

    file: Path
    title: str


class Contents(NamedTuple):
    """What a corpus holds."""

    entries: list[Entry]
    part_of: dict[str, str]
    """The part of each trace in the stored split, by its path."""
    failures: list[Failure]


def show(call: Invocation) -> Picture | Contents:
    """Draw the named trace into a PNG file, or list what the named corpus holds."""
    if len(call.files) != 1:
        raise InputError("show takes one path; name a corpus, or a trace's folder or file")
    path = call.files[0]
    max_bytes: int = call.get("max_array_bytes", int)
    if (trace := trace_at(path)) or array_names(path) & {"data", "launches"}:
        with run_folder(call.path("out")) as out:
            file = out if out.suffix.lower() == ".png" else out / "trace.png"
            return _draw(*_read(trace, path, max_bytes), read_caption(trace or path, "bins", max_bytes), file)
    if (traces := find_traces(path)) or find_failures(path):
        files = {part: file for part in PARTS if (file := split_file(path, part)).exists()}
        part_of = {listed: part for part, file in files.items() for listed in read_listing(file)[0]}
        return Contents(read_index(path, max_bytes) if traces else [], part_of, read_failures(path))
    if recordings := find_recordings(path):
        raise InputError(
            f"{path}: holds {len(recordings)} Recordings and no traces; name one to draw it, as {recordings[0].folder}"
        )
    if window := trace_at(path / "w00000"):
        raise InputError(f"{path}: holds the traces of one profile; name one to draw it, as {window.folder}")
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


def _draw(steps: Steps, channel_set: str, source: str, caption: Caption, out: Path) -> Picture:
    from tracegen.report.figures import rendered, trace_figure

    title = f"{source} trace, mostly {steps.label.name or 'unlabelled'}, busy for {steps.weight.mean():.0%} of its time"
    image = rendered(trace_figure(steps.values, channel_names(channel_set), {"L1": steps.l1}, title, caption, steps.l2))
    with new_result(out.parent, "picture") as folder:
        write_bytes(folder / out.name, image)
    return Picture(out, title)
