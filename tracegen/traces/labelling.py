"""Labels a Recording's launches, its time bins, and the Recording as a whole."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.names import COMMUNICATION, class_of_name, may_serve_a_bias, prepares_a_convolution
from tracegen.labels.operators import collective, label_calls
from tracegen.labels.taxonomy import L1, L2, PARENT, UNLABELLED, Label, label_named
from tracegen.traces.binning import Bins
from tracegen.traces.launches import CLASSES
from tracegen.traces.recording import Context, Floats, Ints, Recording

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


# A code is a label as one number: an L2 index, then the L1-only labels, then "unlabelled".
N_CODES = len(L2) + len(L1) + 1
CODE_L1 = np.array([*PARENT, *range(len(L1)), -1])
CODE_L2 = np.array([*range(len(L2)), *[-1] * (len(L1) + 1)])
_IN_L1 = (CODE_L1[:, None] == np.array([*range(len(L1)), -1])).astype(float)

ORIGINS = ("declared", "operator", "name")
"""Where a label comes from. Arrays of origins hold indices into this, and -1 where there is no label."""
DECLARED, OPERATOR, NAME = range(len(ORIGINS))


def to_codes(l1: NDArray[np.integer], l2: NDArray[np.integer]) -> Ints:
    """Combine arrays of L1 and L2 indices, where -1 is unknown, into one code per item.

    `CODE_L1` and `CODE_L2` turn codes back into indices.
    """
    return np.where(l2 >= 0, l2, np.where(l1 >= 0, len(L2) + l1, N_CODES - 1)).astype(np.int64)


def launch_labels(recording: Recording, *, declared_wins: bool) -> tuple[Ints, Ints]:
    """Return each launch's label code, and its index into `ORIGINS`.

    With `declared_wins`, as for time bins, the Recording's declared class overrides the operators. Otherwise it labels
    only launches that have no operator. Kernel names come last, and only if the Recording's `label_policy` asks for
    them. Communication kernels get no class from their names.
    """
    policy, contexts = recording.label_policy, recording.contexts
    declared = label_named(recording.declared) if recording.declared else UNLABELLED
    everywhere = recording.declared and (declared_wins or policy.declared_everywhere)
    rows = [
        (*label_calls(c.operators)[0], OPERATOR) if c.operators and not everywhere else (*declared, DECLARED)
        for c in contexts
    ]
    l1, l2, origins = np.array(rows, np.int64).reshape(-1, 3)[recording.context_id].T
    if policy.fallback or policy.names:
        shape = (len(recording), 2)
        by_name = (
            np.broadcast_to(label_named(policy.fallback), shape).T if policy.fallback else labels_by_name(recording)
        )
        communicates = np.array([bool(collective(c.operators)) for c in contexts])[recording.context_id]
        named = (l1 < 0) & ~communicates & (by_name[0] < len(L1))
        l1[named], l2[named], origins[named] = by_name[0][named], by_name[1][named], NAME
    return to_codes(l1, l2), np.where(l1 >= 0, origins, -1)


def launch_codes(recording: Recording, *, declared_wins: bool) -> Ints:
    """Return the label codes of `launch_labels`, without their origins."""
    return launch_labels(recording, declared_wins=declared_wins)[0]


def leading_codes(time: Floats) -> Ints:
    """Pick a code for each row of [..., codes] times: the one with most time within the L1 class with most time."""
    per_l1 = time @ _IN_L1
    code = (time * _IN_L1.T[per_l1.argmax(-1)]).argmax(-1)
    return np.where(per_l1.sum(-1) > 0, code, N_CODES - 1)


def bin_time(recording: Recording, bins: Bins) -> Floats:
    """Return [bins, codes]: the nanoseconds of kernel time that each label has in each bin."""
    return bins.time_per(launch_codes(recording, declared_wins=True), N_CODES)


def bin_labels(bins: Bins, codes: Ints, origins: Ints) -> tuple[Floats, Ints, Ints]:
    """From the launches' codes and origins: the nanoseconds per bin and code, each bin's code, and each bin's origin.

    A bin's origin is the one with the most time among the launches of the bin's L1 class.
    """
    time = bins.time_per(codes, N_CODES)
    leading = leading_codes(time)
    counted = bins.overlap_ns * (CODE_L1[codes[bins.launch]] == CODE_L1[leading[bins.bin]])
    per_origin = [np.bincount(bins.bin, counted * (origins[bins.launch] == i), len(time)) for i in range(len(ORIGINS))]
    return time, leading, np.where(CODE_L1[leading] >= 0, np.argmax(per_origin, 0), -1)


def dominant(codes: Ints, weight: NDArray[np.floating] | Ints) -> Label:
    """The class with the most time among the labelled steps."""
    time = np.bincount(codes, weight + 1e-9, N_CODES).astype(float)
    time[-1] = 0
    code = leading_codes(time)
    return Label(int(CODE_L1[code]), int(CODE_L2[code]))
