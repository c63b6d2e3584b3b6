"""Writes a corpus to publish: its traces, split, tags, checksums and data card."""

import hashlib
import re
import socket
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracegen.corpus.assign import SplitRule, class_of
from tracegen.corpus.card import data_card
from tracegen.corpus.failures import MANIFEST_BACKEND, Failure, left_out_files, record_failure
from tracegen.corpus.index import Entry, common_source, read_index
from tracegen.corpus.layout import IMPORTED, Location, profile_window, split_file
from tracegen.corpus.privacy import Redactor, hosts_in, lists_its_hosts, placeholder
from tracegen.corpus.public_copy import Copy, copy_trace
from tracegen.corpus.splits import Split, arrange, current_split, read_tags, write_listing, write_split
from tracegen.corpus.store import stored_provenance
from tracegen.system.console import notice, track
from tracegen.system.errors import InputError
from tracegen.system.files import is_scratch, move_all, safe_name, scratch_path, user_path, write_text
from tracegen.system.outputs import sole_writer
from tracegen.traces.npz import MAX_ARRAY_BYTES
from tracegen.traces.recording import Credit, Provenance

CHECKSUMS = "SHA256SUMS"
CARD = "README.md"

_DEFAULT_GROUP = re.compile(r"profile:[0-9a-f]{16}")

Published = Mapping[tuple[str, int], Credit]
"""The credit of each public profile, by its name and its number of launches."""


@dataclass(frozen=True)
class Exported:
    """What `export_corpus` wrote."""

    out: Path
    source: str
    """`measured` or `simulated`."""
    traces: int
    split: Split
    """Of the exported traces."""
    tags: dict[str, int]
    """The number of traces with each tag."""
    hidden_groups: int
    """How many groups have a placeholder for their name."""
    root: Path
    """The corpus that was exported."""


def export_corpus(
    root: str | Path,
    out: str | Path,
    rule: SplitRule | None = None,
    *,
    licence: str | None = None,
    hide: Iterable[str | int] = (),
    keep_groups: bool = False,
    published: Published | None = None,
    public_groups: Collection[str] = (),
    max_bytes: int = MAX_ARRAY_BYTES,
) -> Exported:
    """Copy the corpus in `root` into the new or empty folder `out`, without paths, host names and GPU UUIDs.

    A corpus that has no split is split by `rule` first. `licence` goes into the data card, and `hide` lists further
    words to take out. Imported profiles lose their file names, except those in `published`, which also gain their
    credit. They lose their group names too, except `public_groups`, or with `keep_groups` those that hold nothing
    private. After an error, `out` is as it was.
    """
    root, out = user_path(root), user_path(out)
    if any(out.resolve().is_relative_to(folder.resolve()) for folder in (root, root / "kernels")):
        raise InputError(f"{out}: is inside the corpus {root}, which it would become part of; give an out=DIR outside")
    _require_empty(out)
    entries = read_index(root, max_bytes)
    source = common_source(entries)
    original = current_split(root, entries, rule)
    provenances = [found for entry in entries if (found := stored_provenance(entry.location))]
    hosts = {socket.gethostname(), *(host for provenance in provenances for host in hosts_in(provenance))}
    redactor = Redactor(hosts, [hide] if isinstance(hide, str) else map(str, hide))
    kept = {entry.group for entry in entries} - _unchecked(provenances, public_groups) if keep_groups else public_groups
    groups = _public_groups(entries, redactor, kept)
    part_of = {entry.path: name for name, part in original.parts.items() for entry in part}

    with sole_writer(out, "export"), scratch_path(out) as folder:
        copies = _copy_traces(entries, folder, redactor, groups, published or {})
        parts = {copies[path].entry.path: part for path, part in part_of.items()}
        split = arrange([copy.entry for copy in copies.values()], parts, original.rule)
        write_split(folder, split)
        tags = _write_tags(root, folder, split, copies, redactor, groups)
        left_out = sorted(safe_name(redactor.text(name)) for name in left_out_files(root))
        for name in left_out:  # so that scores on the export still name them; the stored reason may hold a path
            failure = Failure(name, "skipped", "the corpus was exported without it", MANIFEST_BACKEND)
            record_failure(Location(folder, IMPORTED, name), failure)
        write_text(folder / CARD, data_card(list(copies.values()), split, tags, left_out, licence))
        _write_checksums(folder)
        _require_empty(out)
        # The traces come last, so that `out` never looks like a corpus before it is whole.
        move_all((path, out / path.name) for path in sorted(folder.iterdir(), key=lambda path: path.name == "kernels"))
    return Exported(
        out,
        source,
        len(entries),
        arrange(
            [replace(copy.entry, location=replace(copy.entry.location, root=out)) for copy in copies.values()],
            parts,
            split.rule,
        ),
        tags={name: size for name, (size, _) in tags.items()},
        hidden_groups=len({entry.group for entry in entries} - {copy.entry.group for copy in copies.values()}),
        root=root,
    )


def _require_empty(out: Path) -> None:
    """Refuse `out` unless it is absent, or a folder that holds nothing but the hidden files of an export."""
    if out.is_dir():
        if found := sorted(path.name for path in out.iterdir() if not is_scratch(path) and path.name != ".export.lock"):
            raise InputError(f"{out}: already holds {found[0]}, and an export overwrites nothing; give a new out=DIR")
    elif out.exists() or out.is_symlink():
        raise InputError(f"{out}: is not a folder; give a new or an empty folder as out=DIR")


def _public_groups(entries: Sequence[Entry], redactor: Redactor, kept: Collection[str]) -> dict[str, str]:
    """Each group's name in the export. A name that a user gave to profiles is hidden, unless it is among `kept`."""
    of_workloads = {entry.group for entry in entries if entry.location.motif != IMPORTED}

    def public(name: str) -> str:
        if name in of_workloads or _DEFAULT_GROUP.fullmatch(name):
            return redactor.group(name)
        return redactor.chosen_name(name) if name in kept else placeholder(name)

    return {name: public(name) for name in {entry.group for entry in entries}}


def _unchecked(provenances: Iterable[Provenance], public_groups: Collection[str]) -> set[str]:
    """The group names that may hold a host, since the hosts of their profiles are not all known."""
    names = {p.group for p in provenances if p.identity and not lists_its_hosts(p)}
    names = {name for name in names if name not in public_groups and not _DEFAULT_GROUP.fullmatch(name)}
    if names:
        notice(
            f"{len(names)} group names, such as {min(names)!r}, stay hidden, since the hosts of their profiles are "
            "not stored; to keep those names, import them again."
        )
    return names


def _copy_traces(
    entries: Sequence[Entry], folder: Path, redactor: Redactor, groups: Mapping[str, str], published: Published
) -> dict[str, Copy]:
    """The copies, by the path of their originals."""
    launches: Counter[str] = Counter()
    for entry in entries:
        if window := profile_window(entry.path):
            launches[window.identity] += entry.n_kernels
    copies: dict[str, Copy] = {}
    written: dict[str, str] = {}
    for entry in track(entries, "Exporting"):
        window = profile_window(entry.path)
        credit = published.get((window.name, launches[window.identity])) if window else None
        target = _public_place(entry.location, folder, redactor, is_published=credit is not None)
        if target.tensor.exists():
            raise InputError(f"{entry.location.folder}: is in the corpus twice, under two names; remove one of them")
        copy = copies[entry.path] = copy_trace(entry, target, redactor, groups[entry.group], credit)
        if written.setdefault(entry.group, copy.entry.group) != copy.entry.group:
            raise InputError(
                f"{entry.location.folder}: its name has to be hidden, but its group is read from that name; "
                "rename the folder, and run `tracegen split fresh=true`"
            )
    return copies


def _public_place(source: Location, folder: Path, redactor: Redactor, *, is_published: bool) -> Location:
    """A profile's folder is named after its file, and PyTorch names that file after the host."""
    if window := profile_window(source.path):
        name = window.name if is_published and redactor.text(window.name) == window.name else "profile"
        return Location(folder, IMPORTED, f"{name}-{window.identity}/{window.window}")
    motif, *names = redactor.folders([source.motif, *source.variant.split("/")])
    if source.motif == IMPORTED:
        names[0] = placeholder(names[0])
    return Location(folder, motif, "/".join(names))


def _write_tags(
    root: Path, folder: Path, split: Split, copies: Mapping[str, Copy], redactor: Redactor, groups: Mapping[str, str]
) -> dict[str, tuple[int, str]]:
    """Returns each tag's size and definition. KernelSight's own tags are kept for as long as its own split is."""
    computed = tag_traces(split, {copy.entry.path: copy.launch_ns for copy in copies.values()})
    tags = {name: (entries, TAGS[name]) for name, entries in computed.items()}
    for name, paths in read_tags(root).items():
        if name not in TAGS or split.rule is None:
            entries = [copies[path].entry for path in paths if path in copies]
            public = name if name in TAGS else redactor.chosen_name(groups.get(name, name))
            tags[safe_name(public)] = entries, "as listed in the corpus that was exported"
    for name, (entries, definition) in tags.items():
        write_listing(split_file(folder, name), entries, split.rule, definition)
    return {name: (len(entries), definition) for name, (entries, definition) in tags.items()}


def _write_checksums(folder: Path) -> None:
    lines = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as stream:
            lines.append(
                f"{hashlib.file_digest(stream, 'sha256').hexdigest()}  {path.relative_to(folder).as_posix()}\n"
            )
    write_text(folder / CHECKSUMS, "".join(lines))


TAGS = {
    "iid": "val and test traces of a class that training has, which are neither param_ood nor length_ood",
    "param_ood": "val and test traces of a group that training lacks, if it lacks their class too, or if their "
    "mean launch duration is over twice or under half that of every training trace of their class",
    "composed": "traces of any part that hold more than one class",
    "length_ood": "val and test traces with over twice or under half the launches of every "
    "training trace of their class",
}
"""Each tag with its definition. KernelSight's own definitions are unpublished."""

_MARGIN = 2
"""A class often has so few training traces that an ordinary trace falls just outside their range."""


def tag_traces(split: Split, launch_ns: Mapping[str, float | None]) -> dict[str, list[Entry]]:
    """The traces of each of the `TAGS`. `launch_ns` has the mean duration of each trace's launches, by its path.

    A trace is `iid` unless something known speaks against it. Unlabelled traces get no tag.
    """
    trained: dict[str, list[Entry]] = defaultdict(list)
    for entry in split.parts["train"]:
        trained[class_of(entry)].append(entry)
    groups = {entry.group for entry in split.parts["train"]}
    tags: dict[str, list[Entry]] = {name: [] for name in TAGS}
    for entry in filter(class_of, (*split.parts["val"], *split.parts["test"])):
        peers = trained[class_of(entry)]
        unusual = not peers or _far_from(launch_ns[entry.path], [launch_ns[peer.path] for peer in peers])
        param = unusual and entry.group not in groups
        length = _far_from(entry.n_kernels, [peer.n_kernels for peer in peers])
        for name, applies in {"iid": peers and not (param or length), "param_ood": param, "length_ood": length}.items():
            if applies:
                tags[name].append(entry)
    tags["composed"] = [e for part in split.parts.values() for e in part if e.l1_labels[1:] or e.l2_labels[1:]]
    return tags


def _far_from(value: float | None, others: Sequence[float | None]) -> bool:
    """None and 0 stand for unknown values, which are far from nothing."""
    known = list(filter(None, others))
    return not min(known) / _MARGIN <= value <= max(known) * _MARGIN if value and known else False
