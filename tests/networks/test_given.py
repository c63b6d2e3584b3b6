"""However a trace is given to a model, the answer is that for the data set."""

import shutil

import numpy as np
import pytest
import torch
from builders import REPOSITORY
from torch.utils.data import DataLoader

import tracegen
from tracegen.cli.main import main

TINY = {"trainer": {"max_epochs": 1}, "fit": {"min_crops": 3200}, "model": {"width": 16}}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Simulated traces, many of whose bins are idle or partly busy."""
    root = tmp_path_factory.mktemp("given") / "c"
    main(
        [
            "capture",
            "kernel=ops",
            "backend=estimate",
            "only=*_max*/dt-fp16",
            f"root={root}",
        ]
    )
    return tracegen.open_corpus(root)


@pytest.fixture(scope="module")
def model(corpus, tmp_path_factory):
    return tracegen.train(corpus, tmp_path_factory.mktemp("run"), **TINY)


@pytest.fixture(scope="module")
def dataset(corpus):
    return corpus.dataset("train")


def assert_same(ours, theirs, tolerance=1e-4):
    for one, other in zip(ours, theirs, strict=True):
        assert one.probabilities == pytest.approx(other.probabilities, abs=tolerance)
        steps = len(other.steps.l1)
        assert one.steps.l1_confidence[:steps] == pytest.approx(other.steps.l1_confidence, abs=10 * tolerance)


def test_items_and_batches_of_them(model, dataset):
    expected, items = model.predict(dataset), list(dataset)
    assert_same(map(model.predict, items), expected)
    assert_same(model.predict(items), expected)
    assert_same(model.predict(next(iter(DataLoader(dataset, len(dataset))))), expected)
    assert model.embed(items[3]) == pytest.approx(model.embed(dataset)[3], abs=1e-4)


def test_a_stored_tensor_and_its_data_which_is_weighted_by_the_busy_share(model, dataset):
    expected, files = model.predict(dataset), [np.load(entry.location.tensor) for entry in dataset.entries]
    assert any(((item["weight"] > 0) & (item["weight"] < 0.5)).any() for item in dataset)
    assert_same(map(model.predict, files), expected)
    batch = np.stack([file["data"] for file in files])
    for given in (batch, list(batch.astype(float)), torch.from_numpy(batch).requires_grad_()):
        assert_same(model.predict(given), expected, 0.01)
    assert_same([model.predict(batch[0])], expected[:1], 0.01)
    assert model.predict(batch[:0]) == []


def test_nan_in_an_array_is_missing_and_the_array_is_not_changed(model, dataset):
    item = dataset[0]
    item["present"][:5], item["weight"] = False, item["weight"].ceil()
    array = torch.where(item["present"], item["values"], torch.nan).numpy()
    before = array.copy()
    assert_same([model.predict(array)], [model.predict(item)])
    np.testing.assert_array_equal(array, before)


def test_a_masked_value_is_missing(model, dataset):
    item = dataset[0]
    item["present"][:5], item["weight"] = False, item["weight"].ceil()
    masked = np.ma.masked_array(item["values"].numpy(), ~item["present"].numpy())
    assert_same([model.predict(masked)], [model.predict(item)])


def test_an_item_is_checked_and_its_other_keys_are_not_read(model, dataset):
    item, batch = dataset[0], next(iter(DataLoader(dataset, 2)))
    assert_same(model.predict(batch | {"epoch": 3}), model.predict(dataset)[:2])
    for key in ("values", "present", "weight"):
        for given in (item, batch):
            with pytest.raises(tracegen.InputError, match="do not fit each other"):
                model.predict(given | {key: given[key][..., :100]})
    with pytest.raises(tracegen.InputError, match="not finite"):
        model.predict(item | {"weight": item["weight"] * torch.nan})


def test_a_closed_file_is_refused(model, dataset):
    (file := np.load(dataset.entries[0].location.tensor)).close()
    with pytest.raises(tracegen.InputError, match="is closed"):
        model.predict(file)


def test_the_network_has_gradients_for_its_values(model):
    values = torch.full((4, 24), 0.1, requires_grad=True)
    model.network(values, torch.zeros(4, dtype=torch.long)).sum().backward(inputs=values)
    assert values.grad.isfinite().all() and values.grad.any()


def test_a_model_trains_in_double_precision(corpus, tmp_path):
    model = tracegen.train(corpus, tmp_path, overrides=["+trainer.precision=64-true"], **TINY)
    assert np.isfinite(model.meta.validation["loss"])


def test_launches_weigh_their_durations(tmp_path):
    corpus = tracegen.open_corpus(shutil.copytree(REPOSITORY / "tests/stored/v2/corpus", tmp_path / "c"))
    model = tracegen.load_model(REPOSITORY / "models/launch.ckpt")
    dataset = corpus.dataset("train", channels="launch", steps="launches")
    expected = model.predict(dataset)
    assert_same(map(model.predict, dataset), expected)
    assert_same([model.predict(torch.where(i["present"], i["values"], torch.nan)) for i in dataset], expected, 1e-3)
    with pytest.raises(tracegen.InputError, match='steps="launches"'):
        model.predict(corpus.dataset("train", channels="launch")[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones((512, 24)), r"shape \[512, 24\], and this model reads \[24, bins\]"),
        (np.ones(24), "shape"),
        (np.ones((24, 0)), "shape"),
        (np.ones((2, 2, 24, 8)), "shape"),
        (np.full((24, 8), np.inf), "infinity"),
        (np.zeros((24, 8)), "only zeros"),
        (np.full((24, 8), "a"), "array of numbers"),
        ("tensor_input.npz", "cannot read this str"),
        ({"data": 1}, "cannot read this dict"),
    ],
)
def test_what_is_no_trace_is_refused(model, given, message):
    with pytest.raises(tracegen.InputError, match=message):
        model.predict(given)


def test_a_model_without_the_instruction_mix_refuses_weighted_data(corpus, dataset, tmp_path):
    model = tracegen.train(corpus, tmp_path, without="sass_*", **TINY)
    assert_same(map(model.predict, dataset), model.predict(dataset))
    with pytest.raises(tracegen.InputError, match="does not add up to 1"):
        model.predict([np.load(entry.location.tensor)["data"] for entry in dataset.entries])
