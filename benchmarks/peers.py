"""`tracegen predict` beside HolisticTraceAnalysis's temporal breakdown, as whole processes.

    python -m venv hta && hta/bin/pip install HolisticTraceAnalysis==0.5.0
    tracegen download v100_resnet a100_training
    python benchmarks/peers.py hta/bin/python profiles/v100_resnet.json.gz profiles/a100_training.json.gz

The two take turns, and the figures are medians. CPU time includes child processes. One run of each comes first and is
not timed: it compiles their `.pyc` files, as pip does when it installs a package.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))
print(analysis.get_temporal_breakdown(visualize=False))
"""


def seconds(words: list[str | Path], bytecode: str) -> tuple[float, float]:
    """The wall time and CPU time of a command, which runs in an empty folder."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    with tempfile.TemporaryDirectory() as folder:
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        result = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
        wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(f"{words[0]} failed on {words[-1]}:\n{result.stderr}")
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(profile: Path, python: Path, runs: int, labels: str, bytecode: str) -> None:
    commands = {
        "tracegen": [sys.executable, "-m", "tracegen", "predict", f"labels={labels}", profile],
        "HTA": [python, "-c", HTA, profile],
    }
    _, *turns = ([seconds(words, bytecode) for words in commands.values()] for _ in range(1 + runs))
    print(f"{profile.name}, labels={labels}, {runs} runs each")
    medians = []
    for name, own in zip(commands, zip(*turns, strict=True), strict=True):
        wall, cpu = zip(*own, strict=True)
        medians.append((median(wall), median(cpu)))
        print(f"  {name:9}{median(wall):6.2f} s ({min(wall):.2f} to {max(wall):.2f}), {median(cpu):.2f} s of CPU")
    wall, cpu = (theirs / ours for ours, theirs in zip(*medians, strict=True))
    print(f"  HTA takes {wall:.2f} times as long, and {cpu:.2f} times the CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", type=Path, help="a Python that has HolisticTraceAnalysis")
    parser.add_argument("profiles", type=Path, nargs="+", help="PyTorch profiles")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--labels", choices=("auto", "model"), default="auto", help="model asks it about every launch")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    with tempfile.TemporaryDirectory() as bytecode:
        for profile in arguments.profiles:
            compare(profile.absolute(), arguments.python.absolute(), arguments.runs, arguments.labels, bytecode)
