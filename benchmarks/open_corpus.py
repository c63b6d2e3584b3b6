"""How long it takes to open a corpus of 10,000 traces a second time, here and in the first release.

    python benchmarks/open_corpus.py [COMMIT]

Opening is reading the index and the split. The release writes the corpus, from copies of a few simulated traces, so
both versions read the same files. It needs a git checkout.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TRACES = 10_000
CHECKOUT = Path(__file__).resolve().parents[1]
OPEN = """
import time
from pathlib import Path
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
started = time.perf_counter()
current_split(Path("corpus"), read_index(Path("corpus")))
print(time.perf_counter() - started)
"""


def python(code: Path, folder: Path, *words: str) -> str:
    """Run Python in `folder`, with the tracegen that lies in `code`."""
    environment = os.environ | {"PYTHONPATH": str(code), "TRACEGEN_CACHE": str(folder / "cache")}
    return subprocess.check_output([sys.executable, *words], cwd=folder, env=environment, text=True)


def main(commit: str, folder: Path) -> None:
    release = folder / "release"
    subprocess.run(["git", "archive", "-o", folder / "release.tar", commit], cwd=CHECKOUT, check=True)
    shutil.unpack_archive(folder / "release.tar", release)
    python(
        release, folder, "-m", "tracegen", "capture", "kernel=ops", "backend=estimate", "only=m*/dt-fp16", "root=few"
    )
    traces = sorted(path.parent for path in (folder / "few").rglob("recording.npz"))
    for number, trace in zip(range(TRACES), itertools.cycle(traces)):
        shutil.copytree(trace, folder / f"corpus/kernels/copies/_out/{number // 10}/{number % 10}")
    python(release, folder, "-c", OPEN)  # makes the split

    first = float(python(CHECKOUT, folder, "-c", OPEN))
    rounds = [[float(python(code, folder, "-c", OPEN)) for code in (release, CHECKOUT)] for _ in range(3)]
    before, now = map(min, zip(*rounds, strict=True))
    print(
        f"{TRACES:,} traces, best of 3: {before:.2f} s at {commit}, and {now:.2f} s now ({first:.2f} s the first time)."
    )
    print(f"The second opening is {before / now:.1f} times as fast.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else "23ab24b", Path(scratch))
