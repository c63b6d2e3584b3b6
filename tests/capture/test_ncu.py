import subprocess
from pathlib import Path

import numpy as np
import pytest
from real_ncu import real_ncu, sample, with_launches

from tracegen.capture import ncu
from tracegen.capture.ncu import CHIPS, NoCounters, explain, read_report, require_ncu
from tracegen.readers.ncu.tool import find_ncu
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.formulas import DURATION, METRICS

NEWER_FLAGS = {"--pipeline-boost-state", "--nvtx-push-pop-scope", "--import-sass"}


def test_hopper_is_asked_for_everything_and_pascal_is_refused(gpu):
    assert require_ncu().metrics((9, 0)) == [DURATION, *METRICS.values()]
    assert require_ncu().metrics((8, 8)) == require_ncu().metrics((8, 0))
    with pytest.raises(NoCounters, match=r"6\.1.*backend=launch"):
        require_ncu().metrics((6, 1))


def test_the_command_leaves_the_clocks_alone_and_escapes_macros(gpu):
    out = Path("/a 5%p/b.ncu-rep")
    plain = " ".join(require_ncu().command(["a", "b"], out))
    whole = " ".join(require_ncu().command(["a"], out, from_start=True, launch_count=9, children=True))
    assert "--clock-control none" in plain and "--clock-control none" in whole
    assert "--cache-control all" in plain and "--cache-control all" in whole
    assert "--profile-from-start off --target-processes application-only --metrics a,b" in plain
    assert "--profile-from-start on --target-processes all --launch-count 9" in whole
    assert "/a 5%%p/b.ncu-rep" in plain


@pytest.mark.parametrize(
    ("output", "remedy"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_Restrict"),
        ("==ERROR== Failed to initialize the profiler: LibraryNotLoaded.", "sandbox"),
        ("==ERROR== Profiling failed because a driver resource was unavailable.", "dcgmi profile --pause"),
        ("==ERROR== Nsight Compute failed to connect to the CUDA driver (stub libcuda.so[.1] on path?).", "install"),
        ("==ERROR== Profiling is not supported on device 0. To find out supported GPUs refer", "TRACEGEN_NCU"),
        ("it is not possible to collect metrics from GPU units that are shared with other MIG instances.", "whole GPU"),
        ("==ERROR== Error: Failed to open/create lock file /tmp/nsight-compute-lock.", "TMPDIR"),
    ],
)
def test_known_failures_are_explained(output, remedy):
    line = str(explain(f"hello\n{output}\n"))
    assert remedy in line and "backend=launch" in line and "\n" not in line


def test_other_output_is_not_explained():
    assert explain("DCGM is installed\n==ERROR== The application returned an error code (1).") is None


def test_the_variable_wins_over_the_path(tmp_path, monkeypatch):
    for name in ("ncu", "other"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("TRACEGEN_NCU", raising=False)
    assert find_ncu() == tmp_path / "ncu"
    monkeypatch.setenv("TRACEGEN_NCU", str(tmp_path / "other"))
    assert find_ncu() == tmp_path / "other"
    monkeypatch.setenv("TRACEGEN_NCU", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="TRACEGEN_NCU"):
        find_ncu()


@pytest.mark.slow
def test_the_doctor_tries_the_command_line_of_a_capture_on_the_real_ncu(each_ncu, tracegen, monkeypatch):
    version = require_ncu().version
    assert f"Version {version}" in subprocess.check_output([each_ncu, "--version"], text=True)
    assert f"ok       ncu: {version}, {each_ncu}; it accepts" in tracegen("doctor").out
    monkeypatch.setitem(ncu._FLAGS, "--no-such-flag", "1")
    assert f"MISSING  ncu: ncu {version} refuses the command line" in (printed := tracegen("doctor").out)
    assert "unrecognised option '--no-such-flag'" in printed


@pytest.mark.slow
def test_each_newer_flag_is_passed_exactly_where_ncu_takes_it(each_ncu, tmp_path):
    passed = NEWER_FLAGS.intersection(require_ncu().command([DURATION], tmp_path / "a.ncu-rep"))
    said = {flag: ncu.run([str(each_ncu), flag, "x", "--version"])[1] for flag in NEWER_FLAGS}
    assert passed == {flag for flag in NEWER_FLAGS if "unrecognised option" not in said[flag]}


@pytest.mark.slow
def test_a_cut_report_is_read_up_to_its_last_whole_block(each_ncu, tmp_path):
    """A report of three launches, made of a sample's blocks, and cut in a length, a header and a payload."""
    start, blocks = with_launches(sample("addConstDouble").read_bytes(), "abc")
    path = tmp_path / "cut.ncu-rep"
    for kept, more in [(1, blocks[1][:2]), (1, blocks[1][:6]), (2, blocks[2][:1000]), (3, b"")]:
        path.write_bytes(b"".join([start, *blocks[:kept], more]))
        if kept == 2:
            with pytest.raises(InputError, match="cut short"):
                read_profile(path)
        recording = read_report(path, 300)
        assert [recording.contexts[i].ranges for i in recording.context_id] == [(tag,) for tag in "abc"[:kept]]
        assert not np.isnan(recording.metrics[METRICS["l2_hit_pct"]]).any()
    path.write_bytes(start + blocks[0][:1000])
    with pytest.raises(InputError, match="no profiled kernels"):
        read_report(path, 300)
    path.write_bytes(start + blocks[0])
    with pytest.raises(InputError, match="did not export its report within"):
        read_report(path, 0)


@pytest.mark.slow
def test_ncu_writes_the_very_path(tmp_path):
    out = tmp_path / "a %p 100%.ncu-rep"
    command = ncu.Ncu(real_ncu()).command([DURATION], out)
    ncu.run([real_ncu(), "--import", sample("addConstDouble"), "--export", command[command.index("--export") + 1]])
    assert len(read_report(out, 300)) == 1


@pytest.mark.slow
def test_every_chip_gets_all_the_metrics_that_its_hardware_has(each_ncu):
    """Names change between chips and between versions. Only TMA and DRAM are ever really absent."""
    profiler, known = require_ncu(), ncu.run([each_ncu, "--list-chips"])[1]
    for capability, chip in CHIPS.items():
        if chip not in known:
            with pytest.raises(NoCounters, match="2025.2 or earlier" if chip.startswith("gv") else "a newer Nsight"):
                profiler.metrics(capability)
            continue
        metrics = profiler.metrics(capability)
        tma, dram = (2 * (capability >= (9, 0)), 2 * (not chip.endswith("b")))  # the "b" chips share the CPU's memory
        assert [sum(word in name for name in metrics) for word in ("pipe_tma", "dram__")] == [tma, dram], chip
        assert len(set(metrics)) == 1 + len(METRICS) - 4 + tma + dram, chip
    assert ("gv100" in known) == (profiler.version < "2025.3")
