"""Finding lost kernels, in built profiles and in real ones."""

import numpy as np
import pytest
from builders import kineto_events, write_profile

from tracegen.capture.lost_kernels import RANGE, calls_with_kernels, whole_iterations
from tracegen.capture.worker import LostKernels
from tracegen.readers.profile import read_profile
from tracegen.readers.source import NoKernels

NAMES = ["lead"] * 3 + ["a", "b"] * 2 + ["last"]


def cut(tmp_path, lost=(), uncalled=(), more=(), times=None):
    """Launch i is called at 10 i + 2, and the range holds launches 3 to 6."""
    events = kineto_events([(name, (times or {}).get(i, 10 * i + 3), 2, "aten::relu") for i, name in enumerate(NAMES)])
    dropped = {3 * i for i in lost} | {3 * i + 1 for i in uncalled}
    mark = {"ph": "X", "cat": "user_annotation", "name": RANGE, "pid": 1, "tid": "0.7", "ts": 29, "dur": 40}
    kept = [event for i, event in enumerate(events) if i not in dropped]
    return whole_iterations(read_profile(write_profile(tmp_path / "p.json", kept, [mark], more)), 2)


@pytest.mark.parametrize("faults", [{}, {"lost": [0, 1]}, {"uncalled": [3, 5]}, {"times": {2: 35, 3: 20}}])
def test_the_range_alone_is_kept(tmp_path, faults):
    recording, seen = cut(tmp_path, **faults)
    assert [recording.names[i] for i in recording.name_id] == ["a", "b"] * 2
    assert seen == 3 - len(faults.get("lost", ()))


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ({"lost": [0, 1, 2, 3], "uncalled": [3]}, "first kernels"),
        ({"lost": [7]}, "last kernels"),
        ({"lost": [4, 5]}, "2 of 4 launch calls"),
        ({"times": {4: -(10**11)}}, "1 of 4 launch calls"),
        ({"lost": [5], "uncalled": [3, 5]}, "3 kernels in 2 iterations"),
    ],
)
def test_every_loss_is_found(tmp_path, faults, reason):
    with pytest.raises(LostKernels, match=reason):
        cut(tmp_path, **faults)


def test_a_driver_call_inside_a_runtime_call_is_one_launch(tmp_path):
    inner = {"ph": "X", "cat": "cuda_driver", "name": "cuLaunchKernel", "pid": 1, "tid": "0.7", "ts": 32.2, "dur": 0.5}
    assert len(cut(tmp_path, more=[inner | {"args": {"correlation": 9}}])[0]) == 4


@pytest.mark.parametrize("name", ["h100_bert_small", "b200_eager", "v100_resnet"])
def test_in_real_profiles_each_launch_call_has_its_kernel(shared, name):
    profile = read_profile(shared / f"profiles/kineto/{name}.json.gz")
    assert calls_with_kernels(profile).tolist() == [True] * len(profile)
    assert (~calls_with_kernels(profile.take(np.arange(5, len(profile))))).sum() == 5


def test_a_profile_without_kernels_has_its_own_exception(shared):
    with pytest.raises(NoKernels, match="no GPU events"):
        read_profile(next(shared.glob("profiles/*/no_gpu_events*")))
