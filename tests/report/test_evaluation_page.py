"""The files of `evaluate`, and its page in a browser."""

import csv
import re
import shutil

import numpy as np
import pytest
from builders import planted_corpus, write_kernelsight_trace

from tracegen import evaluate, train
from tracegen.corpus.index import read_index
from tracegen.labels.taxonomy import L2
from tracegen.report.mistakes import MOST_RIGHT_TRACES, MOST_WRONG_TRACES, right_traces, wrong_traces
from tracegen.system.outputs import report_files
from tracegen.traces.channels import channel_names

GEMM, CONV, RELU = map(L2.index, ("matmul_gemm", "conv_conv2d_pointwise", "activation_relu"))
ODD_NAME = "<img src=x>$^$ядро" + "x" * 80
LEARNING = {"model": {"width": 16}, "fit": {"min_crops": 3200, "batch_size": 64}, "trainer": {"max_epochs": 3}}
_TOO_WIDE = """
    document.querySelectorAll("details").forEach((node) => { node.open = true; });
    return [document.documentElement, ...document.querySelectorAll("table")]
        .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.textContent.slice(0, 60));
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run, and its report on a corpus in which a GEMM is labelled twice as a convolution and once as a ReLU."""
    folder = tmp_path_factory.mktemp("evaluation")
    planted_corpus(folder / "c", classes=(GEMM, RELU), groups=10, bins=8)
    train(folder / "c", folder / "run", **LEARNING)
    shutil.copytree(folder / "c/kernels", folder / "other/kernels")
    gemm = np.load(next(e for e in read_index(folder / "c") if e.label.l2 == GEMM).location.tensor)["data"]
    for name, label in ((ODD_NAME, CONV), (ODD_NAME + "2", CONV), ("relu", RELU)):
        write_kernelsight_trace(folder / "other", "mine", name, gemm, np.where(gemm.any(0), label, -1))
    evaluate(folder / "run", folder / "other", part="all", out=folder / "report", figures="svg", importance=True)
    return folder


@pytest.fixture
def report(page, folder):
    page.visit(folder / "report/report.html")
    return page


def figures_in(folder):
    return {path.name for path in folder.iterdir() if path.suffix in (".png", ".pdf", ".svg")}


def test_the_figures_lie_beside_the_page_in_the_chosen_format(folder):
    stems = ["confusion_l1", "confusion_l2", "confusion_l1_bin", "confusion_l2_bin", "curves", "importance"]
    stems += [f"confusion_l2{unit}_{l1}" for unit in ("", "_bin") for l1 in ("conv", "activation")]
    stems += ["trace_wrong_1", "trace_wrong_2", "trace_right_1", "trace_right_2"]
    assert figures_in(folder / "report") == {f"{stem}.svg" for stem in stems}
    assert all(f">{label}<" in (folder / "report/curves.svg").read_text() for label in ("Epoch", "Loss"))
    rows = list(csv.DictReader((folder / "report/importance.csv").open()))
    assert [row["kind"] for row in rows] == ["channel"] * 24 + ["family"] * 4


@pytest.mark.usefixtures("blank_figures")
def test_a_report_in_another_format_moves_aside_whole(folder, tmp_path):
    out = shutil.copytree(folder / "report", tmp_path / "out")
    before = {path.name for path in out.iterdir()}
    (out / "confusion_l2_final.pdf").write_text("mine")
    evaluate(folder / "run", out=out, figures="pdf")
    assert {path.name for path in (out / "earlier/1").iterdir()} == before
    assert not list(out.glob("*.svg")) and not (out / "importance.csv").exists()
    for name in (f"trace_wrong_{MOST_WRONG_TRACES}.png", f"trace_right_{MOST_RIGHT_TRACES}.png"):
        (out / name).touch()
    assert {path.name for path in {*out.iterdir()} - {*report_files(out)}} == {"earlier", "confusion_l2_final.pdf"}


@pytest.mark.usefixtures("blank_figures")
def test_without_l2_labels_no_l2_matrix_is_drawn(folder, tmp_path):
    planted_corpus(tmp_path / "c", classes=(GEMM, RELU), groups=2, bins=8, l1_only=(GEMM, RELU))
    evaluate(folder / "run", tmp_path / "c", part="all", out=tmp_path / "out")
    assert {name for name in figures_in(tmp_path / "out") if "confusion" in name} == {
        "confusion_l1.png",
        "confusion_l1_bin.png",
    }
    assert "nothing has an L2 label" in (tmp_path / "out/report.html").read_text()


def test_mistakes_at_l1_come_first_and_an_unlabelled_trace_is_none():
    keys = ("true_l1", "true_l2", "l1", "l2", "l1_confidence", "l2_confidence")
    rows = [
        ("a", "a_x", "a", "a_y", 1.0, 1.0),
        ("", "", "a", "a_x", 1.0, 1.0),
        ("a", "a_x", "b", "b_x", 0.6, 0.5),
        ("a", "a_y", "b", "b_x", 0.7, 0.1),
        ("b", "", "b", "b_x", 0.9, 0.9),
    ]
    per_trace = [dict(zip(keys, row, strict=True)) for row in rows]
    assert (wrong_traces(per_trace), right_traces(per_trace)) == ([3, 0], [4])


def test_the_page_starts_with_its_warning_and_the_worst_classes(report):
    assert report.texts("h2")[0] == "Worst classes (all, leaks)"
    assert report.in_sight(".warning") and "was stopped" not in report.find("body").text
    worst, next_worst, _ = report.rows("worst-l1")
    assert (worst["Class"], worst["F1"], worst["Taken for"].strip()) == ("conv", "0.000", "matmul 100%")
    assert next_worst["Class"] == "matmul" and next_worst["Taken for"].endswith("the answer for some conv, activation")


def test_a_mistake_is_explained(report):
    assert report.texts("article h3") == [f"{L2[truth]}, taken for matmul_gemm" for truth in (CONV, RELU)]
    assert report.texts("article p code")[0].startswith(f"mine/{ODD_NAME}")
    assert report.texts(".likeliest td:first-child")[0] == "matmul_gemm"
    assert report.texts(".nearest td:nth-child(2)") == ["matmul_gemm"] * 6
    assert "No training trace is mostly conv_conv2d_pointwise" in report.texts("article")[0]
    assert not re.search(r"[a-z]\.[A-Z]|-0\.000\b", " ".join(report.texts("p, td")))
    assert report.texts("article + article .deciding th")[-2:] == ["In matmul_gemm", "In activation_relu"]
    assert set(report.texts(".deciding td:first-child")) < set(channel_names("counters"))


def test_tables_sort_numbers_as_numbers_and_by_keyboard(report):
    report.click("#classes-l1-trace th button", "Support")
    assert report.column("classes-l1-trace", "Support") == ["11", "10", "2"]
    report.press("ENTER")
    assert report.column("classes-l1-trace", "Support") == ["2", "10", "11"]
    report.press("TAB", "TAB", "TAB", "SPACE")
    assert report.texts("#classes-l1-trace th[aria-sort=descending]") == ["F1"]
    assert report.column("classes-l1-trace", "Class") == ["activation", "matmul", "conv"]
    report.click("#importance-channel th button", "Channel")
    names = report.column("importance-channel", "Channel")
    assert [name[0].lower() for name in names] == sorted(name[0].lower() for name in names)


@pytest.mark.parametrize("width", [400, 700, 940, 1000, 1400])
def test_nothing_scrolls_sideways(report, width):
    report.set_up(width)
    assert report.run(_TOO_WIDE) == []


@pytest.mark.slow
def test_the_page_works_in_firefox(firefox, folder):
    firefox.visit(folder / "report/report.html")
    firefox.click("#classes-l1-trace th button", "Support")
    assert firefox.column("classes-l1-trace", "Support") == ["11", "10", "2"]
    firefox.click(".enlarge")
    assert firefox.find("dialog img").is_displayed() and firefox.run(_TOO_WIDE) == []


def test_a_matrix_opens_at_full_size(report):
    report.set_up(400)
    report.click(".enlarge:has([alt='L1 confusion matrix per trace'])")
    shown, natural = report.run("return [arguments[0].width, arguments[0].naturalWidth]", report.find("dialog img"))
    assert report.find("dialog").is_displayed() and shown == natural > 800
    report.press("ESCAPE")
    assert not report.find("dialog").is_displayed()
    report.press("ENTER")
    assert report.find("dialog img").get_attribute("alt") == "L1 confusion matrix per trace"
    report.click("dialog button")
    assert not report.find("dialog").is_displayed()
