"""The rules that give each trace its part."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Literal

from tracegen.corpus.coverage import Fits, Need, Wish, cover
from tracegen.corpus.index import Entry
from tracegen.labels.taxonomy import L1, label_named
from tracegen.system.errors import InputError
from tracegen.traces.steps import StepKind

PARTS = ("train", "val", "test")
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 0.12
"""The share of the traces up to which val and test are filled. Only small units that a class needs may exceed it."""
_ANY = "any "


@dataclass(frozen=True)
class SplitRule:
    """How a corpus is split. The same rule and the same traces always give the same split."""

    name: Literal["grouped", "stratified"] = "grouped"
    """`grouped` keeps each group in one part; `stratified` places traces one by one, as KernelSight does."""
    seed: int = 0
    max_per_class: int | None = None
    """The most traces of one class that the split takes; None for all."""
    steps: StepKind = "bins"
    """The model that it is for. A trace's class is its dominant one for `bins`, and for `launches` each launch's."""

    def __post_init__(self) -> None:
        if self.max_per_class is not None and self.max_per_class < len(PARTS):
            raise InputError(f"split.max_per_class={self.max_per_class} cannot fill train, val and test; use 3 or more")

    def describe(self) -> str:
        """The rule in words, for the `notes` of a split file."""
        unit, whole = ("groups", "no group is in two parts") if self.name == "grouped" else ("traces", "it leaks")
        classes = "dominant class" if self.steps == "bins" else "classes of their launches"
        return (
            f"{self.name} split by tracegen: about 80/10/10 of the traces by the {classes}, and {whole}. "
            f"Every L1 class with 3 or more {unit} has a test trace, unless they are too large for that part. "
            "No class has fewer traces in train than in test, unless that rule needs it, as for an L1 class whose L2 "
            f"classes have one of the {unit} each. Traces that an earlier split had placed stay in their parts, "
            "or move with their group, even where these rules would put them elsewhere."
        )

    def rank(self, text: str) -> bytes:
        """A sort key for `text` that shuffles by the seed, whatever else is in the corpus."""
        return hashlib.sha256(f"{self.seed}:{text}".encode(errors="replace")).digest()


def class_of(entry: Entry) -> str:
    """The dominant L2 class, the L1 class where only that is known, and empty for an unlabelled trace."""
    return entry.label.name or ""


def assign(entries: Sequence[Entry], rule: SplitRule, earlier: Mapping[str, str]) -> dict[str, str]:
    """The part (`train`, `val` or `test`) of each trace, by its path.

    A unit is what is placed as a whole: a group, or with the stratified rule a single trace. One with traces in
    `earlier` takes the first of their parts, so a trace never moves towards test. Traces over `rule.max_per_class`
    get none.
    """
    units: dict[str, list[Entry]] = defaultdict(list)
    for entry in _capped(entries, rule, earlier):
        units[entry.group if rule.name == "grouped" else entry.path].append(entry)
    units = {unit: units[unit] for unit in sorted(units, key=rule.rank)}
    fixed = {}
    for unit, members in units.items():
        if parts := {earlier[entry.path] for entry in members if entry.path in earlier}:
            fixed[unit] = min(parts, key=PARTS.index)

    counts = {unit: _count_classes(members, rule.steps) for unit, members in units.items()}
    holders: dict[str, list[str]] = defaultdict(list)
    for unit, count in counts.items():
        for name in count:
            holders[name].append(unit)

    def train_leads(placed: Mapping[str, str], unit: str, exempt: Collection[str] = ()) -> bool:
        """Whether each class of `unit` has no fewer traces in train than in test, if all other units go to train."""
        lead = {"train": 1, "val": 0, "test": -1}
        return placed[unit] == "train" or all(
            name in exempt or sum(lead[placed.get(one, "train")] * counts[one][name] for one in holders[name]) >= 0
            for name in counts[unit]
        )

    size = {unit: len(members) for unit, members in units.items()}
    total = sum(size.values())
    # A usual unit always has room, or a small corpus would test too few classes for a score.
    usual = max(2 * median(size.values() or [0]), total / 50)

    def fits(placed: Mapping[str, str], unit: str, exempt: Collection[str] = ()) -> bool:
        """Whether `unit` has room in its part, and leaves train in the lead."""
        held = (size[one] for one, part in placed.items() if part == placed[unit])
        has_room = placed[unit] == "train" or size[unit] <= usual or sum(held) <= _MOST_HELD_OUT * total
        return has_room and train_leads(placed, unit, exempt)

    dominant = {unit: Counter(map(class_of, members)) for unit, members in units.items()}
    leader = {unit: min(count, key=lambda c: (not c, -count[c], c)) for unit, count in dominant.items()}
    scarce = {unit for held in holders.values() if len(held) < len(PARTS) for unit in held}
    candidates = {
        (name, part): sorted(held, key=scarce.__contains__)[:: -1 if part == "train" else 1]
        for name, held in holders.items()
        for part in PARTS
    }
    n_units = {name: len(held) for name, held in holders.items()}

    def is_spare(placed: Mapping[str, str], unit: str) -> bool:
        """Whether `unit` is new and fits, and each of its classes is still trained on without it."""
        is_trained = all(any(placed[one] == "train" for one in holders[name]) for name in counts[unit])
        return unit not in fixed and is_trained and fits(placed, unit)

    for condition in (fits, train_leads):  # a part had better be too large than empty
        wishes = _wishes(n_units, Counter(leader.values()), rule.steps, condition)
        placed = dict.fromkeys(scarce, "train") | cover(wishes, candidates, fixed)
        _fill(placed, leader, size, condition)
        if set(placed.values()) == set(PARTS):
            break
    _top_up(placed, size, is_spare)
    return {entry.path: placed[unit] for unit, members in units.items() for entry in members}


def _count_classes(entries: Sequence[Entry], steps: StepKind) -> Counter[str]:
    """How many of the traces count for each class. An L1 class with all that lies below it is `any NAME`.

    For a model of launches, only the L1 classes count.
    """
    labels = [entry.classes(steps) for entry in entries]
    names = ({name for label in of_trace for name in (str(label.name), _ANY + L1[label.l1])} for of_trace in labels)
    # A profile has launches of dozens of L2 classes. Rules for each would leave the seed little to choose.
    return Counter(name for of_trace in names for name in sorted(of_trace) if steps == "bins" or name.startswith(_ANY))


def _wishes(n_units: Mapping[str, int], n_led: Counter[str], steps: StepKind, fits: Callable[..., bool]) -> list[Wish]:
    """Which parts should hold which classes, most important first.

    `n_units` counts the units that hold each class, and `n_led` those in which it is the commonest. The rarest class
    is placed first, except that classes which lead three units come before others, as they cannot conflict.
    """

    def everywhere(name: str) -> list[Need]:
        return [(name, part) for part in reversed(PARTS)]

    order = sorted(n_units, key=lambda name: (n_led[name] < len(PARTS), name in L1, n_units[name], name))
    fine = [name for name in order if not name.startswith(_ANY)]
    coarse = [name for name in order if name.startswith(_ANY) and n_units[name] >= len(PARTS)]
    common = [name for name in fine if n_units[name] >= len(PARTS)] if steps == "bins" else coarse
    # One class in every part, so that none is empty. Then KernelSight's rule, for which training's lead may give way.
    first = [_ANY + L1[label_named(common[0].removeprefix(_ANY)).l1]] if common else coarse[:1]
    required = [*map(everywhere, first), *([(name, "test"), (name, "train")] for name in coarse)]
    wishes = [Wish(everywhere(name), fits) for name in common[:1]]
    for exempt in ((), {name for name in fine if n_units[name] == 1}, fine, order):
        wishes += [Wish(needs, partial(fits, exempt=exempt)) for needs in required]
    optional = [*map(everywhere, common), *([(name, "train")] for name in fine), *([(name, "test")] for name in common)]
    return wishes + [Wish(needs, fits) for needs in optional]


def _fill(placed: dict[str, str], leader: Mapping[str, str], size: Mapping[str, int], fits: Fits) -> None:
    """Place the other units, class by class. One class's rounding error passes to the next."""
    strata: dict[str, list[str]] = defaultdict(list)
    for unit, name in leader.items():
        strata[name].append(unit)
    short = {"test": 0.0, "val": 0.0}
    room = {part: sum(n * (_MOST_HELD_OUT - (placed.get(unit) == part)) for unit, n in size.items()) for part in short}
    for name in sorted(strata, key=lambda name: (len(strata[name]), name)):
        for part in short:
            wanted = sum(size[unit] * (_HELD_OUT_SHARE - (placed.get(unit) == part)) for unit in strata[name])
            short[part] += max(wanted, 0)
        for unit in strata[name]:
            if unit not in placed:
                placed[unit] = part = max(short, key=short.__getitem__)
                if short[part] > size[unit] / 2 and room[part] >= size[unit] and fits(placed, unit):
                    short[part] -= size[unit]
                    room[part] -= size[unit]
                else:
                    placed[unit] = "train"


def _top_up(placed: dict[str, str], size: Mapping[str, int], is_spare: Fits) -> None:
    """Move units from train to a part that is short, where that brings the part closer to its share."""
    for part in ("test", "val"):
        short = sum(n * (_HELD_OUT_SHARE - (placed[unit] == part)) for unit, n in size.items())
        for unit, n in size.items():
            if placed[unit] == "train" and short > n / 2 and is_spare(placed | {unit: part}, unit):
                placed[unit] = part
                short -= n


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
