"""The traces of a training run, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracegen.corpus.index import Entry, common_source, load_steps
from tracegen.corpus.selection import choose_channels, with_channels
from tracegen.corpus.splits import require_two_classes
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.wording import counted
from tracegen.traces.channels import channel_names
from tracegen.traces.steps import Steps
from tracegen.training.ablation import channels_matching
from tracegen.training.settings import TrainSettings


@dataclass(frozen=True)
class Examples:
    """Loaded traces, their entries in the same order, and the channels that they were loaded with."""

    entries: Sequence[Entry]
    traces: Sequence[Steps]
    channel_set: str
    without: tuple[str, ...] = ()
    """The channels that were left out, and so are missing in every trace."""

    def __add__(self, other: "Examples") -> "Examples":
        return replace(self, entries=[*self.entries, *other.entries], traces=[*self.traces, *other.traces])

    @property
    def groups(self) -> list[str]:
        """Each trace's group."""
        return [entry.group for entry in self.entries]

    def only(self, entries: Sequence[Entry]) -> "Examples":
        """The examples of these entries. Entries that were not loaded are left out."""
        by_path = {entry.path: trace for entry, trace in zip(self.entries, self.traces, strict=True)}
        loaded = [entry for entry in entries if entry.path in by_path]
        return replace(self, entries=loaded, traces=[by_path[entry.path] for entry in loaded])


def load_examples(entries: Sequence[Entry], settings: TrainSettings) -> Examples:
    """Load traces as `settings` reads them. Those that have none of the channels are left out, with a notice."""
    common_source(entries)
    channel_set = choose_channels(entries) if settings.channels == "auto" else str(settings.channels)
    without = channels_matching(settings.without, channel_set)
    entries = with_channels(entries, channel_set, settings.steps)
    require_two_classes(entries, settings.steps)
    traces = load_steps(entries, channel_set, settings.steps)
    if without:
        columns = list(map(channel_names(channel_set).index, without))
        for index, trace in enumerate(traces):  # in place, so that the corpus is in memory only once
            traces[index] = trace.without(columns)
        listed = ", ".join(map(repr, without))
        if all(np.isnan(trace.values).all() for trace in traces):
            raise InputError(f"the traces have no `{channel_set}` channel besides {listed}; leave out fewer")
        notice(f"Leaving out {counted(len(without), 'channel')}: {listed}.")
    return Examples(entries, traces, channel_set, without)
