"""A server's steps by kind and batch."""

from pathlib import Path

import pytest
from programs import server, training

from tracegen import predict
from tracegen.analysis.findings import findings
from tracegen.traces.batches import Batch, batch_of

PREFILL, DECODE = ("step[EXTEND bs=1 toks=900]", 6000), ("step[DECODE bs=8]", 80)


def stated(summary):
    return [(step["kind"], step["requests"], step["tokens"]) for step in summary["steps"]]


@pytest.mark.parametrize(
    ("mark", "batch"),
    [
        ("execute_context_2(700)_generation_0(0)", ("prefill", 2, 700)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_context_0(0)_generation_32(128)", ("decode", 32, 128)),
        ("execute_context_0(0)_generation_0(0)", (None, 0, 0)),
        ("execute_9_context_2(sq6sk7sqsq9sqsk9)_generation_3(sq3sk60sqsq3sqsk60)", ("mixed", 5, 9, 2, 128)),
        ("execute_new_2_cached_0", ("prefill", 2)),
        ("execute_new_1_cached_7", ("mixed", 8, None, 1)),
        ("execute_new_0_cached_8", (None, 8)),
        ("execute_model", ()),
        ("step[EXTEND bs=2 toks=90]", ("prefill", 2, 90)),
        ("step[DECODE bs=8]", ("decode", 8, 8)),
        ("step[DECODE bs=8 g_sq=16 g_sqsq=32 g_sqsk=2000 g_sk=1000]", ("decode", 8, 16, None, 1024)),
        ("step[TARGET_VERIFY bs=8]", ("decode", 8)),
        ("step[MIXED bs=3]", ("mixed", 3)),
        ("step[MIXED bs=1 c=1 g=0 c_sq=3 c_sk=3 g_sq=0 g_sk=0]", ("prefill", 1, 3, None, 4)),
        ("step[IDLE bs=0]", (None, 0)),
        ("[Executor] _forward_step 65: 1 ctx reqs, 0 gen reqs", ("prefill", 1)),
        ("[Executor] _forward_step: 0 ctx reqs, 4 gen reqs", ("decode", 4)),
        ("[Executor] _forward_step 6: 2 ctx reqs, 50 ctx tokens, 0 gen reqs", ("prefill", 2, 50)),
        ("[Executor] _forward_step 6: 2 ctx reqs, 50 ctx tokens, 3 gen reqs", ("mixed", 5, None, 2)),
        ("prefill[bs=2 tok=90 ctx=[50, 40]]", ("prefill", 2, 90)),
        ("decode[bs=117/128 tok=117 d=117]", ("decode", 117, 117)),
        ("decode[bs=8 tok=40 p=2 d=6 tbo=1]", ("mixed", 8, 40, 2)),
        ("eager_decode[bs=2 tok=2 ctx=[50, 40]]", ("decode", 2, 2)),
        ("dummy_decode[bs=1 tok=1 d=1]", ()),
        (f"step[DECODE bs={'9' * 30}]", ("decode",)),
    ],
)
def test_what_a_mark_states(mark, batch):
    assert batch_of(mark) == Batch(*batch)


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("public/kineto/mi300_sglang_decode", ("decode", 32, 32)),
        ("public/kineto/mi300_sglang_prefill", ("prefill", 15, 15360)),
        ("serving/vllm_piecewise", ("mixed", 46, 8192)),
        ("profiles/kineto/b200_eager", ("prefill", 1, 888)),
    ],
)
def test_real_steps(shared, name, batch):
    assert stated(predict(shared / f"{name}.json.gz").summary) == [batch]


def test_steps_that_verify_a_draft_decode():
    summary = predict(Path(__file__).parents[1] / "faults/profiles/serving_steps.json").summary
    assert stated(summary) == [("decode", 8, None)] * 10


@pytest.mark.parametrize("at", [0, 20, 40])
def test_a_prefill_is_in_no_figure_of_the_decodes(tmp_path, at):
    result = predict(server(*[DECODE] * at, PREFILL, *[DECODE] * (40 - at)).write(tmp_path / "p"))
    s, mean = result.summary, result.summary["per_step"]
    assert (mean["kind"], mean["steps"], mean["slow_step"]) == ("decode", 40, None)
    assert s["kernels"][0]["per_step"] == {"count": 1, "summed_ns": 80_000}
    assert [
        (k["kind"], k["steps"], k["duration_ns"], k["summed_ns"]["matmul"], k["tokens"]) for k in mean["kinds"]
    ] == [
        ("decode", 40, 100_000, 80_000, [8, 8]),
        ("prefill", 1, 6_020_000, 6_000_000, [900, 900]),
    ]
    assert findings(s)[0] == (
        "The typical one of the 40 decode steps (8 requests) lasts 100.00 µs. Per decode step, the kernels' durations "
        "sum to 80.00 µs. The one prefill step (1 request, 900 tokens) lasts 6.02 ms."
    )
    assert result.steps.loc[at, ["kind", "requests", "tokens"]].tolist() == ["prefill", 1, 900]
    assert stated(predict(tmp_path / "p", step=at).summary) == [("prefill", 1, 900)]


def test_idle_steps_are_not_the_typical_ones(tmp_path):
    mean = predict(server(*[("step[IDLE bs=0]", 5)] * 9, *[DECODE] * 3).write(tmp_path / "p")).summary["per_step"]
    assert [(kind["kind"], kind["steps"]) for kind in mean["kinds"]] == [("decode", 3), (None, 9)]


def test_steps_that_train_have_no_kind(tmp_path):
    p = training(range(3))
    for t in (1000, 2000, 3000):
        p.span(DECODE[0], t + 40, t + 60)
    result = predict(p.write(tmp_path / "p"))
    assert (stated(result.summary), result.summary["per_step"]["kinds"]) == ([(None, None, None)] * 3, [])
    assert result.steps[["kind", "requests", "tokens"]].isna().all(axis=None)


def test_each_kind_is_compared_with_its_own(tmp_path):
    before, after = server(PREFILL, *[DECODE] * 40), server(*[(PREFILL[0], 9010), DECODE, DECODE] * 3)
    compared = predict([before.write(tmp_path / "a"), after.write(tmp_path / "b")]).compare()
    assert compared["findings"] == [
        "The median decode step is 100.00 µs in each file.",
        "The median prefill step of 1 request (900 tokens) goes from 6.02 ms in a to 9.03 ms in b (+50.0%).",
        "Per prefill step, the time of the class matmul goes from 6.00 ms in a to 9.01 ms in b (+50.2%).",
        "The kernel time per decode step is the same in all files.",
    ]
    assert [(file["step_kind"], file["step_ns"]) for file in compared["files"]] == [("decode", 100_000)] * 2


def test_a_rank_is_slow_by_its_decodes(tmp_path):
    ranks = [server(PREFILL, *[(DECODE[0], time)] * 5) for time in (80, 120)]
    for rank, p in enumerate(ranks):
        p.metadata["distributedInfo"] = {"rank": rank, "world_size": 2}
    compared = predict([p.write(tmp_path / f"r{i}") for i, p in enumerate(ranks)]).compare()
    assert "matmul takes 120.00 µs per decode step, against 80.00 µs" in compared["findings"][0]
