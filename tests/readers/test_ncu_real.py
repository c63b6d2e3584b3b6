"""Files that other people recorded, and the sample reports of the real ncu."""

import csv
import gzip
import re
import subprocess

import numpy as np
import pytest
from real_ncu import real_ncu, sample, samples, with_ranges

from tracegen.labels.call import Call
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.formulas import METRICS, THROUGHPUT
from tracegen.traces.recording import Context

FILES = {
    "raw_page.csv": (48, 6399808),
    "raw_page_after_errors.csv": (1, 1760),
    "details_windows.csv": (200, 18688),
    "details_display_names.csv": (1, 21058944),
    "details_scaled_units.csv": (1, 6750),
    "gui_export_h800.csv": (1, 741860),
    "plain_text.txt": (3, 660220),
}


@pytest.mark.parametrize("name", FILES)
def test_counts_and_encodings(shared, read, name):
    path = shared / "profiles/ncu" / name
    recording = read_profile(path)
    assert (len(recording), recording.duration_ns[0]) == FILES[name]
    assert (recording.start_ns[1:] == recording.end_ns[:-1]).all()
    assert (recording.provenance.backend, recording.provenance.flags) == ("ncu", ("end_to_end",))
    assert np.isfinite(recording.shape[:, :6]).all() and recording.metrics
    other = gzip.compress(path.read_text("utf-8-sig").replace("\n", "\r\n").encode("utf-16"), 1)
    assert read(other, "é a=1,b.json").provenance.group == recording.provenance.group


def test_the_raw_page_keeps_every_numeric_column(shared):
    path = shared / "profiles/ncu/raw_page.csv"
    names, units, *rows = csv.reader(line for line in path.read_text().splitlines() if line.startswith('"'))
    columns = [column for column in zip(names, units, *rows, strict=True) if "__" in column[0]]
    numeric = [column for column in columns if all(re.fullmatch(r"[\d,.]+", text) for text in column[2:])]
    recording = read_profile(path)
    assert len(recording.metrics) == len(numeric) > 240
    for name, unit, *texts in numeric:
        assert recording.metrics[name].tolist() == [float(text.replace(",", "")) for text in texts]
        assert recording.units.get(name, "") == unit


def test_the_gui_export(shared):
    recording = read_profile(shared / "profiles/ncu/gui_export_h800.csv")
    values = [recording.metrics[METRICS[short]][0] for short in ("l2_hit_pct", "xu_pct", "threads_on")]
    assert values == [50.11, 22.06, 29.71]
    assert recording.shape[0].tolist() == [16384, 2, 1, 256, 1, 1, 86, 32910, 25]
    assert recording.provenance.device["name"] == "NVIDIA H800"


def test_import_takes_the_folder_and_names_the_file_without_durations(shared, tracegen):
    printed = tracegen("import", shared / "profiles/ncu", "root=corpus", status=2)
    assert all(f"{name}: {launches} launches" in printed.out for name, (launches, _) in FILES.items())
    assert "details_not_available.csv" in printed.err and "gpu__time_duration.sum" in printed.err


def export(report, flags):
    return subprocess.check_output([real_ncu(), "--import", report, *flags.split()])


@pytest.mark.slow
def test_a_report_under_any_name(read):
    recording = read(gzip.compress(sample("sobelFloat").read_bytes()), "a %p.json")
    assert recording.names == ("void Sobel<float>(uchar4 *, uchar4 *, int, int)",)
    assert recording.duration_ns.tolist() == [31872]
    assert recording.shape[0].tolist() == [64, 64, 1, 16, 16, 1, 22, 0, 100]
    assert recording.metrics[METRICS["ld_requests"]].tolist() == [294912]
    with pytest.raises(InputError, match="cut short"):
        read(sample("sobelFloat").read_bytes()[:-20], "a %p.json")


@pytest.mark.slow
def test_every_form_of_every_sample_report_agrees(each_ncu, tmp_path, read):
    assert len(samples()) >= 4
    for path in samples().values():
        check_every_form(path, tmp_path, read)


def check_every_form(path, tmp_path, read):
    ranges = ("tracegen_17", "aten::mm, op_id = 3", "a:b")
    report = tmp_path / "ranges.ncu-rep"
    report.write_bytes(with_ranges(path.read_bytes(), ranges))
    whole = read_profile(report)
    assert whole.contexts == (Context((Call("aten::mm"),), ranges=ranges[::2]),)
    for flags in ("", "--page raw", "--csv", "--csv --page raw --print-fp", "--csv --print-metric-name label-name"):
        form = read(export(report, flags))
        assert (form.names, form.contexts) == (whole.names, whole.contexts), flags
        np.testing.assert_allclose(form.duration_ns, whole.duration_ns, rtol=0.005)
        np.testing.assert_allclose(form.shape, whole.shape, rtol=0.005)
        assert form.process.tolist() == whole.process.tolist() != [""]
        named = [metric for metric in form.metrics if "__" in metric]  # the others have display names alone
        assert set(named) >= set(THROUGHPUT.values()) and len(form.metrics) > 50, flags
        for metric in named:
            np.testing.assert_allclose(form.metrics[metric], whole.metrics[metric], 0.005, 0.05, err_msg=metric)
            assert form.units.get(metric) == whole.units.get(metric), metric


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--csv", "--csv --page raw"])
def test_real_summaries_are_refused(each_ncu, read, flags):
    with pytest.raises(InputError, match="without --print-summary"):
        read(export(sample("addConstDouble"), f"--print-summary per-kernel {flags}"))
