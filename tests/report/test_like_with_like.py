import csv
import json
import re
from pathlib import Path

import pytest
from builders import write_ncu
from programs import Program, server, training

FAULTS = Path(__file__).parents[1] / "faults/profiles"
CHANGE = re.compile(r"[+-]\d+\.\d%")


@pytest.fixture
def compare(tracegen, tmp_path):
    """Returns `comparison.json`, with the terminal's text and the page as `shown`, and the kernels' `changes`."""

    def run(*inputs):
        files = [p.write(tmp_path / f"p{i}.json") if isinstance(p, Program) else p for i, p in enumerate(inputs)]
        shown = tracegen("predict", *files, "out=o").out + (tmp_path / "o/comparison.html").read_text()
        with (tmp_path / "o/comparison_kernels.csv").open(newline="") as file:
            changes = {row["change_ns"] for row in csv.DictReader(file)}
        return json.loads((tmp_path / "o/comparison.json").read_text()) | {"shown": shown, "changes": changes}

    return run


def claims_nothing(compared):
    return "cannot be compared" in compared["findings"][0] and not CHANGE.search(compared["shown"])


def launches(*counts, time=50, length=None):
    """So many launches of each of some kernels, in an order that does not repeat."""
    p, names = Program(), [f"kernel{i}" for i, count in enumerate(counts) for _ in range(count)]
    for i, name in enumerate(names):
        p.kernel(name, 10 + (i * length // (len(names) - 1) if length else i * 100), time=time)
    return p


def rank(number, steps=(7, 8), pid=1, **options):
    p = training(steps, distributedInfo={"rank": number, "world_size": 2}, collective=50, **options)
    for event in p.events:
        event["pid"] *= pid
    return p


def test_the_step_time_leads_and_exposed_communication_follows(compare):
    compared = compare(FAULTS / "overlap/before.json", FAULTS / "overlap/after.json")
    assert compared["findings"][:2] == [
        "The median step goes from 1.00 ms in before to 1.90 ms in after (+90.0%).",
        "Per step, the exposed communication goes from 0 ns in before to 900.00 µs in after.",
    ]
    assert [file["step_ns"] for file in compared["files"]] == [1_000_000, 1_900_000]
    assert re.search(r"(?s)\nmedian step .*\nexposed communication .*\nClasses.*\nKernels", compared["shown"])


def test_a_single_step_is_not_faster_for_lacking_its_gap(compare):
    compared = compare(training(range(3)), training([7]))
    assert compared["findings"] == [
        "The time from a step's first launch to its last is 463.00 µs in each file.",
        "The step time and the waiting cannot be compared, since no two steps adjoin in p1.",
        "The kernel time is the same in all files.",
    ]
    assert set(CHANGE.findall(compared["shown"])) == {"+0.0%"}


@pytest.mark.parametrize("fewer", [(44, 44), (50, 38)])
def test_windows_of_one_length_claim_no_speed_up(compare, fewer):
    compared = compare(launches(50, 50, length=10_000), launches(*fewer, length=10_000))
    assert "different amounts of work (100 launches in p0; 88 launches in p1)" in compared["findings"][0]
    assert compared["findings"][1:] == ["The kernels that are in all files take about the same time per launch."]
    assert (set(CHANGE.findall(compared["shown"])), compared["changes"]) == ({"+0.0%"}, {""})


@pytest.mark.parametrize("name", ["naive", "tiled"])
def test_a_tuned_kernel_is_compared_in_all_or_per_launch(compare, tmp_path, name):
    before = write_ncu(tmp_path / "a", [("naive", 1000, {})] * 4)
    for count, subject in ((4, "all kernels goes from 4.00 µs"), (2, "mean launch of .* goes from 1.00 µs")):
        findings = compare(before, write_ncu(tmp_path / "b", [(name, 250, {})] * count))["findings"]
        assert re.search(rf"{subject} in a to \S+ \S+ in b \(-75.0%\)", " ".join(findings))


def test_fused_kernels_are_compared_with_those_they_replace(compare, tmp_path):
    before = write_ncu(tmp_path / "a", [(name, 100, {}) for name in ("row_max", "shifted_exp", "divide")])
    findings = compare(before, write_ncu(tmp_path / "b", [("fused", 150, {})]))["findings"]
    assert findings[0] == "The time of all kernels goes from 300 ns in a to 150 ns in b (-50.0%)."


@pytest.mark.parametrize(("model", "other"), [("switch_transformer", "b8"), ("particle_transformer", "b1")])
def test_real_single_passes_are_compared(compare, shared, model, other):
    compared = compare(*(shared / f"public/kineto/a100_{name}.json.gz" for name in (model, f"{model}_{other}")))
    assert any(sentence.startswith("The time of all kernels goes from") for sentence in compared["findings"])


def test_steps_are_not_compared_with_a_whole_file(compare):
    compared = compare(training(), launches(3, 2))
    assert claims_nothing(compared) and compared["changes"] == {""}


def test_steps_found_in_two_ways_are_compared_only_if_they_hold_the_same_work(compare):
    assert "median step is 1.00 ms" in compare(training(range(4)), training(range(4), marks=False))["findings"][0]
    whole_iterations = training(range(4), marks=False)
    for t in range(1000, 5000, 1000):
        whole_iterations.kernel("fwd", t + 70, time=10)
        whole_iterations.kernel("bwd", t + 200, time=20, op="aten::threshold_backward")
    assert claims_nothing(compare(training(range(4)), whole_iterations))


@pytest.mark.parametrize(
    "names",
    [
        ("profiles/kineto/b200_eager", "serving/vllm_piecewise"),
        *((f"public/kineto/{gpu}_sglang_prefill", f"public/kineto/{gpu}_sglang_decode") for gpu in ("h100", "mi300")),
    ],
)
def test_a_real_servers_unlike_steps_are_not_compared(compare, shared, names):
    assert claims_nothing(compare(*(shared / f"{name}.json.gz" for name in names)))


def test_a_servers_steps_are_compared_by_their_batches(compare):
    prefill, decode = ("step[EXTEND bs=1 toks=900]", 980), ("step[DECODE bs=8]", 80)
    assert claims_nothing(compare(server(*[prefill] * 3), server(*[decode] * 3)))
    mixed = compare(server(prefill, *[decode] * 3), server(prefill, *[(decode[0], 30)] * 9))
    assert mixed["findings"][0] == ("The median decode step goes from 100.00 µs in p0 to 50.00 µs in p1 (-50.0%).")
    assert mixed["changes"] == {"-50000"}


def test_only_servers_tables_name_the_kind_of_step(compare, tmp_path):
    def kinds(name, *programs):
        compare(*programs)
        with (tmp_path / "o" / name).open(newline="") as file:
            return [row.get("step_kind") for row in csv.DictReader(file)]

    prefill, decode = ("step[EXTEND bs=1 toks=900]", 980), ("step[DECODE bs=8]", 80)
    first, second = (server(prefill, *[decode] * 3) for _ in range(2))
    assert kinds("comparison_kernels.csv", first, second) == ["decode"]
    unlike = first, second, server(prefill, prefill), server(("no mark", 80))
    assert kinds("comparison_kernels.csv", *unlike) == ["decode / decode / prefill / none"]
    for number, program in enumerate((first, second)):
        program.metadata["distributedInfo"] = {"rank": number, "world_size": 2}
    assert kinds("ranks.csv", first, second) == ["decode", "decode"]
    assert kinds("ranks.csv", rank(0), rank(1)) == [None, None]


def test_a_changed_template_argument_is_one_kernel_in_the_findings_and_tables(compare):
    before, after = Program(), Program()
    before.kernel("void gemm<float, 64>(Params)", 10, time=100)
    after.kernel("void gemm<float, 128>(Params)", 10, time=150)
    compared = compare(before, after)
    assert "kernel gemm<… 64 → 128 …> goes from 100.00 µs in p0 to 150.00 µs" in compared["findings"][-1]
    assert re.search(r"\ngemm<… 64 → 128 …> .*\+50.0%\n", compared["shown"]) and "-100" not in compared["shown"]


def test_a_changed_template_argument_is_compared_per_launch(compare, tmp_path):
    before = write_ncu(tmp_path / "a", [("gemm<64>", 1000, {})] * 4 + [("relu", 100, {})] * 4)
    after = write_ncu(tmp_path / "b", [("gemm<128>", 250, {})] * 2 + [("relu", 100, {})] * 2)
    assert "mean launch of gemm<… 64 → 128 …> goes from 1.00 µs" in " ".join(compare(before, after)["findings"])


def test_vllms_steps_are_alike_while_their_contexts_are(compare):
    def decoding(first, time):
        marks = (f"execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq8sk{first + 8 * i}sqsq8)" for i in range(3))
        return server(*((mark, time) for mark in marks))

    assert compare(decoding(600, 80), decoding(700, 60))["changes"] == {"-20000"}
    assert claims_nothing(compare(decoding(600, 80), decoding(60_000, 900)))


def test_the_start_up_wait_hides_no_slow_rank(compare):
    compared = compare(FAULTS / "start_skew")
    assert compared["slow_rank"] == 2
    assert re.search(r"is the slow one, by 400.00 µs .*: matmul takes 2.00 ms per step", compared["findings"][0])


@pytest.mark.parametrize("steps", [(7,), (7, 8)])
@pytest.mark.parametrize(("backward", "slow"), [(170, 1), (20, None)])
def test_the_start_up_wait_is_no_ranks_work_in_few_steps(compare, steps, backward, slow):
    early = rank(0, steps)
    for event in early.events:
        if event["name"].startswith("nccl") and event["ts"] < 2000:
            event["dur"] += 500_000
        elif event["ts"] > 1400:
            event["ts"] += 500_000
        elif event["name"] == "ProfilerStep#7":
            event["dur"] += 500_000
    assert compare(early, rank(1, steps, backward=backward))["slow_rank"] == slow


def test_the_cycles_of_a_rank_are_one_rank(compare, tmp_path):
    files = sorted((FAULTS / "cycles").iterdir())
    for given in (files, files[1:]):
        assert compare(*given)["slow_rank"] == 1
        assert len((tmp_path / "o/ranks.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize("again", [{}, {"steps": (20, 21), "pid": 5}])
def test_two_runs_are_not_cycles_of_one(compare, again):
    compared = compare(rank(0), rank(1, backward=170), rank(0, **again), rank(1, backward=170, **again))
    assert compared["slow_rank"] is None
    assert "not taken for the ranks of one job" in compared["warnings"][0]


def test_marks_that_state_no_batch_do_not_make_steps_alike(compare):
    decoding, prefilling = server(*[("execute_model", 80)] * 3), server(*[("execute_model", 900)] * 3)
    assert compare(decoding, prefilling)["changes"] == {"820000"}
    for event in prefilling.events:
        event["name"] = event["name"].replace("gemm", "large_gemm")
    assert claims_nothing(compare(decoding, prefilling))


def losing(p):
    """Each step also replays a graph, whose kernels are absent and take the rest of the step."""
    for t in (1000, 2000, 3000):
        p.call(t + 610, "cudaGraphLaunch")
        p.span("cudaDeviceSynchronize", t + 615, t + 990, "cuda_runtime")
    return p


def test_steps_with_absent_kernels_keep_their_time_but_are_not_compared(compare):
    compared = compare(training(range(3)), losing(training(range(3))))
    assert [file["step_ns"] for file in compared["files"]] == [1_000_000] * 2
    assert claims_nothing(compared) and "unrecorded" in compared["findings"][0]


def test_a_pause_between_steps_does_not_hinder_their_comparison(compare, tmp_path):
    (tmp_path / "again.json").write_bytes((FAULTS / "paused.json").read_bytes())
    assert compare(FAULTS / "paused.json", "again.json")["findings"][0] == "The median step is 2.71 ms in each file."


def test_a_servers_steps_are_not_training_steps(compare):
    assert claims_nothing(compare(FAULTS / "serving_steps.json", FAULTS / "paused.json"))
