"""`tracegen.open_corpus`, and the commands `split` and `export`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from tracegen.api.places import CAPTURED, ESTIMATED
from tracegen.api.settings import Invocation, typed
from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.export import Exported, export_corpus
from tracegen.corpus.index import Entry, common_source, read_index
from tracegen.corpus.layout import find_traces
from tracegen.corpus.selection import choose_channels, with_channels
from tracegen.corpus.splits import Split, current_split, make_split, stored_rules, unstored_split
from tracegen.public.manifest import public_credits, public_files
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.channels import joined
from tracegen.traces.npz import MAX_ARRAY_BYTES
from tracegen.traces.steps import StepKind

if TYPE_CHECKING:
    from tracegen.corpus.dataset import TraceDataset


@dataclass(frozen=True)
class Corpus:
    """The traces under one folder. No tensor is read until a data set needs it."""

    root: Path
    entries: Sequence[Entry]
    """Each trace's path, group, dominant class and device."""

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        groups = len({entry.group for entry in self.entries})
        return f"<Corpus {self.root}: {len(self):,} {self.source} traces in {groups:,} groups>"

    @property
    def source(self) -> str:
        """`measured` or `simulated`."""
        return common_source(self.entries)

    @cached_property
    def split(self) -> Split:
        """The corpus's split. If it has none, a grouped one is made and stored, as `tracegen train` does."""
        return current_split(self.root, self.entries)

    def dataset(
        self,
        part: Literal["train", "val", "test", "all"] = "all",
        *,
        channels: str = "auto",
        steps: StepKind = "bins",
    ) -> "TraceDataset":
        """A part of the corpus as a PyTorch `Dataset`. `TraceDataset` describes its items.

        `channels` is `counters`, `throughput`, `launch`, several joined by `+`, or `auto`, which chooses as `train`
        does. Traces that have none of them are left out, with a notice. The parts of a split have items of one shape.
        """
        from tracegen.corpus.dataset import TraceDataset

        for name, value, choices in (("part", part, (*PARTS, "all")), ("steps", steps, get_args(StepKind))):
            if value not in choices:
                raise InputError(f"{name}={value!r} is unknown; choose from {', '.join(choices)}")
        if part != "all" and not stored_rules(self.root):
            current_split(self.root, self.entries, SplitRule(steps=steps))
        parts = None if part == "all" else self.split.parts
        channels = choose_channels(self.entries, parts) if channels == "auto" else joined([channels])
        entries = with_channels(parts[part] if parts else self.entries, channels, steps)
        length = max(entry.n_bins if steps == "bins" else entry.n_kernels for entry in self.entries)
        return TraceDataset(entries, channels, steps, length)


def open_corpus(root: str | Path, *, max_array_bytes: int = MAX_ARRAY_BYTES) -> Corpus:
    """Open the corpus in the folder `root`. One that mixes measured and simulated traces is refused."""
    root = user_path(root).absolute()
    entries = read_index(root, max_array_bytes)
    common_source(entries)
    return Corpus(root, entries)


def folder_of(place: str | Path | Corpus | None) -> Path | None:
    """The folder that a Python call names, as a path or as a corpus."""
    if not isinstance(place, str | os.PathLike | Corpus | None):
        raise InputError(f"a {type(place).__name__} is not a corpus; give its folder, or what open_corpus returns")
    return place.root if isinstance(place, Corpus) else user_path(place) if place else None


class MadeSplit(NamedTuple):
    """What `split_corpus` did."""

    corpus: Corpus
    rule: SplitRule
    split: Split
    coverage: tuple[dict[str, list[int]], dict[str, list[int]]]
    mendable: list[str]
    """The L1 classes that the stored split serves badly, and a fresh one would not."""


def split_corpus(call: Invocation) -> MadeSplit:
    """Split a corpus and store the split, or extend the one that the same rule made."""
    rule, root = split_rule(call), _corpus_root(call)
    fresh: bool = call.get("fresh", bool)
    entries = read_index(root, call.get("max_array_bytes", int))
    with suppress(InputError):  # `make_split` refuses damaged files, or replaces them
        if not call.settings["steps"] and (stored := next(iter(stored_rules(root)), None)):
            rule = replace(rule, steps=stored.steps)
    split = make_split(root, entries, rule, fresh=fresh)
    coverage = split.coverage()
    unmet = set() if fresh else _unmet(coverage[0])
    mendable = unmet and unmet - _unmet(unstored_split(entries, rule).coverage()[0])
    return MadeSplit(Corpus(root, entries), rule, split, coverage, sorted(mendable))


def export(call: Invocation) -> Exported:
    """Write a corpus to publish, with the credits of the public profiles in it."""
    root, out, rule = _corpus_root(call), call.path("out"), split_rule(call)
    if not out:
        raise InputError("export needs a folder to write to; give a new or an empty one as out=DIR")
    hide: list[str | int] | str | int = call.get("hide", list[str | int] | str | int)
    result = export_corpus(
        root,
        out,
        rule,
        licence=call.get("licence", str | None),
        hide=hide if isinstance(hide, list) else [hide],
        keep_groups=call.get("keep_groups", bool),
        published=public_credits(),
        public_groups={file.group for file in public_files()},
        max_bytes=call.get("max_array_bytes", int),
    )
    if result.split.rule != rule:
        notice(f"The corpus has a split, which is exported as it is; `tracegen split root={root}` makes another.")
    if result.split.leaked():
        notice(result.split.leak_summary())
    return result


def split_rule(call: Invocation) -> SplitRule:
    """The rule for a new split, from the settings `split`, `seed` and `steps`."""
    fields = {"seed": call.get("seed", int), "steps": call.settings.get("steps") or "bins", **call.get("split", dict)}
    return typed(fields | ({"name": "grouped"} if fields["name"] == "auto" else {}), SplitRule, "split")


def _corpus_root(call: Invocation) -> Path:
    """The corpus that `root=` names; by default the captured one, or the simulated one if only that has traces."""
    return call.path("root") or (ESTIMATED if not find_traces(CAPTURED) and find_traces(ESTIMATED) else CAPTURED)


def _unmet(coarse: dict[str, list[int]]) -> set[str]:
    """The L1 classes with no test trace, or with fewer traces in train than in test."""
    return {name for name, (train, _, test) in coarse.items() if not 0 < test <= train}
