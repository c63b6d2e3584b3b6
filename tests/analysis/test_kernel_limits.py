"""What limits each kernel."""

import csv
import gzip
import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from builders import recording, write_ncu

import tracegen
from tracegen.analysis.findings import findings
from tracegen.analysis.limit_findings import limit_findings
from tracegen.analysis.limits import limits
from tracegen.traces.formulas import DURATION, METRICS, THROUGHPUT
from tracegen.traces.launches import Launches

ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
NAMES = THROUGHPUT | METRICS | {"l2": "lts__throughput" + ELAPSED, "l1": "l1tex__throughput" + ELAPSED}
NAMES |= {"waves": "launch__waves_per_multiprocessor", "sms": "launch__sm_count"}


def rows_of(*launches, source="measured", **fields):
    """One kernel's launches of 8 blocks, each given as its metrics and optionally its `ns`."""
    ends = np.cumsum([launch.get("ns", 100) for launch in launches])
    names = {name for launch in launches for name in launch} - {"ns"}
    metrics = {NAMES.get(n, n): np.array([launch.get(n, np.nan) for launch in launches], float) for n in names}
    r = recording(list(zip([0, *ends], ends, strict=False)), source=source, metrics=metrics, **fields)
    return limits(Launches.unlabelled(replace(r, name_id=np.zeros(len(r), np.int64))))


@pytest.mark.parametrize(
    ("metrics", "limit"),
    [
        ({"sm": 61, "memory": 30}, "compute"),
        ({"sm": 30, "memory": 61, "dram": 61, "l2": 64}, "dram"),
        ({"sm": 30, "memory": 70, "dram": 10, "l2": 72, "l1": 20}, "l2"),
        ({"sm": 30, "dram": 10, "l2": 20, "l1": 70}, "l1"),
        ({"sm": 30, "memory": 90, "dram": 10}, ""),
        ({"sm": 30, "memory": 90, "l2": 84}, ""),  # DRAM may be at 90
        ({"sm__pipe_fp64_cycles_active" + ELAPSED: 85}, "compute"),
        ({"sm": 59, "memory": 59, "waves": 1}, "latency"),
        ({"sm": 59, "memory": 59, "waves": 0.9}, "too_few_blocks"),
        ({"sm": 59, "memory": 59}, ""),
        ({"sm": 10, "dram": 10, "waves": 9}, ""),
        ({"memory": 10, "waves": 9}, ""),
        ({"sm": 10, "dram": 70, "waves": 9}, ""),
        ({"sm": 1, "dram": 1, "sms": 80}, "too_few_blocks"),
        ({"sm": 1, "sms": 80}, ""),
        ({"dram_read_pct": 50, "dram_write_pct": 35, "tensor_pct": 0}, "dram"),
        ({"dram_read_pct": 5, "dram_write_pct": 5, "tensor_pct": 85}, "compute"),
        ({"fma_pct": 90, "sm_pct": 99}, "compute"),
        ({"fma_pct": 90, "sm_pct": 10, "dram_read_pct": 5, "dram_write_pct": 5}, ""),
    ],
)
def test_a_limit_is_named_only_where_the_counters_decide_it(metrics, limit):
    [row] = rows = rows_of(metrics)
    assert row["limited_by"] == limit
    [(_, sentence)] = limit_findings(rows, str)
    assert ("is limited by" in sentence) == bool(limit) != ("do not tell" in sentence)


def test_unlike_launches_are_not_blended_into_a_limit_that_none_has():
    computing, moving = {"sm": 90, "memory": 10, "dram": 10, "waves": 9}, {"sm": 10, "memory": 90, "dram": 90}
    [row] = rows_of(computing, moving)
    assert (row["limited_by"], row["compute"], row["limits_ns"]) == ("", 0.5, {"dram": 100, "compute": 100})
    rows = rows_of(computing, moving | {"ns": 300})
    [(_, sentence)] = limit_findings(rows, str)
    assert sentence.endswith("kernel_0 differ. Of their time, 75% is limited by DRAM bandwidth, 25% by compute.")


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("llmkernel_18.csv.gz", "do not tell what limits the kernel normalize_kernel (72% of the kernel time). It"),
        ("lectures_01.txt.gz", "(16% of the kernel time) is limited by latency"),
        ("cuda_kernel_library_01.txt.gz", "Both are the rate of its load and store instructions."),
    ],
)
def test_a_leading_finding_is_on_the_kernel_with_the_most_time(shared, file, words):
    assert words in "".join(findings(tracegen.predict(shared / "public/ncu" / file).summary)[:2])


def test_each_grid_has_its_row_longest_first():
    shape = [[blocks, 1, 1, 128, 1, 1, 32, 0, 50] for blocks in (8, 16, 8)]
    rows = rows_of({"sm": 10}, {"sm": 90, "ns": 500}, {"sm": 50, "ns": 300}, shape=shape)
    found = [(row["grid"], row["launches"], row["summed_ns"], row["compute"]) for row in rows]
    assert found == [([16, 1, 1], 1, 500, 0.9), ([8, 1, 1], 2, 400, 0.4)]


def test_simulated_counters_and_bare_durations_give_no_rows():
    assert rows_of({"sm": 90}, source="simulated") == rows_of({DURATION: 100}) == []


def test_a_small_stall_is_not_called_the_top_one_of_a_few_that_were_collected():
    assert rows_of({"barrier_pct": 12, "scoreboard_pct": 40})[0]["stalls"] == {"short_scoreboard": 0.4}
    labels = {"Stall Long Scoreboard": 6, "Stall MIO Throttle": 3, "Warp Cycles Per Issued Instruction": 10}
    assert rows_of(labels)[0]["stalls"] == {"long_scoreboard": 0.6, "mio_throttle": 0.3}
    cycles = {"smsp__average_warps_issue_stalled_wait_per_issue_active.pct": 600}
    assert rows_of(cycles | {"smsp__average_warp_latency_per_inst_issued.ratio": 10})[0]["stalls"] == {"wait": 0.6}


def test_dram_bytes_are_held_against_the_gpus_peak(shared, tmp_path):
    result = tracegen.predict(shared / "public/ncu/fused_triton_rmsnorm_residual_qkv_01.csv.gz")
    [(_, sentence)] = limit_findings(result.summary["limits"], str)
    assert sentence.endswith("is limited by DRAM bandwidth: it reaches 93% of that peak (561 GB/s).")
    assert result.summary["utilisation"][0]["measured"]["DRAM throughput"] == 0.9344
    result.write(tmp_path)
    [row] = csv.DictReader((tmp_path / "kernels.csv").read_text().splitlines())
    assert (row["grid"], row["limited_by"], row["dram"], row["compute"]) == ("32x192x1", "dram", "0.9344", "")
    tracegen.predict(write_ncu(tmp_path / "bare.csv", [("gemm", 100, {})])).write(tmp_path)
    assert [path.parent.parent.name for path in tmp_path.rglob("kernels.csv")] == ["earlier"]


FIGURES = {
    "sm": (NAMES["sm"], "Compute (SM) Throughput", "SM [%]"),
    "memory": (NAMES["memory"], "Memory Throughput", "Memory [%]"),
    "dram": (NAMES["dram"], "dram__throughput" + ELAPSED, "DRAM Throughput", "SOL DRAM"),
    "l2": (NAMES["l2"], "L2 Cache Throughput", "SOL L2 Cache"),
    "waves": (NAMES["waves"], "Waves Per SM"),
}
RULES = {
    "kernel grid is too small": "too_few_blocks",
    "exhibits low compute throughput": "latency",
    "Compute is more heavily|analyzing workloads in the Compute": "compute",
    **{f"(identify the|analyzing) {unit.upper()} ": unit for unit in ("dram", "l2", "l1")},
}


def as_printed(path):
    """Each launch's figures by name, and the prose below them, read without tracegen."""
    text = gzip.decompress(path.read_bytes()).decode()
    if ".txt" in path.name:
        for part in re.split(r", Context \d+, Stream", text)[1:]:
            yield dict(re.findall(r"^ +(\S.*?)  +(?:% +)?([\d.]+)$", part, re.MULTILINE)), " ".join(part.split())
        return
    rows = [row for row in csv.DictReader(text[text.index('"ID"') :].splitlines()) if row["ID"].isdigit()]
    launches = defaultdict(list)
    for row in rows:
        launches[row["ID"]].append(row)
    for own in launches.values():
        cells = {row["Metric Name"]: row["Metric Value"] for row in own if row.get("Metric Unit") in ("%", "")}
        yield cells or own[0], " ".join(row.get("Rule Description") or "" for row in own)


def by_figures(sm, memory, dram=0, l2=0, waves=None):
    if max(sm, memory) < 60:
        return {"latency", "too_few_blocks", ""} if waves is None else {"latency" if waves >= 1 else "too_few_blocks"}
    return {"compute" if sm >= memory else "dram" if dram > memory - 0.1 else "l2" if l2 > memory - 0.1 else "l1"}


def test_limits_agree_with_nsight_computes_own_figures_and_rules(shared, real):
    counts, reports = Counter(), set()
    for path in sorted((shared / "public/ncu").iterdir()):
        printed = [launch for launch in as_printed(path) if launch[0].get(DURATION) not in ("", "nan", "n/a")]
        if not any(name in printed[0][0] for name in FIGURES["memory"]):
            continue
        r = real(path)
        assert len(printed) == len(r), path.name
        for i, (cells, prose) in enumerate(printed):
            figures = {key: float(cells[n].replace(",", "")) for key, ns in FIGURES.items() for n in ns if n in cells}
            [row] = limits(Launches.unlabelled(r.take(np.array([i]))))
            assert row["limited_by"] in by_figures(**figures), (path.name, i, figures)
            said = next((limit for words, limit in RULES.items() if re.search(words, prose)), None)
            assert not said or row["limited_by"] == said, (path.name, i)
            counts.update(launches=1, named=bool(row["limited_by"]), rules=bool(said))
            reports.add(path.name)
    print(len(reports), "reports:", dict(counts))
    assert len(reports) > 40 and counts["named"] >= 93 and counts["rules"] >= 42, counts
