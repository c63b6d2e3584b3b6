"""Time and memory of `tracegen predict` at two sizes, beside an earlier revision, and how quickly its page draws.

    tracegen download h100_qwen
    python benchmarks/predict.py profiles/h100_qwen.json.gz [SETTING...] [--against 2c09e2e]

The profile's kernels, calls and operators with launches are repeated, without their Python stacks.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[1]


def repeated(source: Path, target: Path, launches: int) -> None:
    events = [e for e in json.loads(gzip.decompress(source.read_bytes()))["traceEvents"] if e.get("ph") == "X"]
    kernels = [e for e in events if e["cat"] == "kernel"]
    ids = {e["args"]["correlation"] for e in kernels}
    calls = [e for e in events if e["cat"] in ("cuda_runtime", "cuda_driver") and e["args"]["correlation"] in ids]
    starts = np.sort([e["ts"] for e in calls])
    operators = [
        e for e in events if e["cat"] == "cpu_op" and np.ptp(starts.searchsorted([e["ts"], e["ts"] + e["dur"]]))
    ]
    period = int(np.ptp([e["ts"] for e in events])) + 10_000
    with target.open("w") as file:
        for turn, first in enumerate(range(0, launches, len(kernels))):
            shifted = [
                e | {"ts": e["ts"] + turn * period}
                | {"args": e["args"] | {"correlation": e["args"].get("correlation", 0) + turn * 10**8}}
                for e in (*kernels[: launches - first], *calls, *operators)
            ]  # fmt: skip
            file.write(("," if turn else "[") + json.dumps(shifted)[1:-1])
        file.write("]")


def page_times(page: Path) -> str:
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless", "disable-background-networking", "window-size=1280,1000"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.implicitly_wait(60)
        started = time.perf_counter()
        browser.get(page.as_uri())
        canvas = browser.find_element("css selector", "canvas[data-draw-ms]")
        opened = time.perf_counter() - started
        frames = []
        for button in ["reset"] * 5 + ["zoom-in"] * 12:
            browser.find_element("id", button).click()
            time.sleep(0.2)
            frames.append(float(canvas.get_attribute("data-draw-ms")))
    return f"opens in {opened:.1f} s, slowest frame {max(frames):.0f} ms"


def unpack(revision: str, folder: Path) -> None:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", revision], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)


def cost(code: Path, profile: Path, out: Path, settings: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB of the whole command, run from the checkout `code`."""
    shutil.rmtree(out, ignore_errors=True)
    words = [sys.executable, "-P", "-m", "tracegen", "predict", profile, f"out={out}", *settings]
    started = time.perf_counter()
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": str(code)})
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"predict failed in {code}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("profile", type=Path, help="a gzipped PyTorch profile")
    parser.add_argument("settings", nargs="*", help="for both revisions, such as labels=model")
    parser.add_argument("--against", default="2c09e2e", help="a git revision")
    parser.add_argument("--launches", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        profile, out, earlier = (Path(folder, name) for name in ("profile.json", "out", "earlier"))
        unpack(options.against, earlier)
        for launches in options.launches:
            # In another process, since a child inherits its parent's peak memory.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(repeated, options.profile, profile, launches).result()
            # The two take turns, so that a busy machine slows both.
            turns = (earlier, REPOSITORY) * options.repeats
            costs = np.reshape([cost(code, profile, out, options.settings) for code in turns], (-1, 2, 3))
            theirs, ours = np.column_stack([costs[..., :2].min(0), costs[..., 2].max(0)])
            size = profile.stat().st_size / 1e9
            print(f"{launches:,} launches in {size:.2f} GB; best time and highest peak of {options.repeats}")
            for name, (wall, cpu, peak) in ((options.against, theirs), ("this tree", ours)):
                print(f"  {name:10} {wall:6.2f} s wall {cpu:6.2f} s CPU {peak:6.0f} MB peak")
            print("  {:10} {:6.2f} x wall {:6.2f} x CPU {:6.2f} x peak".format("ratio", *(ours / theirs)))
            page = out / "report.html"
            times = page_times(page) if shutil.which("chromedriver") else "not opened, for lack of chromedriver"
            print(f"  page of {page.stat().st_size / 1e6:.1f} MB {times}", flush=True)


if __name__ == "__main__":
    main()
