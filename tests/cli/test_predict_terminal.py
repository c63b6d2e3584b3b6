import csv
import shutil
from pathlib import Path

import pytest
from builders import kineto_events, write_profile

from tracegen.networks.calibration import Curve
from tracegen.networks.checkpoint import write_model
from tracegen.networks.model import Model
from tracegen.system.resources import bundled

FAULTS = Path(__file__).parents[1] / "faults" / "profiles"
SGEMM = "volta_sgemm_64x64_nn"


def profile(path, *kernels):
    """Each kernel is a name and its microseconds."""
    launches = [(name, 100 + 2000 * i, length, None) for i, (name, length) in enumerate(kernels)]
    return write_profile(path, kineto_events(launches))


@pytest.fixture
def never_sure(tmp_path):
    model = Model.load(bundled("models") / "launch.ckpt")
    model.meta.calibration["step.l1"] = Curve(threshold=2)
    write_model(tmp_path / "m.ckpt", model.meta, model.network)
    return "ckpt=m.ckpt"


def offered(printed):
    return "kernels:\n" + printed.partition("\nkernels:\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize(
    "name",
    ["mine", "void lib::mine<4, float>(float*)", "_ZN3lib4mineEPf", 'a[0] "b": #c*', "é\x1b[2J\U0001f600\\"],
)
def test_the_offered_rule_labels_its_kernel_and_no_other(tracegen, tmp_path, never_sure, name):
    profile(tmp_path / "p.json", (name, 900), (SGEMM, 500))
    printed = tracegen("predict", "p.json", never_sure, "out=o").out
    rules = offered(printed)
    assert len(rules.splitlines()) == 2
    (tmp_path / "rules.yaml").write_text(rules.replace(": other", ": attention"), "utf-8")
    printed = tracegen("predict", "p.json", never_sure, "rules=rules.yaml", "out=o").out
    with (tmp_path / "o" / "launches.csv").open(encoding="utf-8", newline="") as file:
        assert [row["l1"] for row in csv.DictReader(file)] == ["attention", "matmul"]
    assert "kernels:" not in printed


def test_no_rule_is_offered_that_would_take_another_kernel_too(tracegen, tmp_path, never_sure):
    profile(tmp_path / "p.json", ("volta", 900), (SGEMM, 500))
    assert "kernels:" not in tracegen("predict", "p.json", never_sure, "out=o").out


def test_rules_are_offered_for_the_five_longest_functions(tracegen, tmp_path, never_sure):
    kernels = [(f"mine{i}", 10 * i) for i in range(1, 8)] + [("void t<1>()", 100), ("void t<2>()", 100)]
    profile(tmp_path / "p.json", *kernels)
    lines = offered(tracegen("predict", "p.json", never_sure, "out=o").out).splitlines()
    assert lines[1:3] == ['  "t": other  # 200.00 µs', '  "mine7": other  # 70.00 µs']
    assert len(lines) == 6
    assert "kernels:" not in tracegen("predict", "p.json", never_sure, "labels=model", "out=o").out


def test_a_notice_is_given_only_where_it_helps(tracegen, tmp_path):
    profile(tmp_path / "one.json", (SGEMM, 10), (SGEMM, 10))
    printed = tracegen("predict", "one.json", "out=o").out
    assert "Missing" not in printed
    assert "steps" not in printed
    profile(tmp_path / "several.json", (SGEMM, 10), (SGEMM, 10), ("mine", 10))
    printed = tracegen("predict", "several.json", "out=o").out
    assert "`launch` channels" in printed
    assert "No steps were found" in printed


def test_a_comparison_is_printed_without_the_reports_of_its_files(tracegen, tmp_path):
    printed = tracegen("predict", FAULTS / "overlap" / "before.json", FAULTS / "overlap" / "after.json", "out=o").out
    assert printed.startswith("Comparing 2 profiles\n")
    assert printed.count("\n1. ") == 1
    assert "device 0" not in printed
    assert (tmp_path / "o" / "before" / "report.html").exists()


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("public/ncu/sglang_04.csv.gz", True),
        ("public/ncu/speedy_scan_01.csv.gz", False),
        ("public/kineto/mi300_sglang_decode.json.gz", False),
    ],
)
def test_missing_channels_are_named_where_they_make_the_model_unsure(tracegen, shared, path, named):
    printed = tracegen("predict", shared / path, "out=o").out
    assert ("lacks channels that the model needs" in printed, "Missing" in printed) == (named, named)


def test_a_kernels_limit_takes_the_place_of_its_classes_means(tracegen, shared):
    printed = tracegen("predict", shared / "profiles/ncu/gui_export_h800.csv").out
    assert "is limited by" in printed and "Measured while" not in printed


def test_a_capture_in_a_given_folder_is_no_profile_to_compare(tracegen, shared, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(shared / "public/kineto/mi300_sglang_decode.json.gz", tmp_path / "run")
    shutil.copy(shared / "serving/mi300_sglang_decode.capture.json.gz", tmp_path / "run/graphs[0].json.gz")
    assert "Comparing" not in tracegen("predict", "run", "capture=run/graphs[0].json.gz", "out=o").out
    assert "aten::mm" in (tmp_path / "o/operators.csv").read_text()
    assert "takes in every file" in tracegen("predict", "run", "capture=run", status=2).err


@pytest.mark.parametrize("setting", ["capture=graphs.json", "max_slowdown=0.05"])
def test_record_refuses_what_only_predict_can_use(tracegen, setting):
    assert "give it to `tracegen predict`" in tracegen("record", setting, "--", "true", status=2).err
