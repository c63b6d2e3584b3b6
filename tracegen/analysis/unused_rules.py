"""Says which of a user's rules labelled nothing, and why."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from tracegen.labels.demangling import short_name
from tracegen.labels.user_rules import UserRules, matches
from tracegen.traces.launches import SOURCES, Launches

_OTHER = {"kernels": "operators", "operators": "kernels"}
_REGEX = re.compile(r"\.[*+]|[|\\]|^\^|\$$")


def unused_rules(launches: Launches, rules: UserRules) -> Iterator[str]:
    """Yield a sentence for each rule that had no effect on `launches`, which `rules` have labelled."""
    r = launches.recording
    around = {name for c in r.contexts for name in (*(call.name for call in c.operators), *c.ranges)}
    names = {"kernels": set(r.names), "operators": around}
    by_operator = launches.source == SOURCES.index("operator")
    deciding = {launches.operators[i] for i in np.unique(r.context_id[by_operator])}
    for section, globs in (("kernels", rules.kernels), ("operators", rules.operators)):
        taken: dict[str, str] = {}
        for glob in globs:
            found = sorted(name for name in names[section] if matches(section, glob, name))
            won = {name for name in found if taken.setdefault(name, glob) == glob}
            rule = f"Your rule {glob[:200]!r} under `{section}`"
            if not found:
                yield f"{rule} matched nothing: {_why_no_match(section, glob, names)}."
            elif not won:
                yield f"{rule} is not used: earlier rules, such as {taken[found[0]][:200]!r}, match first; move it up."
            elif section == "operators" and not won & deciding:
                yield f"{rule} is not used: a rule for another operator or range, or the kernel's name, comes first."


def _why_no_match(section: str, glob: str, names: dict[str, set[str]]) -> str:
    def anywhere(pattern: str, among: Collection[str]) -> bool:
        return any(matches("kernels", pattern, name) for name in among)

    listed, other = names[section], _OTHER[section]
    escaped, lower = glob.replace("[", "[[]"), [name.lower() for name in listed]
    reasons = (
        (anywhere(glob, listed), f"it must match a whole name; write {f'*{glob[:200]}*'!r}"),
        (anywhere(escaped, listed), f"in a pattern, [...] means one of the characters inside; write {escaped[:200]!r}"),
        (anywhere(glob.lower(), lower), "patterns are case-sensitive, and this profile has the name in another case"),
        (anywhere(glob, names[other]), f"it fits a name of the other kind; move it to `{other}`"),
        (not listed, "this profile has no operators or ranges; use `kernels`"),
        (glob in map(short_name, listed), "reports shorten names; take a part of the whole name in launches.csv"),
        (_REGEX.search(glob), "patterns are not regular expressions; use * for any text, and a rule for each choice"),
    )
    return next((reason for holds, reason in reasons if holds), "no launch has such a name; see launches.csv")
