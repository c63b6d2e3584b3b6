"""The three commands as typed: which corpus and which split `train` takes, and `kernel=kernelsight`."""

import ast
import csv
import json
import os
import re
import shlex
from pathlib import Path

import pytest
import yaml
from builders import REPOSITORY, listed, planted_corpus, recording, run_python

from tracegen import open_corpus
from tracegen.api import training_data
from tracegen.api.runs import corpus_of
from tracegen.api.sources import read_source
from tracegen.benchmark import plan
from tracegen.corpus.assign import PARTS, SplitRule
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import Location, find_traces
from tracegen.corpus.splits import arrange, stored_rules, write_split
from tracegen.corpus.store import store
from tracegen.networks.checkpoint import read_checkpoint
from tracegen.traces.recording_file import write_recording

pytestmark = pytest.mark.usefixtures("forked_workers", "blank_figures")
QUICK = ("trainer.max_epochs=1", "fit.min_crops=160", "out=run", "model.width=8")


def fill(root, source="measured", operators=("aten::mm", "aten::relu"), write=store):
    for operator in operators:
        for i in range(4):
            name = f"{Path(root).name}_{operator[6:]}{i}"
            write(Location(Path(root), "m", name), recording([(0, 9 + i)], [operator], group=name, source=source))


def trained_on(tracegen, *words):
    tracegen("train", *QUICK, *words)
    root = corpus_of(Path("run/model.ckpt"), read_checkpoint(Path("run/model.ckpt"))[0])
    return root.name, {place.variant.partition("_")[0] for place in find_traces(root)}


def test_the_default_corpus_is_the_first_that_holds_traces_and_gains_none(tracegen, tmp_path, monkeypatch):
    monkeypatch.setattr(training_data, "bundled", lambda _: tmp_path / "starter")
    Path("data/captured/failures").mkdir(parents=True)
    fill("starter", write=lambda place, made: write_recording(place.recording, made))
    assert trained_on(tracegen) == ("combined", {"starter"})
    fill("data/estimated", "simulated")
    assert trained_on(tracegen) == ("estimated", {"estimated"})
    fill("data/captured")
    assert trained_on(tracegen) == ("combined", {"starter", "captured"})
    monkeypatch.setattr(training_data, "bundled", lambda _: tmp_path / "none")
    assert trained_on(tracegen) == ("captured", {"captured"})
    assert [len(find_traces(Path(f"data/{name}"))) for name in ("captured", "estimated")] == [8, 8]


def test_the_simulated_corpus_has_a_folder_of_its_own(tracegen, monkeypatch):
    monkeypatch.setattr(training_data, "built_in_sources", lambda: [read_source("gather"), read_source("vector_add")])
    monkeypatch.setattr(training_data, "bundled", lambda _: Path("none"))
    assert trained_on(tracegen)[0] == "simulated-demo"
    fill("data/estimated", "simulated")
    assert trained_on(tracegen, "data=simulated")[0] == "simulated-demo"
    assert len(find_traces(Path("data/estimated"))) == 8


@pytest.mark.parametrize("words", [(), ("folds=3",)])
def test_measured_gemms_alone_are_refused_and_nothing_takes_their_place(tracegen, monkeypatch, words):
    monkeypatch.setattr(training_data, "bundled", lambda _: Path("none"))
    fill("data/captured", operators=["aten::mm"])
    fill("data/estimated", "simulated")
    message = tracegen("train", *words, status=2).err
    assert "only the class matmul_gemm" in message
    assert "`tracegen capture kernel=ops backend=launch root=data/captured`" in message
    assert {path.name for path in Path().glob("*/*")} == {"captured", "estimated"}


def test_the_command_in_a_refusal_completes_the_corpus(tracegen):
    tracegen("capture", "kernel=cutlass_gemm", "backend=estimate", "only=*rH_s1_b0", "root=my corpus")
    (command,) = re.findall("`tracegen (.*)`", tracegen("train", "root=my corpus", status=2).err)
    tracegen(*shlex.split(command), "only=activation_relu/*fp16")
    assert trained_on(tracegen, "root=my corpus")[0] == "my corpus"


def test_train_takes_the_split_that_is_asked_for_or_refuses(tracegen):
    def recorded():
        return yaml.safe_load(Path("run/config.yaml").read_text())["split"]["name"]

    planted_corpus(Path("c"))
    tracegen("train", "root=c", *QUICK)
    assert recorded() == "grouped"
    assert "no group is in two parts" in json.loads(Path("c/splits/test.json").read_text())["notes"]
    for words in (["split.max_per_class=3"], ["split=stratified", "folds=3"]):
        assert "split" in tracegen("train", "root=c", *words, status=2).err
    (command,) = re.findall("`tracegen (.*)`", tracegen("train", "root=c", "split=stratified", status=2).err)
    tracegen(*command.split())
    tracegen("train", "root=c", *QUICK)
    assert recorded() == "stratified"
    assert "has split=stratified, and not split=grouped" in tracegen("train", "root=c", "split=grouped", status=2).err


def test_a_config_that_misstates_its_split_is_resumed_or_repeated_with_the_setting_in_the_refusal(tracegen):
    planted_corpus(Path("c"))
    tracegen("train", "root=c", "split=stratified", *QUICK)
    Path("old.yaml").write_text(Path("run/config.yaml").read_text().replace("stratified", "grouped"))
    saved = ("train", "--config-dir", ".", "--config-name", "old")
    resume = (*saved, "resume=true", "trainer.max_epochs=2")
    tracegen(*resume, tracegen(*resume, status=2).err.split()[-1])
    assert "stratified" in Path("run/config.yaml").read_text()
    tracegen(*saved, tracegen(*saved, status=2).err.split()[-1])
    assert "not split=stratified split.max" in tracegen("train", "root=c", "split.max_per_class=3", status=2).err


def test_the_benchmark_writes_no_split_that_it_does_not_use(tracegen):
    planted_corpus(Path("c"))
    quick = ("benchmark", "root=c", "models=[majority]")
    assert "folds=1" in tracegen(*quick, "split=stratified", status=2).err
    assert not Path("c/splits").exists()
    tracegen(*quick, "split=stratified", "folds=1")
    assert [rule.name for rule in stored_rules(Path("c"))] == ["stratified"] * 3


def test_a_large_corpus_is_not_benchmarked_on_another_split_than_the_one_asked_for(tracegen, monkeypatch):
    monkeypatch.setattr(plan, "_ENOUGH_GROUPS", 8)
    fill("c")
    tracegen("split", "root=c", "split.max_per_class=3")
    quick = ("benchmark", "root=c", "models=[majority]")
    assert "has split=grouped split.max_per_class=3" in tracegen(*quick, "split=grouped", status=2).err
    assert "8 measured traces, the corpus's grouped split of 6 of them" in tracegen(*quick).out


def test_a_split_for_launches_is_made_and_kept_by_every_way_in(tracegen):
    def steps(root):
        return {rule.steps for rule in stored_rules(Path(root))}

    fill("a"), fill("b")
    open_corpus("a").dataset("train", steps="launches")
    tracegen("benchmark", "root=b", "models=[majority]", "folds=1", "experiment=launch_classifier")
    assert steps("a") == steps("b") == {"launches"}
    tracegen("split", "root=a", "fresh=true")
    assert steps("a") == {"launches"}


def test_split_says_where_a_stored_split_falls_short_of_a_new_one(tracegen):
    fill("c")
    entries = read_index(Path("c"))
    parts = {entry.path: {"c_mm0": "test", "c_mm1": "val"}.get(entry.group, "train") for entry in entries}
    write_split(Path("c"), arrange(entries, parts, SplitRule()))
    assert "with fresh=true, mends activation." in tracegen("split", "root=c").out
    assert "mends" not in tracegen("split", "root=c", "fresh=true").out


@pytest.fixture
def checkout(tmp_path, shared):
    """Stands in for KernelBench, with a small problem under each of its 200 numbers."""
    problem = "import torch\nModel = torch.nn.ReLU\nget_init_inputs = list\nget_inputs = lambda: [torch.rand(8)]\n"
    for level in (1, 2, 3):
        (folder := tmp_path / f"kb/KernelBench/level{level}").mkdir(parents=True)
        for number in range(1, 101):
            (folder / f"{number}_ReLU.py").write_text(problem)
    return tmp_path / "kb"


def published_paths(shared):
    return {row["path"] for row in json.loads((shared / "kernelsight/test.json").read_text())["traces"]}


def test_kernelsight_lists_every_published_path(tracegen, checkout, shared, monkeypatch):
    monkeypatch.setattr("tracegen.simulation.describe.describe", lambda _: {"skip": "not simulated here"})
    names = [line.split()[0] for line in tracegen("list", "kernel=kernelsight", "source=kb").out.splitlines()]
    paths = {Location(Path(), *name.partition("/")[::2]).path for name in names}
    assert len(paths) == 874 + 1400 and published_paths(shared) <= paths
    assert "kernel=backendbench or bench_cases does" in tracegen("list", "kernel=kernelsight", "op=mm", status=2).err


@pytest.mark.slow
def test_the_three_commands_score_exactly_what_was_captured(tmp_path, checkout, shared):
    """With `KERNELBENCH=DIR` this is the whole corpus. Otherwise it is the stand-in's, with a few variants of each."""
    real, root = os.environ.get("KERNELBENCH"), tmp_path / "data/estimated"
    workloads = [f"source={real}"] if real else [f"source={checkout}", "only=*[!0-9]??8"]
    for script, *words in (
        ("tracegen/run.py", "kernel=kernelsight", "backend=estimate", *workloads),
        ("train.py", "experiment=l2_classifier", *(() if real else QUICK[:2])),
        ("evaluate.py",),
    ):
        result = run_python(REPOSITORY / script, *words, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        if script == "tracegen/run.py":
            captured = {entry.path for entry in read_index(root)}
    assert {path for part in PARTS for path in listed(root, part)} == captured
    assert not real or published_paths(shared) <= captured
    (matrix,) = tmp_path.glob("runs/*/confusion_l1.csv")
    rows = list(csv.reader(matrix.read_text().splitlines()))[1:]
    assert sum(float(cell) for row in rows for cell in row[1:]) == len(listed(root, "test"))


def test_no_message_and_no_help_names_a_page_that_an_installed_copy_lacks():
    texts = [path.read_text() for path in (REPOSITORY / "configs").rglob("*.yaml")]
    for path in (REPOSITORY / "tracegen").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and path.parent.name != "cli"}
        texts += [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    assert len(texts) > 5000
    assert [text for text in texts if re.search(r"docs/\w+\.md", text)] == []
