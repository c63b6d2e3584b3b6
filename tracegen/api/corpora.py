"""`tracegen.open_corpus`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.index import Entry, common_source, read_index
from tracegen.corpus.selection import choose_channels, with_channels
from tracegen.corpus.splits import Split, current_split, stored_rules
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
