"""A signature is planted in two channels. The ranking and the explanations have to find them."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from builders import REPOSITORY, write_kernelsight_trace

from tracegen import evaluate, load_model, train
from tracegen.corpus.index import load_steps, read_index
from tracegen.evaluation.explaining import explain, training_entries
from tracegen.evaluation.importance import channels_read, importance_of
from tracegen.labels.taxonomy import L1, L2, label_named
from tracegen.traces.channels import REGISTRY, channel_families, channel_names

GEMM, CONV, RELU, SOFTMAX = map(L2.index, ("matmul_gemm", "conv_conv2d_standard", "activation_relu", "softmax_softmax"))
EACH_NEEDED = {GEMM: (0.2, 0.2), CONV: (0.8, 0.8), RELU: (0.2, 0.8), SOFTMAX: (0.8, 0.2)}
EITHER_DOES = {GEMM: (0.2, 0.2), CONV: (0.8, 0.8)}
NAMES = channel_names("counters")
CONSTANT = 23


def planted(folder, signatures, seed, drop_channels=0.3):
    """A model, its evaluation on the test part, its training traces, and the names of the two channels."""
    rng = np.random.default_rng(seed)
    pair, base = rng.choice(CONSTANT, 2, replace=False), rng.uniform(0.2, 0.8, (24, 1))
    for i, label in enumerate(list(signatures) * (120 // len(signatures))):
        level = base + rng.normal(0, 0.05, (24, 1))
        level[pair, 0] = signatures[label] + rng.normal(0, 0.02, 2)
        data = (level + rng.normal(0, 0.05, (24, 8))).clip(0.01, 1)
        data[CONSTANT] = 0.5
        write_kernelsight_trace(folder / "c", "kernelbench", f"L1_P{i}", data, np.full(8, label))
    fit = {"min_crops": 9600, "batch_size": 64, "learning_rate": 0.01, "drop_channels": drop_channels}
    train(folder / "c", folder / "run", seed=seed, fit=fit, trainer={"max_epochs": 1}, overrides=["model.width=16"])
    model = load_model(folder / "run")
    return model, evaluate(model), training_entries(model.meta, read_index(folder / "c")), {NAMES[i] for i in pair}


@pytest.fixture(scope="module")
def either(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("either"), EITHER_DOES, 0)


@pytest.mark.parametrize(
    ("seed", "drop_channels"),
    [pytest.param(s, d, marks=[pytest.mark.slow] * (s > 1)) for s in range(1, 6) for d in (0.3, 0)],
)
@pytest.mark.parametrize("signatures", [EACH_NEEDED, EITHER_DOES], ids=["each needed", "either does"])
def test_the_planted_channels_rank_first_and_are_named(tmp_path, signatures, seed, drop_channels):
    model, evaluation, training, pair = planted(tmp_path, signatures, seed, drop_channels)
    importance = importance_of(model, evaluation)
    assert {row["name"] for row in importance.channels[:2]} == pair
    families = {row["family"] for row in importance.channels[:2]}
    assert {row["name"] for row in importance.families[: len(families)]} == families
    for known in (training, []):
        assert all({c.name for c in why.channels[:2]} == pair for why in explain(model, evaluation.traces, known))


def test_a_row_has_the_falls_that_the_truth_allows_and_a_constant_channel_has_none(either):
    model, evaluation, _, _ = either
    rows = importance_of(model, evaluation).rows()
    assert [(row["kind"], row["rank"]) for row in rows] == [
        (kind, rank + 1) for kind, count in (("channel", 24), ("family", 4)) for rank in range(count)
    ]
    assert all(list(row) == list(rows[0]) and (row["source"], row["part"]) == ("measured", "test") for row in rows)
    assert [name for name in L1 if rows[0][f"{name}_f1_fall"] is not None] == ["matmul", "conv"]
    assert rows[0]["l1_macro_f1_fall"] == pytest.approx(
        (rows[0]["matmul_f1_fall"] + rows[0]["conv_f1_fall"]) / 2, abs=2e-4
    )
    constant = next(row for row in rows if row["name"] == NAMES[CONSTANT])
    assert (constant["log_odds_fall"], constant["l1_macro_f1_fall"]) == (0, 0)


def test_what_cannot_be_measured_is_unknown(either):
    model, evaluation, _, _ = either
    model = replace(model, meta=msgspec.structs.replace(model.meta, without=NAMES[:1]))
    rows = importance_of(
        model, replace(evaluation, traces=[trace.without([1]) for trace in evaluation.traces])
    ).channels
    assert [(row["name"], row["rank"], row["log_odds_fall"], row["note"]) for row in rows[-2:]] == [
        (NAMES[0], None, None, "the model does not read it"),
        (NAMES[1], None, None, "no scored trace has it"),
    ]
    one = replace(evaluation, **{key: getattr(evaluation, key)[:1] for key in ("entries", "traces", "predictions")})
    assert {row["log_odds_fall"] for row in importance_of(model, one).rows()} == {None}


def test_a_gemm_with_the_signature_of_a_convolution_is_explained(either):
    model, evaluation, training, pair = either
    gemm = next(trace for trace in evaluation.traces if trace.label.l2 == GEMM)
    values = gemm.values.copy()
    values[[NAMES.index(name) for name in pair]] = 0.8
    (why,) = explain(model, [replace(gemm, values=values)], training)
    assert (why.answer, why.rival, why.likeliest[0].name) == (L2[CONV], L2[GEMM], L2[CONV])
    assert {channel.name for channel in why.channels[:2]} == pair
    assert all(channel[2:] == pytest.approx((0.8, 0.8, 0.2), abs=0.05) for channel in why.channels[:2])
    assert [neighbour.true_class for neighbour in why.nearest] == [L2[CONV]] * 3
    (why,) = explain(model, [replace(gemm, values=values)], [e for e in training if e.label.l2 != GEMM])
    assert (why.answer, why.rival) == ("conv", "matmul")


def test_a_mistake_is_compared_with_its_own_l2_class_and_not_with_its_siblings(either):
    model, evaluation, training, pair = either
    gemm = next(trace for trace in evaluation.traces if trace.label.l2 == GEMM)
    values = gemm.values.copy()
    values[[NAMES.index(name) for name in pair]] = 0.8
    sibling = label_named("matmul_bmm")
    unlike = [replace(entry, label=sibling) for entry in training if entry.label.l2 == CONV] * 2
    (why,) = explain(model, [replace(gemm, values=values)], training + unlike)
    assert [channel.usual_for_rival for channel in why.channels[:2]] == pytest.approx([0.2, 0.2], abs=0.05)


def test_training_traces_are_found_by_path_and_source(either):
    model, evaluation, training, _ = either
    assert len(training) == len(model.meta.trained_on.traces) and not training_entries(model.meta, evaluation.entries)
    assert not training_entries(model.meta, [replace(entry, source="simulated") for entry in training])


@pytest.mark.parametrize("channel_set", [*REGISTRY, "+".join(REGISTRY)])
def test_every_channel_is_in_one_family(channel_set):
    rows = [row for members in channel_families(channel_set).values() for row in members]
    assert rows == list(range(len(channel_names(channel_set))))


def test_a_model_of_launches_is_ranked_and_marks_simulated_traces():
    stored = REPOSITORY / "tests/stored/v1"
    model = load_model(stored / "launch.ckpt")
    rows = importance_of(model, evaluate(model, stored / "corpus", part="all")).channels
    assert [row["rank"] for row in rows] == [*range(1, len(channels_read(model.meta)) + 1), None]
    assert {(row["source"], row["part"]) for row in rows} == {("simulated", "all, leaks")}


def test_a_channel_of_a_second_set_is_named_without_the_training_traces():
    stored = REPOSITORY / "tests/stored/v2"
    model = load_model(stored / "counters_and_throughput.ckpt")
    traces = load_steps(read_index(stored / "corpus")[:1], model.meta.channel_set, model.meta.steps)
    assert explain(model, traces, [])[0].channels[0].name == "throughput: sm"
