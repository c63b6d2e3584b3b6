import gzip
import json
import random

import numpy as np
import pytest
from builders import spans_of

from tracegen.labels.operators import label_calls
from tracegen.labels.taxonomy import L1
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError


@pytest.mark.parametrize(
    ("name", "launches", "total_ns", "outside_aten"),
    [
        ("kineto/h100_bert_small", 60, 307197, 0),
        ("kineto/h100_owlv2", 4330, 551451628, 0),
        ("kineto/h100_qwen", 1465, 45432698, 436),
        ("kineto/b200_eager", 768, 10862916, 546),
        ("kineto/a100_alexnet", 79, 10692000, 0),
        ("kineto/a100_training", 8568, 446813000, 498),
        ("kineto/v100_resnet", 4350, 468153602, 0),
        ("kineto/rtx2080ti_mlp", 8716, 369343000, 0),
        ("kineto/rtx2080ti_resnet", 9628, 4103141000, 0),
        ("kineto_odd/amd_mi250", 14, 110881, 0),
        ("kineto_odd/one_triton_kernel", 1, 1760, 1),
    ],
)
def test_every_launch_is_kept_and_those_under_aten_are_labelled(shared, name, launches, total_ns, outside_aten):
    recording = read_profile(shared / f"profiles/{name}.json.gz")
    assert (len(recording), recording.duration_ns.sum()) == (launches, total_ns)
    assert (np.diff(recording.start_ns) >= 0).all()
    assert recording.provenance.device["name"]
    stacks = [context.operators for context in recording.contexts]
    under_aten = np.array([any(call.name.startswith("aten::") for call in stack) for stack in stacks])
    l1 = np.array([label_calls(stack)[0].l1 for stack in stacks])[recording.context_id]
    assert under_aten[recording.context_id].sum() == launches - outside_aten
    assert (l1 >= 0)[under_aten[recording.context_id]].all()
    assert (l1 == L1.index("other")).sum() <= (0.07 if "alexnet" in name else 0.001) * launches


@pytest.mark.parametrize(
    ("name", "message"),
    [("no_gpu_events", "ProfilerActivity.CUDA"), ("counter_ranges_only", "counter ranges")],
)
def test_profiles_without_kernels_are_refused(shared, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_profile(shared / f"profiles/kineto_odd/{name}.json.gz")


def test_rocm_gives_grid_and_block_on_the_call_and_nothing_else(shared):
    shape = read_profile(shared / "profiles/kineto_odd/amd_mi250.json.gz").shape
    assert np.isfinite(shape[:, :6]).all() and np.isnan(shape[:, 6:]).all()
    assert shape[-1, :6].tolist() == [2, 1, 1, 512, 1, 1]


@pytest.mark.parametrize("name", ["h100_bert_small", "a100_alexnet"])
def test_a_shuffled_and_rewritten_profile_is_the_same_group(shared, read, name):
    path = shared / f"profiles/kineto/{name}.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    random.Random(0).shuffle(events)
    assert read(json.dumps(events, sort_keys=True)).provenance.group == read_profile(path).provenance.group


def test_spans_and_calls_give_each_steps_phases(shared):
    """The sums were taken independently. Autograd launches from a thread of its own."""
    r = read_profile(shared / "profiles/kineto/v100_resnet.json.gz")

    def kernel_time_under(prefix):
        spans = [span[:2] for span in spans_of(r) if span[-1].startswith(prefix)]
        return r.duration_ns[np.any([(start <= r.call_ns) & (r.call_ns <= end) for start, end in spans], 0)].sum()

    assert kernel_time_under("ProfilerStep#") == r.duration_ns.sum()
    assert kernel_time_under("autograd::engine::evaluate_function") == 313_196_213
    assert kernel_time_under("Optimizer.") == 5_532_802
    assert len(set(r.thread_id)) == 2 and set(r.process) == {"1102"}
