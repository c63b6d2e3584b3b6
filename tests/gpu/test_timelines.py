"""The timeline pass, which needs no counters."""

import json
import time

import pytest

from tracegen.api.sources import read_source
from tracegen.capture.backends import Launch
from tracegen.capture.sweep import sweep
from tracegen.workloads.base import Program, Workload

pytestmark = pytest.mark.gpu


def test_a_profile_after_a_pause_has_all_its_kernels(tmp_path):
    """CUPTI 12.6 to 13.0 loses the first kernels of a profile that follows 15 idle seconds."""
    relus = [w for w in read_source("ops").workloads() if w.declared == "activation_relu"][:2]
    recordings = []

    def pause(workload, recording):
        recordings.append(recording)
        time.sleep(15 * (len(recordings) == 1))

    class OneWorker(Launch):
        @classmethod
        def devices(cls):
            return super().devices()[:1]

    assert sweep(relus, tmp_path, OneWorker, on_recording=pause).captured == 2
    assert [len(r) for r in recordings] == [r.provenance.details["iterations"] for r in recordings]
    assert all(recordings[0].provenance.device[key] for key in ("name", "uuid", "driver"))


def test_a_workload_that_launches_nothing_is_skipped(tmp_path):
    nothing = Workload("m", "nothing", "g", lambda device: Program(lambda: None))
    assert [problem.status for problem in sweep([nothing], tmp_path, Launch).problems] == ["skipped"]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_tuned_expand_kernel_matches_pytorch(tmp_path, dtype):
    inputs = {
        "input": {"dtype": dtype, "shape": [37, 1, 129], "dist": "normal"},
        "shape": {"dtype": "uint32", "data": {"kind": "values", "values": [3, 37, 11, 129]}},
    }
    file = tmp_path / "Expand.bench.json"
    file.write_text(json.dumps({"cases": [{"inputs": inputs}], "tunableSpace": {"WORKGROUP_SIZE": [64, 256]}}))
    tally = sweep(read_source("bench_cases", source=str(file), tune=True).workloads(), tmp_path / "corpus", Launch)
    assert (tally.captured, tally.problems) == (2, [])
