"""Small Recordings and corpora for tests."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tracegen.labels.call import Call
from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.traces.channels import CHANNELS
from tracegen.traces.recording import Context, Provenance, Recording

REPOSITORY = Path(__file__).resolve().parents[1]


def recording(spans, operators=None, *, group="g", source="measured", device=None, shape=None, **fields):
    """One launch per (start, end), each under the operator of that name, or under none."""
    start, end = np.array(spans, np.int64).T
    n = len(start)
    operators = operators or [None] * n
    return Recording(
        start_ns=start,
        end_ns=end,
        device=np.array(device or [0] * n),
        stream=np.zeros(n, np.int64),
        name_id=np.arange(n),
        names=tuple(f"kernel_{i}" for i in range(n)),
        shape=np.tile([8.0, 1, 1, 128, 1, 1, 32, 0, 50], (n, 1)) if shape is None else np.array(shape, float),
        context_id=np.arange(n),
        contexts=tuple(Context((Call(name),) if name else ()) for name in operators),
        provenance=Provenance(source, "test", group),
        **fields,
    )


def write_kernelsight_trace(root, motif, variant, data, l2, l1=None):
    """A trace as KernelSight stores it: pickled string arrays, and no `meta`. Returns its path in a split."""
    folder = root / "kernels" / motif / "_out" / variant
    (folder / "input").mkdir(parents=True)
    (folder / "labels").mkdir()
    np.savez(
        folder / "input/tensor_input.npz",
        data=data.astype(np.float32),
        counter_names=np.array(CHANNELS["counters"], object),
    )
    np.savez(
        folder / "labels/labels.npz",
        workload_l1=(np.where(l2 >= 0, np.array(PARENT)[l2], -1) if l1 is None else l1).astype(np.int32),
        workload_l2=l2.astype(np.int32),
        vocab_l1=np.array(L1, object),
        vocab_l2=np.array(L2, object),
    )
    return (folder / "input/tensor_input.npz").relative_to(root).as_posix()


def planted_corpus(root, classes=(1, 19, 35, 57), groups=5, bins=64, shuffle=False, l1_only=()):
    """Each class has a signature of its own under noise. With `shuffle`, labels have nothing to do with it."""
    rng = np.random.default_rng(0)
    signatures = rng.random((len(L2), 24, 1))
    shown = np.repeat(classes, groups)
    paths = []
    for i, (signature, label) in enumerate(zip(shown, rng.permutation(shown) if shuffle else shown, strict=True)):
        busy = rng.random(bins) < 0.6
        data = (signatures[signature] + rng.normal(0, 0.03, (24, 1)) + rng.normal(0, 0.05, (24, bins))) * busy
        l1, l2 = np.where(busy, PARENT[label], -1), np.where(busy & (label not in l1_only), label, -1)
        paths.append(write_kernelsight_trace(root, "kernelbench", f"L1_P{i}/dt-fp16_s42", data, l2, l1))
    return paths


def listed(root, part):
    return [row["path"] for row in json.loads((root / "splits" / f"{part}.json").read_text())["traces"]]


def run_python(*arguments, cwd, **options):
    words = [sys.executable, *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False, **options)
