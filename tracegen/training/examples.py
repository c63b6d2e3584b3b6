"""The traces of a training run, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracegen.corpus.index import Entry, common_source, load_steps
from tracegen.corpus.selection import choose_channels, with_channels
from tracegen.corpus.splits import require_two_classes
from tracegen.traces.steps import Steps
from tracegen.training.settings import TrainSettings


@dataclass(frozen=True)
class Examples:
    """Loaded traces, their entries in the same order, and the channels that they were loaded with."""

    entries: Sequence[Entry]
    traces: Sequence[Steps]
    channel_set: str

    def __add__(self, other: "Examples") -> "Examples":
        return Examples([*self.entries, *other.entries], [*self.traces, *other.traces], self.channel_set)

    @property
    def groups(self) -> list[str]:
        """Each trace's group."""
        return [entry.group for entry in self.entries]

    def only(self, entries: Sequence[Entry]) -> "Examples":
        """The examples of these entries. Entries that were not loaded are left out."""
        by_path = {entry.path: trace for entry, trace in zip(self.entries, self.traces, strict=True)}
        loaded = [entry for entry in entries if entry.path in by_path]
        return Examples(loaded, [by_path[entry.path] for entry in loaded], self.channel_set)


def load_examples(entries: Sequence[Entry], settings: TrainSettings) -> Examples:
    """Load traces as `settings` reads them. Those that have none of the channels are left out, with a notice."""
    common_source(entries)
    channel_set = choose_channels(entries) if settings.channels == "auto" else str(settings.channels)
    entries = with_channels(entries, channel_set, settings.steps)
    require_two_classes(entries, settings.steps)
    return Examples(entries, load_steps(entries, channel_set, settings.steps), channel_set)
