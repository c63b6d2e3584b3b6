"""Finds the profiles of one program by their kernels: the ranks of a job, a report exported twice, a second run."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.demangling import function_name
from tracegen.traces.recording import Ints, Recording

Kernels = bytes
"""The distinct kernels of some launches, as packed rows of four numbers. Checkpoints store them."""

_ROW = np.dtype(("<u4", 4))
_NAME, _FUNCTION, _BLOCKS, _SPELLING = range(4)
"""Checksums of the name and of the function alone, the grid's blocks or 0, and how the profiler wrote the name."""
_PROFILES_AT_A_TIME = 500


class _Overlap(NamedTuple):
    """Two profiles are of one program if they have this much in common."""

    columns: list[int]
    """What must be equal for two kernels to be the same."""
    at_least: int
    share: float
    of: np.ufunc = np.maximum
    """Picks the profile, by its number of kernels, of which more than `share` must be in common."""
    needs_grids: bool = False
    across_spellings: bool = False
    """It holds only where the names cannot be compared, since one function serves many of PyTorch's operators."""


_OVERLAPS = (
    _Overlap([_NAME, _BLOCKS], 1, 0.5),
    _Overlap([_FUNCTION, _BLOCKS], 1, 0.5, across_spellings=True),
    _Overlap([_FUNCTION, _BLOCKS], 8, 0.5, np.minimum, needs_grids=True),  # a part of a longer run
    _Overlap([_NAME], 8, 0.7),  # batches of other sizes, as on ranks with sequences of their own
)


def kernels_of(recording: Recording) -> Kernels:
    """The distinct kernels of a Recording. A grid counts by its number of blocks, which is all that some files give."""

    def checksum(text: str) -> int:
        return zlib.crc32(text.encode(errors="replace"))

    def spelling(name: str) -> int:
        """The profiler, then whether the name is bare, has arguments, or is mangled."""
        form = 2 if name.startswith("_Z") else name != function_name(name)
        return checksum(recording.provenance.backend) & ~3 | form

    rows = np.array([(checksum(name), checksum(function_name(name)), 0, spelling(name)) for name in recording.names])
    rows, grid = rows[recording.name_id], recording.shape[:, :3]
    rows[:, _BLOCKS] = np.nan_to_num(grid[:, 0] * np.nanprod(grid[:, 1:], 1)).clip(0, 2**32 - 1)
    return united([rows.astype(_ROW.base).tobytes()])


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
    spelling = np.zeros(len(profiles), np.uint32)
    np.maximum.at(spelling, owner, rows[:, _SPELLING])
    for overlap in _OVERLAPS if len(rows) else ():
        kernel = np.unique(rows[:, overlap.columns], axis=0, return_inverse=True)[1].ravel()
        counted = (rows[:, _BLOCKS] > 0) | (not overlap.needs_grids)
        has = csr_array((counted.astype(np.int32), (owner, kernel)), (len(profiles), len(rows))).sign()
        sizes = has.sum(1)
        for start in range(0, len(profiles), _PROFILES_AT_A_TIME):
            common = (has[start : start + _PROFILES_AT_A_TIME] @ has.T).tocoo()
            first, second = common.row + start, common.col
            needed = overlap.share * overlap.of(sizes[first], sizes[second])
            alike = (common.data >= overlap.at_least) & (common.data > needed)
            if overlap.across_spellings:
                alike &= spelling[first] != spelling[second]
            yield first[alike], second[alike]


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
