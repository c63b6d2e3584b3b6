"""Training batches: short crops around rows that are drawn by weight and varied."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tracegen.networks.batches import Batch, condense, distinct
from tracegen.networks.features import (
    BLOCK_X,
    DURATION,
    GRID_X,
    KERNEL,
    REGISTERS,
    SHARED_MEMORY,
    launch_channels,
    launch_sizes,
)
from tracegen.networks.predictions import in_batches
from tracegen.traces.channels import REGISTRY, Scale, sets_in
from tracegen.traces.labelling import CODE_L1, N_CODES
from tracegen.traces.recording import Floats, Ints
from tracegen.traces.steps import Steps
from tracegen.training.examples import Examples
from tracegen.training.settings import FitSettings, TrainSettings

_CROPS_PER_TRACE = 8
_STEPS_AT_ONCE = 65_536
_COUNTER_NOISE = 0.03
_MOST_DROPPED = 0.8
_SIZE, _SPEED, _TIMING, _REGISTERS, _SHARED_MEMORY = 1.5, 0.5, 0.1, 0.2, 0.8
"""Standard deviations, in powers of two."""
_FIXED_NS, _FIXED_GRID, _FIXED_SHARED_MEMORY = 2000, 4.5, 1000
"""Up to these, a value belongs to the kernel and not to the problem."""
_MOST_SHARED_MEMORY = 232_448
_TILE_SHARED_MEMORY, _TILE_REGISTERS, _TILE_BLOCKS = 8000, 64, (128, 256, 384)
"""A kernel above the first two works on tiles, and each library and GPU tiles in its own way."""


def drop_channels(values: Tensor, crop: Ints, share: float, rng: np.random.Generator) -> Tensor:
    """Set some channels to NaN in that share of the crops. `crop` numbers each row's crop, in rising order."""
    crops = (crop[-1] + 1, 1)
    rate = _MOST_DROPPED * rng.random(crops) * (rng.random(crops) < share)
    return values.masked_fill(torch.from_numpy((rng.random((len(rate), values.shape[1])) < rate)[crop]), torch.nan)


def _remeasured(values: Tensor, crop: Ints, rng: np.random.Generator) -> Tensor:
    noise = rng.lognormal(0, _COUNTER_NOISE, (crop[-1] + 1, values.shape[1]))
    return values * torch.from_numpy(noise[crop]).float()


def _relaunched(values: Tensor, crop: Ints, rng: np.random.Generator) -> Tensor:
    """As if on another problem size, another GPU, and another build of each kernel."""

    def factor(deviation: float, index: Ints) -> Floats:
        return np.exp2(rng.normal(0, deviation, index.max() + 1))[index]

    kernel = distinct(np.column_stack([crop, values[:, KERNEL].numpy()]))
    sizes = launch_sizes(values)
    ns, grid, registers, shared = (sizes.numpy()[:, i] for i in (DURATION, GRID_X, REGISTERS, SHARED_MEMORY))
    growth = np.where(grid > _FIXED_GRID, np.fmax(factor(_SIZE, crop), 1 / np.fmax(grid, 1)), 1)
    grid *= growth
    ns += np.maximum(ns - _FIXED_NS, 0) * (growth - 1)
    ns *= factor(_SPEED, crop) * factor(_TIMING, np.arange(len(crop)))
    rebuilt = (rng.random(crop[-1] + 1) < 0.5)[crop]
    registers[rebuilt] = (registers * factor(_REGISTERS, kernel)).round().clip(16, 255)[rebuilt]
    shared *= np.where(shared > _FIXED_SHARED_MEMORY, factor(_SHARED_MEMORY, kernel), 1)
    np.minimum(shared, _MOST_SHARED_MEMORY, out=shared)
    _retile(sizes.numpy(), kernel, rng)
    return torch.cat([launch_channels(sizes), values[:, sizes.shape[1] :]], 1)


def _retile(sizes: NDArray[np.float32], kernel: Ints, rng: np.random.Generator) -> None:
    """Give some tiled kernels another block, other registers, a flat grid, or their grid's axes in another order."""
    retiled, flat, turned = (rng.random((3, kernel.max() + 1)) < [[0.5], [0.4], [0.5]])[:, kernel]
    tiled = sizes[:, SHARED_MEMORY] > _TILE_SHARED_MEMORY
    retiled &= tiled & (sizes[:, REGISTERS] > _TILE_REGISTERS) & (sizes[:, BLOCK_X + 1] < 1.5)
    sizes[retiled, BLOCK_X] = rng.choice(_TILE_BLOCKS, kernel.max() + 1)[kernel[retiled]]
    growth = np.exp2(rng.normal(0, 0.5, kernel.max() + 1))[kernel[retiled]]
    sizes[retiled, REGISTERS] = (sizes[retiled, REGISTERS] * growth).round().clip(_TILE_REGISTERS, 255)
    grid = sizes[:, GRID_X:BLOCK_X]
    grid[retiled & flat] = grid[retiled & flat].prod(1, keepdims=True) ** [1, 0, 0]
    grid[tiled & turned] = rng.permuted(grid[tiled & turned], axis=1)


_BY_SCALE = {Scale.FRACTIONS: _remeasured, Scale.LAUNCH_SHAPES: _relaunched}


def _augmented(values: Tensor, channel_set: str, crop: Ints, rng: np.random.Generator) -> Tensor:
    """The rows as another run would give them. Each set of channels varies in its own way."""
    sets = sets_in(channel_set).items()
    return torch.cat([_BY_SCALE[REGISTRY[name].scale](values[:, columns], crop, rng) for name, columns in sets], 1)


def _rows(traces: Sequence[Steps], slack: Sequence[float]) -> tuple[NDArray[np.float32], Ints, Floats, Ints]:
    """Each row's values, the label that takes most of its time and its share of its trace's; and each trace's rows."""
    values, trace, row = condense(traces, slack)
    time = np.concatenate([steps.weight for steps in traces]) + 1e-9
    cells, cell = np.unique(row * N_CODES + np.concatenate([steps.codes for steps in traces]), return_inverse=True)
    cells = cells[np.lexsort((-np.bincount(cell, time), cells // N_CODES))]
    codes, time = cells[np.diff(cells // N_CODES, prepend=-1) > 0] % N_CODES, np.bincount(row, time)
    return np.ascontiguousarray(values), codes, time / np.bincount(trace, time)[trace], np.bincount(trace)


class Crops:
    """All training rows, end to end. A batch takes the same time however large the corpus is.

    A crop has `reach` rows on each side of its centre, or `fit.reach` if that is more.
    """

    def __init__(
        self, examples: Examples, settings: TrainSettings, reach: int = 0, slack: tuple[float, ...] = ()
    ) -> None:
        self.fit: FitSettings = settings.fit
        self.reach = max(reach, self.fit.reach)
        self.channel_set = examples.channel_set
        self.slack = slack
        parts = (_rows(some, slack) for some in in_batches(examples.traces, _STEPS_AT_ONCE))
        self.values, self.codes, shares, lengths = map(np.concatenate, zip(*parts, strict=True))
        self.trace = np.repeat(np.arange(len(lengths)), lengths)
        group, labelled = np.unique(examples.groups, return_inverse=True)[1][self.trace], CODE_L1[self.codes] >= 0
        self.group = group
        self.per_epoch = max(_CROPS_PER_TRACE * len(examples.traces), self.fit.min_crops)
        if settings.steps == "bins":
            weight = shares * labelled
        else:
            alike = self._repetitions(group)
            weight = alike ** (self.fit.repeats - 1.0) * labelled
            self.per_epoch = max(self.per_epoch, round(self.fit.crops_per_configuration * (labelled / alike).sum()))
        classes = CODE_L1[self.codes] + 1 if self.fit.target == "l1" else self.codes
        for kind, power in ((group, self.fit.group_balance), (classes, self.fit.balance)):
            weight /= np.maximum(np.bincount(kind, weight), 1e-12)[kind] ** power
        self._cumulative = np.concatenate([[0], weight.cumsum()])
        # A row is in the crops of all its neighbours. Dividing by their weights leaves it with its own.
        rows = np.arange(len(weight))
        first = np.maximum(rows - self.reach, np.searchsorted(self.trace, self.trace))
        end = np.minimum(rows + self.reach + 1, np.searchsorted(self.trace, self.trace, "right"))
        self._emphasis = (weight / np.maximum(self._cumulative[end] - self._cumulative[first], 1e-12)).astype("f4")
        self._by_class = np.argsort(CODE_L1[self.codes], kind="stable")
        self._class_ends = np.bincount(CODE_L1[self.codes] + 1).cumsum()
        self._class_cumulative = np.concatenate([[0], weight[self._by_class].cumsum()])

    def _repetitions(self, group: Ints) -> Ints:
        """For each launch, how many of its group and label differ from it in nothing but duration."""
        sets = sets_in(self.channel_set)
        alike = [self.values[:, columns][:, REGISTRY[name].configuration] for name, columns in sets.items()]
        configuration = distinct(np.column_stack([group, self.codes, *alike]))
        return np.bincount(configuration)[configuration]

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        """The indices of `count` rows, drawn by their weight."""
        return np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right") - 1

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[Batch]:
        """`count` training batches of varied crops."""
        return (self._batch(rng) for _ in range(count))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The values of the rows of `count` crops, not varied, and each row's crop."""
        crop, places = self._around(self.draw(count, rng))
        return torch.from_numpy(self.values[places]), torch.from_numpy(crop)

    def centred(self, count: int, rng: np.random.Generator) -> Batch:
        """`count` varied crops, as a batch whose steps are only their centres. For models that learn row by row."""
        centres = self.draw(count, rng)
        crop, places = self._around(centres)
        rest = (crop, crop[:0], np.flatnonzero(places == centres[crop]), np.ones(count, "f4"), self.codes[centres])
        return Batch(self._varied(places, crop, rng), *map(torch.from_numpy, rest))

    def _batch(self, rng: np.random.Generator) -> Batch:
        crop, places = self._around(self.draw(self.fit.batch_size, rng))
        rows = self._swapped(places, rng)
        trace = (rng.random(self.fit.batch_size) >= self.fit.splice).cumsum()[crop]
        rest = (trace, crop[:0], np.arange(len(rows)), self._emphasis[places], self.codes[rows])
        return Batch(self._varied(rows, crop, rng), *map(torch.from_numpy, rest))

    def _around(self, centres: Ints) -> tuple[Ints, Ints]:
        """For each row of the crops with these centres, its crop and its index."""
        around = centres[:, None] + np.arange(-self.reach, self.reach + 1)
        inside = around.clip(0, len(self.trace) - 1)
        kept = (inside == around) & (self.trace[inside] == self.trace[centres, None])
        return np.nonzero(kept)[0], inside[kept]

    def _varied(self, rows: Ints, crop: Ints, rng: np.random.Generator) -> Tensor:
        values, chosen = torch.from_numpy(self.values[rows]), (rng.random(crop[-1] + 1) < self.fit.vary)[crop, None]
        values = torch.where(
            torch.from_numpy(chosen) & ~values.isnan(), _augmented(values, self.channel_set, crop, rng), values
        )
        return drop_channels(values, crop, self.fit.drop_channels, rng)

    def _swapped(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """Replace some rows by others of the same L1 class, drawn by weight."""
        l1 = CODE_L1[self.codes[rows]]
        low, high = (self._class_cumulative[self._class_ends[index]] for index in (l1, l1 + 1))
        drawn = np.searchsorted(self._class_cumulative, low + rng.random(len(rows)) * (high - low), "right") - 1
        others = self._by_class[drawn.clip(0, len(self.trace) - 1)]
        return np.where((l1 >= 0) & (rng.random(len(rows)) < self.fit.swap), others, rows)
