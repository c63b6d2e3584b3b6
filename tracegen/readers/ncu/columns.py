"""Turns a parsed table into a Recording."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from tracegen.readers.identity import identity_of
from tracegen.readers.ncu import names
from tracegen.readers.ncu.cycles import durations_from_cycles
from tracegen.readers.ncu.numbers import whole_number
from tracegen.readers.ncu.table import EXPORT, Launch, Table
from tracegen.readers.nesting import distinct_contexts
from tracegen.readers.nsys.nvtx import span_label
from tracegen.readers.source import refusal
from tracegen.readers.timelines import Timelines, separate
from tracegen.readers.times import noting_left_out
from tracegen.traces.formulas import DURATION, METRICS
from tracegen.traces.host import Thread
from tracegen.traces.recording import Context, Floats, Ints, Provenance, Recording

_SIZES = re.compile(r"\(?\s*(\d{1,10}),\s*(\d{1,10}),\s*(\d{1,10})\s*\)?")
_CAPABILITY = re.compile(r"(\d{1,2})[.,](\d)")
_LARGEST = 2.0**62


def to_recording(table: Table) -> Recording:
    """Build a Recording from the launches that have a duration, laid end to end on each device."""
    every = sorted(table.launches.items(), key=lambda item: item[0][:2])
    durations = _durations(table, [launch for _, launch in every])
    timed = [(run, launch) for ((run, _, _), launch), ns in zip(every, durations, strict=True) if ns > 0]
    launches = [launch for _, launch in timed]
    if not launches:
        cause = "it holds no kernel durations, and no elapsed cycles with their own clock rate"
        raise refusal(table.path, cause, f"profile again with {DURATION} among --metrics")
    values = {metric: np.array([_value(table, launch, metric) for launch in launches]) for metric in names.SPELLINGS}
    values[DURATION] = durations[durations > 0]
    if values[DURATION].sum() >= _LARGEST:
        raise refusal(table.path, "its durations add up to centuries, so a value or a unit must be wrong", EXPORT)
    duration = np.rint(values[DURATION]).astype(np.int64)
    timelines = _timelines([run for run, _ in timed], launches)
    device = timelines.device
    end = np.zeros_like(duration)
    for index in np.unique(device):
        end[device == index] = np.cumsum(duration[device == index])
    kernels: dict[str, int] = {}
    stacks: dict[tuple[str, ...], int] = {}
    name_id = np.array([kernels.setdefault(launch.text("name"), len(kernels)) for launch in launches], np.int64)
    context_id = np.array([stacks.setdefault(launch.ranges, len(stacks)) for launch in launches], np.int64)
    recording = Recording(
        start_ns=end - duration,
        end_ns=end,
        device=device,
        stream=_indices(launches, "stream"),
        name_id=name_id,
        names=tuple(kernels),
        shape=_shape(launches, values),
        context_id=context_id,
        contexts=tuple(Context(ranges=stack) for stack in stacks),
        metrics=_metrics(values),
        provenance=Provenance(source="measured", backend="ncu", device=_gpu(launches[0]), flags=("end_to_end",)),
    )
    recording = timelines.noted_in(noting_left_out(recording, len(every) - len(launches)))
    order = np.argsort(recording.start_ns, kind="stable")
    identity = identity_of(recording.take(order))
    return _completed(recording, table, launches).take(order).with_provenance(identity=identity)


def _durations(table: Table, launches: list[Launch]) -> Floats:
    """Cycles count only if no launch has a duration: further launches would change the identity of such a file."""
    durations = np.array([_value(table, launch, DURATION) for launch in launches])
    return durations if (durations > 0).any() else np.array(durations_from_cycles(table, launches))


def _timelines(runs: list[int], launches: list[Launch]) -> Timelines:
    """Runs that were appended to a file follow each other, unless processes of one run use the same device number."""
    processes = [(len(launch.process), launch.process, launch.host) for launch in launches]
    ranks = {process: i for i, process in enumerate(sorted(set(processes)))}
    owner = np.array([ranks[process] if process[0] else -1 for process in processes], np.int64)
    device = _indices(launches, "device")
    users = np.unique(np.stack([runs, device, owner])[:, owner >= 0], axis=1)
    together = np.unique(users[:2], axis=1).shape[1] < users.shape[1]
    return separate(device, owner, np.ones(len(owner), bool)) if together else Timelines(device, {})


def _completed(recording: Recording, table: Table, launches: list[Launch]) -> Recording:
    """Add what the file's identity does not cover: its other metrics, its processes, and its NVTX operators."""
    rows = np.array([launch.index for launch in launches])
    values, units, ambiguous = table.metrics.collected(rows, len(table.launches), table.numbers.mark)
    units = {name: "%" for name in recording.metrics if "pct" in name} | {n: unit for n, unit in units.items() if unit}
    context_id, contexts = distinct_contexts(tuple(map(span_label, stack.ranges)) for stack in recording.contexts)
    processes, thread_id = np.unique([launch.process for launch in launches], return_inverse=True)
    if ambiguous:
        recording = recording.flagged("metrics_dropped", ambiguous_metrics=ambiguous)
    return replace(
        recording,
        metrics=values | recording.metrics,
        units=units,
        context_id=context_id[recording.context_id],
        contexts=contexts,
        threads=tuple(map(Thread, processes.tolist())),
        thread_id=thread_id,
    )


def _value(table: Table, launch: Launch, metric: str) -> float:
    """In the base unit, from the best spelling that has a value."""
    for name in names.SPELLINGS[metric]:
        if name not in launch.cells:
            continue
        text, unit = launch.cells[name]
        try:
            value = table.numbers.parse(text)
        except ValueError as error:
            raise refusal(table.path, f"the value {text[:40]!r} of {name} {error}", EXPORT) from None
        if math.isnan(value) or (metric == DURATION and value < 0):
            continue
        scale = names.scale(metric, unit)
        if scale is None:
            raise refusal(table.path, f"{name} has the unknown unit {unit[:40]!r}", EXPORT)
        if not 0 <= value * scale < _LARGEST:
            raise refusal(table.path, f"the value {text[:40]!r} of {name} is out of range", EXPORT)
        if metric == DURATION and not unit and not value.is_integer():
            raise refusal(table.path, f"the value {text!r} of {name} has no unit and is not whole nanoseconds", EXPORT)
        return value * scale
    return math.nan


def _metrics(values: dict[str, Floats]) -> dict[str, Floats]:
    metrics = {metric: values[metric] for metric in METRICS.values()}
    for metric, (part, whole) in names.SHARES.items():
        share = 100 * values[part] / np.where(values[whole] > 0, values[whole], np.nan)
        metrics[metric] = np.where(np.isnan(metrics[metric]), share, metrics[metric])
    return {metric: column for metric, column in metrics.items() if not np.isnan(column).all()}


def _indices(launches: list[Launch], what: str) -> Ints:
    return np.array([whole_number(launch.text(what)) or 0 for launch in launches], np.int64)


def _sizes(launch: Launch, part: str) -> list[float]:
    if found := _SIZES.fullmatch(launch.text(part)):
        return [float(size) for size in found.groups()]
    sizes = (whole_number(launch.text(f"{part}_{axis}")) for axis in "xyz")
    return [math.nan if size is None else size for size in sizes]


def _shape(launches: list[Launch], values: dict[str, Floats]) -> Floats:
    sizes = np.array([_sizes(launch, "grid") + _sizes(launch, "block") for launch in launches])
    shared = np.rint(values[names.STATIC_SHARED] + values[names.DYNAMIC_SHARED])
    # The PyTorch profiler's estimate: the theoretical occupancy, or less where the grid cannot fill the GPU once.
    occupancy = np.floor(values[names.THEORETICAL_OCCUPANCY] * np.minimum(values[names.WAVES], 1) + 0.5)
    return np.column_stack([sizes, values[names.REGISTERS], shared, np.where(occupancy > 0, occupancy, np.nan)])


def _gpu(launch: Launch) -> dict[str, Any]:
    """Under the PyTorch profiler's keys."""
    gpu: dict[str, Any] = {"name": launch.text("gpu")} if launch.text("gpu") else {}
    if found := _CAPABILITY.fullmatch(launch.text("capability") or f"{launch.text('major')}.{launch.text('minor')}"):
        gpu.update(computeMajor=int(found[1]), computeMinor=int(found[2]))
    return gpu
