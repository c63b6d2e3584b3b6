"""Training batches: short crops around rows that are drawn by weight, then varied."""

from collections.abc import Iterator

import numpy as np
import torch

from tracegen.networks.batches import Batch, condense, distinct
from tracegen.traces.channels import REGISTRY, sets_in
from tracegen.traces.labelling import CODE_L1, N_CODES
from tracegen.traces.recording import Floats, Ints
from tracegen.training.augment import drop_channels, varied
from tracegen.training.examples import Examples
from tracegen.training.settings import FitSettings, TrainSettings


class Crops:
    """All training rows, end to end. A batch takes the same time however large the corpus is.

    A crop has `reach` rows on each side of its centre, or `fit.reach` if that is more.
    """

    def __init__(self, examples: Examples, settings: TrainSettings, reach: int = 0) -> None:
        self.fit: FitSettings = settings.fit
        self.reach = max(reach, self.fit.reach)
        self.channel_set = examples.channel_set
        values, codes, shares = [], [], []
        for trace in examples.traces:
            own, row = condense(trace)
            time = np.bincount(row * N_CODES + trace.codes, trace.weight + 1e-9, len(own) * N_CODES).reshape(
                -1, N_CODES
            )
            values.append(own)
            codes.append(time.argmax(1))
            shares.append(time.sum(1) / time.sum())
        self.values, self.codes = np.concatenate(values), np.concatenate(codes)
        self.trace = np.repeat(np.arange(len(values)), list(map(len, values)))
        weight = np.concatenate(shares) if settings.steps == "bins" else self._by_configuration(examples)
        weight = weight * (CODE_L1[self.codes] >= 0)
        classes = CODE_L1[self.codes] + 1 if self.fit.target == "l1" else self.codes
        weight /= np.maximum(np.bincount(classes, weight), 1e-12)[classes] ** self.fit.balance
        self._cumulative = np.concatenate([[0], weight.cumsum()])
        # A row is in the crops of all its neighbours. Dividing by their weights leaves it with its own.
        rows = np.arange(len(weight))
        first = np.maximum(rows - self.reach, np.searchsorted(self.trace, self.trace))
        end = np.minimum(rows + self.reach + 1, np.searchsorted(self.trace, self.trace, "right"))
        self._emphasis = (weight / np.maximum(self._cumulative[end] - self._cumulative[first], 1e-12)).astype("f4")
        self._by_class = np.argsort(CODE_L1[self.codes], kind="stable")
        self._class_ends = np.bincount(CODE_L1[self.codes] + 1).cumsum()
        self._class_cumulative = np.concatenate([[0], weight[self._by_class].cumsum()])

    def _by_configuration(self, examples: Examples) -> Floats:
        """Within a group, launches that differ only in duration share one unit of weight."""
        group = np.unique(examples.groups, return_inverse=True)[1][self.trace]
        alike = [
            self.values[:, own][:, REGISTRY[name].configuration] for name, own in sets_in(self.channel_set).items()
        ]
        configuration = distinct(np.column_stack([group, self.codes, *alike]))
        return 1 / np.bincount(configuration)[configuration]

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        """The indices of `count` rows, drawn by their weight."""
        return np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right") - 1

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[Batch]:
        """`count` training batches of varied crops."""
        return (self._batch(rng) for _ in range(count))

    def _batch(self, rng: np.random.Generator) -> Batch:
        fit, centres = self.fit, self.draw(self.fit.batch_size, rng)
        around = centres[:, None] + np.arange(-self.reach, self.reach + 1)
        inside = around.clip(0, len(self.trace) - 1)
        kept = (inside == around) & (self.trace[inside] == self.trace[centres, None])
        crop, places = np.nonzero(kept)[0], inside[kept]
        rows = self._swapped(places, rng)
        values = varied(torch.from_numpy(self.values[rows]), self.channel_set, crop, rng)
        values = drop_channels(values, crop, fit.drop_channels, rng)
        trace = (rng.random(fit.batch_size) >= fit.splice).cumsum()[crop]
        rest = (trace, crop[:0], np.arange(len(rows)), self._emphasis[places], self.codes[rows])
        return Batch(values, *map(torch.from_numpy, rest))

    def _swapped(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """Replace some rows by others of the same L1 class, drawn by weight."""
        l1 = CODE_L1[self.codes[rows]]
        low, high = (self._class_cumulative[self._class_ends[index]] for index in (l1, l1 + 1))
        drawn = np.searchsorted(self._class_cumulative, low + rng.random(len(rows)) * (high - low), "right") - 1
        others = self._by_class[drawn.clip(0, len(self.trace) - 1)]
        return np.where((l1 >= 0) & (rng.random(len(rows)) < self.fit.swap), others, rows)
