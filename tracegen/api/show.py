"""The command `show`."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tracegen.api.places import run_folder
from tracegen.api.settings import Invocation
from tracegen.corpus.assign import PARTS
from tracegen.corpus.captions import read_caption
from tracegen.corpus.failures import Failure, read_failures
from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_failures, find_recordings, find_traces, split_file, trace_at
from tracegen.corpus.single import Single
from tracegen.corpus.splits import read_listing
from tracegen.system.errors import InputError
from tracegen.system.files import write_bytes
from tracegen.system.outputs import new_result
from tracegen.system.wording import counted
from tracegen.traces.channels import channel_names, preferred_sets
from tracegen.traces.steps import StepKind, Steps

if TYPE_CHECKING:
    from tracegen.api.show_model import Asked
    from tracegen.report.figures import Format

_OTHER_PICTURES = {"avif", "bmp", "emf", "eps", "gif", "jpeg", "jpg", "pgf", "ps", "svgz", "tif", "tiff", "webp"}


class Picture(NamedTuple):
    """A trace that `show` drew."""

    file: Path
    title: str
    asked: "Asked | None"
    """With `ckpt=`, the model's answer and its reasons."""


class Contents(NamedTuple):
    """What a corpus holds."""

    entries: list[Entry]
    part_of: dict[str, str]
    """The part of each trace in the stored split, by its path."""
    failures: list[Failure]


def show(call: Invocation) -> Picture | Contents:
    """Draw the named trace into a file, with a model's answer if `ckpt` is set, or list what the named corpus holds."""
    if len(call.files) != 1:
        raise InputError("show takes one path; name a corpus, or a trace's folder or file")
    path = call.files[0]
    max_bytes: int = call.get("max_array_bytes", int)
    for key in ("architecture", "root"):
        if call.settings[key] and not call.path("ckpt"):
            raise InputError(f"{key}= belongs to a model; name that with ckpt=FILE, or leave out {key}=")
    if single := Single.at(path, max_bytes):
        return _picture(call, single)
    if (traces := find_traces(path)) or find_failures(path):
        if call.path("ckpt"):
            example = f", such as {traces[0].folder}" if traces else ""
            raise InputError(
                f"{path}: is a corpus, and ckpt= explains one trace; name one{example}, or use `tracegen evaluate`"
            )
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


def _picture(call: Invocation, single: Single) -> Picture:
    from tracegen.report.explanation import explained_figure  # only now, since these import Matplotlib
    from tracegen.report.figures import rendered, trace_figure

    named, asked, entry = _format_of(call.path("out")), None, single.entry
    if checkpoint := call.path("ckpt"):
        from tracegen.api.show_model import ask  # only now, since it imports PyTorch

        asked = ask(single, call.files[0], checkpoint, call.get("architecture", str | None), call.path("root"))
        title = _title(asked.steps, asked.meta.steps, entry.source)
        caption = read_caption(single.place, asked.meta.steps, entry.max_bytes)
        figure = explained_figure(asked.steps, asked.meta.channels, title, caption, asked.explanation, asked.notes)
    else:
        steps = single.load(channel_set := preferred_sets(entry.sets), "bins")
        title, caption = _title(steps, "bins", entry.source), read_caption(single.place, "bins", entry.max_bytes)
        figure = trace_figure(steps.values, channel_names(channel_set), {"L1": steps.l1}, title, caption, steps.l2)
    with run_folder(call.path("out")) as out:
        file = out if named else out / "trace.png"
        with new_result(file.parent, "picture") as folder:
            write_bytes(folder / file.name, rendered(figure, named or "png"))
    return Picture(file, title, asked)


def _format_of(out: Path | None) -> "Format | None":
    """The format that the suffix of `out` names, or None if it stands for a folder."""
    from tracegen.report.figures import FORMATS

    suffix = out.suffix.lower().removeprefix(".") if out else ""
    if out and suffix in _OTHER_PICTURES and not out.is_dir():
        raise InputError(f"{out}: show cannot write {out.suffix} files; end the name in .png, .pdf or .svg")
    return next((kind for kind in FORMATS if kind == suffix), None)


def _title(steps: Steps, kind: StepKind, source: str) -> str:
    extent = f"busy for {steps.weight.mean():.0%} of its time" if kind == "bins" else counted(len(steps), "launch")
    return f"{source} trace, mostly {steps.label.name or 'unlabelled'}, {extent}"
