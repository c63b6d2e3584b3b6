"""Traces in memory, each beside its entry in the corpus."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracegen.classify.settings import TrainSettings
from tracegen.corpus.index import Entry, common_source, load_steps, richest_common_set
from tracegen.traces.steps import Steps


@dataclass(frozen=True)
class Examples:
    entries: Sequence[Entry]
    traces: Sequence[Steps]
    channel_set: str

    def __add__(self, other: "Examples") -> "Examples":
        return Examples([*self.entries, *other.entries], [*self.traces, *other.traces], self.channel_set)

    @property
    def groups(self) -> list[str]:
        return [entry.group for entry in self.entries]

    def only(self, entries: Sequence[Entry]) -> "Examples":
        by_path = {entry.path: trace for entry, trace in zip(self.entries, self.traces, strict=True)}
        return Examples(entries, [by_path[entry.path] for entry in entries], self.channel_set)


def load_examples(entries: Sequence[Entry], settings: TrainSettings) -> Examples:
    common_source(entries)
    channel_set = richest_common_set(entries) if settings.channels == "auto" else settings.channels
    return Examples(entries, load_steps(entries, channel_set, settings.steps), channel_set)
