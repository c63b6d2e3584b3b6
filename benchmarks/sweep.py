"""Measures how much faster a sweep is than starting one process per workload: `python benchmarks/sweep.py`.

The sweep captures --swept workloads. Then --alone of them are captured again, each in a process of its own.
Since those are captured twice, the script also reports how far two captures of a workload differ.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tracegen.capture.backends import PROBE, Backend, Outcome
from tracegen.capture.nsight import Nsight
from tracegen.capture.order import balanced
from tracegen.capture.sweep import BACKENDS, sweep
from tracegen.corpus.index import read_index
from tracegen.system.errors import InputError
from tracegen.traces.channels import channel_names
from tracegen.traces.recording import Recording
from tracegen.workloads import ops
from tracegen.workloads.base import Workload

CORPUS = 1444


def on_one_device(backend: type[Backend]) -> type[Backend]:
    class OneDevice(backend):
        @classmethod
        def devices(cls) -> list[dict[str, str]]:
            return backend.devices()[:1]

    return OneDevice


def time_swept(sample: Sequence[Workload], root: Path, backend: type[Backend]) -> tuple[float, int]:
    """Capture the sample in one sweep. Return the seconds, including start-up, and the number of traces made."""
    started = time.perf_counter()
    captured = sweep(sample, root, on_one_device(backend)).captured
    return time.perf_counter() - started, captured


def time_alone(sample: Sequence[Workload], root: Path, backend: type[Backend]) -> tuple[float, int]:
    """Capture each workload in a process of its own. Return the seconds and the number of traces that were timed.

    Workloads that fail are not timed. With `Nsight`, the time includes the start of ncu, but not that of the worker
    that takes the timelines.
    """
    if backend is not Nsight:
        runs = [time_swept([workload], root, backend) for workload in sample]
        return sum(seconds for seconds, captured in runs if captured), sum(captured for _, captured in runs)
    times: list[float] = []

    class NcuEach(Nsight):
        def capture(self, workloads: Iterable[Workload]) -> Iterator[Outcome]:
            for workload in workloads:
                self.record(PROBE)  # starts the timeline worker before the clock, if it is not running
                started, captured = time.perf_counter(), False
                for outcome in super().capture([workload]):
                    captured = isinstance(outcome.result, Recording)
                    yield outcome
                if captured:
                    times.append(time.perf_counter() - started)

    sweep(sample, root, on_one_device(NcuEach))
    return sum(times), len(times)


def channel_means(root: Path, channels: str) -> dict[str, np.ndarray]:
    """Return each trace's channel means, weighted by kernel time. A missing channel gives NaN."""
    means = {}
    for entry in read_index(root):
        if entry.channel_set == channels:
            steps = entry.load(channels, "launches")
            means[entry.path] = np.ma.average(np.ma.masked_invalid(steps.values), 1, steps.weight).filled(np.nan)
    return means


def print_differences(first: dict[str, np.ndarray], second: dict[str, np.ndarray], names: Sequence[str]) -> None:
    """Print, for each channel, how far the two captures of a workload differ.

    A workload does not count for a channel that is 0 in both of its captures. Otherwise a channel that few workloads
    use would have a median difference of 0, however noisy it is.
    """
    if not (both := first.keys() & second.keys()):
        raise InputError("no workload was captured both times; raise --alone")
    spans = np.ma.masked_invalid([*first.values(), *second.values()]).ptp(0)
    pairs = np.array([(first[path], second[path]) for path in both])
    print(f"two captures of {len(both)} workloads differ by this share of each channel's range over all captures:")
    for name, span, (one, other) in zip(names, spans, pairs.T, strict=True):
        known = ~np.isnan(one + other)
        shares = abs(one - other)[known & ((one != 0) | (other != 0))] / (span or 1)
        if len(shares):
            print(f"  {name:38} median {np.median(shares):7.2%}  largest {shares.max():7.2%}  over {len(shares)}")
        else:
            print(f"  {name:38} {'always 0' if known.any() else 'missing'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="nsight", choices=BACKENDS)
    parser.add_argument("--swept", type=int, default=146, help="workloads in the sweep")
    parser.add_argument("--alone", type=int, default=8, help="how many of those also run alone")
    options = parser.parse_args()
    if min(options.swept, options.alone) < 1:
        parser.error("--swept and --alone must be at least 1")
    backend = BACKENDS[options.backend]
    channels = "launch" if options.backend == "launch" else "counters"

    sample = balanced(ops.workloads())[: options.swept]
    some = sample[:: max(len(sample) // options.alone, 1)][: options.alone]
    with tempfile.TemporaryDirectory() as folder:
        swept_root, alone_root = Path(folder, "swept"), Path(folder, "alone")
        swept_s, swept = time_swept(sample, swept_root, backend)
        alone_s, alone = time_alone(some, alone_root, backend)
        if not (swept and alone):
            raise InputError("too few workloads were captured; raise --swept and --alone, or run `tracegen doctor`")
        first, second = channel_means(swept_root, channels), channel_means(alone_root, channels)
    per_swept, per_alone = swept_s / swept, alone_s / alone
    print(f"backend={options.backend} ({backend.source}), one device")
    print(f"sweep: {per_swept:.3f} s per trace over {swept}; alone: {per_alone:.3f} s over {alone}")
    print(
        f"the sweep is {per_alone / per_swept:.1f} times as fast: {CORPUS} traces in {CORPUS * per_swept / 60:.1f} min"
    )
    print_differences(first, second, channel_names(channels))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
