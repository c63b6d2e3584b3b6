"""Times `read_profile` beside gzip and json.loads, and measures its memory on large profiles.

python benchmarks/read_profile.py PROFILE.json.gz [--sizes-mb 250 1000]
"""

import argparse
import gzip
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Sized
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from tracegen.readers.profile import read_profile

_REPEATS = 7


def seconds(read: Callable[[], Sized]) -> tuple[float, float, int]:
    """The wall time and CPU time that `read` takes, and the length of its result."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = read()
    return time.perf_counter() - wall, time.process_time() - cpu, len(result)


def compare(path: Path) -> None:
    """The two take turns, so that a busy machine slows both."""
    readers = (lambda: json.loads(gzip.decompress(path.read_bytes())), lambda: read_profile(path))
    theirs, ours = np.min([[seconds(read) for read in readers] for _ in range(_REPEATS)], axis=0)
    for name, (wall, cpu, _) in (("gzip + json.loads", theirs), ("read_profile", ours)):
        print(f"{name:18} {wall:6.3f} s wall {cpu:6.3f} s CPU (best of {_REPEATS})")
    print(f"{'ratio':18} {theirs[0] / ours[0]:6.2f} x wall {theirs[1] / ours[1]:6.2f} x CPU")


def enlarge(path: Path, target: Path, size: int) -> None:
    """Repeat the profile's events, each copy later than the last and with its own correlation ids."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    timed = [event for event in events if "ts" in event]
    linked = [event["args"] for event in events if "correlation" in event.get("args", {})]
    period = int(max(e["ts"] + e.get("dur", 0) for e in timed) - min(e["ts"] for e in timed)) + 1
    ids = max(args["correlation"] for args in linked) + 1
    with target.open("w") as file:
        separator = '{"traceEvents": ['
        while file.tell() < size:
            file.write(separator + json.dumps(events)[1:-1])
            separator = ","
            for event in timed:
                event["ts"] += period
            for args in linked:
                args["correlation"] += ids
        file.write("]}")


def measure(path: Path) -> str:
    wall, cpu, launches = seconds(lambda: read_profile(path))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    gb = path.stat().st_size / 1e9
    return (
        f"{gb:5.2f} GB {launches:8,} launches {wall:5.1f} s wall {cpu:5.1f} s CPU "
        f"{cpu / gb:5.1f} CPU s/GB {peak_mb:5.0f} MB peak"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path, help="a gzipped PyTorch profile")
    parser.add_argument("--sizes-mb", type=int, nargs="*", default=[250, 1000])
    options = parser.parse_args()
    # Each job has a fresh process, and this one stays small, since a child inherits its parent's peak memory.
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        pool.submit(compare, options.profile).result()
        large = Path(folder) / "large.json"
        for size_mb in options.sizes_mb:
            pool.submit(enlarge, options.profile, large, size_mb * 10**6).result()
            print(pool.submit(measure, large).result(), flush=True)


if __name__ == "__main__":
    main()
