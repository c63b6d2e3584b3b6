import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from builders import REPOSITORY, planted_corpus, recording, write_kernelsight_trace, write_ncu

from tracegen.corpus.export import export_corpus
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import Location
from tracegen.corpus.merging import merge_corpus
from tracegen.corpus.privacy import placeholder
from tracegen.corpus.store import store
from tracegen.traces.recording_file import read_recording, write_recording

STORED = REPOSITORY / "tests/stored"


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in Path(root).rglob("*.npz")}


def profile(number, name=None):
    return write_ncu(Path(f"{name or number}.csv"), [(f"k{number}", 100 + number, {})])


def test_corpora_of_every_kind_merge_among_files_and_only_once(tracegen, tmp_path):
    planted_corpus(tmp_path / "in/deep/kernelsight", groups=1)
    shutil.copytree(STORED / "v1/imported", tmp_path / "in/old")
    write_recording(Location(tmp_path / "starter", "m", "v").recording, recording([(0, 9)], ["aten::mm"]))
    profile(1, "in/p")
    arguments = ("import", "in", STORED / "v2/corpus", "starter", profile(2), "root=c")
    tracegen(*arguments)
    merged = contents("c")
    assert len(read_index(Path("c"))) == 4 + 2 + 6 + 1 + 2
    assert all(contents(other).items() <= merged.items() for other in ("in/deep/kernelsight", "in/old"))
    assert tracegen(*arguments).out.count(": 0 new measured traces") == 4
    assert contents("c") == merged


def test_an_export_adds_nothing_to_its_corpus_nor_the_corpus_to_it(tracegen, tmp_path):
    shutil.copytree(STORED / "v2/corpus", "c")
    store(Location(tmp_path / "c", "m", "v"), recording([(0, 9)], ["aten::mm"]))
    tracegen("export", "root=c", "out=x")
    assert "its split is not copied" in tracegen("import", "x", "root=d").out
    assert merge_corpus("c", "x") == merge_corpus("d", "c") == ("measured", 0, 7, 0, 0, 0)


@pytest.mark.parametrize("has_meta", [True, False])
def test_another_run_of_a_workload_is_kept_beside_the_first_in_its_group(tracegen, tmp_path, has_meta):
    for root, value in (("c", 1), ("other", 2)):
        if has_meta:
            store(Location(tmp_path / root, "m", ""), recording([(0, 1000 * value)], ["aten::mm"]))
        else:
            write_kernelsight_trace(tmp_path / root, "m", "v", np.full((24, 8), value), np.ones(8, int))
    before = contents("c")
    assert "1 are further runs" in tracegen("import", "other", "root=c").out
    first, second = read_index(Path("c"))
    assert first.group == second.group and before.items() < contents("c").items()
    assert [merge_corpus(*pair).new for pair in (("c", "other"), ("other", "c"), ("other", "c"), ("c", "other"))] == [
        0, 1, 0, 0,
    ]  # fmt: skip


def test_groups_stay_whole_and_the_corpus_keeps_its_own_labels(tracegen):
    tracegen("import", profile(1, "mine"), "root=c", "group=ours", "label=conv")
    tracegen("import", profile(1), profile(2), "root=other", "group=theirs", "label=matmul")
    printed = tracegen("import", "other", "root=c").out
    assert "1 joined a group" in printed and "1 have other labels" in printed
    entries = read_index(Path("c"))
    assert [(entry.group, entry.label.name) for entry in entries] == [("ours", "matmul"), ("ours", "conv")]
    assert read_recording(entries[0].location.recording).provenance.group == "ours"

    tracegen("import", profile(1), profile(2), "root=apart")
    tracegen("import", profile(3), "root=other", "group=theirs")
    assert "with one group=NAME" in tracegen("import", "other", "root=apart", status=2).err
    assert len(read_index(Path("apart"))) == 2


def test_simulated_and_measured_never_mix(tracegen, tmp_path):
    store(Location(tmp_path / "simulated", "m", "a"), recording([(0, 9)], source="simulated"))
    store(Location(tmp_path / "measured", "m", "b"), recording([(0, 9)]))
    assert "holds measured traces, and these are simulated" in (
        tracegen("import", "measured", "simulated", "root=c", status=2).err
    )
    assert "holds simulated" in tracegen("import", "simulated", profile(1), "root=d", status=2).err
    assert "give it a root=DIR of its own" in tracegen("import", STORED / "v1/corpus", status=2).err
    assert "6 new simulated traces" in tracegen("import", STORED / "v1/corpus", "root=d").out
    assert [{entry.source for entry in read_index(Path(root))} for root in "cd"] == [{"measured"}, {"simulated"}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("other root=c label=conv", "without label="),
        ("other root=c labels=names", "without label="),
        ("other root=c group=g", "without label="),
        ("other root=other", "into itself"),
        ("other/kernels/m/_out/a root=c", "is part of a stored trace"),
        ("damaged root=c", "recording.npz: is damaged"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_added(tracegen, tmp_path, arguments, cause):
    for name in "ab":
        store(Location(tmp_path / "other", "m", name), recording([(0, 9)]))
    Location(shutil.copytree("other", Path("damaged")), "m", "b").recording.write_text("damaged")
    assert cause in tracegen("import", *arguments.split(), status=2).err
    assert not Path("c").exists()


def test_an_interrupted_merge_goes_on_and_another_recording_is_not_overwritten(tmp_path):
    root, other = tmp_path / "c", tmp_path / "other"
    for name in "ab":
        store(Location(other, "m", name), recording([(0, 9)]))
    shutil.copytree(other, root, ignore=shutil.ignore_patterns("tensor_input.npz"))
    write_recording(Location(root, "m", "b").recording, recording([(0, 7)]))
    assert merge_corpus(root, other)[1:4] == (2, 0, 1)
    assert read_recording(Location(root, "m", "b").recording).end_ns.tolist() == [7]


@pytest.mark.parametrize(("root", "other"), [("c", "x"), ("x", "c")])
def test_a_hidden_folder_is_the_folder_that_it_stands_for(tmp_path, root, other):
    planted_corpus(tmp_path / "c")
    export_corpus(tmp_path / "c", tmp_path / "x", hide=["L1_P1"])
    root, other = tmp_path / root, tmp_path / other
    assert merge_corpus(root, other)[1:3] == (0, 20)

    for problem, value in (("L1_P1", 1), (placeholder("L1_P1"), 2)):
        write_kernelsight_trace(other, "kernelbench", f"{problem}/dt-bf16", np.full((24, 8), value), np.ones(8, int))
    assert [merge_corpus(root, other).new for _ in range(2)] == [2, 0]
    entries = read_index(root)
    assert (len(entries), len({entry.group for entry in entries})) == (22, 20)


@pytest.mark.parametrize(("ours", "theirs"), list(permutations(["team/job", placeholder("team/job")])))
def test_a_hidden_group_is_the_group_that_it_stands_for(tracegen, ours, theirs):
    tracegen("import", profile(0), "root=c", f"group={ours}")
    tracegen("import", profile(1), profile(2), "root=other", f"group={theirs}")
    assert merge_corpus("c", "other").regrouped == 2
    assert {entry.group for entry in read_index(Path("c"))} == {ours}
