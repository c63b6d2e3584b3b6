"""What a model reads: channels by steps, with no names in it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import Label
from tracegen.traces.binning import Bins
from tracegen.traces.channels import channel_values
from tracegen.traces.labelling import CODE_L1, CODE_L2, bin_time, dominant, launch_codes, leading_codes
from tracegen.traces.recording import Ints, Recording

StepKind = Literal["bins", "launches"]


@dataclass(frozen=True, eq=False)
class Steps:
    values: NDArray[np.float32]
    """[channels, steps], NaN where missing. A bin holds the mean over its busy time, and NaN if idle."""
    weight: NDArray[np.float32]
    """The busy share of a bin, or the nanoseconds of a launch."""
    codes: Ints
    """Each step's label; see `tracegen.traces.labelling`."""

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, steps: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Steps":
        return Steps(self.values[:, steps], self.weight[steps], self.codes[steps])

    @property
    def l1(self) -> Ints:
        return CODE_L1[self.codes]

    @property
    def l2(self) -> Ints:
        return CODE_L2[self.codes]

    @property
    def label(self) -> Label:
        return dominant(self.codes, self.weight)


def make_steps(recording: Recording, channel_set: str, kind: StepKind) -> Steps:
    values = channel_values(recording, channel_set)
    if kind == "launches":
        weight = np.maximum(recording.duration_ns, 1).astype(np.float32)
        return Steps(values.astype(np.float32), weight, launch_codes(recording, declared_wins=False))
    bins = Bins.over(recording.start_ns, recording.end_ns)
    codes = leading_codes(bin_time(recording, bins))
    return Steps(bins.mean(values).astype(np.float32), bins.busy.astype(np.float32), codes)
