from collections import Counter
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from torch.utils._pytree import tree_leaves

from tracegen.labels.taxonomy import L2
from tracegen.system.errors import InputError
from tracegen.workloads.base import Source
from tracegen.workloads.ops import DTYPES, OPERATIONS, workloads
from tracegen.workloads.ops.shapes import FAMILIES
from tracegen.workloads.streams import together

ALL = list(workloads())
CPU = torch.device("cpu")


def test_every_class_has_ten_groups_of_distinct_shapes_in_three_dtypes():
    assert set(OPERATIONS) == set(L2)
    assert len({w.name for w in ALL}) == len(ALL)
    assert set(Counter(w.group for w in ALL).values()) == {3}
    for l2 in L2:
        of_class = [w for w in ALL if w.declared == l2]
        assert len({w.group for w in of_class}) == len({tuple(w.details["shape"]) for w in of_class}) == 10


def test_shapes_of_tokens_and_images_are_shared_between_many_classes():
    users = Counter(tuple(w.details["shape"]) for w in workloads(["fp32"]))
    assert min(users[shape] for family in ("tokens", "images") for shape in FAMILIES[family].values()) >= 10


def test_the_config_lists_every_workload():
    options = dict(OmegaConf.load(Path(__file__).parents[2] / "configs/kernel/ops.yaml"))
    assert [w.name for w in Source(options.pop("module"), options).workloads()] == [w.name for w in ALL]


def test_one_dtype_may_be_given_bare():
    assert {w.details["dtype"] for w in workloads("bf16")} == {"bf16"}


@pytest.mark.parametrize("dtypes", [["fp64"], [], None, 16])
def test_unknown_dtypes_are_refused(dtypes):
    with pytest.raises(InputError, match="fp32, fp16, bf16"):
        list(workloads(dtypes))


@pytest.mark.parametrize("l2", L2)
def test_the_smallest_case_runs_on_the_cpu_without_drift(l2):
    for workload in [w for w in ALL if w.declared == l2][: len(DTYPES)]:
        run = workload.build(CPU).run
        results = []
        for _ in range(2):
            torch.manual_seed(0)
            results.append(tree_leaves(run())[0].clone())
        assert results[0].numel() and results[0].isfinite().all()
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("l2", L2)
def test_operations_take_shapes_of_their_own(l2):
    odd = {3: (3, 10, 24), 4: (3, 12, 10, 16), 5: (2, 6, 3, 4, 5)}
    for family in OPERATIONS[l2].families:
        rank = len(next(iter(FAMILIES[family].values())))
        assert tree_leaves(OPERATIONS[l2].make(odd[rank], torch.float32, CPU)())[0].isfinite().all()


def test_together_runs_in_turn_on_the_cpu():
    count = iter(range(2))
    assert together(lambda: next(count), lambda: next(count), CPU)() == (0, 1)
