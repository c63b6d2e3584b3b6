"""Which channels `without=` leaves out."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tracegen.networks.features import columns_read
from tracegen.system.errors import InputError
from tracegen.traces.channels import channel_names


def channels_matching(patterns: Sequence[str], channel_set: str) -> tuple[str, ...]:
    """The channels that fit any of the patterns, in their order. Each must fit one, and one must be left to read.

    Only `*` and `?` are wildcards, since names hold brackets.
    """
    names, found = channel_names(channel_set), set()
    listed = f"the `{channel_set}` channels are {', '.join(map(repr, names))}"
    for pattern in patterns:
        if not (fitting := {name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))}):
            raise InputError(f"{pattern!r} in without= matches no channel; * and ? are wildcards, and {listed}")
        found |= fitting
    if found >= {names[column] for column in columns_read(channel_set)}:
        raise InputError(f"without= leaves no channel that a model reads; leave out fewer: {listed}")
    return tuple(name for name in names if name in found)
