"""`make gpu-bundle` and its run.py. The wheels and the libraries are stand-ins, so nothing is fetched or compiled."""

import os
import re
import subprocess
import sys
import tarfile
import threading
import time
import tomllib
import zipfile

import pytest
from builders import recording

from bundle import make as bundle
from bundle import run as commands
from tracegen.corpus.layout import Location
from tracegen.system.errors import InputError
from tracegen.traces.recording_file import write_recording

ON_THE_MACHINE = {
    "cloudpickle", "huggingface_hub", "jinja2", "lightning", "matplotlib", "numpy", "nvidia-ml-py",
    "pyyaml", "rich", "scikit-learn", "torch", "torchmetrics",
    "scipy", "threadpoolctl",  # scikit-learn requires them
}  # fmt: skip
FOR_DOWNLOADS = {"pooch", "requests"}
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()
def get_inputs(): return [torch.rand(64)]
def get_init_inputs(): return []
"""


def add_wheels(folder):
    folder.mkdir()
    for name in (f"any-1-cp3{sys.version_info.minor}-none-linux.whl", "nvidia_cutlass-1-py3-none-any.whl"):
        with zipfile.ZipFile(folder / name, "w") as wheel:
            wheel.writestr("padding", bytes(1000))
            for module in FOR_DOWNLOADS:  # the GPU machine lacks them
                wheel.writestr(f"{module}.py", "raise ModuleNotFoundError(__name__)")


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Bundles a checkout whose starter is `tmp_path/checkout/data/starter`."""
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    for name in {name.split("/")[0] for name in (*bundle._PROJECT, "bundle")}:
        (checkout / name).symlink_to(bundle.CHECKOUT / name)
    monkeypatch.setattr(bundle, "CHECKOUT", checkout)
    monkeypatch.setattr(bundle, "_add_wheels", add_wheels)
    monkeypatch.setattr(bundle, "_add_libraries", lambda folder: bundle.export_libraries({}, bundle.HOPPER, folder))
    for level in (1, 2):
        (tmp_path / f"kb/KernelBench/level{level}").mkdir(parents=True)
        (tmp_path / f"kb/KernelBench/level{level}/1_ReLU.py").write_text(PROBLEM)

    def run(out=tmp_path / "a bundle", **workloads):
        bundle.make(out, tmp_path / "kb", workloads)
        return out

    return run


def run_py(folder, *arguments, status=0):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(
        [sys.executable, "run.py", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def names_in(archive):
    with tarfile.open(archive) as tar:
        return set(tar.getnames())


def test_every_dependency_is_on_the_machine_or_in_the_bundle():
    project = tomllib.loads((bundle.CHECKOUT / "pyproject.toml").read_text())["project"]
    needed = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    assert needed - ON_THE_MACHINE - FOR_DOWNLOADS <= {*bundle._PURE, *bundle._COMPILED}


def test_a_bundle_has_the_problems_unpacked_and_what_is_captured(make, tmp_path):
    write_recording(Location(tmp_path / "checkout/data/starter", "m", "v").recording, recording([(0, 5)]))
    (tmp_path / "cases.json").write_text("{}")
    folder = make(bench_cases=tmp_path / "cases.json")
    assert (folder / "workloads/bench_cases/cases.json").is_file()
    assert (folder / "KernelBench/KernelBench/level2/1_ReLU.py").read_text() == PROBLEM
    assert names_in(folder / "captured/starter.tar.gz") == {"data/starter/kernels/m/_out/v/recording.npz"}
    assert not list(folder.rglob("__pycache__"))


def test_the_headers_go_first_and_a_bundle_that_is_still_too_large_leaves_the_last_one(make, monkeypatch):
    folder = make()
    monkeypatch.setattr(bundle, "MAX_BYTES", bundle._size(folder) - 1)
    assert not list(make().glob("wheels/nvidia_cutlass-*"))
    monkeypatch.setattr(bundle, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="would exceed"):
        make()
    assert (folder / "run.py").exists() and not list(folder.parent.glob(".*.partial"))


def test_wrong_paths_are_refused_and_nothing_is_replaced(make, tmp_path):
    with pytest.raises(InputError, match="is not a bundle"):
        make(tmp_path / "kb")
    with pytest.raises(InputError, match="BENCH_CASES="):
        make(bench_cases=tmp_path / "absent")
    assert (tmp_path / "kb/KernelBench").is_dir() and not (tmp_path / "a bundle").exists()


def test_run_py_refuses_in_one_line(make, tmp_path):
    folder = make()
    assert "where OUT is a folder" in run_py(folder, "capture", "backend=estimate", status=2)
    assert "check takes one setting" in run_py(folder, "check", "out", "budget_s=1", status=2)
    (folder / "out").mkdir()
    (folder / "out/starter.tar.gz").write_text("no archive")
    assert "starter.tar.gz: is damaged" in run_py(folder, "capture", "out", status=2)
    assert (folder / "out/starter.tar.gz").read_text() == "no archive"
    (folder / "machine.txt").write_text("sparc")
    assert "is for Linux on sparc" in run_py(folder, "check", "out", status=2)


class StandInRunner:
    """Every step passes. Unless the GPU is exclusive, the first three steps wait for each other."""

    def __init__(self, work, mode):
        self.work, self.mode, self.say = work, mode, print
        self.files, self.running, self.most_at_once = [], set(), 0
        self.together = threading.Barrier(1 if mode == "exclusive" else 3, timeout=60)

    def run(self, name, arguments, until_s):
        self.files += [word for word in arguments if "tests/gpu" in str(word)]
        self.running.add(name)
        self.most_at_once = max(self.most_at_once, len(self.running))
        if name in ("motifs", "others", "doctor"):
            self.together.wait()
        time.sleep(0.01)
        self.running.remove(name)
        printed = self.mode if name == "mode" else "backend=nsight: ready\nbackend=launch: ready"
        return commands.Result(name, 0, 0, printed)


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_check_runs_every_gpu_test_once_and_takes_turns_on_an_exclusive_gpu(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(commands, "PROJECT", bundle.CHECKOUT)
    runner = StandInRunner(tmp_path, mode)
    assert commands.check(runner, tmp_path, []) == 0
    assert sorted(runner.files) == sorted(bundle.CHECKOUT.glob("tests/gpu/test_*.py"))
    assert (runner.most_at_once == 1) == (mode == "exclusive")


def test_check_packs_what_failed_gpu_tests_leave(tmp_path):
    evidence = {
        "others/test_a0/failures/m/v/failure.json", "others/test_b0/corpus/failures/m/v/failure.json",
        "others/test_c0/replays.json.gz", "counters/test_d0/o/ncu.log", "counters/corpus0/kernels/m/recording.npz",
    }  # fmt: skip
    for name in (*evidence, "motifs/cache0/libraries/gather.so"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    commands.check(StandInRunner(tmp_path, "shared"), tmp_path, [])
    assert {name for name in names_in(tmp_path / "check.tar.gz") if "." in name} == evidence


@pytest.mark.slow
def test_the_commands_rehearse_and_a_second_capture_goes_on(make, tmp_path):
    folder, out = make(), tmp_path / "the output"
    (folder / "run.py").write_text((folder / "run.py").read_text().replace("CHECK_S = 170", "CHECK_S = 10**5"))
    assert "rehearsal on simulated traces" in run_py(folder, "check", out, "backend=estimate")
    assert any(name.endswith("report.html") for name in names_in(out / "check.tar.gz"))

    run_py(folder, "capture", out, "backend=estimate", "budget_s=10000")
    captured = names_in(out / "starter-simulated.tar.gz")
    assert "data/starter-simulated/kernels/kernelbench/_out/L2_P1/recording.npz" in captured
    assert "0 new simulated traces" in run_py(folder, "capture", out, "backend=estimate", "budget_s=10000")
    assert names_in(out / "starter-simulated.tar.gz") == captured and not (out / "starter.tar.gz").exists()
    assert (out / "capture.log").read_text().count("73 of 73 L2 classes") == 2

    run_py(folder, "sweep", out, "backend=estimate", "swept=4", "alone=2")
    assert "two captures of 2 workloads" in (out / "sweep.log").read_text()
