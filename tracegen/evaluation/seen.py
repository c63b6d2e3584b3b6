"""What a model has seen, and which traces of a corpus it may therefore be scored on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_traces, profile_window
from tracegen.corpus.privacy import placeholder
from tracegen.corpus.programs import twins
from tracegen.corpus.splits import current_split, every_split
from tracegen.networks.meta import Ancestor, ModelMeta, Seen
from tracegen.system.errors import InputError

_BEFORE = {"val": ("train",), "test": ("train", "val")}
"""For each held-out part, the parts that it is held out from."""
_History = tuple[Seen, Seen | None]
"""What a run saw in training, and in validation if that is known."""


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

    def __or__(self, other: "_Found") -> "_Found":
        return _Found(self.paths | other.paths, self.groups | other.groups)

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

    Test traces are left out if the model or an ancestor saw their group, and val traces if one trained on their group.
    Where the split itself puts a group on both sides, only the very traces that they saw are left out.
    """
    root = corpus[0].location.root
    parts = {"all": list(corpus)} if part == "all" else current_split(root, corpus).parts
    histories = [history_of(meta, root), *((model.trained_on, model.validated_on) for model in meta.ancestors)]
    trained, validated = _found(histories, corpus, part)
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


def held_out_from(
    models: Sequence[Ancestor], corpus: Sequence[Entry], part: str, allowed: Collection[str] = ()
) -> list[Entry]:
    """The traces of the corpus that could be in the `part` of a model that starts from these, as `select` judges.

    `allowed` are the groups that the split itself puts on both sides.
    """
    trained, validated = _found([(model.trained_on, model.validated_on) for model in models], corpus, part)
    return [e for e in corpus if not (trained.covers(e, allowed) or (part == "test" and validated.covers(e, allowed)))]


def history_of(meta: ModelMeta, root: Path) -> _History:
    """What the model's own run saw, as digests. For an old checkpoint, the corpus `root` helps to find that out."""

    def hidden(seen: Seen) -> Seen:
        traces, groups = trace_digests(seen.traces), set(map(placeholder, seen.groups))
        return Seen(tuple(sorted(traces)), tuple(sorted(groups)), tuple(sorted(seen.profiles)))

    training, validation = (meta.trained_on, meta.validated_on) if meta.validated_on else _recovered(meta, root)
    return hidden(training), validation and hidden(validation)


def _found(histories: Sequence[_History], corpus: Sequence[Entry], part: str) -> tuple[_Found, _Found]:
    """What any of these runs saw of the corpus in training, and in validation."""
    trained, validated = _Found(set(), set()), _Found(set(), set())
    for index, (training, validation) in enumerate(histories):
        found = _Found.of(training, corpus)
        if validation is None and found.groups and part == "test":
            raise InputError(
                f"{corpus[0].location.root}: no longer has the split that this model of an earlier tracegen was "
                "trained on, so its validation traces are unknown; train it again" + ", without init=" * bool(index)
            )
        trained, validated = trained | found, validated | _Found.of(validation or Seen(), corpus)
    return trained, validated


def _recovered(meta: ModelMeta, root: Path) -> _History:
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
