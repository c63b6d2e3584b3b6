"""Functions that read or write files take a path as a `str` too."""

import json

import pytest
import torch
from builders import kineto_events, planted_corpus, recording, write_nsys, write_profile

from tracegen import files
from tracegen.benchmark.plan import choose_splits, slices
from tracegen.benchmark.run import BenchmarkSettings, benchmark
from tracegen.corpus.index import read_index
from tracegen.errors import InputError
from tracegen.labels.taxonomy import L2
from tracegen.labels.user_rules import read_rules
from tracegen.readers.ncu.blocks import MAGIC, drop_partial_block
from tracegen.readers.nsys.export import read_database
from tracegen.readers.profile import read_profile
from tracegen.readers.source import open_source
from tracegen.traces import npz
from tracegen.traces.recording_file import read_provenance, read_recording, stored_version, write_recording
from tracegen.traces.trace import make_trace
from tracegen.traces.trace_file import read_trace
from tracegen.traces.versions import RECORDING
from tracegen.training.settings import TrainSettings
from tracegen.workloads.backendbench.catalogue import read_catalogue
from tracegen.workloads.backendbench.records import read_records
from tracegen.workloads.backendbench.syntax import Limits
from tracegen.workloads.kernelbench.loading import flaw_in, loaded, read_code
from tracegen.workloads.kernelbench.problems import find_problems
from tracegen.workloads.kernelbench.program import build


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_files(tmp_path):
    files.write_json("out/a.json", [1])
    files.write_csv("out/b.csv", ["x"], [[2]])
    assert [path.name for path in files.visible_files("out")] == ["a.json", "b.csv"]
    assert json.loads((files.set_aside(["out/a.json"]) / "a.json").read_text()) == [1]


def test_profiles(tmp_path):
    profile = write_profile(tmp_path / "p.json", kineto_events([("k", 0, 3, None)]))
    assert read_profile("p.json").names == ("k",)
    with open_source("p.json", 1 << 20) as content:
        assert content.copy_to("copy").read_bytes() == profile.read_bytes()
    write_nsys("p.sqlite")
    assert len(read_database("p.sqlite", "p.sqlite")) == 2
    files.write_bytes("p.ncu-rep", MAGIC + b"\xff")
    drop_partial_block("p.ncu-rep")
    assert (tmp_path / "p.ncu-rep").read_bytes() == MAGIC


def test_recordings_and_traces():
    made = recording([(0, 5000)], ["aten::mm"])
    write_recording("r.npz", made)
    assert read_recording("r.npz").names == made.names
    assert (read_provenance("r.npz"), stored_version("r.npz")) == (made.provenance, RECORDING.version)
    for name, arrays in zip(("t.npz", "l.npz"), make_trace(made), strict=True):
        npz.write_arrays(name, arrays)
    assert (npz.is_archive("t.npz"), npz.is_intact("t.npz"), "data" in npz.array_names("t.npz")) == (True, True, True)
    assert read_trace("t.npz", "l.npz").l2_labels == ("matmul_gemm",)


def test_rules():
    files.write_text("r.yaml", "kernels:\n  mine: attention\n")
    assert read_rules("r.yaml").for_kernel("mine_v2") == "attention"


@pytest.mark.parametrize("read", [read_profile, read_recording, read_rules])
def test_a_missing_file_is_refused_by_name(read):
    with pytest.raises(InputError, match=r"^absent: "):
        read("absent")


def test_recorded_calls():
    files.write_text("logs/bert.txt", "Operator: aten.relu.default\ncnt: 3, ((T([4], f16),), {})\n")
    assert [record.model for record in read_records("logs/bert.txt", Limits())] == ["bert"]
    assert [entry.count for entry in read_catalogue("logs", Limits())[0]] == [3]


def test_problem_files():
    code = "import torch\nModel, get_init_inputs = torch.nn.ReLU, list\nget_inputs = lambda: [torch.ones(3)]\n"
    files.write_text("p.py", code)
    assert [problem.flaw for problem in find_problems("p.py", [])] == [None]
    assert "p.py lacks Model" in flaw_in(read_code("p.py").replace(b"Model", b"Net"), "p.py")
    with loaded("p.py") as module:
        assert module.Model is torch.nn.ReLU
    assert build("p.py", None, 0, torch.device("cpu")).run().tolist() == [1, 1, 1]


def test_the_benchmark(tmp_path):
    planted_corpus(tmp_path / "c", bins=4)
    entries = read_index(tmp_path / "c")
    assert len(choose_splits("c", entries, 1)[0]) == 1
    assert slices("c", entries)["composed"] == set()
    files.write_csv("p.csv", ["path", "l2"], [[entry.path, L2[entry.label.l2]] for entry in entries])
    result = benchmark(entries, BenchmarkSettings(models=()), TrainSettings(), "p.csv")
    assert result["slices"]["all"]["models"]["predictions"]["trace.l2.accuracy"]["value"] == 1
