"""Finds the profiles of one program by their kernels: the ranks of a job, a report exported twice, a second run."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.demangling import function_name
from tracegen.traces.recording import Ints, Recording

Kernels = bytes
"""The distinct kernels of some launches, as packed rows: checksums of the name and the function, then the blocks."""

_ROW = np.dtype(("<u4", 3))
_NAME, _FUNCTION, _BLOCKS = range(3)


class _Overlap(NamedTuple):
    """Two profiles are of one program if they have this much in common."""

    columns: list[int]
    """What must be equal for two kernels to be the same."""
    at_least: int
    share: float
    of: np.ufunc
    """Picks the profile, by its number of kernels, of which more than `share` must be in common."""


_OVERLAPS = (
    _Overlap([_NAME, _BLOCKS], 1, 0.5, np.maximum),
    # A part of a longer run, or a run under another profiler, which writes template arguments in its own way.
    _Overlap([_FUNCTION, _BLOCKS], 8, 0.5, np.minimum),
    # Batches of other sizes, as on ranks with sequences of their own. Any two small programs may share their names.
    _Overlap([_NAME], 16, 0.8, np.maximum),
)


def kernels_of(recording: Recording) -> Kernels:
    """The distinct kernels of a Recording. A grid counts by its number of blocks, which is all that some files give."""
    texts = [(name, function_name(name)) for name in recording.names]
    checksums = np.array([[zlib.crc32(text.encode(errors="replace")) for text in pair] for pair in texts])
    blocks = np.nan_to_num(recording.shape[:, 0] * np.nanprod(recording.shape[:, 1:3], 1)).clip(0, 2**32 - 1)
    return united([np.column_stack([checksums[recording.name_id], blocks]).astype(_ROW.base).tobytes()])


def united(parts: Iterable[Kernels]) -> Kernels:
    """The kernels that are in any of the `parts`, such as the windows of a profile."""
    return np.unique(_rows(b"".join(parts)), axis=0).tobytes()


def _rows(kernels: Kernels) -> NDArray[np.uint32]:
    return np.frombuffer(kernels, _ROW, len(kernels) // _ROW.itemsize)


def twins(profiles: Sequence[Kernels]) -> Iterator[tuple[Ints, Ints]]:
    """Yield two arrays of indices at a time, which pair profiles of one program. A pair may come more than once."""
    from scipy.sparse import csr_array

    rows = _rows(b"".join(profiles))
    owner = np.repeat(np.arange(len(profiles)), [len(kernels) // _ROW.itemsize for kernels in profiles])
    for overlap in _OVERLAPS if len(rows) else ():
        kernel = np.unique(rows[:, overlap.columns], axis=0, return_inverse=True)[1].ravel()
        has = csr_array((np.ones(len(rows), np.int32), (owner, kernel)), (len(profiles), len(rows))).sign()
        sizes, common = has.sum(1), (has @ has.T).tocoo()
        needed = overlap.share * overlap.of(sizes[common.row], sizes[common.col])
        alike = (common.data >= overlap.at_least) & (common.data > needed)
        yield common.row[alike], common.col[alike]


def programs(members: Sequence[tuple[str, Kernels]]) -> dict[str, int]:
    """Number the programs, given the group and the kernels of each profile. Returns the number of each group.

    Groups are of one program if they hold twins, directly or through other groups.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    profiles = list(dict.fromkeys(kernels for _, kernels in members if kernels))
    node = {key: index for index, key in enumerate(dict.fromkeys([*profiles, *(group for group, _ in members)]))}
    holds = np.array([(node[group], node[kernels or group]) for group, kernels in members]).T
    edges = np.hstack([holds, *map(np.array, twins(profiles))])
    number = connected_components(coo_array((np.ones(edges.shape[1]), edges), (len(node),) * 2), directed=False)[1]
    return {group: int(number[node[group]]) for group, _ in members}
