import re
import shutil

import numpy as np
import pytest
from builders import REPOSITORY, listed, planted_corpus, recording, run_python

from tracegen import train
from tracegen.corpus.assign import PARTS
from tracegen.corpus.failures import Failure, record_failure
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store
from tracegen.traces.recording_file import write_recording


def test_a_corpus_is_summarised(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    record_failure(Location(tmp_path / "c", "m", "v"), Failure("m/v", "failed", "[red]out of memory", "nsight"))
    tracegen("split", "root=c")
    printed = tracegen("show", "c").out
    assert "20 measured traces in 20 groups" in printed
    assert all(
        re.search(row, printed) for row in (r"matmul_gemm +5 +5", r"unknown +20", r"test +4", r"\[red\]out.*m/v")
    )


@pytest.mark.parametrize("inside", ["", "recording.npz", "labels/labels.npz"])
def test_a_trace_is_drawn(tracegen, tmp_path, inside):
    place = Location(tmp_path, "m", "v")
    store(place, recording([(0, 1000), (3000, 4000)], ["aten::relu"] * 2))
    assert "activation_relu, busy for 50%" in tracegen("show", place.folder / inside, "out=t.png").out
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_anything_else_is_refused(tracegen, tmp_path):
    (tmp_path / "p.json").write_text("[]")
    assert "tracegen predict" in tracegen("show", "p.json", status=2).err
    assert "one path" in tracegen("show", status=2).err
    write_recording(Location(tmp_path / "starter", "m", "v").recording, recording([(0, 9)]))
    suggested = tracegen("show", "starter", status=2).err.split()[-1]
    assert "Picture: " in tracegen("show", suggested).out


def test_a_corpus_of_recordings_alone_shows_its_failures(tracegen, tmp_path):
    write_recording(Location(tmp_path, "m", "v").recording, recording([(0, 9)]))
    record_failure(Location(tmp_path, "m", "bad"), Failure("m/bad", "failed", "no join", "nsight"))
    assert "no join" in tracegen("show", tmp_path).out


@pytest.mark.parametrize(("name", "start"), [("t.pdf", b"%PDF"), ("t.SVG", b"<?xml"), ("v1.2/trace.png", b"\x89PNG")])
def test_the_suffix_of_out_chooses_the_format(tracegen, tmp_path, name, start):
    write_recording(tmp_path / "r.npz", recording([(0, 9)]))
    tracegen("show", "r.npz", f"out={name.partition('/')[0]}")
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_trace_is_drawn_without_pytorch(tmp_path):
    write_recording(tmp_path / "r.npz", recording([(0, 9)]))
    script = "import sys; from tracegen.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    assert run_python("-c", script, "show", "r.npz", cwd=tmp_path).returncode == 0


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    planted_corpus(folder / "c")
    train(folder / "c", folder / "run", fit={"min_crops": 3200, "batch_size": 64}, trainer={"max_epochs": 1})
    return folder


@pytest.fixture
def trained(_trained):
    """A run's folder, and a tensor of each part of its corpus."""
    return _trained / "run", {part: _trained / "c" / listed(_trained / "c", part)[0] for part in PARTS}


def test_a_models_answer_is_printed_and_drawn(tracegen, tmp_path, trained):
    run, tensors = trained
    printed = tracegen("show", tensors["test"], f"ckpt={run}", "out=t.svg").out
    truth = re.search(r"mostly (\w+)", printed)[1]
    assert re.search(rf"Answer: .*{truth.partition('_')[0]}.*\(confidence ", printed)
    assert re.search(rf"calibration: {truth} 0\.\d+, \w+ 0\.\d+, \w+ 0\.\d+\.", printed)
    assert re.search(rf"decided for {truth} and against other classes", printed)
    assert len(re.findall(rf"kernelbench/\S+ +{truth} +[01]\.\d+", printed)) == 3
    assert "not trained on this trace or its group" in printed
    drawn = (tmp_path / "t.svg").read_text()
    assert all(text in drawn for text in ("Truth", "best guess", "Answer: ", "Nearest training traces: kernelbench"))
    assert "(log-odds +" in drawn and "Throughput %" not in drawn


@pytest.mark.parametrize(("part", "said"), [("train", "was trained on this trace."), ("val", "was validated on it")])
def test_it_says_if_the_model_saw_the_trace(tracegen, trained, part, said):
    run, tensors = trained
    assert said in tracegen("show", tensors[part], f"ckpt={run}").out


def test_another_capture_of_a_training_workload_is_not_called_the_same_trace(tracegen, tmp_path, trained):
    run, tensors = trained
    tensor = shutil.copytree(run.parent / "c", tmp_path / "c") / tensors["train"].relative_to(run.parent / "c")
    assert "was trained on this trace." in tracegen("show", tensor, f"ckpt={run}").out
    np.savez(tensor, data=np.load(tensor)["data"] / 2)
    assert "was trained on a trace of this workload." in tracegen("show", tensor, f"ckpt={run}").out


def test_a_bare_tensor_and_a_checkpoint_without_its_run(tracegen, tmp_path, trained):
    run, tensors = trained
    shutil.copy(tensors["train"], tmp_path)
    shutil.copy(run / "model.ckpt", tmp_path)
    printed = tracegen("show", "tensor_input.npz", "ckpt=model.ckpt").out
    assert all(text in printed for text in ("unlabelled", "unknown whether", "training traces are unknown", "Answer"))
    shutil.copytree(tensors["train"].parents[1], tmp_path / "loose")
    assert "unknown whether" in tracegen("show", "loose", "ckpt=model.ckpt").out
    shutil.copytree(run.parent / "c", tmp_path / "moved")
    shutil.rmtree((tmp_path / "moved" / listed(tmp_path / "moved", "train")[1]).parents[1])
    printed = tracegen("show", "tensor_input.npz", "ckpt=model.ckpt", "root=moved").out
    assert "has 11 of its 12 training traces" in printed and re.search(r"kernelbench/\S+ +\w+ +1\.000", printed)


def test_the_shipped_model_explains_a_recording_in_its_own_units(tracegen, tmp_path):
    shapes = [[4096, 1, 1, 128, 1, 1, 18, 0, 50], [64, 1, 1, 128, 1, 1, 168, 98304, 50]] * 4
    spans = [(100_000 * i, 100_000 * i + (5_000, 90_000)[i % 2]) for i in range(8)]
    write_recording(tmp_path / "r.npz", recording(spans, shape=shapes))
    printed = tracegen("show", "r.npz", f"ckpt={REPOSITORY / 'models/launch.ckpt'}").out
    assert "8 launches" in printed and "training traces are unknown" in printed
    named = dict(re.findall(r"launch: (\w+) +\+[\d.]+ +([\d,]+)", printed))
    assert named and named.items() <= {
        "duration": "90,000", "grid_x": "64", "block_x": "128", "registers": "168", "shared_memory": "98,304",
        "grid_y": "1", "grid_z": "1", "block_y": "1",
    }.items()  # fmt: skip


@pytest.mark.parametrize(
    ("model", "source"), [("v1/launch", "simulated"), ("v1/counters", "simulated"), ("v2/gru", "")]
)
def test_models_of_earlier_versions_explain(tracegen, model, source):
    stored = REPOSITORY / "tests/stored"
    root = (stored / model).parent / "corpus"
    printed = tracegen("show", root / listed(root, "train")[0], f"ckpt={stored / model}.ckpt", f"root={root}").out
    assert "was trained on this trace." in printed and re.search(r" 1\.000\n", printed)
    assert ("simulated trace," in printed) == ("trained on simulated traces" in printed) == bool(source)


def test_what_a_model_cannot_explain_is_refused(tracegen, tmp_path, trained):
    run, tensors = trained
    write_recording(tmp_path / "r.npz", recording([(0, 9)]))
    store(Location(tmp_path / "other", "m", "v"), recording([(0, 9)]))
    for words, cause in {
        ("r.npz", f"ckpt={run}"): "has only `launch` channels, but the model reads `counters`",
        (tensors["test"], f"ckpt={REPOSITORY / 'models/launch.ckpt'}"): "reads `launch` channels in launches",
        ("other", f"ckpt={run}"): "is a corpus, and ckpt= explains one trace",
        (tensors["test"], f"ckpt={run}", "root=other"): "none of the model's training traces",
        (tensors["test"], "root=other"): "name that with ckpt=FILE",
        ("r.npz", "out=t.JPG"): "cannot write .JPG files",
    }.items():
        assert cause in tracegen("show", *words, status=2).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "r.npz"]
