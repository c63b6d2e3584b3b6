import json
import random
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from builders import kineto_events, listed, planted_corpus, write_profile

import tracegen as api
from tracegen.corpus.assign import PARTS

pytestmark = pytest.mark.usefixtures("blank_figures")
TINY = ("trainer.max_epochs=1", "fit.min_crops=160", "model.width=8")


def write_run(program, run):
    """A profile of one of several programs. Its runs differ in their times alone."""
    operator = ("aten::mm", "aten::relu")[program % 2]
    launches = [(f"kernel{program}", 0, 900 + run, operator), (f"tail{program}", 1000, 5, "aten::softmax")]
    write_profile(path := Path(f"profiles/p{program}_{run}.json"), kineto_events(launches))
    return path


def program_of(path):
    return int(path.split("/")[3].partition("_")[0][1:])


@pytest.mark.parametrize("seed", range(6))
def test_no_scored_test_trace_shares_a_group_with_what_the_model_saw(tracegen, tmp_path, seed):
    """The test keeps its own account of which programs belong together."""
    rng, root, runs = random.Random(seed), tmp_path / "c", iter(range(1, 10**6))
    stated = {}

    def add(program, *settings):
        tracegen("import", path := write_run(program, next(runs)), f"root={root}", *settings)
        return path

    def more_runs():
        for program in rng.choices(range(24), k=4):
            add(program)

    def regroup():
        name = f"group{next(runs)}"
        for program in rng.sample(range(16), 2):
            stated[add(program, f"group={name}").stem] = program, name

    def rerun_in_place_of_the_old():
        for program in rng.sample(sorted(set(range(16)) - {program for program, _ in stated.values()}), 5):
            for folder in root.glob(f"kernels/imported/_out/p{program}_*"):
                shutil.rmtree(folder)
            add(program)
        resplit()

    def resplit():
        tracegen("split", f"root={root}", f"seed={rng.randrange(1, 99)}", "fresh=true")

    def with_their_groups(programs):
        names = {name for program, name in stated.values() if program in programs}
        more = programs | {program for program, name in stated.values() if name in names}
        return programs if more == programs else with_their_groups(more)

    tracegen("import", *(write_run(program, 0) for program in range(16)), f"root={root}")
    rng.choice([more_runs, regroup])()
    tracegen("train", f"root={root}", "out=run", f"seed={seed}", *TINY)
    saw = {program_of(path) for part in ("train", "val") for path in listed(root, part)}
    model, scored_any = api.load_model("run"), False
    for change in [more_runs, *rng.choices([more_runs, regroup, resplit, rerun_in_place_of_the_old], k=6)]:
        change()
        test = api.open_corpus(root).split.parts["test"]
        unseen = {entry.path for entry in test if program_of(entry.path) not in with_their_groups(saw)}
        if not unseen:
            with pytest.raises(api.InputError, match="saw the groups of all"):
                api.evaluate(model)
            continue
        result, scored_any = api.evaluate(model), True
        data = result.metrics["data"]
        assert {entry.path for entry in result.entries} == unseen and not data["leaks"]
        assert data["n_left_out_seen_in_training"] + data["n_left_out_seen_in_validation"] == len(test) - len(unseen)
    assert scored_any


@pytest.fixture
def trained(tracegen, tmp_path):
    """The parts of the corpus `c`, on which `run` was trained."""
    planted_corpus(tmp_path / "c", groups=6, bins=8)
    tracegen("train", "root=c", "out=run", *TINY)
    return {part: listed(tmp_path / "c", part) for part in PARTS}


def exchange(root):
    """Move two traces of train and one of val to test."""
    files = {part: json.loads((root / f"splits/{part}.json").read_text()) for part in PARTS}
    shutil.copytree(root / "splits", root.parent / "splits_before")
    for part, count in (("train", 2), ("val", 1)):
        files["test"]["traces"] += [files[part]["traces"].pop() for _ in range(count)]
    for part, content in files.items():
        (root / f"splits/{part}.json").write_text(json.dumps(content))


def as_version_2(path, root, parts):
    content = torch.load(path, weights_only=True)
    meta = json.loads(content["meta"])
    groups = [entry.group for entry in api.open_corpus(root).entries if entry.path in parts["train"]]
    del meta["trained_on"], meta["validated_on"]
    meta |= {"format_version": 2, "corpus": str(root), "training_groups": groups, "training_traces": parts["train"]}
    torch.save(content | {"meta": json.dumps(meta)}, path)


@pytest.mark.parametrize("version", [2, 3])
def test_seen_traces_are_left_out_and_a_resume_is_refused(tracegen, tmp_path, trained, version):
    for name in ("model.ckpt", "last.ckpt") if version == 2 else ():
        as_version_2(tmp_path / "run" / name, tmp_path / "c", trained)
    exchange(tmp_path / "c")
    if version == 2:
        assert "validation traces are unknown" in tracegen("evaluate", "ckpt=run", status=2).err
        shutil.copytree("splits_before", "c/splits/earlier/1")
    said = tracegen("evaluate", "ckpt=run").out
    assert "leaves out 3 test traces" in said and "2 in training and 1 in validation" in said
    assert [entry.path for entry in api.evaluate("run").entries] == trained["test"]
    assert "2 in training and 1 in validation" in Path("run/report.html").read_text()
    refusal = tracegen("train", "out=run", "resume=true", *TINY, "trainer.max_epochs=2", status=2).err
    assert "the split has changed" in refusal


@pytest.mark.parametrize(("part", "words"), [("train", "train, leaks"), ("all", "all, leaks"), ("val", "val")])
def test_scores_on_seen_traces_say_so(tracegen, trained, part, words):
    assert f"({words})" in tracegen("evaluate", "ckpt=run", f"part={part}").out
    assert f"Scores ({words})" in Path("run/report.html").read_text()


def test_the_benchmark_says_that_predictions_for_seen_traces_leak(tracegen, trained):
    for part, folds, leaks in (("all", 3, True), ("test", 1, False)):
        tracegen("evaluate", "ckpt=run", f"part={part}")
        words = ("root=c", "models=[]", "predictions=run/predictions.csv", f"folds={folds}", "out=b")
        said = tracegen("benchmark", *words)
        result = json.loads(Path("b/benchmark.json").read_text())
        assert result["slices"]["all"]["leaks"] == leaks == ("leaks" in said.out)


@pytest.mark.parametrize("version", [2, 3])
def test_other_runs_of_its_programs_are_known_in_another_corpus(tracegen, tmp_path, version):
    for run, root in enumerate(("c", "other")):
        tracegen("import", *(write_run(program, run) for program in range(8)), f"root={root}")
    tracegen("train", "root=c", "out=run", *TINY)
    parts = {part: listed(tmp_path / "c", part) for part in PARTS}
    if version == 2:
        as_version_2(tmp_path / "run/model.ckpt", tmp_path / "c", parts)
    rows = api.evaluate("run", "other", part="all").per_trace()
    stages = {"train": "training", "val": "validation", "test": ""}
    expected = {program_of(path): stages[part] for part in PARTS for path in parts[part]}
    assert {program_of(row["path"]): row["seen_in"] for row in rows} == expected


def test_a_split_that_leaks_on_request_is_scored_and_says_so(tracegen):
    tracegen("import", *(write_run(program, run) for program in range(4) for run in range(6)), "root=c")
    assert "(leaks)" in tracegen("train", "root=c", "split=stratified", "out=run", *TINY).out
    assert "(test, leaks)" in tracegen("evaluate", "ckpt=run").out
    saw = listed(Path("c"), "train") + listed(Path("c"), "val")
    tracegen("split", "root=c", "split=stratified", "seed=1")
    tracegen("import", *(write_run(program, run) for program in range(4) for run in range(6, 12)), "root=c")
    result = api.evaluate("run")
    assert {entry.path for entry in result.entries} == set(listed(Path("c"), "test")) - set(saw)


def test_a_checkpoint_names_no_folder_file_or_group(tracegen, tmp_path):
    for program in range(8):
        path = write_run(program, 0).rename(f"dgx07_{program}.json")
        tracegen("import", path, "root=alice/corpus", f"group=dgx07-run{program}")
    tracegen("train", "root=alice/corpus", "out=run", *TINY)
    for name in ("model.ckpt", "last.ckpt"):
        with zipfile.ZipFile(f"run/{name}") as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        assert [word for word in ("dgx07", "alice", tmp_path.name) if word.encode() in content] == []
    Path("other/folder").mkdir(parents=True)
    shutil.copy("run/model.ckpt", "other/folder/shared.ckpt")
    assert "root=DIR" in tracegen("evaluate", "ckpt=other/folder/shared.ckpt", status=2).err
    tracegen("export", "root=alice/corpus", "out=export")
    assert "(all, leaks)" in tracegen("evaluate", "ckpt=other/folder/shared.ckpt", "root=export", "part=all").out
    assert api.evaluate("other/folder/shared.ckpt", "export", part="all").metrics["data"]["n_trained_on"] > 0
