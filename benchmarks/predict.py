"""Time and memory of `tracegen predict` at two sizes, and how quickly its page draws.

    tracegen download h100_qwen
    python benchmarks/predict.py profiles/h100_qwen.json.gz [SETTING...]

The profile's kernels, calls and operators with launches are repeated, without their Python stacks.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZES = (100_000, 1_000_000)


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


def main(source: Path, settings: list[str]) -> None:
    costs = []
    for launches in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            profile, page = Path(folder, "profile.json"), Path(folder, "report.html")
            repeated(source, profile, launches)
            started = time.perf_counter()
            words = [sys.executable, "-m", "tracegen", "predict", profile, f"out={folder}", *settings]
            _, status, usage = os.wait4(subprocess.Popen(words, stdout=subprocess.DEVNULL).pid, 0)
            assert not status
            costs.append((time.perf_counter() - started, usage.ru_maxrss / 1024))
            print(
                f"{launches:,} launches in {profile.stat().st_size / 1e9:.2f} GB: {costs[-1][0]:.1f} s, "
                f"{costs[-1][1]:.0f} MiB; page of {page.stat().st_size / 1e6:.1f} MB "
                + (page_times(page) if shutil.which("chromedriver") else "not opened, for lack of chromedriver")
            )
    seconds, memory = np.divide(costs[1], costs[0])
    print(f"Ten times the launches: {seconds:.1f} times the time, {memory:.1f} times the memory")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
