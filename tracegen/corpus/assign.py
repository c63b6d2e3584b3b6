"""The rules that give each trace its part."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tracegen.corpus.coverage import cover
from tracegen.corpus.index import Entry
from tracegen.errors import InputError
from tracegen.labels.taxonomy import L1

PARTS = ("train", "val", "test")
_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class SplitRule:
    """How a corpus is split. The same rule and the same traces always give the same split."""

    name: Literal["grouped", "stratified"] = "grouped"
    """`grouped` keeps each group in one part; `stratified` places traces one by one, as KernelSight does."""
    seed: int = 0
    max_per_class: int | None = None
    """The most traces of one class that the split takes; None for all."""

    def __post_init__(self) -> None:
        if self.max_per_class is not None and self.max_per_class < len(PARTS):
            raise InputError(f"split.max_per_class={self.max_per_class} cannot fill train, val and test; use 3 or more")

    def rank(self, text: str) -> bytes:
        """A sort key for `text` that shuffles by the seed, whatever else is in the corpus."""
        return hashlib.sha256(f"{self.seed}:{text}".encode(errors="replace")).digest()


def class_of(entry: Entry) -> str:
    """The dominant L2 class, the L1 class where only that is known, and empty for an unlabelled trace."""
    return entry.label.name or ""


def assign(entries: Sequence[Entry], rule: SplitRule, earlier: Mapping[str, str]) -> dict[str, str]:
    """The part (`train`, `val` or `test`) of each trace, by its path.

    Traces that have a part in `earlier` keep it. Traces over `rule.max_per_class` get none.
    """
    units: dict[str, list[Entry]] = defaultdict(list)
    for entry in _capped(entries, rule, earlier):
        units[entry.group if rule.name == "grouped" else entry.path].append(entry)
    units = {unit: units[unit] for unit in sorted(units, key=rule.rank)}
    fixed = {}
    for unit, members in units.items():
        if parts := {earlier[entry.path] for entry in members if entry.path in earlier}:
            fixed[unit] = min(parts, key=PARTS.index)

    counts = {unit: Counter(map(class_of, members)) for unit, members in units.items()}
    leader = {unit: min(count, key=lambda c: (not c, -count[c], c)) for unit, count in counts.items()}
    holders: dict[str, list[str]] = defaultdict(list)
    for unit, count in counts.items():
        for name in filter(None, count):
            holders[name].append(unit)
    scarce = {unit for held in holders.values() if len(held) < len(PARTS) for unit in held}

    # A unit is what is placed as a whole: a group, or a single trace. The rarest class is placed first, except that
    # classes which dominate three units come before all others, since they cannot conflict with each other.
    led = Counter(leader.values())
    order = sorted(holders, key=lambda name: (led[name] < len(PARTS), name in L1, len(holders[name]), name))
    common = [name for name in order if len(holders[name]) >= len(PARTS)]
    wishes = [[(name, part) for part in reversed(PARTS)] for name in common]
    if rule.name == "stratified":
        for unit, (entry,) in units.items():
            if entry.label.l1 >= 0:
                holders[f"any {L1[entry.label.l1]}"].append(unit)
        wishes += [[(name, "test")] for name in sorted(holders) if name.startswith("any ") and holders[name][2:]]
    wishes += [[(name, "train")] for name in order] + [[(name, "test")] for name in common]
    candidates = {
        (name, part): sorted(held, key=lambda unit: (unit in scarce) != (part == "train"))
        for name, held in holders.items()
        for part in PARTS
    }
    placed = dict.fromkeys(scarce, "train") | cover(wishes, candidates, fixed)
    _fill(placed, leader, {unit: len(members) for unit, members in units.items()})
    return {e.path: earlier.get(e.path, placed[unit]) for unit, members in units.items() for e in members}


def _fill(placed: dict[str, str], leader: Mapping[str, str], size: Mapping[str, int]) -> None:
    """Place the other units, class by class. One class's rounding error passes to the next."""
    strata: dict[str, list[str]] = defaultdict(list)
    for unit, name in leader.items():
        strata[name].append(unit)
    short = {"test": 0.0, "val": 0.0}
    for name in sorted(strata, key=lambda name: (len(strata[name]), name)):
        for part in short:
            wanted = sum(size[unit] * (_HELD_OUT_SHARE - (placed.get(unit) == part)) for unit in strata[name])
            short[part] += max(wanted, 0)
        for unit in strata[name]:
            if unit not in placed:
                part = max(short, key=short.__getitem__)
                placed[unit] = part if short[part] > size[unit] / 2 else "train"
                if placed[unit] == part:
                    short[part] -= size[unit]


def _capped(entries: Sequence[Entry], rule: SplitRule, earlier: Mapping[str, str]) -> list[Entry]:
    """At most `max_per_class` traces of each class, taken from its groups in turn."""
    if rule.max_per_class is None:
        return list(entries)
    seen: Counter[tuple[str, str]] = Counter()
    turn = {}
    for entry in sorted(entries, key=lambda e: (e.path not in earlier, rule.rank(e.path))):
        turn[entry.path] = seen[class_of(entry), entry.group]
        seen[class_of(entry), entry.group] += 1
    taken: Counter[str] = Counter()
    kept = []
    for entry in sorted(entries, key=lambda e: (e.path not in earlier, turn[e.path], rule.rank(e.path))):
        taken[class_of(entry)] += 1
        if entry.path in earlier or taken[class_of(entry)] <= rule.max_per_class:
            kept.append(entry)
    return kept
