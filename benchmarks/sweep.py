"""The sweep beside one process per workload, on one sample: `python benchmarks/sweep.py`.

It also captures each workload twice, so it reports how far repeated captures differ.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from tracegen.capture.order import balanced
from tracegen.capture.sweep import BACKENDS, sweep
from tracegen.corpus.index import read_index
from tracegen.errors import InputError
from tracegen.workloads import ops

CORPUS = 1444


def channel_means(root: Path) -> dict[str, np.ndarray]:
    means = {}
    for entry in read_index(root):
        steps = entry.load(entry.channel_set, "launches")
        means[entry.path] = np.average(np.nan_to_num(steps.values), 1, steps.weight)
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="nsight", choices=BACKENDS)
    parser.add_argument("--swept", type=int, default=146, help="workloads in the sweep")
    parser.add_argument("--alone", type=int, default=8, help="how many of those also run alone")
    options = parser.parse_args()
    chosen = BACKENDS[options.backend]

    class OneDevice(chosen):
        @classmethod
        def devices(cls) -> list[dict[str, str]]:
            return chosen.devices()[:1]

    sample = balanced(ops.workloads())[: options.swept]
    with tempfile.TemporaryDirectory() as folder:
        swept_root, alone_root = Path(folder, "swept"), Path(folder, "alone")
        started = time.perf_counter()
        swept = sweep(sample, swept_root, OneDevice).captured
        middle = time.perf_counter()
        every = max(len(sample) // options.alone, 1)
        alone = sum(sweep([w], alone_root, OneDevice).captured for w in sample[::every][: options.alone])
        ended = time.perf_counter()
        first, second = channel_means(swept_root), channel_means(alone_root)
    per_swept, per_alone = (middle - started) / swept, (ended - middle) / alone
    span = np.maximum(np.ptp(list(first.values()), axis=0), 1e-9)
    differences = np.median([abs(first[path] - second[path]) / span for path in second.keys() & first.keys()], 0)
    print(f"backend={options.backend} ({chosen.source}), one device")
    print(f"sweep: {per_swept:.3f} s per trace over {swept}; alone: {per_alone:.3f} s over {alone}")
    print(
        f"the sweep is {per_alone / per_swept:.1f} times as fast: {CORPUS} traces in {CORPUS * per_swept / 60:.1f} min"
    )
    print(f"two captures differ by a median of {differences.max():.1%} of the range, on the worst channel")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
