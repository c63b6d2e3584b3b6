import json
import re
import shutil

import pytest
from builders import REPOSITORY, planted_corpus, run_python

from tracegen import __version__
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import find_traces
from tracegen.system.files import write_csv
from tracegen.traces.recording_file import read_recording


@pytest.mark.parametrize("name", ["2024_01", "a=b, [é] c", "it's ${HOME}", "back\\", "null"])
def test_any_folder_name_is_a_path(tracegen, tmp_path, name):
    planted_corpus(tmp_path / name)
    tracegen("split", f"root={name}")
    assert (tmp_path / name / "splits/test.json").exists()
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("frobnicate", "not a command"),
        ("split rot=x", "rot"),
        ("split seed=abc", "seed"),
        ("split split=random", "grouped"),
        ("split split.max_per_class=1", "3 or more"),
        ("split root=nowhere", "holds no traces"),
        ("split stray", "key=value"),
        ("train experiment=best", "l2_classifier"),
        ("train steps=frames", "frames"),
        ("train trainer.max_epochs=0", "max_epochs"),
        ("train resume=true", "out=DIR"),
        ("train fit.weight_decay=-1", "0 or more"),
        ("train model.dilations=1", "[a]"),
        ("train trainer.precision=16", "+trainer.precision="),
        ("split root=~nobody-here", "~nobody-here: holds no traces"),
        ("predict p.json --out o", "key=value"),
        ("list kernel=ops model=Bert*", "kernel.model"),
        ("evaluate", "tracegen train"),
        ("import", "no file"),
        ("import nowhere.json", "nowhere.json"),
        ("list kernel=ops only=nothing*", "matches no variant"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(tracegen, tmp_path, command, cause):
    message = tracegen(*command.split(), status=2).err
    assert cause in message
    assert message.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_shows_the_settings_of_the_chosen_groups(tracegen):
    assert all(key in tracegen("train", "--help").out for key in ("patience: 10", "max_epochs: 20", "members: "))
    assert "threads: 256" in tracegen("capture", "kernel=gather", "--help").out
    assert re.fullmatch(r"tracegen \d+\.\d+\.\d+\n", tracegen("--version").out)
    assert tracegen("--version").out.split()[1] == __version__


def test_only_takes_a_name_as_it_is_listed(tracegen):
    name = "ops/activation_gelu/t5-small/dt-fp16"
    assert tracegen("list", "kernel=ops", f"only={name}").out.split() == [name, "activation_gelu"]


@pytest.mark.parametrize("key", ["model", "kernel.model"])
def test_recorded_calls_are_chosen_by_model(tracegen, tmp_path, key):
    for size, model in enumerate(("Bert", "Bart", "Vgg"), 1):
        (tmp_path / f"{model}.txt").write_text(f"Operator: aten.relu.default\ncnt: 1, ((T([{size}], f16),), {{}})\n")
    rows = tracegen("list", "kernel=backendbench", "source=.", f"{key}=Be*,Bart", "format=jsonl").out.splitlines()
    assert sorted(json.loads(row)["details"]["models"] for row in rows) == [["Bart"], ["Bert"]]


def test_light_commands_load_neither_torch_nor_sklearn(tmp_path):
    planted_corpus(tmp_path)
    event = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 1, "dur": 2, "args": {}}
    (tmp_path / "p.json").write_text(json.dumps([event]))
    script = (
        "import sys; from tracegen.cli.main import main, COMMANDS\n"
        "lines = ['--help', 'split root=.', 'import p.json root=r', *(f'{c} --help' for c in COMMANDS)]\n"
        "assert not any(main(line.split()) for line in lines)\n"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_estimates_are_listed_marked_and_kept_apart(tracegen, tmp_path):
    only = "only=matmul_gemm/*fp16"
    rows = [json.loads(line) for line in tracegen("list", "kernel=ops", only, "format=jsonl").out.splitlines()]
    result = run_python(REPOSITORY / "tracegen/run.py", "kernel=ops", "backend=estimate", only, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    entries = read_index(tmp_path / "data/estimated")
    assert {(e.path, e.group, e.label.name) for e in entries} == {
        (r["path"], r["group"], r["dominant_l2"]) for r in rows
    }
    assert {entry.source for entry in entries} == {"simulated"}
    assert "holds simulated traces" in tracegen("import", "x.json", "root=data/estimated", status=2).err


def test_good_files_are_imported_once_beside_bad_ones(tracegen, tmp_path, shared):
    for folder, profile in (("a=1", "a100_alexnet"), ("b", "h100_bert_small")):
        (tmp_path / folder).mkdir()
        shutil.copy(shared / f"profiles/kineto/{profile}.json.gz", tmp_path / folder / "trace.json")
    (tmp_path / "b/empty.json").touch()
    printed = tracegen("import", "a=1", "b", shared / "profiles/kineto/a100_alexnet.json.gz", "root=c", status=2)
    assert "empty.json" in printed.err
    assert len(find_traces(tmp_path / "c")) == 2


@pytest.mark.slow
def test_real_profiles_go_all_the_way(tracegen, tmp_path, shared):
    tracegen("import", shared / "profiles/kineto", "root=c")
    table = re.findall(r"\| `(\w+)` \| (\d+) \| (\d+) \|", (shared / "README.md").read_text())
    for name, launches, total in table[:9]:
        windows = [read_recording(at.recording) for at in find_traces(tmp_path / "c") if at.variant.startswith(name)]
        assert (sum(map(len, windows)), sum(w.duration_ns.sum() for w in windows)) == (int(launches), int(total))
    tracegen("split", "root=c")
    for experiment, unit in (("l2_classifier", "bin"), ("launch_classifier", "launch")):
        tracegen("train", f"experiment={experiment}", "root=c", f"out={unit}", "trainer.max_epochs=1")
        tracegen("evaluate", f"ckpt={unit}/model.ckpt", "part=val")
        metrics = json.loads((tmp_path / unit / "metrics.json").read_text())
        assert (metrics["data"]["source"], metrics["warnings"]) == ("measured", [])
        assert metrics[unit]["l1"]["macro_f1"] > metrics[unit]["l1"]["majority"]["macro_f1"]


def test_formulas_stay_text_in_csv(tmp_path):
    write_csv(tmp_path / "t.csv", ["name", "n"], [["=1+1", -1]])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,-1"
