"""Operations from `ops` in random order, on one stream or two."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tracegen.labels.taxonomy import L1
from tracegen.workloads.ops import FAMILIES, OPERATIONS
from tracegen.workloads.ops.makers import Run
from tracegen.workloads.ops.shapes import Shape
from tracegen.workloads.streams import together

Make = Callable[[torch.dtype, torch.device], Run]
Drawn = tuple[Make, dict[str, Any]]
"""A randomly drawn program: the function that builds it, and its settings for `Workload.details`."""
Link = tuple[str, Shape, int]
"""A class, a shape, and how often it runs in a row."""

_AXES = {
    # Each axis as (least, most, step).
    "tokens": ((2, 8, 1), (256, 2048, 8), (512, 3072, 64)),
    "images": ((4, 24, 1), (64, 320, 16), (24, 80, 2), (24, 80, 2)),
    "signals": ((2, 12, 1), (64, 512, 32), (1000, 8000, 40)),
    "volumes": ((1, 3, 1), (16, 96, 8), (8, 32, 2), (16, 56, 2), (16, 56, 2)),
    "products": ((512, 6144, 64), (512, 4096, 64), (512, 4096, 64)),
    "heads": ((1, 6, 1), (4, 20, 1), (256, 1280, 32), (32, 128, 32)),
}


def own_shape(family: str, rng: random.Random) -> Shape:
    """Draw a random shape of a family in `FAMILIES`, other than the shapes that `ops` uses."""
    while True:
        shape = tuple(rng.randrange(least, most + 1, step) for least, most, step in _AXES[family])
        if shape not in FAMILIES[family].values():
            return shape


def _links(rng: random.Random, count: int) -> list[Link]:
    """Operations of different L1 classes, so that small families come up as often as large ones."""
    links = []
    for l1 in rng.sample(L1, count):
        l2 = rng.choice(sorted(name for name in OPERATIONS if name.startswith(f"{l1}_")))
        links.append((l2, own_shape(rng.choice(OPERATIONS[l2].families), rng), rng.randint(1, 4)))
    return links


@dataclass(frozen=True)
class Chain:
    """A callable that runs several operations. `links` lists each with its number of repeats, for `Program.links`."""

    run: Run
    links: tuple[tuple[Run, int], ...]

    def __call__(self) -> Any:
        """Run every operation once through, with its repeats, and return what `run` returns."""
        return self.run()


def _in_order(links: list[Link], dtype: torch.dtype, device: torch.device) -> Chain:
    made = tuple((OPERATIONS[l2].make(shape, dtype, device), times) for l2, shape, times in links)
    runs = [run for run, times in made for _ in range(times)]

    def run_all() -> Any:
        for run in runs[:-1]:
            run()
        return runs[-1]()

    return Chain(run_all, made)


def _side_by_side(first: list[Link], second: list[Link], dtype: torch.dtype, device: torch.device) -> Chain:
    one, other = _in_order(first, dtype, device), _in_order(second, dtype, device)
    return Chain(together(one, other, device), one.links + other.links)


def chain(rng: random.Random, number: int) -> Drawn:
    """Draw 3 to 6 operations of different L1 classes, which run in order on one stream, each 1 to 4 times."""
    links = _links(rng, rng.randint(3, 6))
    return partial(_in_order, links), {"streams": [links]}


def overlap(rng: random.Random, number: int) -> Drawn:
    """Draw operations as `chain` does, and deal them alternately to two streams that run at once."""
    links = _links(rng, rng.randint(3, 6))
    return partial(_side_by_side, links[::2], links[1::2]), {"streams": [links[::2], links[1::2]]}
