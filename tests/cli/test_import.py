import shutil
from pathlib import Path

import numpy as np
import pytest
from builders import REPOSITORY, kineto_events, listed, write_ncu, write_nsys, write_profile

from tracegen.corpus.index import read_index
from tracegen.labels.taxonomy import L1
from tracegen.traces.formulas import THROUGHPUT
from tracegen.traces.labelling import ORIGINS
from tracegen.traces.recording_file import read_recording

LAUNCHES = [
    ("softmax_kernel", 100, 10, "aten::mm"),
    ("softmax_kernel", 110, 10, None),
    ("k", 120, 10, None),
    ("ncclKernel_AllReduce", 130, 10, None),
    ("softmax_kernel", 140, 10, "c10d::allreduce_"),
]


def labels(kind="launches"):
    """The L1 class and the origin of each launch, or of the bin at its middle."""
    (entry,) = read_index(Path("c"))
    steps = entry.load("launch", kind)
    steps = steps if kind == "launches" else steps[np.arange(51, 512, 102)]
    return [f"{L1[l1]} {ORIGINS[i]}" if l1 >= 0 else i for l1, i in zip(steps.l1, steps.origins, strict=True)]


@pytest.mark.parametrize("kind", ["launches", "bins"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], ["matmul operator", -1, -1, -1, -1]),
        (["labels=names"], ["matmul operator", "softmax name", -1, -1, -1]),
        (["label=Conv"], ["conv declared"] * 5),
        (["label=loss_mse", "labels=names"], ["loss declared"] * 5),
    ],
)
def test_each_label_has_its_origin(tracegen, tmp_path, settings, expected, kind):
    tracegen("import", write_profile(tmp_path / "p.json", kineto_events(LAUNCHES)), "root=c", *settings)
    assert labels(kind) == expected


def test_importing_again_changes_only_what_is_stated(tracegen, tmp_path):
    write_profile(tmp_path / "p.json", kineto_events(LAUNCHES))
    tracegen("import", "p.json", "root=c", "group=2024, [a]")
    assert "already (1 updated)" in tracegen("import", "p.json", "root=c", "label=conv").out
    printed = tracegen("import", "p.json", "root=c").out
    assert "updated" not in printed and "declared 100.0%" in printed
    assert (labels()[0], read_index(Path("c"))[0].group) == ("conv declared", "2024, [a]")
    tracegen("import", "p.json", "root=c", "label=", "group=")
    assert labels()[0] == "matmul operator" and read_index(Path("c"))[0].group.startswith("profile:")


def test_files_of_one_group_stay_on_one_side_of_a_split(tracegen, tmp_path):
    for job in range(6):
        for rank in range(2):
            write_ncu(tmp_path / f"{job}/rank{rank}.csv", [(f"k{job}_{rank}", 100 + 2 * job + rank, {})])
        assert "give label=CLASS" in tracegen("import", str(job), "root=c").out
        tracegen("import", str(job), "root=c", f"group={job}", f"label={L1[job % 2]}")
    tracegen("split", "root=c")
    group = {entry.path: entry.group for entry in read_index(Path("c"))}
    parts = [{group[path] for path in listed(Path("c"), part)} for part in ("train", "val", "test")]
    assert (len(group), list(map(len, parts))) == (12, [2, 2, 2])
    tracegen("import", min(parts[0]), "root=c", f"group={min(parts[2])}")
    assert "It is mended" in tracegen("split", "root=c").err


@pytest.mark.parametrize(("setting", "cause"), [("label=gemm", "not a class"), ("labels=matmul", "label=CLASS")])
def test_a_bad_setting_is_refused_before_anything_is_stored(tracegen, tmp_path, setting, cause):
    write_ncu(tmp_path / "p.csv", [("k", 1, {})])
    assert cause in tracegen("import", "p.csv", "root=c", setting, status=2).err
    assert not (tmp_path / "c").exists()


def test_profiles_of_a_version_1_corpus_are_not_stored_twice_and_gain_what_was_lost(tracegen, tmp_path):
    old = REPOSITORY / "tests/stored/v1"
    before = read_index(shutil.copytree(old / "imported", tmp_path / "c"))
    assert read_recording(before[0].location.recording).provenance.identity in before[0].path
    assert tracegen("import", old / "profiles", "root=c").out.count("already (1 updated)") == 2
    after = read_index(tmp_path / "c")
    assert [(entry.path, entry.group) for entry in after] == [(entry.path, entry.group) for entry in before]
    assert (before[0].label.name, after[0].label.name) == (None, "activation_relu")
    assert read_recording(after[0].location.recording).metrics[THROUGHPUT["sm"]].tolist() == [75, 25]


def test_a_lost_or_damaged_window_comes_back_with_the_profiles_settings(tracegen, tmp_path):
    write_profile(tmp_path / "p.json", kineto_events([("k", 10 * i, 5, None) for i in range(1100)]))
    tracegen("import", "p.json", "root=c", "group=job", "label=conv")
    first, second, _ = (entry.location for entry in read_index(Path("c")))
    shutil.rmtree(first.folder)
    second.recording.write_text("damaged")
    assert "1 new traces in c (1 updated)" in tracegen("import", "p.json", "root=c").out
    assert [(entry.group, entry.label.name) for entry in read_index(Path("c"))] == [("job", "conv")] * 3
    assert len(read_recording(second.recording)) == 512


def test_a_fuller_export_of_the_same_run_adds_to_the_corpus_and_a_poorer_takes_nothing(tracegen, tmp_path):
    kernel = [("gemm", 1, 0)]
    (
        write_nsys(tmp_path / "poor", kernel),
        write_nsys(tmp_path / "full", kernel, samples={0: {"SM Active": [(0, 5), (150, 9)]}}),
    )
    tracegen("import", "poor", "full", "poor", "root=c")
    assert [entry.channel_set for entry in read_index(Path("c"))] == ["counters"]
    for name in ("sm", "dram"):
        tracegen("import", write_ncu(tmp_path / "p.csv", [("k", 5, {THROUGHPUT[name]: 7})]), "root=d")
    (entry,) = read_index(Path("d"))
    assert {THROUGHPUT["sm"], THROUGHPUT["dram"]} < set(read_recording(entry.location.recording).metrics)
