import json
import os
import shutil
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from builders import REPOSITORY, listed, planted_corpus, recording

import tracegen as api
from tracegen.corpus import index
from tracegen.corpus.assign import PARTS
from tracegen.corpus.programs import kernels_of, programs
from tracegen.public.manifest import public_files

FAULTS = REPOSITORY / "tests/faults/corpora"


def profiles_by_group(root):
    found = defaultdict(set)
    for entry in api.open_corpus(root).entries:
        found[entry.group].add(entry.profile.rpartition("-")[0])
    return sorted(map(sorted, found.values()))


def parts_of(root, name):
    return {part for part in PARTS for path in listed(Path(root), part) if name in path}


@pytest.mark.parametrize(("folder", "name", "count"), [("ranks", "job-rank", 8), ("cycles", "node1", 6)])
def test_profiles_of_one_program_are_one_group_whenever_they_come(tracegen, folder, name, count):
    first, *others = sorted((FAULTS / folder).iterdir())
    assert "one group" not in tracegen("import", FAULTS / "unrelated", first, "root=c").out
    assert f"{count} profiles are one group" in tracegen("import", *others, "root=c").out
    assert len(profiles_by_group("c")) == 7
    for seed in range(4):
        tracegen("split", "root=c", f"seed={seed}")
        assert len(parts_of("c", name)) == 1


def test_a_report_exported_twice_is_one_group_whatever_groups_are_stated(tracegen):
    for path in (FAULTS / "exported_twice").iterdir():
        tracegen("import", path, "root=c", "labels=names", *[f"group={path.stem}"] * (path.stem < "report3"))
    assert profiles_by_group("c") == [[f"report{i}-ns", f"report{i}-us"] for i in range(6)]


def test_a_stated_group_joins_programs_and_names_them(tracegen):
    tracegen("import", FAULTS / "ranks", FAULTS / "cycles", "root=c")
    tracegen("import", FAULTS / "ranks/job-rank3.json", min((FAULTS / "cycles").iterdir()), "root=c", "group=mine")
    assert {entry.group for entry in api.open_corpus("c").entries} == {"mine"}


def test_a_stored_split_that_divides_a_program_is_mended_before_use(tracegen, tmp_path, monkeypatch):
    tracegen("import", FAULTS / "unrelated", FAULTS / "ranks", "root=c")
    with monkeypatch.context() as patch:
        patch.setattr(index, "_by_program", lambda entries: entries)
        tracegen("split", "root=c")
    before = {part: listed(tmp_path / "c", part) for part in PARTS}
    assert len(parts_of("c", "job-rank")) > 1
    assert api.open_corpus("c").split.leaked() == 0
    assert parts_of("c", "job-rank") == {"train"}
    kept = json.loads((tmp_path / "c/splits/earlier/1/test.json").read_text())["traces"]
    assert [row["path"] for row in kept] == before["test"]
    assert "mended" not in tracegen("split", "root=c").err


def test_a_new_group_mends_the_split_even_if_that_empties_a_part(tracegen, tmp_path):
    tracegen("import", FAULTS / "unrelated", FAULTS / "one_dominant_class", "root=c")
    tracegen("split", "root=c")
    names = [path.split("/")[3].partition("-")[0] for path in listed(tmp_path / "c", "test")]
    names.append(listed(tmp_path / "c", "train")[0].split("/")[3].partition("-")[0])
    tracegen("import", *(next(FAULTS.glob(f"*/{name}.json")) for name in names), "root=c", "group=one")
    said = tracegen("split", "root=c")
    assert "It is mended" in said.err and "\n0 of " in said.out
    assert all(listed(tmp_path / "c", part) for part in PARTS)
    assert len(set.union(*(parts_of("c", f"/{name}-") for name in names))) == 1


def kernels(names, grids):
    shape = np.ones((len(names), 9))
    shape[:, 0] = grids
    made = recording([(10 * i, 10 * i + 5) for i in range(len(names))], shape=shape)
    return kernels_of(type(made)(**vars(made) | {"names": tuple(names), "name_id": np.arange(len(names))}))


MANY = [f"void ns::kernel{i}<4>(int)" for i in range(40)]


@pytest.mark.parametrize(
    ("first", "second", "is_one"),
    [
        ((MANY, 8), (MANY[:10], 8), True),  # the start of a run
        ((MANY, 8), (MANY[:1], 8), False),
        ((MANY, 8), (MANY, 9), True),  # another batch size
        ((MANY[:3], 8), (MANY[:3], 9), False),
        ((MANY, 8), ([name.replace("<4>", "<(int)4>") for name in MANY], 8), True),  # another profiler
        ((["elementwise<relu>"], 8), (["elementwise<gelu>"], 8), False),
        ((["void f<float>(int)"], 8), (["_Z1fIfEvi"], 8), True),  # --print-kernel-base
        ((["void f<float>(int)"], 8), (["f"], 8), True),
        ((["void f<float>(int)"], 8), (["f"], 9), False),
        ((MANY[:25], 8), (MANY[15:], 8), False),
        ((MANY, np.nan), ([name.replace("<4>", "<2>") for name in MANY[:10]], np.nan), False),
    ],
)
def test_what_counts_as_one_program(first, second, is_one):
    number = programs([("a", kernels(*first)), ("b", kernels(*second))])
    assert (number["a"] == number["b"]) == is_one


@pytest.mark.slow
def test_the_public_ranks_are_one_program_and_no_stated_groups_are_joined(shared):
    files = public_files()
    number = programs([(file.name, kernels_of(api.read_profile(shared / file.file))) for file in files])
    joined = [(a, b) for a, b in combinations(files, 2) if number[a.name] == number[b.name]]
    assert ("recommender_rank0", "recommender_rank1") in [(a.name, b.name) for a, b in joined]
    assert all(a.group == b.group for a, b in joined)


def test_a_bench_case_with_its_inputs_in_another_order_is_one_group(tracegen):
    rows = tracegen("list", "kernel=bench_cases", f"source={FAULTS / 'Expand.order.json'}", "format=jsonl").out
    groups = [json.loads(row)["group"] for row in rows.splitlines()]
    assert len(groups) == 2 and len(set(groups)) == 1


@pytest.mark.usefixtures("blank_figures")
def test_a_read_only_corpus_with_a_cap_is_evaluated_and_exported(tracegen, tmp_path, monkeypatch):
    planted_corpus(tmp_path / "c", bins=8)
    tracegen("split", "root=c", "split.max_per_class=4")
    tracegen("train", "root=c", "out=run", "trainer.max_epochs=1", "fit.min_crops=160", "model.width=8")
    shutil.copytree("c", "frozen", ignore=shutil.ignore_patterns(".lock"))
    before = sorted(Path("frozen").rglob("*"))
    # Permissions do not hold for root, as whom tests may run.
    monkeypatch.setattr(os, "access", lambda path, mode, **_: mode != os.W_OK or "frozen" not in str(path))
    tracegen("evaluate", "ckpt=run", "root=frozen")
    tracegen("export", "root=frozen", "out=export")
    assert sorted(Path("frozen").rglob("*")) == before
    assert listed(tmp_path / "export", "test") == listed(tmp_path / "c", "test")
