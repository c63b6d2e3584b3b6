import subprocess
from pathlib import Path

import numpy as np
import pytest
from real_ncu import real_ncu, sample, with_launches

from tracegen.capture.ncu import explain, find_ncu, metrics_for, profile_command, read_report
from tracegen.errors import InputError
from tracegen.readers.ncu.names import SPELLINGS
from tracegen.readers.profile import read_profile
from tracegen.traces.metrics import DURATION, METRICS

CHIPS = {
    "tu102": (7, 5), "ga100": (8, 0), "ga102": (8, 6), "ga10b": (8, 7), "ad102": (8, 9), "gh100": (9, 0),
    "gb100": (10, 0), "gb110": (10, 3), "gb10b": (11, 0), "gb202": (12, 0), "gb20b": (12, 1),
}  # fmt: skip


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300).stdout


def test_hopper_is_asked_for_everything_and_volta_is_refused():
    assert metrics_for((9, 0)) == [DURATION, *METRICS.values()]
    assert metrics_for((8, 8)) == metrics_for((8, 7))
    with pytest.raises(InputError, match=r"7\.0.*backend=launch"):
        metrics_for((7, 0))


@pytest.mark.parametrize("capability", CHIPS.values())
def test_the_reader_knows_every_name_that_is_asked_for(capability):
    known = {name for metric in (DURATION, *METRICS.values()) for name in SPELLINGS[metric]}
    assert set(metrics_for(capability)) <= known


def test_the_command_leaves_the_clocks_alone_and_escapes_macros():
    out = Path("/a 5%p/b.ncu-rep")
    plain = " ".join(profile_command(Path("ncu"), ["a", "b"], out))
    whole = " ".join(profile_command(Path("ncu"), ["a"], out, from_start=True, launch_count=9, children=True))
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
    ],
)
def test_known_failures_are_explained(output, remedy):
    line = explain(f"hello\n{output}\n")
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
@pytest.mark.parametrize("options", [{}, {"from_start": True, "launch_count": 5, "children": True}])
def test_ncu_accepts_our_flags(tmp_path, options):
    command = profile_command(real_ncu(), metrics_for((9, 0)), tmp_path / "5% a.ncu-rep", **options)

    def accepted(output):  # Without a driver, or with one and a program that launches nothing.
        return "connect to the CUDA driver" in (explain(output) or "") or "No kernels were profiled" in output

    assert accepted(run(*command, "/bin/true"))
    assert not accepted(run(*command, "--no-such-flag", "/bin/true"))


@pytest.mark.slow
def test_a_cut_report_is_read_up_to_its_last_whole_block(tmp_path):
    """A report of three launches, made of a sample's blocks, and cut in a length, a header and a payload."""
    start, blocks = with_launches(sample("sobelFloat").read_bytes(), "abc")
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
    command = profile_command(real_ncu(), [DURATION], out)
    run(real_ncu(), "--import", sample("sobelFloat"), "--export", command[command.index("--export") + 1])
    assert out.is_file()


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_every_metric_exists_or_is_declared_missing(chip):
    candidates = {name for capability in CHIPS.values() for name in metrics_for(capability)}
    bases = ",".join(sorted({name.partition(".")[0] for name in candidates}))
    listed = run(real_ncu(), "--query-metrics-mode", "suffix", "--chip", chip, "--metrics", bases).split()
    assert candidates.intersection(listed) == set(metrics_for(CHIPS[chip]))
