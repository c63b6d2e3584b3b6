"""What a model has seen, and which traces of a corpus it may therefore be scored on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_traces, profile_window
from tracegen.corpus.privacy import placeholder
from tracegen.corpus.programs import twins
from tracegen.corpus.splits import current_split, every_split
from tracegen.networks.meta import ModelMeta, Seen
from tracegen.system.errors import InputError

_BEFORE = {"val": ("train",), "test": ("train", "val")}
"""For each held-out part, the parts that it is held out from."""


def seen_of(entries: Sequence[Entry]) -> Seen:
    """What a checkpoint keeps of these traces."""
    groups = {name for entry in entries for name in (entry.group, entry.stored_group)}
    return Seen(
        traces=tuple(sorted(trace_digests(entry.path for entry in entries))),
        groups=tuple(sorted(map(placeholder, groups))),
        profiles=tuple(sorted({entry.kernels for entry in entries if entry.kernels})),
    )


def trace_digests(paths: Iterable[str]) -> set[str]:
    """A digest for each trace's path, which stays the same if its profile is renamed or an export hides its name."""
    return set(map(_digest, paths))


def _digest(path: str) -> str:
    if window := profile_window(path):
        return placeholder(f"{window.identity}/{window.window}")
    return placeholder("/".join(map(placeholder, path.split("/"))))  # which leaves a digest as it is


@dataclass(frozen=True)
class _Found:
    """What a model saw, in a corpus as it is now."""

    paths: set[str]
    groups: set[str]

    @classmethod
    def of(cls, seen: Seen, corpus: Sequence[Entry]) -> "_Found":
        traces, names = trace_digests(seen.traces), set(map(placeholder, seen.groups))
        profiles = list(dict.fromkeys([*seen.profiles, *(entry.kernels for entry in corpus if entry.kernels)]))
        alike = {
            profiles[index]
            for first, second in (twins(profiles) if seen.profiles else ())
            for index in second[first < len(seen.profiles)].tolist()
        }
        paths = {entry.path for entry in corpus if _digest(entry.path) in traces}
        groups = {
            e.group for e in corpus if e.path in paths or placeholder(e.stored_group) in names or e.kernels in alike
        }
        return cls(paths, groups)

    def covers(self, entry: Entry, allowed: Collection[str]) -> bool:
        return entry.path in self.paths or (entry.group in self.groups and entry.group not in allowed)


@dataclass(frozen=True)
class Selection:
    """The traces to score a model on."""

    entries: list[Entry]
    part: str
    left_out: dict[str, int]
    """How many traces of the part were left out since the model saw their group in `training`, and in `validation`."""
    trained: _Found
    validated: _Found

    def seen_in(self, entry: Entry) -> str:
        """`training` or `validation` if the model saw the trace's group there, and otherwise empty."""
        if entry.group in self.trained.groups:
            return "training"
        return "validation" if entry.group in self.validated.groups else ""

    def counts(self, scored: Sequence[Entry]) -> dict[str, int]:
        """What `metrics.json` says of these `scored` traces, which are some of the `entries`."""
        sharing = sum(entry.group in self.trained.groups for entry in scored)
        validated = sum(entry.group in self.validated.groups for entry in scored)
        return {
            "n_trained_on": sum(entry.path in self.trained.paths for entry in scored),
            "n_sharing_a_training_group": sharing,
            "n_sharing_a_validation_group": validated,
            "leaks": bool(sharing or (validated and self.part != "val")),
            **{f"n_left_out_seen_in_{stage}": count for stage, count in self.left_out.items()},
        }


def select(meta: ModelMeta, corpus: Sequence[Entry], part: str) -> Selection:
    """The traces of a `part` of the `corpus`, or of `all` of it, that a model may be scored on.

    Test traces are left out if the model saw their group, and val traces if it trained on their group. Where the split
    itself puts a group on both sides, only the very traces that the model saw are left out.
    """
    root = corpus[0].location.root
    parts = {"all": list(corpus)} if part == "all" else current_split(root, corpus).parts
    training, validation = (meta.trained_on, meta.validated_on) if meta.validated_on else _recovered(meta, root)
    trained, validated = _Found.of(training, corpus), _Found.of(validation or Seen(), corpus)
    if validation is None and trained.groups and part == "test":
        raise InputError(
            f"{root}: no longer has the split that this model of an earlier tracegen was trained on, so its "
            "validation traces are unknown; train it again"
        )
    allowed = {entry.group for name in _BEFORE.get(part, ()) for entry in parts[name]}
    untrained = [e for e in parts[part] if part not in _BEFORE or not trained.covers(e, allowed)]
    entries = [e for e in untrained if part != "test" or not validated.covers(e, allowed)]
    left_out = {"training": len(parts[part]) - len(untrained), "validation": len(untrained) - len(entries)}
    if not entries:
        raise InputError(
            f"{root}: the model saw the groups of all {len(parts[part])} {part} traces in training or "
            "validation; train it again on this split, or score it on another corpus with root=DIR"
        )
    return Selection(entries, part, left_out, trained, validated)


def _recovered(meta: ModelMeta, root: Path) -> tuple[Seen, Seen | None]:
    """What a run that began before version 3 was trained and validated on, as far as its corpus and `root` show it.

    Its validation traces are those of every split in which all its training traces train. None if there is no such.
    """
    home, trained = Path(meta.corpus or root), trace_digests(meta.trained_on.traces)
    rows = [
        row
        for folder in {root, home}
        for split in every_split(folder)
        if trained <= trace_digests(row.path for row in split["train"])
        for row in split["val"]
    ]
    entries = read_index(home) if find_traces(home) else []

    def with_kernels(seen: Seen) -> Seen:
        traces = trace_digests(seen.traces)
        kernels = {entry.kernels for entry in entries if entry.kernels and _digest(entry.path) in traces}
        return Seen(seen.traces, seen.groups, tuple(kernels.union(seen.profiles)))

    validation = Seen(tuple(row.path for row in rows), tuple(row.group for row in rows if row.group))
    return with_kernels(meta.trained_on), with_kernels(validation) if rows else None
