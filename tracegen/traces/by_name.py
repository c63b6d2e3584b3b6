"""The classes that kernel names give to a Recording's launches."""

from collections.abc import Sequence

import numpy as np

from tracegen.labels.name_rules import COMMUNICATION
from tracegen.labels.names import class_of_name, prepares_a_convolution
from tracegen.labels.taxonomy import UNLABELLED, Label, label_named
from tracegen.traces.launches import CLASSES
from tracegen.traces.recording import Ints, Recording


def label_of(name: str | None) -> Label:
    """Like `label_named`, but also accepts `communication` and None. The result's `l1` indexes `CLASSES`."""
    if name == COMMUNICATION:
        return Label(CLASSES.index(COMMUNICATION), -1)
    return label_named(name) if name else UNLABELLED


def labels_by_name(r: Recording, own: Sequence[str | None] = ()) -> tuple[Ints, Ints]:
    """Return each launch's index into `CLASSES` and into `L2`, or -1, judged from its kernel's name.

    `own` holds the class that a user's rules give to each of `r.names`, and overrides the built-in rules.
    """
    own = own or [None] * len(r.names)
    labels = [label_of(given or class_of_name(name)) for given, name in zip(own, r.names, strict=True)]
    l1, l2 = np.array(labels)[r.name_id].T
    # cuDNN runs some convolutions as a transform of its own, then an ordinary cuBLAS kernel.
    order = np.lexsort((r.stream if r.correlation is None else r.correlation, r.device))  # as they were queued
    before, after = order[:-1], order[1:]
    prepared = np.array([prepares_a_convolution(name) for name in r.names])[r.name_id[before]]
    prepared &= r.device[before] == r.device[after]
    prepared &= (l1[after] == CLASSES.index("matmul")) & np.array([not given for given in own])[r.name_id[after]]
    l1[after[prepared]], l2[after[prepared]] = label_named("conv")
    return l1, l2
