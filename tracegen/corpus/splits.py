"""Making, extending and reading the files in `splits/`, and the folds of cross-validation."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from tracegen.corpus.assign import PARTS, SplitRule, assign, class_of
from tracegen.corpus.index import Entry, common_source
from tracegen.corpus.layout import IMPORTED, Location, find_recordings, split_file
from tracegen.corpus.store import corpus_lock, stored_provenance
from tracegen.labels.taxonomy import L1, L2, Label
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import EARLIER, write_json
from tracegen.system.outputs import new_result
from tracegen.system.text import encoding_of
from tracegen.system.wording import counted
from tracegen.traces.channels import HARDWARE_SETS
from tracegen.traces.recording import ORIGIN
from tracegen.traces.steps import StepKind
from tracegen.traces.versions import SPLIT


class CannotSplit(InputError):
    """The corpus is undamaged, but has too few groups or classes to be split."""


@dataclass(frozen=True)
class Split:
    """The traces of `train`, `val` and `test`, and the rule that put them there."""

    parts: dict[str, list[Entry]]
    rule: SplitRule | None
    """None for split files that tracegen did not make."""

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(part)}" for name, part in self.parts.items())
        return f"Split({sizes}, rule={self.rule.name if self.rule else None})"

    def sizes(self) -> str:
        """The number of traces in each part, as in `80 train, 10 val, 10 test`."""
        return ", ".join(f"{len(part)} {name}" for name, part in self.parts.items())

    def leak_summary(self) -> str:
        """`leaked` as a sentence for the user."""
        return f"{self.leaked()} of {len(self.parts['test'])} test traces share a group with training or validation."

    def leaked(self) -> int:
        """How many test traces share a group with training or validation."""
        seen = {entry.group for entry in self.parts["train"] + self.parts["val"]}
        return sum(entry.group in seen for entry in self.parts["test"])

    def coverage(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """For the L1 and for the L2 classes that occur, how many traces count for each in train, val and test."""
        steps = self.rule.steps if self.rule else "bins"
        labels = [[entry.classes(steps) for entry in self.parts[part]] for part in PARTS]

        def per_class(level: str, names: Sequence[str]) -> dict[str, list[int]]:
            counts = [
                Counter(i for of_trace in part for i in {getattr(one, level) for one in of_trace}) for part in labels
            ]
            return {name: [c[i] for c in counts] for i, name in enumerate(names) if any(c[i] for c in counts)}

        return per_class("l1", L1), per_class("l2", L2)


class Row(msgspec.Struct):
    """A trace in a split file."""

    path: str
    group: str | None = None


class _File(msgspec.Struct):
    traces: list[Row]
    rule: SplitRule | None = None


class _Stored(NamedTuple):
    """The split on disk, with the rows of edited workloads dropped or passed on to their new traces."""

    parts: dict[str, str]
    rule: SplitRule | None
    outdated: int
    """How many rows name a trace whose workload was edited, and now has another group or another name."""


def read_listing(path: Path) -> tuple[list[str], SplitRule | None]:
    """The paths of the traces that a split or tag file lists, and the rule that made it, if it names one."""
    listing = _read_file(path)
    return [row.path for row in listing.traces], listing.rule


def _read_file(path: Path) -> _File:
    try:
        content = path.read_bytes()
        fields = msgspec.json.decode(content.decode(encoding_of(content)), type=dict)
        # KernelSight's own split files carry no version.
        return msgspec.convert(SPLIT.upgraded(path, {"format_version": 1} | fields), _File)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        remedy = how_to_split_anew(path.parent.parent) if path.stem in PARTS else "restore it or remove it"
        raise InputError(f"{path}: is not a split file ({error}); {remedy}") from None


def stored_rules(root: Path) -> list[SplitRule | None]:
    """The rule of each split file that the corpus has; None for one that tracegen did not make."""
    return [read_listing(path)[1] for part in PARTS if (path := split_file(root, part)).exists()]


def every_split(root: Path) -> Iterator[dict[str, list[Row]]]:
    """Yield the rows of each part, for the corpus's split and for each readable one that it had before."""
    folder = split_file(root, PARTS[0]).parent
    for place in (folder, *folder.glob(f"{EARLIER}/*")):
        with suppress(OSError, InputError):
            yield {part: _read_file(place / split_file(root, part).name).traces for part in PARTS}


def how_to_split_anew(root: Path) -> str:
    """The remedy for a split that no longer fits its corpus."""
    return f"run `tracegen split fresh=true root={shlex.quote(str(root))}`"


def read_tags(root: Path) -> dict[str, list[str]]:
    """The paths of each tag's traces. Every file in `splits/` besides the three parts is a tag."""
    files = sorted(split_file(root, PARTS[0]).parent.glob("[!.]*.json"))
    return {path.stem: read_listing(path)[0] for path in files if path.stem not in PARTS}


def current_split(root: Path, entries: Sequence[Entry], default: SplitRule | None = None) -> Split:
    """The split of the corpus `root`, whose traces are `entries`.

    If it has none, one is made by the rule `default` and written. Traces that were added since then extend it, and
    so do those of edited workloads whose group or name has changed. A grouped split that has a group in two parts is
    mended. A read-only corpus gets the same split, without its being written.
    """
    earlier, rule, outdated = _read(root, entries)
    is_whole = set(earlier.values()) == set(PARTS) and len(earlier) == len(entries)
    if is_whole and not outdated and not _divided_groups(entries, earlier, rule):
        return arrange(entries, earlier, rule)
    with corpus_lock(root) if (is_writable := _is_writable(root)) else nullcontext():
        stored = earlier, rule, outdated = _read(root, entries)
        rule = rule if earlier or outdated else default or SplitRule()
        parts = assign(entries, rule, earlier) if rule else assign(entries, SplitRule(), earlier) | earlier
        if rule and set(parts.values()) != set(PARTS) and _divided_groups(entries, earlier, rule):
            parts = assign(entries, rule, {})
        split = arrange(entries, _checked(root, entries, parts), rule)
        if parts != earlier or outdated:
            _say_why_it_changes(root, entries, stored, parts)
            if is_writable:
                write_split(root, split)
            else:
                notice(f"{root} is read-only, so the split is not stored. The same traces give it again.")
    return split


def _divided_groups(entries: Sequence[Entry], parts: Mapping[str, str], rule: SplitRule | None) -> list[str]:
    """The groups that are in several parts, though `rule` forbids that."""
    placed = {(entry.group, parts[entry.path]) for entry in entries if entry.path in parts}
    counts = Counter(group for group, _ in placed) if rule and rule.name == "grouped" else {}
    return sorted(group for group, count in counts.items() if count > 1)


def _is_writable(root: Path) -> bool:
    paths = (root, root / ".lock", split_file(root, PARTS[0]).parent)
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


def _say_why_it_changes(root: Path, entries: Sequence[Entry], stored: _Stored, parts: Mapping[str, str]) -> None:
    earlier, rule, outdated = stored
    if divided := _divided_groups(entries, earlier, rule):
        moved = sum(parts.get(path) != part for path, part in earlier.items())
        notice(
            f"The split had {counted(len(divided), 'group')} in several parts, such as {divided[0]!r}, since profiles "
            f"were joined. It is mended by moving {counted(moved, 'trace')}."
        )
    elif earlier and (lost := [part for part in PARTS if not split_file(root, part).exists()]):
        notice(
            f"{split_file(root, lost[0])} is missing, so its traces are placed anew and may change their "
            "part. If a command was killed while it split, the old files are in splits/earlier/."
        )
    elif outdated:
        notice(f"The split is updated, since {outdated} of its traces were replaced after an edit.")
    elif earlier:
        notice(f"{len(parts) - len(earlier)} new traces extend the split; no trace changed its part.")


def make_split(root: Path, entries: Sequence[Entry], rule: SplitRule, *, fresh: bool = False) -> Split:
    """Split the corpus `root` by `rule`, write the files, and return the split.

    A split by the same rule is extended, unless `fresh`. Any other is moved to `splits/earlier/`.
    """
    if not _is_writable(root):
        raise InputError(f"{root}: is read-only; `tracegen show` lists its parts, and a copy of it can be split anew")
    if not fresh and all(stored == rule for stored in stored_rules(root)):
        return current_split(root, entries, rule)
    split = arrange(entries, _checked(root, entries, assign(entries, rule, {})), rule)
    with corpus_lock(root):
        write_split(root, split)
    return split


def _read(root: Path, entries: Sequence[Entry]) -> _Stored:
    known = {entry.path for entry in entries}
    captured = {entry.path: entry.group for entry in entries if entry.location.motif != IMPORTED}
    parts: dict[str, str] = {}
    renamed: dict[str, str] = {}
    rule, outdated = None, 0
    for part in PARTS:
        with suppress(FileNotFoundError):  # there is none, or another process is replacing it
            listing = _read_file(file := split_file(root, part))
            rule = listing.rule
            for row in listing.traces:
                if row.path not in known:
                    if not any((folder / row.path).exists() for folder in root.glob(f"{EARLIER}/*")):
                        raise InputError(
                            f"{file}: names {row.path}, which is missing; restore it or {how_to_split_anew(root)}"
                        )
                    renamed[row.path] = part
                elif rule and rule.name == "grouped" and row.group not in (None, captured.get(row.path, row.group)):
                    outdated += 1
                elif parts.setdefault(row.path, part) != part:
                    raise InputError(f"{file}: {row.path} is also in {parts[row.path]}; {how_to_split_anew(root)}")
    if renamed:
        parts |= _inherited(root, renamed, entries, parts)
    return _Stored(parts, rule, outdated + len(renamed))


def _inherited(
    root: Path, renamed: Mapping[str, str], entries: Sequence[Entry], parts: Mapping[str, str]
) -> dict[str, str]:
    """The part of each new trace of an edited problem file, by its path. `renamed` has the parts of the old traces.

    A new trace takes the part of the old one with its dtype and seed, since a model may have trained on that one.
    """

    def origin(place: Location) -> str | None:
        return stored.details.get(ORIGIN) if (stored := stored_provenance(place)) else None

    def variant(place: Location) -> str:
        return place.variant.partition("/")[2]

    before: dict[str | None, dict[str, str]] = defaultdict(dict)
    for folder in root.glob(f"{EARLIER}/*"):
        for place in find_recordings(folder):
            if place.path in renamed:
                before[origin(place)][variant(place)] = renamed[place.path]
    placed = {entry.group for entry in entries if entry.path in parts}
    heirs = defaultdict(list)
    for entry in entries:
        if entry.group not in placed and (file := origin(entry.location)) and file in before:
            heirs[file].append(entry.location)
    inherited: dict[str, str] = {}
    for file, places in heirs.items():
        same = {place.path: before[file][variant(place)] for place in places if variant(place) in before[file]}
        inherited |= same or {places[0].path: min(before[file].values(), key=PARTS.index)}  # its group follows it
    return inherited


def how_to_complete(entries: Sequence[Entry]) -> str:
    """The remedy for a corpus that is too small: the one command that adds traces of its kind, of every class."""
    if common_source(entries) == "simulated":
        backend = " backend=estimate"
    else:
        backend = " backend=launch" * all(entry.sets.isdisjoint(HARDWARE_SETS) for entry in entries)
    command = f"tracegen capture kernel=ops{backend} root={shlex.quote(str(entries[0].location.root))}"
    is_imported = any(entry.location.motif == IMPORTED for entry in entries)
    return "import more profiles, or " * is_imported + f"add every class with `{command}`"


def require_two_classes(entries: Sequence[Entry], steps: StepKind | None = None) -> None:
    """Raise `CannotSplit` unless the traces have two classes for a model of these `steps`, or by default for either."""
    common_source(entries)
    classes: set[Label] = set()
    for kind, entry in product([steps] if steps else get_args(StepKind), entries):
        classes |= entry.classes(kind)
        if len(classes) > 1:
            return
    found = f"only the class {classes.pop().name}" if classes else "no labelled trace"
    unlabelled = any(entry.label.l1 < 0 and entry.location.motif == IMPORTED for entry in entries)
    remedy = "import its profiles again with label=CLASS or labels=names" if unlabelled else how_to_complete(entries)
    if steps == "bins" and len(set().union(*(entry.classes("launches") for entry in entries))) > 1:
        remedy += ", or learn the classes of its launches with experiment=launch_classifier"
    raise CannotSplit(f"{entries[0].location.root}: has {found}, and a classifier needs two classes; {remedy}")


def _checked(root: Path, entries: Sequence[Entry], parts: dict[str, str]) -> dict[str, str]:
    require_two_classes(entries)
    if set(parts.values()) != set(PARTS):
        groups = len({entry.group for entry in entries})
        unit = "program" if all(entry.group.startswith("profile:") for entry in entries) else "group"
        if groups < len(PARTS):
            cause, folds = "too few groups, as each part needs one", ""
        else:
            cause = f"no class occurs in {'all three' if groups == len(PARTS) else 'three of them'}"
            folds = f", or cross-validate with `tracegen train folds=3 root={shlex.quote(str(root))}`"
        raise CannotSplit(
            f"{root}: cannot split {counted(groups, unit)} into train, val and test: {cause}; "
            f"{how_to_complete(entries)}{folds}"
        )
    return parts


def unstored_split(entries: Sequence[Entry], rule: SplitRule) -> Split:
    """The split that `rule` gives these traces, whatever the corpus has stored. It is neither checked nor written."""
    return arrange(entries, assign(entries, rule, {}), rule)


def arrange(entries: Sequence[Entry], parts: Mapping[str, str], rule: SplitRule | None) -> Split:
    """The `Split` that puts each trace into the part that `parts` gives for its path. Others are left out."""
    ordered = sorted(entries, key=lambda entry: entry.path)
    return Split({part: [e for e in ordered if parts.get(e.path) == part] for part in PARTS}, rule)


def write_split(root: Path, split: Split) -> None:
    """Write the three files of `split` into the corpus `root`, and move any that it has to `splits/earlier/`."""
    notes = split.rule.describe() if split.rule else "an outside split, rewritten by tracegen"
    with new_result(split_file(root, PARTS[0]).parent, "split") as folder:
        for part in PARTS:
            write_listing(folder / split_file(root, part).name, split.parts[part], split.rule, notes)


def write_listing(path: Path, entries: Sequence[Entry], rule: SplitRule | None, notes: str) -> None:
    """Write the file of one part or tag, with a row for each of the `entries`, in KernelSight's schema."""
    listing = {
        "format_version": SPLIT.version,
        "split": path.stem,
        "seed": rule.seed if rule else None,
        "rule": asdict(rule) if rule else None,
        "n": len(entries),
        "notes": notes,
        "traces": [_row(entry) for entry in entries],
    }
    write_json(path, listing)


def _row(entry: Entry) -> dict[str, Any]:
    return {
        "path": entry.path,
        "motif": entry.location.motif,
        "group": entry.group,
        "n_kernels": entry.n_kernels,
        "n_unique_kernels": entry.n_unique_kernels,
        "T": entry.n_bins,
        "l1_labels": entry.l1_labels,
        "l2_labels": entry.l2_labels,
        "dominant_l1": L1[entry.label.l1] if entry.label.l1 >= 0 else None,
        "dominant_l2": L2[entry.label.l2] if entry.label.l2 >= 0 else None,
    }


def cross_validation(entries: Sequence[Entry], folds: int) -> list[Split]:
    """One split per fold, so that every group is tested once. Each class's groups are dealt to the folds in turn.

    A quarter of the other folds, and at least one, are the validation part.
    """
    classes: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        classes[entry.group][class_of(entry)] += 1
    require_two_classes(entries)
    if len(classes) < len(PARTS):
        raise CannotSplit(
            f"{entries[0].location.root}: has too few groups to cross-validate: {len(classes)}, where train, val and "
            f"test need one each; {how_to_complete(entries)}"
        )
    if not len(PARTS) <= folds <= len(classes):
        raise InputError(
            f"folds={folds} does not fit {len(classes)} groups: cross-validation needs at least {len(PARTS)} folds, "
            f"and a group for each; give a number from {len(PARTS)} to {len(classes)}"
        )
    rule = SplitRule()
    leader = {group: min(count, key=lambda name: (-count[name], name)) for group, count in classes.items()}
    order = sorted(classes, key=lambda group: (leader[group], rule.rank(group)))
    fold_of = {group: index % folds for index, group in enumerate(order)}
    names = ["test", *["val"] * max((folds - 1) // 4, 1), *["train"] * folds]
    return [
        arrange(entries, {e.path: names[(fold_of[e.group] - k) % folds] for e in entries}, rule) for k in range(folds)
    ]
