import csv
import json
import re

import pytest
from builders import write_ncu
from programs import Program, training


def rows(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def ranks(tmp_path, *options):
    for rank, of_rank in enumerate(options):
        job = {"distributedInfo": {"rank": rank, "world_size": 8}}
        training(**job | of_rank).write(tmp_path / f"r{rank}.json")
    return sorted(tmp_path.glob("r*.json"))


def test_the_real_rise_in_copies_and_the_change_of_gpu_come_first(tracegen, shared, tmp_path):
    files = shared / "profiles/kineto/a100_training.json.gz", shared / "public/kineto/v100_training.json.gz"
    printed = tracegen("predict", *files, "out=o").out.partition("launches on")[0]
    for text in (printed, (tmp_path / "o/comparison.html").read_text().partition("<h2")[0]):
        assert re.search(r"device-to-device copies .* from 3 to 768 copies. The whole files have 18 and 4,645", text)
        assert re.search("GPUs differ: NVIDIA A100.*Tesla V100", text)
        assert "world sizes differ: 8 in a100_training; 2 in v100_training" in text
    assert rows(tmp_path / "o/comparison_kernels.csv")[1][:2] == ["Memcpy DtoD", "copy"]
    assert not (tmp_path / "o/ranks.csv").exists()


def test_files_are_compared_per_step_beside_one_that_failed(tracegen, tmp_path):
    training().write(tmp_path / "a")
    training(range(5), backward=15, copies=4).write(tmp_path / "b")
    (tmp_path / "<bad>").write_text("?")
    printed = tracegen("predict", "a", "b", "<bad>", "out=o", status=2).out
    assert rows(tmp_path / "o/comparison_kernels.csv")[:4] == [
        ["name", "kind", "l1", "a count", "a ns", "b count", "b ns", "change_ns"],
        ["Memcpy DtoD", "copy", "copies", "1.0", "2000", "4.0", "8000", "6000"],
        ["bwd", "kernel", "activation", "1.0", "20000", "1.0", "15000", "-5000"],
        ["fwd", "kernel", "matmul", "1.0", "10000", "1.0", "10000", "0"],
    ]
    assert ["matmul", "20000", "50000"] in rows(tmp_path / "o/comparison.csv")
    assert "Left out of the comparison: <bad>" in printed
    assert "Left out of the comparison: &lt;bad&gt;" in (tmp_path / "o/comparison.html").read_text()
    assert "differ" not in printed


def test_what_a_file_cannot_show_is_unknown(tracegen, tmp_path):
    training().write(tmp_path / "a")
    printed = tracegen("predict", "a", write_ncu(tmp_path / "b", [("fwd", 100, {})]), "out=o").out
    assert re.search(r"\nidle +[\d.]+ µs +unknown *\n", printed)
    assert "kinds of file differ: PyTorch profiler in a; Nsight Compute in b" in printed
    assert "cannot be compared, since steps were found in a but not in b" in printed
    assert {row[0] for row in rows(tmp_path / "o/comparison.csv") if not row[2]} == {"idle", "copies"}
    assert rows(tmp_path / "o/comparison_kernels.csv")[-1] == [
        "Memcpy DtoD",
        "copy",
        "copies",
        "1.0",
        "2000",
        "",
        "",
        "",
    ]


def test_the_slow_rank_is_the_one_that_the_others_wait_for(tracegen, tmp_path):
    waiting = {"collective": 200}
    files = ranks(tmp_path, waiting, waiting, {"backward": 170, "collective": 50}, waiting)
    printed = tracegen("predict", *reversed(files), "out=o").out
    assert re.search(
        r"1\. Rank 2 \(r2\) is the slowest of the 4 .* by 150.00 µs .*: activation takes 170.00 µs per step",
        printed,
    )
    header, *table = rows(tmp_path / "o/ranks.csv")
    assert [(row[0], row[header.index("communication ns")]) for row in table] == [
        ("0", "200000"), ("1", "200000"), ("2", "50000"), ("3", "200000"),
    ]  # fmt: skip
    tracegen("predict", files[0], "out=o")
    assert not [*tmp_path.glob("o/*_kernels.csv"), *tmp_path.glob("o/ranks.csv"), *tmp_path.glob("o/r?/*")]


@pytest.mark.parametrize(
    ("second", "sentence"),
    [({"collective": 50, "lag": 150}, r"Rank 1 \(r1\) is the slower.* idle takes"), ({"collective": 200}, "No rank")],
)
def test_a_rank_that_waits_for_its_host_is_slow_and_equal_ranks_are_not(tracegen, tmp_path, second, sentence):
    assert re.search(sentence, tracegen("predict", *ranks(tmp_path, {"collective": 200}, second)).out)


@pytest.mark.parametrize(
    "second",
    [{"steps": (20, 21)}, *({"distributedInfo": {"rank": r, "world_size": n}} for r, n in ((0, 8), (1, 2)))],
)
def test_other_runs_are_not_taken_for_ranks(tracegen, tmp_path, second):
    printed = tracegen("predict", *ranks(tmp_path, {}, second)).out
    assert "Rank" not in printed
    assert ("not taken for the ranks of one job" in printed) == ("steps" in second)


def test_the_same_loop_compares_equal_whatever_its_length_and_last_step(tracegen, tmp_path):
    training(range(2)).write(tmp_path / "a")
    longer = training(range(10))
    longer.span("ProfilerStep#10", 11_000, 11_100)
    longer.kernel("fwd", 11_050)
    longer.write(tmp_path / "b")
    printed = tracegen("predict", "a", "b").out
    assert "The kernel time is the same" in printed
    assert re.search(r"\nidle +965.00 µs +965.00 µs", printed)


def test_uneven_steps_and_time_outside_them_are_warned_of(tracegen, tmp_path):
    training().write(tmp_path / "a")
    odd = training(range(3))
    odd.kernel("once", 1700, time=90)
    odd.kernel("outside", 9000, time=189)
    odd.write(tmp_path / "b")
    printed = tracegen("predict", "a", "b").out
    assert "share of the kernel time: 50% in b." in printed
    assert "Classes and kernels cannot be compared, since the steps of b are unlike each other" in printed


def test_the_real_slow_rank(tracegen, shared):
    printed = tracegen("predict", *shared.glob("public/kineto/recommender_rank*")).out
    assert re.search(
        r"1\. Rank 1 \(recommender_rank1\) is the slower of the 2 ranks given, of 128.*: memory_movement", printed
    )


def compared(tracegen, tmp_path, *words):
    printed = tracegen("predict", *words, "out=o").out
    return json.loads((tmp_path / "o/comparison.json").read_text()), printed


def test_the_json_has_each_files_figures_in_the_order_given_and_the_slow_rank(tracegen, tmp_path):
    files = ranks(tmp_path, {"backward": 170, "collective": 50}, {"collective": 200})
    content, printed = compared(tracegen, tmp_path, *reversed(files))
    assert content["files"] == [
        {"name": "r1", "step_ns": 1_000_000, "step_kind": None, "exposed_communication_ns": 400_000},
        {"name": "r0", "step_ns": 1_000_000, "step_kind": None, "exposed_communication_ns": 100_000},
    ]
    assert (content["slow_rank"], content["warnings"]) == (0, [])
    assert content["findings"] and all(sentence in printed for sentence in content["findings"])


def test_a_rank_that_only_waits_longer_is_not_the_slow_one(tracegen, tmp_path):
    files = ranks(tmp_path, {"collective": 50}, {"collective": 50})
    longer = training(collective=50, distributedInfo={"rank": 1, "world_size": 8})
    for t in (1000, 2000):
        longer.kernel("ncclDevKernel_AllGather", t + 310, t + 132, 300, None, stream=10)
    longer.write(files[1])
    for path in files:  # a kernel that fills the step, so that no idle time is left to differ
        profile = json.loads(path.read_text())
        for event in profile["traceEvents"]:
            event["dur"] = 400 if event["name"] == "bwd" else event["dur"]
        path.write_text(json.dumps(profile))
    content, _ = compared(tracegen, tmp_path, *files)
    assert ("is the outlier" in content["findings"][0], content["slow_rank"]) == (True, None)


def test_the_json_has_null_for_what_is_unknown(tracegen, tmp_path):
    def figures(*words):
        content, _ = compared(tracegen, tmp_path, *words)
        assert content["slow_rank"] is None
        return [(file["step_ns"], file["exposed_communication_ns"]) for file in content["files"]]

    training().write(tmp_path / "steps")
    single = Program()
    single.kernel("fwd", 10)
    single.write(tmp_path / "single")
    write_ncu(tmp_path / "ncu", [(name, 100, {}) for name in ["sgemm", "nll_loss", "ncclKernel_AllReduce"] * 8])
    assert figures("steps", "single", "ncu") == [(1_000_000, 0), (None, 0), (None, None)]
    assert json.loads((tmp_path / "o/ncu/summary.json").read_text())["steps"]
    assert figures("steps", "single", "labels=model") == [(1_000_000, None), (None, None)]


def test_a_rerun_keeps_the_earlier_comparison_with_or_without_its_json(tracegen, tmp_path):
    files = ranks(tmp_path, {}, {})
    for number, has_json in ((1, True), (3, False)):
        tracegen("predict", *files, "out=o")
        if not has_json:
            (tmp_path / "o/comparison.json").unlink()
        tracegen("predict", files[0], "out=o")
        assert not [*tmp_path.glob("o/comparison*"), *tmp_path.glob("o/r?/*")]
        assert (tmp_path / f"o/earlier/{number}/r1/report.html").exists()
        assert (tmp_path / f"o/earlier/{number}/comparison.json").exists() == has_json


def test_the_median_of_two_steps_lies_between_them(tracegen, tmp_path, shared):
    profile = shared / "public/kineto/a100_resnet_ddp.json.gz"
    content, _ = compared(tracegen, tmp_path, profile, shared / "profiles/kineto/h100_bert_small.json.gz")
    first, second, _last = json.loads((tmp_path / "o/a100_resnet_ddp/summary.json").read_text())["steps"]
    assert first["duration_ns"] != second["duration_ns"]
    assert content["files"][0]["step_ns"] == round((first["duration_ns"] + second["duration_ns"]) / 2)
