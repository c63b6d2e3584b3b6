"""A model's input: an array of channels by steps, without any kernel or operator names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import Label
from tracegen.traces.binning import Bins
from tracegen.traces.channels import bin_values, channel_values
from tracegen.traces.labelling import CODE_L1, CODE_L2, N_CODES, NAME, bin_labels, dominant, launch_labels
from tracegen.traces.recording import Ints, Recording

StepKind = Literal["bins", "launches"]


@dataclass(frozen=True, eq=False)
class Steps:
    """A trace as a model reads it, with its labels. A step is a time bin or a launch. Indexing selects steps."""

    values: NDArray[np.float32]
    """[channels, steps], NaN where missing. A bin holds the mean over its busy time, and NaN if idle.

    A channel that was sampled over time holds its mean over the whole bin.
    """
    weight: NDArray[np.float32]
    """The busy share of a bin, or the nanoseconds of a launch."""
    codes: Ints
    """Each step's label; see `tracegen.traces.labelling`."""
    origins: NDArray[np.integer] | None = None
    """Each label's index into `ORIGINS`. None if the trace stores no origins; then no label comes from a name."""

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, steps: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Steps":
        origins = None if self.origins is None else self.origins[steps]
        return Steps(self.values[:, steps], self.weight[steps], self.codes[steps], origins)

    def __repr__(self) -> str:
        return f"<Steps: {len(self.values)} channels x {len(self):,} steps, {(self.l1 >= 0).sum():,} labelled>"

    def labelled_only(self, steps: NDArray[np.bool_] | bool) -> "Steps":
        """Return a copy that keeps only the labels of the steps marked in `steps`. False removes all labels."""
        return replace(self, codes=np.where(steps, self.codes, N_CODES - 1), origins=None)

    def without(self, channels: Sequence[int]) -> "Steps":
        """Return a copy in which the channels with these indices are missing."""
        values = self.values.copy()
        values[list(channels)] = np.nan
        return replace(self, values=values)

    @property
    def by_name(self) -> NDArray[np.bool_]:
        """Whether each step's label comes from a name."""
        return np.zeros(len(self), bool) if self.origins is None else self.origins == NAME

    @property
    def l1(self) -> Ints:
        """Each step's index into `L1`, or -1 if it is unlabelled."""
        return CODE_L1[self.codes]

    @property
    def l2(self) -> Ints:
        """Each step's index into `L2`, or -1 if its L2 class is unknown."""
        return CODE_L2[self.codes]

    @property
    def label(self) -> Label:
        """The class of the whole trace: the one with the most time among its labelled steps."""
        return dominant(self.codes, self.weight)


def make_steps(recording: Recording, channel_set: str, kind: StepKind) -> Steps:
    """Compute a Recording's channels and labels, with a step for each of 512 time bins or for each launch."""
    if kind == "launches":
        values, weight = channel_values(recording, channel_set), np.maximum(recording.duration_ns, 1).astype(float)
        codes, origins = launch_labels(recording)
    else:
        bins = Bins.over(recording.start_ns, recording.end_ns)
        values, weight = bin_values(recording, channel_set, bins), bins.busy
        _, codes, origins = bin_labels(bins, *launch_labels(recording, declared_wins=True))
    return Steps(values.astype(np.float32), weight.astype(np.float32), codes, origins.astype(np.int8))
