"""Whether a model has seen the like of a row in the class that it answers. If not, its probability means little.

Each row has a place, whose coordinates come from its channels alone. A checkpoint keeps the places of training rows.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L1
from tracegen.networks.batches import distinct
from tracegen.networks.features import Scaling, columns_read, features_of, launch_pace, launch_sizes
from tracegen.traces.channels import REGISTRY, Scale, channel_names, sets_in
from tracegen.traces.recording import Floats, Ints

Places = NDArray[np.float32]
"""[rows, coordinates], NaN where a channel is missing. Float16, in which checkpoints hold them, loses nothing."""
_Values = NDArray[np.float32]
_Marks = NDArray[np.bool_]

_KERNEL = slice(5)
"""The coordinates of a launch's block, registers and shared memory."""
_RADIUS_PER_KERNEL = 0.05
"""A launch may lie this much further from the training data for each other known kernel in its trace."""
_FEW_KERNELS = 10
"""A model whose training traces had fewer kernels than this expects so many fewer."""
_COVERED, _LEAST_RADIUS = 0.99, 1.0
"""Without kernels to go by, the radius holds this share of the training rows, each measured from the other groups."""
_MOST_ROWS, _NUMBERS_PER_CLASS, _ROWS_AT_ONCE = 200_000, 16_384, 2048
_TRIED_IN_TURN = (0, 16, 128, None)


class Familiarity(msgspec.Struct, frozen=True):
    """What a checkpoint keeps of its training data. With `places` empty, only the channels are judged."""

    channel_shares: tuple[float, ...]
    """For each channel, the share of the training rows that had it. It is 0 for one that the network does not read."""
    places: tuple[bytes, ...] = ()
    """For each L1 class, the `Places` of some of its training rows, in little-endian order."""
    radius: float = 0
    """How far from those a familiar row may lie. For launches, the known kernels around it add to this."""
    most_kernels: int = 18
    """A launch's radius stops growing at what this many known kernels give."""

    @classmethod
    def of(
        cls, values: _Values, l1: Ints, trace: Ints, group: Ints, channel_set: str, by_kernel: bool
    ) -> "Familiarity":
        """Summarise the training rows [rows, channels], each with its class or -1, its trace and its group."""
        rng, rows = np.random.default_rng(0), np.flatnonzero(l1 >= 0)
        rows = rng.choice(rows, min(len(rows), _MOST_ROWS), replace=False)
        read = np.isin(np.arange(values.shape[1]), columns_read(channel_set))
        channels = cls(tuple((read * (~np.isnan(values[rows])).mean(0)).tolist()))
        rows = rows[channels._comparable(~np.isnan(values[rows]), by_kernel)]
        places, kept = places_of(values[rows], channel_set), []
        for label in range(len(L1)):
            members = np.flatnonzero(l1[rows] == label)
            kept.append(members[np.sort(_firsts(places[members]))][: _NUMBERS_PER_CLASS // places.shape[1]])
        if by_kernel:
            kernels = np.bincount(trace[_firsts(np.c_[trace, places_of(values, channel_set)[:, _KERNEL]])])
            radius = _RADIUS_PER_KERNEL * max(_FEW_KERNELS - float(np.median(kernels - 1)), 0)
        else:
            radius = _radius_between_groups([(places[some], group[rows[some]]) for some in kept])
        return cls(channels.channel_shares, tuple(places[some].astype("<f2").tobytes() for some in kept), radius)

    @classmethod
    def from_scaling(cls, scaling: Scaling, channel_set: str) -> "Familiarity":
        """The channels of a checkpoint that does not list them. One that training lacked has no feature scaled."""
        count = len(channel_names(channel_set))
        needs = np.isnan(features_of(np.where(np.eye(count), np.nan, 0.5).astype(np.float32), channel_set))
        scaled = np.not_equal(scaling.mean, 0) | np.not_equal(scaling.std, 1)
        return cls(tuple((needs & scaled[: needs.shape[1]]).any(1).astype(float).tolist()))

    def joined(self, earlier: "Familiarity", channel_set: str, by_kernel: bool) -> "Familiarity":
        """This summary with the places of an `earlier` training too, as far as there is room.

        A row needs the channels of the later training, on which the model is calibrated. A radius between few groups
        would be too wide for all those places, so the smaller one holds.
        """
        if not earlier.places:
            return self
        size = places_of(np.zeros((1, len(self.channel_shares)), np.float32), channel_set).shape[1]
        both = [np.frombuffer(a + b, "<f2").reshape(-1, size) for a, b in zip(self.places, earlier.places, strict=True)]
        places = tuple(rows[np.sort(_firsts(rows))][: 2 * _NUMBERS_PER_CLASS // size].tobytes() for rows in both)
        return Familiarity(self.channel_shares, places, self.radius if by_kernel else min(self.radius, earlier.radius))

    def fits(self, channel_set: str) -> bool:
        """Whether its sizes are those of these channels."""
        count = len(channel_names(channel_set))
        size = places_of(np.zeros((1, count), np.float32), channel_set).astype("<f2").nbytes
        whole = not any(len(places) % size for places in self.places)
        return whole and len(self.channel_shares) == count and len(self.places) in (0, len(L1))

    @property
    def least_channels(self) -> int:
        """How many of the channels that it was trained on a row needs: half of what the mean training row had."""
        return math.ceil(round(sum(self.channel_shares) / 2, 3))

    def has_channels(self, present: _Marks) -> _Marks:
        """Whether each row of `present` [rows, channels] has the `least_channels`."""
        return (present & np.greater(self.channel_shares, 0)).sum(-1, np.int16) >= self.least_channels

    def can_judge(self, present: _Marks, by_kernel: bool) -> _Marks:
        """Whether each row of `present` [rows, channels] has the channels that it needs to be familiar."""
        return self._comparable(present, by_kernel and bool(self.places))

    def _comparable(self, present: _Marks, by_kernel: bool) -> _Marks:
        """A kernel is known by few numbers, so a launch needs every channel that most training launches had."""
        usual = np.greater(self.channel_shares, 0.5) & by_kernel
        return self.has_channels(present) & present[:, usual].all(1)

    def knows(self, values: _Values, trace: Ints, l1: Ints, channel_set: str, by_kernel: bool) -> _Marks:
        """Whether each row [rows, channels] is familiar as one of the class `l1`. `trace` has each row's trace id."""
        comparable = self.can_judge(~np.isnan(values), by_kernel)
        if not self.places:
            return comparable
        places = places_of(values, channel_set)
        radius = np.full(len(places), self.radius)
        if by_kernel:
            stored = np.concatenate([_unpacked(some, places.shape[1])[0] for some in self.places])
            others = _other_known_kernels(places, trace, stored)
            radius = np.minimum(radius + _RADIUS_PER_KERNEL * others, _RADIUS_PER_KERNEL * self.most_kernels)
        near = np.zeros(len(places), bool)
        for label in np.flatnonzero(np.bincount(l1[comparable])):
            asked = np.flatnonzero(comparable & (l1 == label))
            near[asked] = _near(places.T.take(asked, 1).T, self.places[label], radius[asked])
        return near


def _of_fractions(values: _Values) -> Places:
    return (np.sqrt(values.clip(0, 1)) * 64).round() / 16


def _of_launch_shapes(values: _Values) -> Places:
    """What the compiler fixes counts most, and the problem's size least.

    Twice the threads are 1 away, and so are 1.4 times the registers, twice the shared memory, another axis of the grid,
    8 times the time per thread, and 64 times the blocks.
    """
    sizes = launch_sizes(values).round().astype(float)
    logs = np.log2(sizes.clip(min=1))
    blocks, threads = logs[:, 1:4].sum(1), logs[:, 4:7].sum(1)
    kernel = [logs[:, 4:7], 2 * logs[:, 7], np.log2(1 + sizes[:, 8] / 16)]
    problem = [logs[:, 2:4].clip(max=1), launch_pace(sizes, blocks + threads).round() / 3, blocks.round() / 6]
    return np.column_stack(kernel + problem).astype(np.float16).astype(np.float32)


_BY_SCALE = {Scale.FRACTIONS: _of_fractions, Scale.LAUNCH_SHAPES: _of_launch_shapes}


def places_of(values: _Values, channel_set: str) -> Places:
    """The place of each row of `values` [rows, channels]. Checkpoints hold such places, so they must not change."""
    parts = [_BY_SCALE[REGISTRY[name].scale](values[:, columns]) for name, columns in sets_in(channel_set).items()]
    return np.hstack(parts) + 0  # which turns -0 into 0


def _firsts(rows: NDArray[Any]) -> Ints:
    """The index of the first of each set of equal rows."""
    return np.unique(distinct(rows), return_index=True)[1]


def _squared_distances(rows: Places, others: Places) -> Floats:
    """[others, rows]: squared Euclidean distances. A coordinate that one side lacks counts as the mean of the rest."""
    a, b = rows.T.astype(float, "C"), others.astype(float)
    has_a, has_b = np.isfinite(a), np.isfinite(b)
    if has_a.all() and has_b.all():
        return np.c_[-2 * b, np.vecdot(b, b), np.ones(len(b))] @ np.r_[a, [np.ones(len(rows)), (a * a).sum(0)]]
    a[~has_a], b[~has_b] = 0, 0
    squares, shared = np.c_[has_b, b * b, b] @ np.r_[a * a, has_a, -2 * a], has_b.astype(float) @ has_a
    return np.where(shared > 0, squares * len(a) / shared.clip(min=1), np.inf)


@lru_cache(8 * len(L1))
def _unpacked(places: bytes, coordinates: int) -> tuple[Places, Places, Places]:
    """A class's stored places, and their least and greatest coordinates."""
    rows = np.frombuffer(places, "<f2").reshape(-1, coordinates).astype(np.float32)
    return rows, rows.min(0, initial=np.inf), rows.max(0, initial=-np.inf)


def _near(rows: Places, stored: bytes, radius: Floats) -> _Marks:
    """Whether each row is nearer than its radius to any stored place. Most rows are settled without trying all."""
    others, least, greatest = _unpacked(stored, rows.shape[1])
    outside, limit = rows - rows.clip(least, greatest), radius**2
    outside[np.isnan(outside)] = 0
    near, unsettled = np.zeros(len(rows), bool), np.flatnonzero(np.square(outside).sum(1) < limit)
    for start, end in pairwise(_TRIED_IN_TURN):
        for first in range(0, len(unsettled), _ROWS_AT_ONCE):
            some = unsettled[first : first + _ROWS_AT_ONCE]
            near[some] = _squared_distances(rows[some], others[start:end]).min(0, initial=np.inf) < limit[some]
        unsettled = unsettled[~near[unsettled]]
    return near


def _other_known_kernels(places: Places, trace: Ints, stored: Places) -> Ints:
    """For each launch, how many distinct kernels of its trace, besides its own, occur in the training data."""
    ours, theirs = (_kernel_keys(side) for side in (places, stored))
    keys, kernel = np.unique(ours, return_inverse=True)
    known = np.isin(keys, theirs)[kernel]
    pairs = np.unique((trace * len(keys) + kernel)[known])
    return np.bincount(pairs // len(keys), minlength=trace.max() + 1)[trace] - known


def _kernel_keys(places: Places) -> Ints:
    """A hash of each kernel's coordinates, since whole numbers sort many times faster than rows."""
    bits = np.nan_to_num(places[:, _KERNEL], nan=-1).astype(np.float16).view(np.uint16).astype(np.int64)
    return bits @ 65_599 ** np.arange(bits.shape[1], dtype=np.int64)


def _radius_between_groups(classes: list[tuple[Places, Ints]]) -> float:
    """The distance to another group's nearest place in the same class that `_COVERED` of the places stay within."""
    nearest = np.concatenate(
        [
            np.where(group[:, None] != group, _squared_distances(places, places), np.inf).min(1, initial=np.inf)
            for places, group in classes
        ]
    )
    measured = np.sqrt(nearest[np.isfinite(nearest)].clip(min=0))
    return max(float(np.quantile(measured, _COVERED)) if len(measured) else 0, _LEAST_RADIUS)
