import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tracegen.networks.architectures.dilated import Recurrence
from tracegen.networks.architectures.registry import architecture_of
from tracegen.networks.batches import windows_of
from tracegen.networks.features import launch_patterns
from tracegen.networks.network import checked_reach
from tracegen.system.errors import InputError

OWN, PER_NEIGHBOUR = 7, 6


def test_each_member_computes_what_torchs_gru_does():
    torch.manual_seed(0)
    ours, x, lengths = Recurrence(2, 6, 3), torch.randn(2, 11, 6), [7, 1, 3]
    got = ours(x, torch.repeat_interleave(torch.tensor(lengths)))
    for member in range(2):
        theirs, weights = nn.GRU(6, 3, bidirectional=True), {}
        for direction, suffix in enumerate(("l0", "l0_reverse")):
            weights[f"weight_ih_{suffix}"] = ours.from_row.weight[member].chunk(2, -1)[direction].T
            weights[f"bias_ih_{suffix}"] = ours.from_row.bias[member, 0].chunk(2)[direction]
            weights[f"weight_hh_{suffix}"] = ours.from_state.weight[2 * direction + member].T
            weights[f"bias_hh_{suffix}"] = ours.from_state.bias[2 * direction + member, 0]
        theirs.load_state_dict(weights)
        assert torch.allclose(got[member], torch.cat([theirs(rows)[0] for rows in x[member].split(lengths)]), atol=1e-6)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(1, 12))
def test_every_row_is_well_inside_a_window_of_its_own_trace(lengths, reach):
    trace = torch.repeat_interleave(torch.tensor(lengths))
    first, length, window = windows_of(trace, reach)
    assert length.max() <= 2 * reach + 1
    assert torch.equal(trace[first], trace[first + length - 1])
    rows, ends = torch.arange(len(trace)), torch.tensor(np.cumsum([0, *lengths]))
    assert (rows - first[window] >= (rows - ends[trace]).clamp(max=reach // 2)).all()
    assert ((first + length)[window] - 1 - rows >= (ends[trace + 1] - 1 - rows).clamp(max=reach // 2)).all()


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(1, 12), st.integers(0, 1))
def test_a_longer_stride_leaves_each_row_the_neighbours_that_the_windows_share(lengths, reach, margin):
    trace = torch.repeat_interleave(torch.tensor(lengths))
    first, length, window = windows_of(trace, reach, stride := 2 * (reach - margin) + 1)
    assert len(first) == sum(1 - min(2 * reach + 1 - rows, 0) // stride for rows in lengths)
    rows, ends = torch.arange(len(trace)), torch.tensor(np.cumsum([0, *lengths]))
    assert (rows - first[window] >= (rows - ends[trace]).clamp(max=margin)).all()
    assert ((first + length)[window] - 1 - rows >= (ends[trace + 1] - 1 - rows).clamp(max=margin)).all()


def test_a_stride_that_would_skip_rows_is_refused():
    with pytest.raises(InputError, match="stride=8 does not fit"):
        architecture_of({"context": 3, "stride": 8})


@pytest.mark.parametrize(("dilations", "reach"), [((), 4), ((1,), 4), ((2, 5), 7)])
def test_context_keeps_the_protocol(dilations, reach):
    architecture = architecture_of({"width": 7, "dilations": dilations, "members": 2, "context": 4})
    assert checked_reach(architecture, "launch") == reach


def test_a_negative_context_is_refused():
    with pytest.raises(InputError, match=r"model\.context=-1"):
        architecture_of({"context": -1})


def test_patterns_compare_a_launch_with_its_neighbours_in_its_own_trace():
    launch = [4096, 24, 1, 1, 128, 1, 1, 32, 0]
    sizes = torch.tensor([launch, [16384, 96, *launch[2:]], launch], dtype=torch.float)
    alone, around = launch_patterns(sizes, torch.tensor([0, 0, 1])).split([OWN, 4 * PER_NEIGHBOUR], 1)
    around = around.unflatten(1, (4, PER_NEIGHBOUR))
    assert alone[0, :2].tolist() == pytest.approx([3, np.log2(3)])
    assert around[1, 1].tolist() == pytest.approx([2, 2, 2, 0, 1, 1])
    assert around.isnan().all(2).tolist() == [[True, True, False, True], [True, False, True, True], [True] * 4]


def test_a_pattern_of_a_missing_size_is_missing():
    sizes = torch.tensor([[4096.0, *[torch.nan] * 8]] * 2)
    patterns = launch_patterns(sizes, torch.zeros(2, dtype=torch.long))
    assert patterns[0][~patterns[0].isnan()].tolist() == [12, 0]
