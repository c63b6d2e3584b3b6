"""How launches are weighted in training, and how long an epoch is."""

from types import SimpleNamespace

import numpy as np
import pytest

from tracegen.traces.channels import channel_names
from tracegen.traces.steps import Steps
from tracegen.training.crops import Crops
from tracegen.training.examples import Examples
from tracegen.training.settings import FitSettings, TrainSettings


def crops(*traces, **fit):
    """Each trace is a group, given as (distinct grids, repeats of each)."""
    steps = []
    for grids, repeats in traces:
        count = grids * repeats
        values = np.zeros((len(channel_names("launch")), count), "f4")
        values[0], values[1] = np.linspace(0.1, 0.9, count), np.arange(count) % grids / grids
        steps.append(Steps(values, np.ones(count, "f4"), np.zeros(count, int)))
    examples = Examples([SimpleNamespace(group=str(i)) for i in range(len(steps))], steps, "launch")
    return Crops(examples, TrainSettings(steps="launches", fit=FitSettings(min_crops=100, **fit)))


def test_an_epoch_grows_with_distinct_launches_and_not_with_repeats():
    sizes = [crops(trace, crops_per_configuration=2).per_epoch for trace in ((10, 1), (200, 1), (200, 5), (400, 1))]
    assert sizes == [100, 400, 400, 800]


@pytest.mark.parametrize(
    ("fit", "share"), [({}, 1 / 2), ({"repeats": 0.5}, 1 / 4), ({"repeats": 1, "group_balance": 1}, 1 / 2)]
)
def test_repeats_and_groups_weigh_as_the_settings_say(fit, share):
    both = crops((10, 1), (10, 9), **fit)
    assert (both.trace[both.draw(20_000, np.random.default_rng(0))] == 0).mean() == pytest.approx(share, abs=0.02)
