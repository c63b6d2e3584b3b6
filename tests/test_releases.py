"""A program that was written against a release still finds its names, parameters, commands and settings."""

import json
from pathlib import Path

import pytest
from interface import parameters, resolve, settings

from tracegen.cli.main import COMMANDS

RELEASES = sorted((Path(__file__).parent / "released").glob("*.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)


def accepts(now, before):
    """Whether every call that fits the parameters `before` means the same with those of `now`."""

    def same(new, old):
        return new == old or new.startswith(f"{old}=")  # a required parameter may gain a default

    old_in_order, new_in_order = ([p for p in own if not p.startswith(("keyword ", "**"))] for own in (before, now))
    by_name = [p.removeprefix("keyword ") for p in now]
    required = [p for p in now if "=" not in p and not p.startswith("*")]
    return (
        len(new_in_order) >= len(old_in_order)
        and all(map(same, new_in_order, old_in_order))
        and all(any(same(new, old.removeprefix("keyword ")) for new in by_name) for old in before)
        and set(required) <= set(before)
    )


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("a, b=1, keyword c=2", True),
        ("a=0, b=1, d=3, keyword c=2, keyword e=4", True),
        ("a, b=1, c=2", True),
        ("x, b=1, keyword c=2", False),
        ("a, d=3, b=1, keyword c=2", False),
        ("a, b=10, keyword c=2", False),
        ("a, keyword b=1, keyword c=2", False),
        ("a, b=1", False),
        ("a, b=1, keyword c=2, keyword e", False),
    ],
)
def test_the_guard_tells_additions_from_breaks(now, fits):
    assert accepts(now.split(", "), ["a", "b=1", "keyword c=2"]) == fits


@each_release
def test_names_and_parameters(release):
    broken = {}
    for name, before in json.loads(release.read_text())["names"].items():
        try:
            now = parameters(resolve(name))
        except (ImportError, AttributeError) as error:
            broken[name] = error
        else:
            if before is not None and (now is None or not accepts(now, before)):
                broken[name] = f"took {before}, and now takes {now}"
    assert not broken


@each_release
def test_commands_and_settings(release):
    for line, keys in json.loads(release.read_text())["commands"].items():
        command, *choices = line.split()
        assert command in COMMANDS
        assert settings(command, choices) >= set(keys), line
