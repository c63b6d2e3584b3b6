"""`predict BEFORE AFTER max_slowdown=`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import Program, server, training

from tracegen.analysis.spread import noise, spread

BEFORE, AFTER = (Path(__file__).parents[1] / f"faults/profiles/overlap/{name}.json" for name in ("before", "after"))
PREFILL, DECODE = "step[EXTEND bs=1 toks=900]", "step[DECODE bs=8]"


@pytest.fixture
def gate(tracegen, tmp_path):
    """Checks the exit status, and returns the verdict."""

    def run(*inputs, status, allowed=0.05):
        files = [p.write(tmp_path / f"p{i}.json") if isinstance(p, Program) else p for i, p in enumerate(inputs)]
        line = tracegen("predict", *files, f"max_slowdown={allowed}", "out=o", status=status).out.splitlines()[-1]
        assert line.startswith(("Passed: ", "Failed: ", "Not compared: ")[status])
        return line

    return run


def loop(times, mark="work"):
    """Steps that last so many microseconds."""
    return server(*((mark, int(time) - 20) for time in times))


def test_the_lost_overlap_fails_and_its_reports_are_written(gate, tmp_path):
    assert gate(BEFORE, AFTER, status=1) == (
        "Failed: the median step goes from 1.00 ms to 1.90 ms (+90.0%), which is more than the 5% allowed."
    )
    assert all((tmp_path / "o" / name).exists() for name in ("comparison.html", "after/report.html"))
    gate(AFTER, BEFORE, status=0)
    gate(BEFORE, AFTER, status=0, allowed=0.9)
    gate(BEFORE, BEFORE, status=0, allowed=0)


@pytest.mark.parametrize("value", ["-0.1", "nan", "inf", "much", "5%", "5", "1", "true", "", "[0.05]"])
def test_only_a_share_is_taken(tracegen, tmp_path, value):
    assert "write max_slowdown=0.05" in tracegen("predict", BEFORE, AFTER, f"max_slowdown={value}", status=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("files", [[], [BEFORE], [BEFORE.parent], [BEFORE, AFTER.parent], [BEFORE, AFTER, AFTER]])
def test_only_two_files_are_taken(tracegen, tmp_path, files):
    assert "needs two files" in tracegen("predict", *files, "max_slowdown=0.05", status=2).err
    assert not list(tmp_path.iterdir())


def test_a_change_within_the_spread_is_no_regression(gate, tmp_path):
    times = np.array([1000, 1300, 800, 1150, 900, 1000])
    assert "within the spread" in gate(loop(times), loop(1.1 * times), status=0)
    findings = (tmp_path / "o/comparison.json").read_text()
    assert "+10.0%, within the spread of the steps" in findings and "the kernel gemm" not in findings
    gate(loop(np.tile(times, 30)), loop(1.1 * np.tile(times, 30)), status=1)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([1000], [1200], 1),
        ([1000, 1200], [1100, 1000], 0),
        ([1000, 1010, 1200], [1100, 1110, 1000], 0),
        ([1000, 1005, 1200, 995, 1000], [1100, 1105, 990, 1100, 1100], 0),
        ([1000, 1100, 1000], [1100, 1200, 1200], 0),
        ([600, 1200, 1000], [1440, 2200, 1500], 1),
        ([1000] * 3, [1000, 3000, 2000], 1),
        ([1000, 1010, 990, 1000, 1005], [1000, 3500, 1400, 2800, 2000], 1),
        ([1000] * 20, np.geomspace(800, 5000, 20), 1),
    ],
)
def test_overlapping_steps_pass_unless_they_are_erratic(gate, tmp_path, before, after, status):
    gate(loop(before), loop(after), status=status)
    assert ("within the spread" in findings_in(tmp_path)[0]) == (status == 0)


def findings_in(folder):
    return json.loads((folder / "o/comparison.json").read_text())["findings"]


def test_an_outlier_neither_fails_the_gate_nor_hides_a_slowdown(gate):
    stalled = [1000, 1010, 9000, 990, 1000]
    gate(loop([1000] * 5), loop(stalled), status=0)
    gate(loop([1000] * 3), loop(stalled[1:4]), status=0)
    gate(loop([1000] * 3), loop([3000, 4000, 3000]), status=1)
    gate(loop(stalled), loop([1200] * 5), status=1)


@pytest.mark.parametrize(
    ("steps", "sigma", "slower", "least", "most"),
    [
        (5, 0.05, 1, 0, 0.03),
        (20, 0.2, 1, 0, 0.02),
        (200, 0.2, 1, 0, 0.01),
        (3, 0.02, 1.2, 0.97, 1),
        (200, 0.2, 1.2, 0.99, 1),
    ],
)
def test_how_often_noisy_runs_fail(steps, sigma, slower, least, most):
    runs, like = np.random.default_rng(0).lognormal(0, sigma, (400, 2, steps)), np.zeros(steps, int)
    failed = [
        np.median(b) / np.median(a) - 1 > max(0.05, noise(np.median([a, b], 1), [spread(a, like), spread(b, like)]))
        for a, b in runs * [[1], [slower]]
    ]
    assert least <= np.mean(failed) <= most


def test_any_kind_or_batch_of_a_server_fails_it(gate):
    def run(prefill=6000, small=50, decodes=20):
        return server((PREFILL, prefill), *[(DECODE, 80)] * decodes, *[("step[DECODE bs=2]", small)] * 4)

    gate(run(), run(decodes=40), status=0)
    assert "prefill step of 1 request (900 tokens)" in gate(run(), run(prefill=9000), status=1)
    assert "decode step of 2 requests" in gate(run(), run(small=70), status=1)


def test_a_small_shared_part_can_fail_but_not_pass(gate):
    def run(requests, time=80):
        return server(*[(DECODE, time)] * 3, *[(f"step[DECODE bs={requests}]", 90)] * 10)

    assert "only 3 of 13 steps in p0" in gate(run(16), run(32), status=2)
    gate(run(16), run(32, 120), status=1)


@pytest.mark.parametrize("steps", [1, 3])
def test_rare_batches_are_judged_together(gate, tmp_path, steps):
    def run(seed, slower=1):
        times = slower * np.random.default_rng(seed).normal(1000, 50, 30 * steps)
        return server(*((f"step[DECODE bs={30 - i // steps}]", int(time)) for i, time in enumerate(times)))

    for slower, status in ((1, 0), (1.2, 1)):
        named = gate(run(0), run(1, slower), status=status).partition("the ")[2].partition(" goes")[0]
        assert "30 rare batches" in named
        assert [named in line for line in findings_in(tmp_path) if line.startswith("The ")] == [True]


def test_a_rare_batch_that_doubles_fails_alone(gate):
    def run(first):
        return server(*((f"step[DECODE bs={1 + i // 3}]", 980 if i > 2 else first) for i in range(30)))

    assert "of 1 request goes from 1.00 ms to 2.00 ms" in gate(run(980), run(1980), status=1)


def test_the_findings_name_the_batch_that_fails(gate, tmp_path):
    def run(*times):
        return server(*((f"step[DECODE bs={n}]", time) for n, time in enumerate(times, 1) for _ in range(6)))

    assert "of 5 requests" in gate(run(*[980] * 5), run(980, 500, 990, 990, 1080), status=1)
    assert "of 5 requests goes from 1.00 ms in p0 to 1.10 ms in p1 (+10.0%)." in findings_in(tmp_path)[1]


def test_one_prefill_varies_as_the_decodes_do(gate):
    decodes = [(DECODE, int(time)) for time in np.random.default_rng(0).normal(1000, 50, 40)]
    assert "within the spread" in gate(server((PREFILL, 6000), *decodes), server((PREFILL, 6450), *decodes), status=0)
    gate(server((PREFILL, 6000), *decodes), server((PREFILL, 8000), *decodes), status=1)


def test_the_verdict_says_what_else_differs(gate):
    runs = [loop([time] * 3) for time in (1000, 500)]
    for run, name in zip(runs, ("A100", "H100"), strict=True):
        run.metadata["deviceProperties"] = [{"id": 0, "name": name}]
    assert gate(*runs, status=0).endswith("The GPUs differ: A100 in p0; H100 in p1.")
    assert gate(loop([2000] * 3), training(), status=0).endswith("in different kernels.")


def test_what_cannot_be_compared(gate, tmp_path):
    single = Program()
    single.kernel("k", 10)
    assert "no steps were found in p1" in gate(training(), single, status=2)
    assert "batches differ" in gate(loop([900] * 3, PREFILL), loop([100] * 3, DECODE), status=2)
    gate(BEFORE, tmp_path / "absent.json", status=2)


def test_nsight_compute_has_no_steps_to_mark(gate, shared):
    assert "no start times" in gate(BEFORE, shared / "profiles/ncu/plain_text.txt", status=2)


def test_a_crash_is_no_slowdown(tracegen, monkeypatch):
    monkeypatch.setattr("tracegen.cli.gate.verdict", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in tracegen("predict", BEFORE, AFTER, "max_slowdown=0.05", status=2).err


@pytest.mark.parametrize(("files", "status"), [((BEFORE, AFTER), 1), ((AFTER, BEFORE), 0)])
def test_a_closed_pipe_leaves_the_status(tmp_path, files, status):
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "tracegen", "predict", *files, "max_slowdown=0.05"]
    done = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, cwd=tmp_path, check=False)
    os.close(write)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False)
