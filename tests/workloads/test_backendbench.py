import csv
import gzip
import json
import os
from collections import defaultdict

import pyarrow
import pytest
import torch
from pyarrow import parquet

from tracegen.simulation.estimate import estimate
from tracegen.system.errors import InputError
from tracegen.workloads.backendbench import DATA_SET, FILE, REVISION, workloads
from tracegen.workloads.backendbench.replay import build
from tracegen.workloads.backendbench.syntax import Limits, parse
from tracegen.workloads.backendbench.triage import triage
from tracegen.workloads.base import LAUNCHES_NOTHING, Skip, Source, tensors_in

CPU = torch.device("cpu")
MM, RELU = "((T([8, 4], f16), T([4, 6], f16, stride=(1, 4))), {})", "((T([8, 4], f16),), {})"
LARGE = "((T([8000, 4000], f16),), {})"
LOG = f"Operator: aten.mm.default\ncnt: 3, {MM}\nOperator: aten.relu.default\ncnt: 1, {RELU}\n"


def case(operator, arguments):
    return parse(f"aten.{operator}", arguments, Limits())


def listed(source, **options):
    return Source("tracegen.workloads.backendbench", {"source": source, **options}).workloads()


def write_parquet(path):
    rows = {"op_name": ["aten.mm.default", "aten.relu.default"], "args": [MM, RELU], "count": [3, 1]}
    parquet.write_table(pyarrow.table(rows), path)


def test_every_format_gives_the_same_workloads(tmp_path):
    (tmp_path / "log").write_text(LOG)
    (tmp_path / "windows").write_text(LOG, "utf-16", newline="\r\n")
    (tmp_path / "zipped").write_bytes(gzip.compress(LOG.encode()))
    write_parquet(tmp_path / "parquet")
    with (tmp_path / "csv").open("w") as file:
        rows = [("operator name", "args", "count"), ("aten.mm.default", MM, 3), ("aten.relu.default", RELU, 1)]
        csv.writer(file, delimiter=";").writerows(rows)
    found = {tuple((w.name, w.declared, w.details["count"]) for w in listed(path)) for path in tmp_path.iterdir()}
    assert [[row[1:] for row in rows] for rows in found] == [[("matmul_gemm", 3), ("activation_relu", 1)]]


def test_a_shared_case_remembers_its_models_and_filters_apply(tmp_path):
    (tmp_path / "a_training.txt").write_text(LOG)
    (tmp_path / "b_training.txt").write_text(f"Operator: aten.mm.default\ncnt: 2, {MM.replace('stride=', '')}\n")
    (product,) = listed(tmp_path, op="mm")
    assert (product.details["models"], product.details["count"]) == (["a", "b"], 5)
    assert [w.name for w in listed(tmp_path, model="b")] == [product.name]
    with pytest.raises(InputError, match="matches no case"):
        listed(tmp_path, op="conv*")


@pytest.fixture(params=["parquet", "csv"])
def write_table(request, tmp_path):
    def write(**columns):
        path = tmp_path / request.param
        if request.param == "parquet":
            parquet.write_table(pyarrow.table(columns), path)
        else:
            with path.open("w") as file:
                csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return path

    return write


@pytest.mark.parametrize("marks", [{"count": [2, 0, 0]}, {"is_synthetic": [False, True, True]}])
def test_synthetic_cases_run_only_on_request_and_belong_to_no_model(write_table, marks):
    path = write_table(op_name=["aten.relu"] * 3, args=[RELU, RELU, LARGE], used_in_model=["a", "b", "b"], **marks)
    real, made_up = sorted(listed(path), key=lambda w: "synthetic" in w.details)
    assert (real.skip, real.details["models"]) == (None, ["a"])
    assert set(real.details) == {"operator", "args", "models", "count"}
    assert "kernel.synthetic=true" in made_up.skip
    assert [made_up.details[key] for key in ("synthetic", "models", "count")] == [True, [], 0]
    asked = {(w.name, w.group, w.skip, w.details.get("synthetic")) for w in listed(path, synthetic=True)}
    assert asked == {(real.name, real.group, None, None), (made_up.name, made_up.group, None, True)}


def test_a_cap_counts_the_synthetic_cases_that_it_leaves_out(tmp_path, tracegen):
    (tmp_path / "log").write_text(f"{LOG}cnt: 0, {LARGE}\n")
    words = ("list", "kernel=backendbench", "source=log", "max_per_class=5", "format=jsonl")
    without, asked = tracegen(*words), tracegen(*words, "kernel.synthetic=true")
    assert (len(without.out.splitlines()), len(asked.out.splitlines())) == (2, 3)
    assert "Synthetic cases left out: 1." in without.err and "Synthetic" not in asked.err
    assert "give true or false" in tracegen(*words, "kernel.synthetic=some", status=2).err


def test_an_unreadable_mark_is_refused(write_table):
    with pytest.raises(InputError, match="is_synthetic is 'WAHR'; write true or false"):
        listed(write_table(op_name=["aten.relu"], args=[RELU], is_synthetic=["WAHR"]))


def test_what_backendbench_excludes_for_its_own_reasons_is_run(write_table):
    path = write_table(
        op_name=["aten.bernoulli.default", "aten.embedding.default"],
        args=[RELU, "((T([8, 4], f16), T([3], i64)), {})"],
        is_synthetic=[False, False],
        included_in_benchmark=[False, False],
        why_excluded=[["random"], ["needs indices", "failed"]],
        runnable=[True, False],
    )
    assert [w.skip for w in listed(path)] == [None, None]


def test_choosing_by_model_needs_a_source_that_names_models(write_table):
    calls = {"op_name": ["aten.mm", "aten.relu"], "args": [MM, RELU]}
    with pytest.raises(InputError, match=r"does not say which models.*leave model= out"):
        listed(write_table(**calls), model="Bert*")
    (product,) = listed(write_table(**calls, in_models=[["Bert", "TIMM/vit"], []]), model="vit")
    assert product.details["models"] == ["Bert", "TIMM/vit"]


def test_a_cap_takes_groups_in_turn(tmp_path):
    lines = [f"cnt: 1, ((T([{n}], {dtype}),), {{}})" for n in (4, 5, 6) for dtype in ("f16", "f32")]
    (tmp_path / "log").write_text("\n".join(["Operator: aten.relu.default", *lines]))
    assert len({w.group for w in listed(tmp_path, max_per_class=3)}) == 3


def test_a_bad_file_is_named_and_the_others_are_listed(tmp_path, tracegen):
    (tmp_path / "good.txt").write_text(LOG)
    (tmp_path / "bad.txt").write_text(f"Operator: aten.tanh.default\ncnt: 1, {RELU}\ncnt: 1, ((T([")
    printed = tracegen("list", "kernel=backendbench", f"source={tmp_path}", "format=jsonl", status=2)
    assert "bad.txt: line 3" in printed.err
    assert [json.loads(line)["dominant_l2"] for line in printed.out.splitlines()] == ["matmul_gemm", "activation_relu"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("((__import__('os').getcwd(),), {})", "not allowed"),
        ("((T([2], f16).cuda(),), {})", "not allowed"),
        ("((2**9,), {})", "not allowed"),
        ("((T([-2], f16),), {})", "not a tensor"),
        (f"(({'[' * 60}{']' * 60},), {{}})", "max_argument_depth"),
        (f"(('{'a' * 2**20}',), {{}})", "max_argument_bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_arguments_are_parsed_and_never_run(arguments, cause):
    with pytest.raises(InputError, match=cause):
        case("relu.default", arguments)


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        ("sum.SymInt", "((T([4, 8], f16), [0], True), {})", "reduction_sum"),
        ("masked_fill.Scalar", "((T([4], f16), T([4], b8), -inf), {})", "elementwise"),
        ("gelu_backward.default", "((T([4], f16), T([4], f16)), {})", "activation_gelu"),
        ("_to_copy.default", "((T([4], f32),), {'dtype': f16, 'device': 'cuda'})", "elementwise_cast"),
        ("clone.default", "((T([2, 3, 4, 4], f16),), {'memory_format': torch.channels_last})", "memory_movement_copy"),
        ("upsample_nearest2d_backward.vec", "((T([1, 1, 4, 4], f16), None, [1, 1, 2, 2], [2.0, 2.0]), {})",
         "memory_movement"),
        ("clone.default", RELU, LAUNCHES_NOTHING),
        ("_unsafe_view.default", "((T([4, 8], f16), [32]), {})", LAUNCHES_NOTHING),
        ("relu.default", "((T([0, 8], f16),), {})", LAUNCHES_NOTHING),
        ("gone.default", RELU, "this PyTorch has no operator aten.gone.default"),
    ],
)  # fmt: skip
def test_a_case_has_a_class_or_a_reason(operator, arguments, expected):
    label, skip = triage(case(operator, arguments))
    assert (skip or label.name) == expected


def test_strides_are_kept_and_in_place_values_stay_finite():
    program = build(case("mul_.Tensor", "((T([8, 4], f16, stride=(1, 8)), 100.0), {})"), CPU)
    results = [program.run().clone() for _ in range(5)]
    assert results[0].stride() == (1, 8)
    assert results[-1].isfinite().all()
    assert torch.equal(results[0], results[-1])


def test_the_pinned_file_is_downloaded_once(tmp_path, hub, tracegen):
    write_parquet(tmp_path / "file")
    hub.serve(DATA_SET, REVISION, {FILE: (tmp_path / "file").read_bytes()})
    assert tracegen("list", "kernel=backendbench").out == tracegen("list", "kernel=backendbench").out != ""
    assert hub.downloads == [FILE]


def test_a_failed_download_says_what_to_fetch(hub, tracegen):
    assert f"{REVISION}/{FILE}" in tracegen("list", "kernel=backendbench", status=2).err


def test_the_sample_lists_as_150_workloads(shared):
    assert len(listed(shared / "workloads/backendbench_sample.csv")) == 150


@pytest.fixture(scope="module")
def logged(request):
    folder = os.environ.get("OPERATOR_LOGS") or request.getfixturevalue("shared") / "workloads/operator_logs"
    return list(workloads(folder))


@pytest.mark.slow
def test_the_operator_logs_run_on_meta_tensors(logged):
    reasons = defaultdict(int)
    for workload in logged:
        try:
            reasons[workload.skip or len(estimate(workload)) > 0] += 1
        except Skip as reason:
            reasons[str(reason)] += 1
    print(len(logged), dict(reasons))
    assert reasons[True] + reasons[LAUNCHES_NOTHING] >= 0.99 * len(logged)


@pytest.mark.slow
def test_the_smallest_case_of_every_logged_operator_runs_on_the_cpu(logged):
    cases = defaultdict(list)
    for workload in logged:
        if not workload.skip:
            cases[workload.details["operator"]].append(workload)
    left_out = []
    for operator, candidates in cases.items():
        smallest = min(candidates, key=lambda w: sum(spec.numel for spec in w.build.args[0].tensors))
        # The CPU has no quick half precision, and no FFT in it.
        arguments = smallest.details["args"]
        try:
            program = build(parse(operator, arguments.replace("f16", "f32").replace("c32", "c64"), Limits()), CPU)
        except Skip:
            left_out.append(operator)
            continue
        program.run()
        assert not any(t.isnan().any() for t in tensors_in(program.run())), operator
    print(len(cases), left_out)
    assert all("cudnn" in operator for operator in left_out)
