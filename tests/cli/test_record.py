import json
import os
import sys

import pytest
from builders import REPOSITORY

from tracegen.capture import device

NCU = """
import os, subprocess, sys
from stand_in import answer
answer(words := sys.argv[1:])
value = lambda flag: words[words.index(flag) + 1]
open("words.json", "w").write(__import__("json").dumps(words))
status = subprocess.call(words[words.index("--log-file") + 2 :])
if "REFUSE" in os.environ:
    open(value("--log-file"), "w").write("==ERROR== ERR_NVGPUCTRPERM")
    sys.exit(1)
rows = ['"ID","Kernel Name","gpu__time_duration.sum"', '"","","ns"', '"0","my_gemm","1500"']
open(value("--export"), "w").write("\\n".join(rows) + "\\n")
sys.exit(status)
"""


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setattr(device, "capabilities", lambda: [(9, 0), (8, 0), (6, 1)])


@pytest.fixture
def ncu(tmp_path, monkeypatch):
    (tmp_path / "ncu").write_text(f"#!{sys.executable}\n{NCU}")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/capture"), prepend=os.pathsep)
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("TRACEGEN_NCU", str(tmp_path / "ncu"))


def test_the_program_runs_as_typed_and_is_labelled(tracegen, tmp_path, ncu, gpus):
    words = ["--help", "out=x", "a b; $(c)", "--"]
    program = [sys.executable, "-c", "import sys; open('argv', 'w').write(repr(sys.argv[1:]))", *words]
    assert "matmul" in tracegen("record", "out=o", "launches=7", "skip=2", "--", *program).out
    assert (tmp_path / "argv").read_text() == repr(words)
    assert json.loads((tmp_path / "o/summary.json").read_text())["file"] == "profile.ncu-rep"
    words = json.loads((tmp_path / "words.json").read_text())
    value = {flag: words[words.index(flag) + 1] for flag in words[:-1]}
    assert [value[f"--{flag}"] for flag in ("clock-control", "launch-count", "launch-skip")] == ["none", "7", "2"]
    assert "pipe_xu" in value["--metrics"]
    assert "tma" not in value["--metrics"]
    assert "status 3" in tracegen("record", "out=o", "--", sys.executable, "-c", "exit(3)", status=1).err
    assert (tmp_path / "o/earlier/1/profile.ncu-rep").exists()


def test_refusals_name_their_remedy(tracegen, ncu, gpus, monkeypatch):
    assert "after --" in tracegen("record", status=2).err
    assert "not a program" in tracegen("record", "--", "./absent", status=2).err
    monkeypatch.setenv("REFUSE", "1")
    assert "NVreg_RestrictProfilingToAdminUsers" in tracegen("record", "--", "true", status=2).err
    monkeypatch.setattr(device, "capabilities", lambda: [(7, 0)])
    message = tracegen("record", "--", "true", status=2).err
    assert "2025.2 or earlier" in message and "PyTorch profile" in message and "backend=" not in message
    monkeypatch.setattr(device, "capabilities", list)
    assert "no NVIDIA GPU" in tracegen("record", "--", "true", status=2).err


@pytest.mark.slow
def test_the_real_ncu_takes_the_command_line(each_ncu, tracegen, tmp_path, gpus):
    message = tracegen("record", "out=100%", "skip=1", "stop=true", "--", "true", status=2).err
    assert "no kernel was profiled" in message or "CUDA driver" in message
    log = (tmp_path / "100%/ncu.log").read_text()  # ncu writes this only once it has accepted every flag
    assert "application returned an error code" in log or "No kernels were profiled" in log


def test_a_failed_rerun_keeps_the_recording_and_its_labels_together(tracegen, tmp_path, ncu, gpus, monkeypatch):
    tracegen("record", "out=o", "--", "true")
    before = {path.name: path.read_bytes() for path in (tmp_path / "o").iterdir()}
    monkeypatch.setenv("REFUSE", "1")
    tracegen("record", "out=o", "--", "true", status=2)
    assert {path.name: path.read_bytes() for path in (tmp_path / "o/earlier/1").iterdir()} == before
    assert {path.name for path in (tmp_path / "o").iterdir()} == {"earlier", "ncu.log"}
