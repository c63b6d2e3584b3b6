"""Which channels a model reads from a corpus, and which traces have them."""

from collections.abc import Mapping, Sequence

from tracegen.corpus.index import Entry, require_channels
from tracegen.system.console import notice
from tracegen.traces.channels import HARDWARE_SETS, SHAPE_SET, joined
from tracegen.traces.steps import StepKind


def choose_channels(entries: Sequence[Entry], parts: Mapping[str, Sequence[Entry]] | None = None) -> str:
    """The channel sets that `channels=auto` takes for these traces; a notice gives the reason.

    It falls back to launch shapes if one of the `parts` of a split would otherwise have no labelled trace.
    """
    chosen, reason = _by_majority([entry for entry in entries if entry.label.l1 >= 0] or entries)
    lacking = parts_without(parts or {}, chosen, "bins")
    if lacking and all(SHAPE_SET in entry.sets for entry in entries):
        reason = f"the {lacking[0]} part has no labelled trace with `{chosen}`; to use those channels, give folds=3"
        chosen = SHAPE_SET
    notice(f"channels=auto chose `{chosen}`: {reason}.")
    return chosen


def _by_majority(entries: Sequence[Entry]) -> tuple[str, str]:
    """The channels, and the reason.

    It counts groups and not traces, since one long PyTorch profile gives more traces than many files of counters.
    """

    def groups_with(*sets: str) -> int:
        return len({entry.group for entry in entries if not entry.sets.isdisjoint(sets)})

    total, measured = len({entry.group for entry in entries}), groups_with(*HARDWARE_SETS)
    if 2 * measured < total:
        return SHAPE_SET, f"hardware counters are in {measured} of the {total} labelled groups, fewer than half"
    counts = {name: groups_with(name) for name in HARDWARE_SETS}
    chosen = [name for name, count in counts.items() if 2 * count >= max(counts.values())]
    return joined(chosen), f"of the {total} labelled groups, " + " and ".join(f"{counts[n]} have `{n}`" for n in chosen)


def parts_without(parts: Mapping[str, Sequence[Entry]], channel_set: str, kind: StepKind) -> list[str]:
    """The parts that have labelled traces, but none with those channels."""
    offered = {name: {e.offers(channel_set, kind) for e in part if e.label.l1 >= 0} for name, part in parts.items()}
    return [name for name, offers in offered.items() if offers == {False}]


def with_channels(entries: Sequence[Entry], channel_set: str, kind: StepKind) -> list[Entry]:
    """The traces that have any of the channels. The others are counted in a notice, or refused if they are all."""
    usable = [entry for entry in entries if entry.offers(channel_set, kind)]
    if not usable:
        require_channels(entries, channel_set, kind)
    if lacking := len(entries) - len(usable):
        example = next(entry for entry in entries if not entry.offers(channel_set, kind))
        notice(
            f"Leaving out {lacking} of the {len(entries)} traces to load, such as {example.location.name}: "
            f"they have none of the `{channel_set}` channels in {kind}."
        )
    return usable
