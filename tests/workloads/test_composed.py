from functools import partial

import pytest
import torch

from tracegen.api.sources import read_source
from tracegen.simulation.describe import describe
from tracegen.simulation.estimate import estimate
from tracegen.workloads import composed
from tracegen.workloads.ops.shapes import FAMILIES

FEW = {"chain": 3, "overlap": 3, "transformer": 2, "convnet": 2}


def test_programs_are_seeded_and_have_groups_and_shapes_of_their_own():
    programs = read_source("composed").workloads()
    assert len({program.group for program in programs}) == len(programs) == 160
    details = {program.name: program.details for program in programs}
    assert all(details[few.name] == few.details for few in read_source("composed", **FEW).workloads())
    assert read_source("composed", seed=1).workloads()[0].details != programs[0].details
    links = [link for program in programs for stream in program.details.get("streams", []) for link in stream]
    assert not {shape for _, shape, _ in links} & {shape for family in FAMILIES.values() for shape in family.values()}


@pytest.mark.parametrize("program", read_source("composed", **FEW).workloads(), ids=lambda program: program.variant)
def test_a_program_has_several_classes_and_only_overlaps_overlap(program):
    assert len(describe(program)["l2_labels"]) >= 3
    recording = estimate(program)
    assert (recording.start_ns[1:] < recording.end_ns[:-1]).any() == program.variant.startswith("overlap")
    operators = {call.name for context in recording.contexts for call in context.operators}
    assert any("backward" in name for name in operators) == program.details.get("backward", False)


def test_every_kind_really_runs_at_small_shapes(monkeypatch):
    small = {"tokens": (2, 8, 64), "images": (2, 16, 8, 8), "heads": (1, 2, 8, 32)}
    for family, axes in composed._AXES.items():
        monkeypatch.setitem(composed._AXES, family, [(n, n, 1) for n in small.get(family, [4] * len(axes))])
    for program in read_source("composed", **FEW).workloads():
        make = partial(program.build.func, *program.build.args[:-1])  # without its dtype
        results = torch.utils._pytree.tree_leaves(make(torch.float32, torch.device("cpu")).run())
        assert results
        assert all(result.isfinite().all() for result in results)
