"""The `estimate` backend: a simulated Recording, derived from the operators that a workload dispatches.

One iteration runs on meta tensors, where a dispatch mode sees each ATen operator. Tables give each operator its kernels
and instructions, and its tensors give the bytes and launch shapes. A launch lasts 1.4 µs plus the time of its busiest
resource, and each counter is a resource's share of that time, with 3% of noise. The CPU queues a launch about every
6 µs, so small kernels leave the GPU idle.

- Instruction counts, registers and tile sizes are round guesses, and an unknown operator counts as pointwise. Real
  libraries add kernels for layout conversions, split-K and workspaces.
- An operator that needs real values, such as `nonzero`, runs on the CPU with constant inputs of at most 256 MiB.
- Overlapping launches do not slow each other, and data well under 35 MB counts as cached, whatever ran before.
- The check of a workload's memory ignores workspaces and fragmentation.
- Grids have one axis, kernel names are `simulated::<operator>`, and module names are not recorded.
- Under `torch.inference_mode`, attention, dropout and RMSNorm are not fused, though CUDA fuses them.
- Older PyTorch, such as 2.11, hides the sizes within a list of tensors, so a simulated `cat` has no input shapes there.
- It uses the PyTorch profiler, so it cannot run inside another profile or on two threads at once. It silences the
  profiler's log, unless `KINETO_LOG_LEVEL` is set.
"""

import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from tracegen.simulation.costs import work_of
from tracegen.simulation.h100 import DRAM_BYTES, WARP, Kernel, copy_ns, simulate
from tracegen.simulation.torch_internals import Dispatched, observe
from tracegen.traces.formulas import DURATION, METRICS
from tracegen.traces.recording import Context, Floats, Ints, Provenance, Recording, Transfers
from tracegen.workloads.base import LAUNCHES_NOTHING, Skip, Workload, iterations_for, tensors_in
from tracegen.workloads.streams import Branch, concurrent

_META = torch.device("meta")
_GPU = "simulated H100"
_MAIN_STREAM = 7
_HOST_NS = 6000
"""How long the CPU takes to queue one launch."""
_GAP_NS = 1000
_NOISE = 0.03
_HOST_NOISE = 0.15
_T = TypeVar("_T", bound=Hashable)


class _Step(NamedTuple):
    work: Kernel | int
    """A launch, or the bytes of a copy."""
    context: Context
    branch: Branch

    @property
    def stream(self) -> int:
        return _MAIN_STREAM + sum(side << depth for depth, (_, side) in enumerate(self.branch))


def estimate(workload: Workload) -> Recording:
    """Return a simulated Recording of the workload on an H100, with timeline and counters. It needs no GPU.

    The noise is seeded by the workload's name, so the result is repeatable. Raises `Skip` if the workload launches
    nothing, cannot run without a GPU, or does not fit in the H100's memory.
    """
    steps = _steps(workload)
    kernels = [step.work for step in steps if isinstance(step.work, Kernel)]
    if not kernels:
        raise Skip(LAUNCHES_NOTHING)
    rng = np.random.default_rng(zlib.crc32(workload.name.encode()))
    is_kernel = np.array([isinstance(step.work, Kernel) for step in steps])
    simulated = [simulate(kernel) for kernel in kernels]
    sizes = np.array([0 if isinstance(step.work, Kernel) else step.work for step in steps], np.int64)
    durations = np.array([copy_ns(size) for size in sizes])
    durations[is_kernel] = [ns for ns, _ in simulated]
    durations *= rng.lognormal(0, _NOISE, len(steps))
    start, end = _timeline(steps, durations, rng)

    order = np.argsort(start, kind="stable")
    step_of = np.arange(len(start)) % len(steps)
    launches, copies = order[is_kernel[step_of[order]]], order[~is_kernel[step_of[order]]]
    kernel_of = (np.cumsum(is_kernel) - 1)[step_of[launches]]
    stream = np.array([step.stream for step in steps], np.int64)[step_of]
    names, name_id = _distinct(kernel.name for kernel in kernels)
    contexts, context_id = _distinct(step.context for step in steps if isinstance(step.work, Kernel))
    counters = _counters([values for _, values in simulated], rng)
    return Recording(
        start_ns=start[launches],
        end_ns=end[launches],
        device=np.zeros_like(launches),
        stream=stream[launches],
        name_id=name_id[kernel_of],
        names=tuple(f"simulated::{name}" for name in names),
        shape=np.array([_shape(kernel) for kernel in kernels], np.float64)[kernel_of],
        context_id=context_id[kernel_of],
        contexts=contexts,
        provenance=Provenance("simulated", "estimate", workload.group, {"name": _GPU}, details=dict(workload.details)),
        metrics={DURATION: durations[is_kernel][kernel_of]} | {n: v[kernel_of] for n, v in counters.items()},
        transfers=Transfers(
            start_ns=start[copies],
            end_ns=end[copies],
            device=np.zeros_like(copies),
            stream=stream[copies],
            size=sizes[step_of[copies]],
            kind=np.full(len(copies), "Memcpy"),
        ),
        declared=workload.declared,
    )


def _steps(workload: Workload) -> list[_Step]:
    if workload.skip:
        raise Skip(workload.skip)
    observed = observe(workload.program(_META).run)
    _require_room([call for call, _ in observed])
    steps = []
    for call, context in observed:
        work = work_of(call)
        parts: Sequence[Kernel | int] = [work] if isinstance(work, int) else work
        steps += [_Step(part, context, call.branch) for part in parts]
    return steps


def _require_room(calls: Sequence[Dispatched]) -> None:
    """Raise `Skip` if one iteration cannot fit, even where each result is freed right after its last use."""
    made: dict[torch.UntypedStorage, int] = {}
    last_used: dict[torch.UntypedStorage, int] = {}
    for i, call in enumerate(calls):
        last_used |= dict.fromkeys(_storages(call.arguments), i)
        results = list(_storages(call.outputs))
        made |= {storage: i for storage in results if storage not in last_used}
        last_used |= dict.fromkeys(results, i)
    inputs = sum(storage.nbytes() for storage in last_used if storage not in made)
    changes = [0] * (len(calls) + 1)
    for storage, i in made.items():
        changes[i] += storage.nbytes()
        changes[last_used[storage] + 1] -= storage.nbytes()
    if (peak := inputs + max(accumulate(changes))) > DRAM_BYTES:
        raise Skip(
            f"does not fit the simulated GPU's {DRAM_BYTES >> 30} GiB: it needs at least {peak / 1e9:,.0f} GB, "
            f"of which its inputs and weights take {inputs / 1e9:,.0f} GB"
        )


def _storages(value: Any) -> Iterator[torch.UntypedStorage]:
    """Views share one. CPU tensors take no room on the GPU, and sparse ones have no storage to count."""
    return (t.untyped_storage() for t in tensors_in(value) if t.is_meta and t.layout == torch.strided)


def _timeline(steps: list[_Step], durations: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Starts and ends over all iterations, in the order of queueing."""
    host_ns = _HOST_NS * rng.lognormal(0, _HOST_NOISE)
    _, once = _schedule(steps, durations[None], np.full((1, len(steps)), host_ns))
    size = (iterations_for(int(once.max())), len(steps))
    jittered = durations * rng.lognormal(0, _NOISE / 3, size)
    return _schedule(steps, jittered, host_ns * rng.lognormal(0, _HOST_NOISE, size))


def _schedule(steps: list[_Step], durations: Floats, host_ns: Floats) -> tuple[Ints, Ints]:
    """A step starts once the CPU has queued it and all earlier steps are done, except those on concurrent streams."""
    queued: Ints = (np.cumsum(host_ns) - host_ns.flat[0]).astype(np.int64).reshape(host_ns.shape)
    lengths = durations.astype(np.int64)
    starts = []
    free: dict[Branch, int] = {}
    for times, spans in zip(queued.tolist(), lengths.tolist(), strict=True):
        free = {(): max(free.values(), default=0)}
        for step, time, span in zip(steps, times, spans, strict=True):
            starts.append(max([time, *(t for other, t in free.items() if not concurrent(other, step.branch))]))
            free[step.branch] = starts[-1] + span + _GAP_NS
    start = np.array(starts, np.int64)
    return start, start + lengths.ravel()


def _counters(per_kernel: list[dict[str, float]], rng: np.random.Generator) -> dict[str, Floats]:
    """One noisy value per kernel of an iteration, as a capture measures counters only once."""
    counters = {}
    for short, name in METRICS.items():
        values = np.array([row[short] for row in per_kernel]) * rng.lognormal(0, _NOISE, len(per_kernel))
        limit = 100 if short.endswith("_pct") else WARP if short == "threads_on" else np.inf
        counters[name] = np.minimum(values, limit)
    return counters


def _shape(k: Kernel) -> tuple[float, ...]:
    return k.blocks, 1, 1, k.threads, 1, 1, k.registers, k.shared_memory, 100 * k.occupancy


def _distinct(items: Iterable[_T]) -> tuple[tuple[_T, ...], Ints]:
    seen: dict[_T, int] = {}
    ids = [seen.setdefault(item, len(seen)) for item in items]
    return tuple(seen), np.array(ids, np.int64)
