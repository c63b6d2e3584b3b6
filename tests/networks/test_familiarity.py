"""A model is sure only of rows that are like its training data, and that have enough of its channels."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from builders import REPOSITORY, planted_corpus, recording

from tracegen import InputError, Model, predict
from tracegen.corpus.index import read_index
from tracegen.labels.taxonomy import L1
from tracegen.networks.calibration import Curve, calibrate
from tracegen.networks.checkpoint import write_model
from tracegen.networks.familiarity import Familiarity, _near, places_of
from tracegen.networks.features import launch_channels
from tracegen.networks.numpy_model import NumpyModel
from tracegen.public.manifest import public_files
from tracegen.system.resources import bundled
from tracegen.traces.labelling import labels_by_name
from tracegen.training.examples import load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import FitSettings, TrainSettings

FIT = FitSettings(batch_size=64, min_crops=5120, learning_rate=0.02)
SETTINGS = TrainSettings(model={"width": 16, "dilations": [1]}, fit=FIT, trainer={"max_epochs": 1})
USUAL = {"ns": 9000, "x": 4096, "y": 1, "z": 1, "threads": 128, "ty": 1, "tz": 1, "registers": 32, "shared": 0}
PROGRAM = [{}, *({"threads": 512, "registers": 40 + i} for i in range(24))]


def launches(changes):
    """Rows of launch channels, each `USUAL` but for its changes."""
    sizes = np.array([list((USUAL | change).values()) for change in changes], np.float32)
    return np.c_[launch_channels(sizes), np.zeros(len(sizes), np.float32)]


def knows(trained, asked, label=0, traces=None):
    """Whether the first asked launch is familiar as one of this class, after training in class 0."""
    zeros = np.zeros(len(trained), int)
    known = Familiarity.of(launches(trained), zeros, zeros, zeros, "launch", True)
    trace = np.array(traces or [0] * len(asked))
    return known.knows(launches(asked), trace, np.full(len(asked), label), "launch", True)[0]


@pytest.mark.parametrize("change", [{}, {"registers": 36}, {"x": 16384, "ns": 33_000}])
def test_a_launch_near_a_training_launch_is_familiar_only_in_its_class(change):
    assert knows(PROGRAM, [change, *PROGRAM[1:]])
    assert not knows(PROGRAM, [change, *PROGRAM[1:]], label=1)


@pytest.mark.parametrize(
    "change",
    [{"threads": 256}, {"registers": 64}, {"shared": 4096}, {"y": 8}, {"ns": 9e6}, {"shared": np.nan}, {"x": np.nan}],
)
def test_another_kernel_grid_or_speed_or_a_missing_channel_is_unfamiliar(change):
    assert not knows(PROGRAM, [change, *PROGRAM[1:]])


def test_the_fewer_known_kernels_around_a_launch_the_nearer_it_must_be():
    near, strangers = {"registers": 36}, [{"threads": 64, "registers": 40 + i} for i in range(24)]
    assert knows(PROGRAM, PROGRAM[:3]) and not knows(PROGRAM, [near, *PROGRAM[1:3] * 20])
    assert not knows(PROGRAM, [{}] * 30) and not knows(PROGRAM, [{}, *strangers])
    assert not knows(PROGRAM, PROGRAM, traces=[0] + [1] * 24)


def test_a_model_expects_only_the_company_and_the_channels_that_it_was_trained_with():
    amd = {"registers": np.nan, "shared": np.nan}
    assert knows([{}], [{}]) and knows([amd], [amd])
    assert not knows([{}], [{"registers": 48}]) and not knows([amd], [amd | {"threads": 256}])


@pytest.mark.parametrize("missing", [0, 0.002, 0.3])
def test_the_short_cuts_find_what_trying_every_place_finds(missing):
    rng = np.random.default_rng(0)
    rows, others = (
        rng.normal(0, spread, (count, 6)).astype("f2").astype("f4") for spread, count in ((2, 3000), (1, 300))
    )
    for side in (rows, others):
        side[rng.random(side.shape) < missing] = np.nan
    squares, radius = (rows[:, None] - others).astype(float) ** 2, rng.uniform(0, 2, len(rows))
    shared = np.isfinite(squares).sum(-1)
    expected = (6 * np.nansum(squares, -1) < shared * radius[:, None] ** 2).any(1)
    assert 0.05 < expected.mean() < 0.95
    assert (_near(rows, others.astype("<f2").tobytes(), radius) == expected).all()


def test_places_stay_what_checkpoints_hold():
    launch = launches([{"y": 4, "shared": 1008}])
    assert places_of(launch, "launch")[0] == pytest.approx([7, 0, 0, 10, 6, 1, 0, -8 / 3, 14 / 6], abs=2e-3)
    assert places_of(np.full((1, 24), 0.25, np.float32), "counters").tolist() == [[2] * 24]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    planted_corpus(root := tmp_path_factory.mktemp("planted"))
    return load_examples(read_index(root), SETTINGS)


@pytest.fixture(scope="module")
def checkpoint(corpus, tmp_path_factory):
    """A model of 24 counters, without every fifth trace, whose confidence alone would make it sure of anything."""
    model = fit_in_memory(corpus.only([e for i, e in enumerate(corpus.entries) if i % 5]), None, SETTINGS)
    meta = msgspec.structs.replace(model.meta, calibration=dict.fromkeys(model.meta.calibration, Curve(offset=20)))
    write_model(path := tmp_path_factory.mktemp("run") / "model.ckpt", meta, model.network)
    return path


def with_channels(trace, count):
    return replace(trace, values=np.where(np.arange(24)[:, None] < count, trace.values, np.float32("nan")))


@pytest.mark.parametrize("kind", [Model, NumpyModel])
def test_a_model_of_counters_is_unsure_of_other_values_and_of_few_channels(corpus, checkpoint, kind):
    model, unseen = kind.load(checkpoint), corpus.traces[::5]
    for prediction in model.predict([*unseen, *(with_channels(trace, 12) for trace in unseen)]):
        assert prediction.trace.sure_of == 2 and prediction.steps.familiar.mean() > 0.8
    strange = [replace(trace, values=1 - trace.values) for trace in unseen]
    for prediction in model.predict([*strange, *(with_channels(trace, 11) for trace in unseen)]):
        for answers in (prediction.steps, prediction.trace):
            assert not answers.sure_of.any() and answers.l2_confidence.max() <= answers.l1_confidence.max() < 0.5


def test_channels_are_counted_for_each_step(corpus, checkpoint):
    trace = corpus.traces[1][corpus.traces[1].weight > 0]
    trace.values[1:, :5] = np.nan
    sure = Model.load(checkpoint).predict([trace])[0].steps.sure_of > 0
    assert not sure[:5].any() and sure[5:].all()


def test_channels_that_training_lacked_are_neither_expected_nor_counted(corpus):
    few = replace(corpus, traces=[with_channels(trace, 4) for trace in corpus.traces])
    meta = fit_in_memory(few, None, replace(SETTINGS, fit=replace(FIT, min_crops=64))).meta
    for known in (meta.training_data, msgspec.structs.replace(meta, familiarity=None).training_data):
        assert known.channel_shares == (1,) * 4 + (0,) * 20
        assert known.has_channels(np.array([np.arange(24) < 2, np.arange(24) >= 3])).tolist() == [True, False]


def test_only_familiar_answers_are_calibrated(corpus, checkpoint):
    model, groups = Model.load(checkpoint), corpus.groups
    traces = [*corpus.traces, *(with_channels(trace, 1) for trace in corpus.traces)]
    predictions, more_groups = model.predict(traces), [*groups, *(f"few {group}" for group in groups)]
    alone = calibrate(corpus.traces, predictions[: len(groups)], groups, 0.9)
    assert calibrate(traces, predictions, more_groups, 0.9) == alone


@pytest.mark.parametrize("stored", [None, "v1/counters.ckpt"])
def test_a_model_of_24_counters_is_unsure_of_a_file_with_one(shared, checkpoint, stored):
    model = Model.load(REPOSITORY / "tests/stored" / stored if stored else checkpoint)
    model.meta.calibration["step.l1"] = Curve(offset=20)
    result = predict(shared / "profiles/ncu/raw_page.csv", model=model, labels="model")
    assert not result.launches.sure_of.any() and result.launches.confidence.max() < 0.5
    assert result.summary["model"]["too_few_channels"] and result.summary["model"]["least_channels"] >= 12


def test_damaged_places_are_refused(checkpoint, tmp_path):
    model = Model.load(checkpoint)
    damaged = msgspec.structs.replace(model.meta.familiarity, places=(b"abc",) * len(L1))
    write_model(tmp_path / "m.ckpt", msgspec.structs.replace(model.meta, familiarity=damaged), model.network)
    with pytest.raises(InputError, match="does not fit its channels"):
        Model.load(tmp_path / "m.ckpt")


@pytest.mark.parametrize(
    ("scores", "unreliable_on"),
    [({"steps": 9}, "AMD"), ({"steps": 9, "accuracy": 0.2}, "AMD"), ({"steps": 9, "accuracy": 0.8}, None), ({}, None)],
)
def test_a_vendor_that_was_tried_is_trusted_only_with_a_score(scores, unreliable_on):
    model, launch = Model.load(bundled("models") / "launch.ckpt"), recording([(0, 9)])
    model.meta.validation.clear()
    model.meta.validation.update({f"l1_{name}_vendor_AMD": value for name, value in scores.items()})
    launch = replace(launch, provenance=msgspec.structs.replace(launch.provenance, device={"name": "AMD MI300X"}))
    assert predict(launch, model=model).summary["model"]["unreliable_on"] == unreliable_on


def test_the_shipped_model_is_seldom_sure_and_wrong_on_public_ncu_files(shared):
    wrong = {}
    for file in (file for file in public_files() if file.form.startswith("ncu")):
        result = predict(shared / file.file, labels="model")
        answers, named = result.launches, labels_by_name(result.launches.recording)[0]
        truth = np.where(named >= 0, named, L1.index(file.label) if file.label else -1)
        wrong.setdefault(file.repo, []).extend(((answers.sure_of > 0) & (answers.l1 != truth))[truth >= 0])
        assert (answers.confidence[answers.sure_of == 0] < result.summary["model"]["threshold"]).all()
    by_repository = [np.mean(some) for some in wrong.values() if some]
    assert len(by_repository) > 15 and np.mean(by_repository) < 0.03 and np.hstack([*wrong.values()]).mean() < 0.03


@pytest.mark.parametrize("labels", ["auto", "model"])
@pytest.mark.parametrize(
    ("name", "truth"), [("sglang_04", "attention"), ("sglang_05", "attention"), ("speedy_scan_01", "reduction")]
)
def test_the_shipped_model_is_right_or_unsure_of_custom_kernels(shared, name, truth, labels):
    answers = predict(shared / f"public/ncu/{name}.csv.gz", labels=labels).launches
    assert ((answers.l1 == L1.index(truth)) | ((answers.sure_of == 0) & (answers.confidence < 0.5))).all()


def test_the_shipped_model_stays_sure_of_programs_that_it_did_not_see():
    scores = NumpyModel.load(bundled("models") / "launch.ckpt").meta.validation
    assert min(scores[f"l1_sure_share{way}_operator_or_declared"] for way in ("", "_pooled")) >= 0.4
    assert scores["l1_mean_of_folds_macro_f1"] >= 0.644


def test_the_shipped_model_is_sure_of_much_of_a_profile_that_is_not_in_its_corpus(shared):
    result = predict(shared / "profiles/nsys/h100_two_gpus.sqlite", labels="model")
    assert (result.launches.sure_of > 0).mean() > 0.4 and not result.summary["model"]["too_few_channels"]
