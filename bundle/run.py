"""Captures from this folder alone, without make, a network or a compiler.

    python run.py check OUT [backend=NAME]
        The doctor, the GPU tests, and a small capture, training and evaluation, within three minutes,
        or nine on a GPU that takes one process at a time.
        Leaves check.log and check.tar.gz in OUT.

    python run.py capture OUT [budget_s=510] [backend=NAME] [any other setting in project/configs/starter.yaml]
        Captures what the bundle and OUT do not hold yet. Leaves starter.tar.gz and capture.log in OUT.

    python run.py sweep OUT [swept=146] [alone=8] [backend=NAME]
        Measures how much faster capture is than starting ncu for each workload, and how far two captures of
        a workload differ. Leaves sweep.log in OUT.

backend=estimate rehearses each without a GPU. project/docs/capture.md says more.
"""

import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, TextIO

BUNDLE = Path(__file__).resolve().parent
PROJECT = BUNDLE / "project"
CHECK_S = 170

_SHARING_S = 45
_BACKENDS = ("nsight", "launch", "estimate")
_SAMPLE = ("kernel=ops", "only=activation_[gr]elu/*/dt-fp16")
_MOTIF_TESTS = ("test_motifs.py",)
_COUNTER_TESTS = ("test_channels.py", "test_commands.py")
_EVIDENCE = (
    "corpus", "runs/*/report.html", "runs/*/metrics.json",
    "*/*[0-9]/**/failures", "counters/corpus0/kernels", "counters/*[0-9]/o/ncu.log", "others/*[0-9]/*.json.gz",
)  # fmt: skip
"""What `check` packs: the pipeline's results, and what the GPU tests leave, so that a failure can be studied later.

pytest gives each test a folder `LANE/NAME0`, which `*[0-9]` matches."""
_ASK_MODE = (
    "from tracegen.capture import device; "
    "print('shared' if device.allows_two_processes() or not device.driver_version() else 'exclusive')"
)
"""A program that says whether the GPU takes one process at a time. A rehearsal without a driver counts as shared."""


class Refusal(Exception):
    """A mistake that the user can fix. Its message is printed without a traceback."""


class Result(NamedTuple):
    """One finished step: its exit status, how long it took, and what it printed."""

    name: str
    status: int | None
    """None if the step was not finished, because time ran out or the run was interrupted before it began."""
    seconds: float
    output: str

    @property
    def exit_status(self) -> int:
        """The status to exit with. A step that was not finished gives 130, as after Ctrl-C."""
        return 130 if self.status is None else self.status


class Runner:
    """Runs the project's commands in a folder of their own, and copies each line that they print to a log."""

    def __init__(self, work: Path, log: TextIO) -> None:
        self.work, self._log, self._started, self._lock = work, log, time.monotonic(), threading.Lock()
        self._running: set[int] = set()
        self._interrupted = False
        site = work / "site-packages"
        _unpack_wheels(site)
        self._environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PROJECT), str(site), os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TRACEGEN_LIBRARIES": str(BUNDLE / "libraries"),
        }

    def say(self, text: str) -> None:
        """Write a line to the log and the terminal, prefixed with the seconds since the start."""
        with self._lock:
            line = f"{time.monotonic() - self._started:6.1f} {text}"
            print(line, file=self._log, flush=True)
            with contextlib.suppress(OSError, UnicodeError):  # a closed terminal must not end a capture
                print(line, flush=True)

    def run(self, name: str, arguments: Sequence[str | Path], until_s: float | None = None) -> Result:
        """Run Python with these arguments, at most until `until_s` after the runner's start."""
        started = time.monotonic()
        left = None if until_s is None else self._started + until_s - started
        if self._interrupted or (left is not None and left <= 0):
            return Result(name, None, 0, "")
        self.say(f"[{name}] python {' '.join(map(str, arguments))}")
        lines = []
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=self.work, env=self._environment, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            encoding="utf-8", errors="replace",
        ) as process:  # fmt: skip
            self._running.add(process.pid)
            timer = threading.Timer(left or 0, _signal, (process.pid, signal.SIGKILL))
            if left:
                timer.start()
            for line in process.stdout or ():
                lines.append(line)
                self.say(f"[{name}] {line.rstrip()}")
            timer.cancel()
        self._running.discard(process.pid)
        seconds = time.monotonic() - started
        return Result(name, None if left and seconds >= left else process.returncode, seconds, "".join(lines))

    def interrupt(self, *_: object) -> None:
        """Send Ctrl-C to the running commands and start no more. A capture then still packs what it has."""
        self._interrupted = True
        for pid in list(self._running):
            _signal(pid, signal.SIGINT)


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, number)


def _unpack_wheels(site: Path) -> None:
    machine, python = (BUNDLE / "machine.txt").read_text(), f"cp3{sys.version_info.minor}"
    wheels = sorted((BUNDLE / "wheels").glob("*.whl"))
    if (sys.platform, platform.machine()) != ("linux", machine):
        raise Refusal(f"this bundle is for Linux on {machine}; run `make gpu-bundle` on a machine like this one")
    if not any(f"-{python}-" in wheel.name for wheel in wheels):
        raise Refusal(f"this bundle has no wheels for Python {platform.python_version()}; use 3.11, 3.12 or 3.13")
    for wheel in wheels:
        if f"-{python}-" in wheel.name or wheel.name.endswith("-none-any.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)


def check(runner: Runner, out: Path, settings: Sequence[str]) -> int:
    """Run the doctor, the GPU tests and a small pipeline, and write `check.tar.gz` to `out`. Returns the exit status.

    The steps run in three parallel lanes. All that use ncu share one, since only one process can hold the counters.
    On a GPU that takes one process at a time, the lanes run one after another, and get three times as long.
    """
    results: list[Result] = []
    lanes: list[Future[None]] = []
    exclusive = "exclusive" in runner.run("mode", ["-c", _ASK_MODE], CHECK_S).output.splitlines()
    other_tests = {path.name for path in PROJECT.glob("tests/gpu/test_*.py")} - {*_MOTIF_TESTS, *_COUNTER_TESTS}

    def start(lane: Callable[..., None], *arguments: str) -> None:
        lanes.append(pool.submit(lane, *arguments))
        if exclusive:
            wait(lanes)

    def step(name: str, *arguments: str | Path) -> Result:
        results.append(result := runner.run(name, arguments, CHECK_S * (3 if exclusive else 1)))
        return result

    def tests(name: str, *files: str) -> None:
        options = ["-v", "-rs", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={runner.work / name}"]
        step(name, "-m", "pytest", *options, *(PROJECT / "tests/gpu" / file for file in files))

    def train_and_evaluate() -> None:
        brief = ("experiment=l2_classifier", "root=corpus", "trainer.max_epochs=3")
        if step("train", PROJECT / "train.py", *brief).status == 0:
            step("evaluate", PROJECT / "evaluate.py")

    with ThreadPoolExecutor() as pool:
        start(tests, "motifs", *_MOTIF_TESTS)
        start(tests, "others", *sorted(other_tests))
        doctor = step("doctor", "-m", "tracegen", "doctor").output
        has_counters = "backend=nsight: ready" in doctor
        backend = _backend(settings) or ("nsight" if has_counters else "launch")
        captured = step("capture", PROJECT / "tracegen/run.py", *_SAMPLE, "root=corpus", f"backend={backend}")
        if captured.status == 0:
            start(train_and_evaluate)
        if has_counters or "backend=launch: ready" not in doctor:
            wait(lanes[:2], _SHARING_S)  # the tests of counter values should have the GPU to themselves
            tests("counters", *_COUNTER_TESTS)
        for lane in lanes:
            lane.result()

    with tarfile.open(out / "check.tar.gz", "w:gz", compresslevel=3) as tar:
        for pattern in _EVIDENCE:
            for path in runner.work.glob(pattern):
                tar.add(path, path.relative_to(runner.work).as_posix())
    for result in results:
        verdict = {0: "ok", None: "NOT FINISHED"}.get(result.status, "FAILED")
        counts = re.findall(r"^=+ (\d+ \w+.*) in [\d.]+s", result.output, re.MULTILINE)
        if counts and re.fullmatch(r"\d+ skipped", counts[-1]):
            verdict = "not tested"
        runner.say(f"{result.name:10} {verdict:12} {result.seconds:4.0f} s  {''.join(counts[-1:])}".rstrip())
    if backend == "estimate":
        runner.say("This was a rehearsal on simulated traces.")
    elif "backend=launch: ready" not in doctor:
        runner.say("This machine cannot capture: the doctor's lines above say why. backend=estimate rehearses.")
    elif not has_counters:
        runner.say("Counters were not tested: the doctor's lines above say why. `capture` would take timelines alone.")
    return int(any(result.status != 0 for result in results))


def capture(runner: Runner, out: Path, settings: Sequence[str]) -> int:
    """Unpack the earlier archives, run `tracegen starter` to add to them in `out`, and return its exit status."""
    simulated = _backend(settings) == "estimate"
    for folder in (BUNDLE / "captured", out):
        for archive in sorted(folder.glob("starter-simulated.*tar.gz" if simulated else "starter.*tar.gz")):
            runner.say(f"Resuming from {archive}.")
            _unpack_recordings(archive, runner.work)
    suites = [f"{path.name}={path}" for path in sorted(BUNDLE.glob("workloads/*"))]
    words = ["-m", "tracegen", "starter", f"kernelbench={BUNDLE / 'KernelBench'}", *suites, *settings, f"out={out}"]
    return runner.run("capture", words).exit_status


def sweep(runner: Runner, _out: Path, settings: Sequence[str]) -> int:
    """Run `benchmarks/sweep.py` with the settings as its options, and return its exit status."""
    return runner.run("sweep", [PROJECT / "benchmarks/sweep.py", *(f"--{word}" for word in settings)]).exit_status


def _unpack_recordings(archive: Path, work: Path) -> None:
    """Where two archives have a workload, the larger Recording stays: that is the one with counters."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                there = work / member.name
                if not (there.is_file() and there.stat().st_size >= member.size):
                    tar.extract(member, work, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise Refusal(f"{archive}: is damaged ({error}); move it away, or give another OUT") from None


def _backend(settings: Sequence[str]) -> str | None:
    return next((word.removeprefix("backend=") for word in reversed(settings) if word.startswith("backend=")), None)


def main(argv: Sequence[str]) -> int:
    """Run one of the commands in a temporary folder, with a log in OUT, and return the exit status."""
    commands = {"check": check, "capture": capture, "sweep": sweep}
    if {"-h", "--help"} & set(argv):
        print(__doc__)
        return 0
    if len(argv) < 2 or argv[0] not in commands or not argv[1] or re.match(r"\w+=", argv[1]):
        raise Refusal("write `python run.py COMMAND OUT`, where OUT is a folder and COMMAND is check, capture or sweep")
    command, out, settings = argv[0], Path(argv[1]).absolute(), argv[2:]
    if command == "check" and not set(settings) <= {f"backend={name}" for name in _BACKENDS}:
        raise Refusal(f"check takes one setting, backend={'|'.join(_BACKENDS)}")
    if not PROJECT.is_dir():
        raise Refusal("this is not a bundle; `make gpu-bundle` writes one, with its own run.py")
    out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="tracegen-") as work,
        (out / f"{command}.log").open("a", encoding="utf-8", errors="replace") as log,
    ):
        runner = Runner(Path(work), log)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, runner.interrupt)
        runner.say(f"{command} on {time.strftime('%Y-%m-%d %H:%M:%S')}, Python {platform.python_version()}")
        status = commands[command](runner, out, settings)
        runner.say(f"The results are in {out}. Removing the temporary folder, which can take some seconds.")
        return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (Refusal, OSError) as problem:
        print(f"tracegen: {problem}", file=sys.stderr)
        sys.exit(2)
