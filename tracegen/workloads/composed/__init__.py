"""Seeded random programs of several operations, which give the model traces whose class changes over time."""

import random
from collections.abc import Iterator
from functools import partial

import torch

from tracegen.system.errors import InputError
from tracegen.workloads.base import Program, Workload
from tracegen.workloads.composed import blocks, chains
from tracegen.workloads.ops import DTYPES


def workloads(chain: int, overlap: int, transformer: int, convnet: int, seed: int = 0) -> Iterator[Workload]:
    """Yield the given number of programs of each kind. Each depends only on its kind, its number and `seed`."""
    kinds = {
        "chain": (chain, chains.chain),
        "overlap": (overlap, chains.overlap),
        "transformer": (transformer, blocks.transformer),
        "convnet": (convnet, blocks.convnet),
    }
    for key, number in {"seed": seed, **{kind: count for kind, (count, _) in kinds.items()}}.items():
        if not isinstance(number, int) or number < 0:
            raise InputError(f"kernel.{key}={number} is not a whole number; give 0 or more")
    for kind, (count, draw) in kinds.items():
        for number in range(count):
            variant = f"{kind}/s{seed}_{number:03d}"
            rng = random.Random(variant)
            dtype = rng.choice(list(DTYPES))
            make, details = draw(rng, number)
            build = partial(_build, make, DTYPES[dtype])
            yield Workload("composed", variant, f"composed:{variant}", build, details=details | {"dtype": dtype})


def _build(make: chains.Make, dtype: torch.dtype, device: torch.device) -> Program:
    run = make(dtype, device)
    return Program(run, links=run.links if isinstance(run, chains.Chain) else ())
