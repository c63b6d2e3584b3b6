"""The classes that kernel names give to a Recording's launches."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.name_rules import COMMUNICATION
from tracegen.labels.names import class_of_name, may_serve_a_bias, prepares_a_convolution
from tracegen.labels.taxonomy import UNLABELLED, Label, label_named
from tracegen.traces.launches import CLASSES
from tracegen.traces.recording import Context, Ints, Recording

_UNNAMED_TRITON = re.compile(r"triton_(_\d[\dcde]*)?")
"""What older versions of `torch.compile` call every kernel, such as `triton__0d1d2de`."""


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
    built_in = np.array([not given for given in own])[r.name_id]

    def named(test: Callable[[str], object]) -> NDArray[np.bool_]:
        return np.array([bool(test(name)) for name in r.names])[r.name_id]

    unnamed = built_in & named(_UNNAMED_TRITON.fullmatch)
    contexts, context_id = np.unique(r.context_id[unnamed], return_inverse=True)
    generated = np.array([_generated_label(r.contexts[i]) for i in contexts], np.int64).reshape(-1, 2)
    l1[unnamed], l2[unnamed] = generated[context_id].T

    process = r.process
    order = np.lexsort((r.stream if r.correlation is None else r.correlation, process, r.device))  # as they were queued
    before, after = order[:-1], order[1:]
    follows = (r.device[before] == r.device[after]) & (process[before] == process[after]) & built_in[after]
    conv = label_named("conv")
    # cuDNN runs some convolutions as a transform of its own, then an ordinary cuBLAS kernel.
    products = after[follows & named(prepares_a_convolution)[before] & (l1[after] == CLASSES.index("matmul"))]
    l1[products], l2[products] = conv
    # PyTorch adds a convolution's bias, and sums that bias's gradient, in kernels of its own.
    biases = after[follows & (l1[before] == conv.l1) & named(may_serve_a_bias)[after]]
    l1[biases], l2[biases] = conv
    return l1, l2


def _generated_label(context: Context) -> Label:
    """The label of the full name that `torch.compile` gives to the event around its kernel."""
    name = context.operators[-1].name if context.operators else ""
    return label_of(class_of_name(name) if name.startswith("triton_") else None)
