"""Figures fit a page, keep their text, and lose no count."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from builders import recording, write_kernelsight_trace

from tracegen.corpus.captions import Caption, read_caption
from tracegen.corpus.layout import Location, trace_at
from tracegen.corpus.store import store
from tracegen.labels.taxonomy import L1, L2
from tracegen.report.figures import curves_figure, rendered, trace_figure
from tracegen.report.matrices import confusion_figure, matrices_by_l1, whole_matrix
from tracegen.report.page import percent
from tracegen.traces.channels import channel_names

CHANNELS = channel_names("counters")


def svg(figure):
    """Its width in inches, and the size of each text in points."""
    root = ElementTree.fromstring(rendered(figure, "svg"))
    sizes = {node.text: float(re.search(r"([\d.]+)px", node.get("style"))[1]) for node in root.findall(".//{*}text")}
    return float(root.get("width").removesuffix("pt")) / 72, sizes


def trace(name="m/v", values=None, kind="bins", edges=(0, 2e6, 4e6, 6e6, 8e6)):
    values = np.full((24, 4), 0.5) if values is None else values
    caption = Caption(name, kind, edges and np.array(edges))
    return trace_figure(values, CHANNELS, {"L1": np.array([0, 0, 1, -1])}, "measured", caption, range(30), CHANNELS)


def counts_of(*cells):
    counts = np.zeros((len(L2), len(L2)), int)
    for true, predicted, count in cells:
        counts[L2.index(true), L2.index(predicted)] = count
    return counts


FULL = np.eye(len(L2), dtype=int) * 10**6 + 1
FIGURES = {
    "l2": lambda: confusion_figure(whole_matrix(FULL), "L2"),
    "l2 with numbers": lambda: confusion_figure(whole_matrix(np.diag((np.arange(len(L2)) >= 45) * 10**6)), "L2"),
    "one l1 class": lambda: confusion_figure(dict(matrices_by_l1(FULL))["activation"], "activation"),
    "trace": lambda: trace("ops/" + "conv_convtranspose3d/" * 30),
    "curves": lambda: curves_figure({"train_loss": {1: 2.0}, "val_l1_macro_f1": {1: 0.5}}, 1, "Training", "bin"),
}


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_is_legible_at_the_width_of_a_page(name):
    width, sizes = svg(FIGURES[name]())
    assert width <= 7.01
    assert min(sizes.values()) >= (5.5 if name.startswith("l2") else 6)


def test_a_pdf_embeds_truetype_fonts_and_is_the_same_each_time():
    first, second = (rendered(trace(), "pdf") for _ in range(2))
    assert b"/FontFile2" in first and b"/Type3" not in first
    assert first == second


def test_l2_labels_lack_the_prefix_and_their_l1_classes_are_named():
    counts = counts_of(("matmul_gemm", "conv_conv2d_pointwise", 3), ("matmul_bmm", "matmul_bmm", 1))
    texts = svg(confusion_figure(whole_matrix(counts), "L2"))[1]
    assert {"gemm (3)", "conv2d_pointwise", "matmul", "conv"} <= texts.keys()
    assert not any("matmul_" in text for text in texts)


def test_the_matrix_of_an_l1_class_keeps_what_was_taken_for_another():
    counts = counts_of(
        ("matmul_gemm", "matmul_gemm", 996),
        ("matmul_gemm", "matmul_bmm", 1),
        ("matmul_gemm", "conv_conv2d_pointwise", 1),
        ("matmul_gemm", "conv_conv2d_standard", 2),
        ("loss_mse", "loss_mse", 5),
    )
    ((name, matrix),) = matrices_by_l1(counts)
    assert (name, matrix.rows, matrix.columns) == ("matmul", ["bmm", "gemm"], ["bmm", "gemm", "conv"])
    assert matrix.counts.tolist() == [[0, 0, 0], [1, 996, 3]]
    assert {"<1", ">99", "gemm (1,000)"} <= svg(confusion_figure(matrix, name))[1].keys()
    assert sum(matrix.counts.sum() for _, matrix in matrices_by_l1(FULL)) == FULL.sum()
    assert list(map(percent, (0, 0.5, 1))) == ["0%", "50%", "100%"]


def test_no_counts_give_no_matrix():
    assert whole_matrix(np.zeros((len(L1), len(L1)), int)) is whole_matrix(counts_of()) is None
    assert not list(matrices_by_l1(counts_of()))


def test_small_values_differ_from_zero_and_zero_from_missing():
    (heat, *_) = trace(values=np.tile([np.nan, 0, 0.003, 0.03], (24, 1))).axes
    image = heat.images[0]
    colours = image.to_rgba(image.get_array())[0]
    assert colours[0, 3] == 0
    colours[0] = heat.get_facecolor()
    assert (np.abs(np.diff(colours, axis=0)).max(1) > 0.2).all()


def test_a_trace_has_a_time_axis_a_labelled_colour_bar_and_a_legend_within_the_picture():
    assert {"m/v", "Time (ms)", "8", "Channel value (log scale)", "no class"} <= svg(trace())[1].keys()
    assert {"10", "11", "900"} <= svg(trace(kind="launches", edges=(0, 10e3, 11e3, 500e3, 900e3)))[1].keys()
    assert "Time bin (the trace stores no times)" in svg(trace(edges=None))[1]
    root = ElementTree.fromstring(rendered(trace(), "svg"))
    key = next(node for node in root.findall(".//{*}text") if node.text == "no class")
    assert 0 < float(key.get("y")) < float(root.get("height").removesuffix("pt"))


@pytest.mark.filterwarnings("error")
def test_a_name_stays_text():
    figure = trace(r"$\nope{$ <b>&ядро 行列" + "\x07\udcff")
    assert rendered(figure, "png").startswith(b"\x89PNG") and rendered(figure, "pdf").startswith(b"%PDF")
    assert r"$\nope{$ <b>&ядро 行列\x07\udcff" in svg(figure)[1]


def test_the_caption_of_a_recording(tmp_path):
    place = Location(tmp_path, "m", "a/b")
    store(place, recording([(500, 1500), (3500, 4596)]))
    assert read_caption(place, "launches").edges_ns.tolist() == [0, 3000, 4096]
    for given, name in ((place, "m/a/b"), (trace_at(place.folder), "m/a/b"), (place.tensor, "tensor_input.npz")):
        caption = read_caption(given, "bins")
        assert (caption.name, caption.edges_ns.tolist()) == (name, list(range(0, 4097, 8)))


@pytest.mark.parametrize(
    ("stored", "edges"), [([7, 9, 11], [0, 2, 4]), ([7, 9], None), ([0, 0, 0], None), (["a", "b", "c"], None)]
)
def test_the_caption_of_a_tensor_alone(tmp_path, stored, edges):
    write_kernelsight_trace(tmp_path, "m", "", np.ones((24, 2)), np.ones(2, int))
    place = Location(tmp_path, "m", "")
    np.savez(place.tensor, data=np.ones((24, 2)), time_edges_ns=stored)
    caption = read_caption(place, "bins")
    assert (caption.name, None if caption.edges_ns is None else caption.edges_ns.tolist()) == ("m", edges)
