"""The page of `predict` in Chromium, and once in Firefox. `conftest.py` has the fixtures `page` and `firefox`."""

import json
import re

import pytest
from builders import kineto_events, write_ncu, write_profile
from programs import server

from tracegen.analysis.comparison import Comparison
from tracegen.api.predict import predict
from tracegen.report import prediction
from tracegen.report.comparison import write_compared
from tracegen.report.page import COLOURS, head
from tracegen.traces.formulas import THROUGHPUT

pytestmark = pytest.mark.slow
HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\"> $title"
LONG = f"void at::native::gemm<{'float, ' * 60}needle_at_the_end>(Params)"
VARIANT = LONG.replace("needle", "thread")
TWO = [("gemm", 0, 600, "aten::mm"), ("relu", 800, 200, "aten::relu")]
INK, LANE = "#1b1f24", "stream 7"
UNITS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}


def host_span(name, first, last, category="user_annotation"):
    """A span on the host around the calls of these launches of `kineto_events`."""
    start, end = 10 * first - 1, 10 * last + 8
    return {"ph": "X", "pid": 1, "tid": "0.7", "cat": category, "name": name, "ts": start, "dur": end - start}


def training(kernel=LONG, inner="block", module="Linear"):
    """Steps 5, 6 and 7, which start 1,000 µs apart. The last launch is a copy, and step 6 has the most work."""
    launches, spans = [], []
    for i, extra in enumerate([0, 50, 20]):
        at, first = 1000 * (i + 1), 5 * i
        launches += [
            (kernel, at, 200, "aten::mm"),
            ("relu_kernel", at + 200, 50, "aten::relu"),
            ("ncclDevKernel_AllReduce", at + 250, 300, None),
            ("gemm_backward", at + 550, 100, "aten::mm"),
            ("nll_loss_kernel", at + 700, 10 + extra, "aten::nll_loss_forward"),
        ]
        spans += [
            host_span(f"ProfilerStep#{5 + i}", first, first + 4),
            host_span(inner, first, first + 1) | {"ts": 10 * first - 0.5},
            host_span(f"nn.Module: {module}_0", first, first, "python_function"),
            host_span("autograd::engine::evaluate_function: MmBackward0", first + 3, first + 3, "cpu_op"),
        ]
    copy = {"ph": "X", "cat": "gpu_memcpy", "name": "Memcpy DtoH (Device -> Pageable)", "ts": 3730, "dur": 20}
    return [*kineto_events(launches), *spans, copy | {"args": {"device": 0, "stream": 7, "bytes": 40_000}}]


def with_shapes(path, gpu="NVIDIA H100 80GB HBM3"):
    """A product at 137 TFLOP/s, and an addition that fits in the cache and is quicker than the memory."""
    events = kineto_events([("gemm", 100, 1000, "aten::mm"), ("add", 1200, 5, "aten::add")])
    for event in events:
        if event["cat"] == "cpu_op":
            sizes = [4096 if event["name"] == "aten::mm" else 2048, 4096]
            event["args"] = {"Input Dims": [sizes] * 2, "Input type": ["c10::BFloat16"] * 2}
    path.write_text(json.dumps({"traceEvents": events, "deviceProperties": [{"id": 0, "name": gpu, "numSms": 132}]}))
    return path


def around(view, start, end):
    """Whether the view holds that time, and little else."""
    return view[0] <= start and view[1] >= end and view[1] - view[0] <= 1.51 * (end - start)


def labels(page):
    """The texts on the timeline when it shows everything."""
    page.run("window.drawn = []; CanvasRenderingContext2D.prototype.fillText = (text) => drawn.push(text)")
    page.click("#reset")
    return page.run("return drawn")


def test_the_timeline_is_coloured_zooms_and_moves(page):
    page.open(kineto_events(TWO))
    assert page.view() == [0, 1000]
    assert [page.colour(LANE, time) for time in (500, 900)] == [COLOURS["matmul"], COLOURS["activation"]]
    page.click("#zoom-in")
    assert page.view() == [250, 750]
    page.actions().drag_and_drop_by_offset(page.find("#timeline"), -200, 0).perform()
    page.settle()
    assert page.view()[0] > 300 and not page.chosen()
    page.click("#reset")
    assert page.view() == [0, 1000]


def test_launches_narrower_than_a_pixel_still_show_their_class(page):
    page.open(kineto_events([("k", i, 1, "aten::mm" if i < 2500 else "aten::sum") for i in range(5000)]))
    assert [page.colour(LANE, time) for time in (1250, 3750)] == [COLOURS["matmul"], COLOURS["reduction"]]


def test_any_kernel_is_found_by_its_whole_name_and_the_columns_sort(page):
    many = [(f"kernel_{i:03}", 1000 * i, 500 - i, "aten::mm") for i in range(300)]
    page.open(kineto_events([*many, (LONG, 400_000, 1, "aten::relu")]))
    assert page.column("kernels", "Kernel") == [name for name, *_ in many[:20]]
    page.click("#kernels button", "Next page")
    assert page.column("kernels", "Kernel")[0] == "kernel_020"
    assert page.texts("#kernels [role=status]") == ["21 to 40 of 301 kernels"]
    page.click("#kernels th button", "Time")
    assert page.column("kernels", "Time")[:2] == ["1.00 µs", "201.00 µs"]
    page.search("kernels", "NEEDLE_at gemm")
    assert page.column("kernels", "Launches") == ["1 launch"]
    page.click("#kernels summary")
    assert LONG in page.find("#kernels td").text
    page.search("kernels", "no such name")
    assert page.texts("#kernels [role=status]") == ["0 kernels found"]


def test_a_class_leads_to_its_kernels_and_a_kernel_to_its_launches(page):
    operators = ["aten::mm", "aten::relu", "aten::relu", "aten::mm", "aten::relu"]
    names = ["shared", "shared", "other", "gemm", "shared"]
    page.open(kineto_events([(names[i], 1000 * i, 100, operator) for i, operator in enumerate(operators)]))
    page.click("#classes td button", "activation")
    found = [(row["Kernel"], row["Time"], row["Launches"]) for row in page.rows("kernels")]
    assert found == [("shared", "200.00 µs", "2 launches"), ("other", "100.00 µs", "1 launch")]
    assert page.in_sight("#kernels table")

    page.click("#kernels td button", "2 launches")
    assert page.in_sight("#timeline") and page.texts("#position") == ["1 of 2"]
    lit = [page.colour(LANE, 1000 * i + 50) in COLOURS.values() for i in range(5)]
    assert lit == [False, True, False, False, True]
    page.press("n")
    assert (page.chosen()["Start"], page.texts("#position")) == ("4 ms", ["2 of 2"])
    assert page.view()[0] > 1100
    page.click("#previous")
    assert page.chosen()["Start"] == "1 ms"
    page.click("#previous")
    page.click("#next")
    assert page.chosen()["Start"] == "1 ms"
    page.click("#clear")
    assert page.colour(LANE, 50) == COLOURS["matmul"] and not page.chosen()
    page.browser.back()
    page.wait(lambda: page.in_sight("#kernels table"))


def test_steps_and_ranges_are_marked_and_zoom_when_chosen(page):
    page.open(training())
    assert page.texts("#lane-titles div") == ["steps", "ranges", LANE, "copies"]
    assert page.colour("steps", 1400) == page.colour("steps", 400) != page.colour("steps", 900)
    assert page.colour("ranges", 1200) != page.colour("ranges", 1500)
    page.point("steps", 1400, click=True)
    assert around(page.view(), 1000, 1760) and page.chosen() == {"Step": "6", "Start": "1 ms", "Duration": "1 ms"}
    page.point("ranges", 1100, click=True)
    assert around(page.view(), 1000, 1250) and page.chosen()["Range"] == "block"

    page.click("#steps td button", "step 7")
    assert around(page.view(), 2000, 2730) and page.in_sight("#timeline")
    page.click("#ranges td button", "3 times")
    assert around(page.view(), 0, 250) and page.in_sight("#timeline")
    page.press("p")
    assert around(page.view(), 2000, 2250)
    page.search("ranges", "step#6")
    page.click("#ranges td button")
    assert around(page.view(), 1000, 1760)


def test_thousands_of_steps_and_ranges_can_all_be_reached(page):
    spans = [host_span(name, i, i) for i in range(2000) for name in (f"ProfilerStep#{i}", f"request {i} of many")]
    page.open([*kineto_events([("k", 100 * i, 90 - i // 100, "aten::mm") for i in range(2000)]), *spans])
    assert page.run("return document.querySelectorAll('*').length") < 2000
    page.search("steps", "1998")
    page.click("#steps td button")
    assert around(page.view(), 199_800, 199_900)
    page.search("ranges", "request 1997")
    page.click("#ranges td button")
    assert around(page.view(), 199_700, 199_771)


def test_a_chosen_launch_is_outlined_and_described_and_the_tooltip_clears(page):
    page.open(training())
    page.point(LANE, 1100)
    assert page.find("#pointed").text.endswith("200.00 µs · matmul · aten::mm") and not page.chosen()
    assert page.colour(LANE, 1100, down=-1) != INK
    page.point(LANE, 1100, click=True)
    assert page.colour(LANE, 1100, down=-1) == INK
    expected = {"Kernel": LONG, "Start": "1 ms", "Duration": "200 µs", "Operator": "aten::mm", "Class": "matmul"}
    assert page.chosen().items() >= (expected | {"Step": "6", "Phase": "forward"}).items()
    page.point(LANE, 1400)
    assert "nccl" in page.find("#pointed").text
    page.actions().move_to_element(page.find("#keys")).perform()
    assert page.texts("#pointed") == [""] and page.chosen()["Kernel"] == LONG


def test_the_keyboard_alone_chooses_and_zooms(page):
    page.open(training())
    page.press(*["TAB"] * len(page.texts("nav a, #zoom-in, #zoom-out, #reset, #timeline")), "RIGHT")
    assert page.chosen()["Kernel"] == LONG and page.colour(LANE, 100, down=-1) == INK
    page.press("RIGHT", "RIGHT", "RIGHT", "RIGHT", "LEFT")
    assert page.chosen().items() >= {"Kernel": "gemm_backward", "Start": "550 µs", "Phase": "backward"}.items()
    page.press("UP", "UP", "RIGHT", "ENTER")
    assert page.chosen()["Step"] == "6" and around(page.view(), 1000, 1760)
    page.press("DOWN", "DOWN", "DOWN")
    assert page.chosen().items() >= {"Copy": "Memcpy DtoH", "Size": "40 KB"}.items() and page.view()[1] == 2750
    page.press("0", "ESCAPE")
    assert page.view() == [0, 2750] and not page.chosen()


def test_the_wheel_scrolls_the_page_unless_the_timeline_is_in_use(page):
    from selenium.webdriver import Keys
    from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

    def wheel(actions, by):
        return actions.scroll_from_origin(ScrollOrigin.from_element(page.find("#timeline")), 0, by)

    page.open(kineto_events(TWO))
    wheel(page.actions(), 50).perform()
    page.wait(lambda: page.run("return scrollY") == 50)
    wheel(page.actions(), -50).perform()
    page.wait(lambda: page.run("return scrollY") == 0)
    assert page.view() == [0, 1000]
    wheel(page.actions().key_down(Keys.CONTROL), -250).key_up(Keys.CONTROL).perform()
    page.wait(lambda: page.view() == pytest.approx([250, 750], abs=2))

    page.point(LANE, 500, click=True)
    top = page.run("return scrollY")
    wheel(page.actions(), 250).perform()
    page.wait(lambda: page.view() == [0, 1000])
    assert page.run("return scrollY") == top
    page.press("ESCAPE")
    wheel(page.actions(), 50).perform()
    page.wait(lambda: page.run("return scrollY") > top)


def test_the_largest_row_comes_first_in_every_table(page):
    page.open(training())
    expected = ["matmul", "communication", "idle", "activation", "loss", "copies", "unsure"]
    assert page.column("classes", "Class") == expected
    assert page.column("steps", "Step") == ["step 5", "step 6", "step 7"]
    tables = page.run("""return [...document.querySelectorAll("table")].map((table) => [...table.tBodies[0].rows].map(
        (row) => row.cells[table.querySelector("[aria-sort=descending]").cellIndex].textContent))""")
    assert len(tables) >= 12
    for cells in tables:
        times = [float(number) * UNITS[unit] for number, unit in map(str.split, cells)]
        assert times == sorted(times, reverse=True)


def test_a_gap_or_a_kind_of_copy_leads_to_the_timeline(page):
    page.open(training())
    page.click("#gaps td button", "290.00 µs")
    assert around(page.view(), 710, 1000) and page.in_sight("#timeline")
    assert page.chosen().items() >= {"Start": "710 µs", "Before it": "nll_loss_kernel"}.items()
    assert page.colour(LANE, 850, down=-1) == INK
    page.click("#copies td button", "Memcpy DtoH")
    assert page.chosen()["Start"] == "2.73 ms"
    assert page.column("communication", "Time") == ["900.00 µs"]


def test_a_gap_has_its_neighbours_whole_names_and_enter_returns_to_it(page):
    page.open(training())
    page.click("#gaps td button", "290.00 µs")
    assert page.chosen()["After it"] == LONG
    page.press("0", "ENTER")
    assert around(page.view(), 710, 1000)


def test_going_to_a_step_ends_an_earlier_highlight(page):
    page.open(training())
    page.click("#copies td button")
    page.click("#steps td button", "step 6")
    assert page.colour(LANE, 1100) == COLOURS["matmul"] and not page.find("#highlight").is_displayed()


@pytest.mark.parametrize("row", ["idle", "copies"])
def test_the_keyboard_follows_a_link_to_another_section(page, row):
    page.open(training())
    page.click("#classes td button", row)
    page.press("TAB")
    assert page.in_sight(f"#{row} button:focus")


def test_a_narrow_step_keeps_its_number(page):
    spans = [host_span(f"ProfilerStep#{1000 + i}", i, i) for i in range(20)]
    page.open([*kineto_events([("k", 100 * i, 90, "aten::mm") for i in range(20)]), *spans])
    assert "1007" in labels(page)


def test_a_label_ends_before_an_item_that_overlaps_it(page):
    page.open(kineto_events([("a_kernel_with_a_long_name", 0, 1000, "aten::mm"), ("b", 60, 100, "aten::relu")]))
    assert any(re.fullmatch("a_ker.*…", label) for label in labels(page))


def test_a_step_has_no_duration_without_start_times(page, tmp_path):
    names = ["sgemm", "relu", "nll_loss_forward", "nll_loss_backward"] * 8
    page.open_file(write_ncu(tmp_path / "p.csv", [(name, 5000, {}) for name in names]))
    page.click("#steps td button")
    assert page.chosen()["Duration"] == page.column("steps", "Duration")[0] == "unknown"


@pytest.mark.parametrize("width", [900, 400])
def test_a_comparison_shows_every_figure_and_whole_names_without_scrolling_sideways(page, tmp_path, width):
    summary = predict(write_profile(tmp_path / "p.json", training())).summary
    page.set_up(width)
    write_compared(tmp_path, Comparison({"recommender_before": summary, "recommender_after": summary}))
    page.visit(tmp_path / "comparison.html")
    assert LONG not in page.find("body").text
    page.click("summary", next(text for text in page.texts("summary") if text.startswith("gemm<")))
    assert LONG in page.find("details[open]").text
    assert page.run("return [...document.querySelectorAll('html, table')].every((n) => n.scrollWidth <= n.clientWidth)")


def test_the_roofline_has_roofs_for_known_gpus_and_marks_rates_above_them(page, tmp_path):
    page.open_file(with_shapes(tmp_path / "p.json"))
    product, addition = page.rows("operators")
    assert (product["TFLOP/s"], product["Bound by"], product["Share of peak"]) == ("137", "compute", "13.9%")
    assert (addition["GB/s"], addition["Share of peak"]) == ("10,066", "▲ 300.5%")
    assert page.texts("#roofline .peak") == ["bf16: 989 TFLOP/s", "memory: 3,350 GB/s"]
    large, small = page.find("#roofline circle"), page.find("#roofline circle.above")
    assert large.rect["width"] > small.rect["width"] and large.value_of_css_property("fill") == "rgb(31, 119, 180)"
    under_roof = """const x = arguments[0].cx.baseVal.value, y = arguments[0].cy.baseVal.value;
        const [x0, y0, x1, y1] = document.querySelector(".roof").getAttribute("d").match(/[\\d.]+/g).map(Number);
        return y > Math.max(y0 + (x - x0) / (x1 - x0) * (y1 - y0), y1)"""
    assert [page.run(under_roof, point) for point in (large, small)] == [True, False]
    page.actions().move_to_element(page.centred(large)).perform()
    assert "137 TFLOP/s" in page.find("#pointed").text

    page.open_file(with_shapes(tmp_path / "p.json", "A GPU of the future"))
    assert (len(page.texts("#roofline circle")), page.texts("#roofline .roof")) == (2, [])
    assert page.column("operators", "Share of peak") == ["unknown"] * 2


def test_what_a_file_lacks_is_unknown_and_its_section_says_what_to_record(page, tmp_path):
    page.open_file(write_ncu(tmp_path / "p.csv", [("sgemm", 5000, {THROUGHPUT["sm"]: 42})]))
    times = {row["Class"]: row["Time"] for row in page.rows("classes")}
    assert (times["matmul"], times["idle"], times["copies"]) == ("5.00 µs", "unknown", "unknown")
    assert page.column("utilisation", "SM throughput") == ["42.0%"]
    for section in ("phases", "steps", "operators", "idle-time", "gaps", "copies", "modules", "ranges"):
        assert re.search("[Rr]ecord", page.find(f"#{section} .absent").text)
    page.point(page.texts("#lane-titles div")[0], 2, click=True)
    assert [page.chosen()[fact] for fact in ("Start", "Operator", "Step", "Phase")] == ["unknown"] * 4


def test_each_gpu_has_its_own_lanes_and_table(page):
    page.open([*kineto_events(TWO), *kineto_events([("sum", 100, 50, "aten::sum")], device=1)])
    assert page.texts("#lane-titles div") == ["GPU 0 stream 7", "GPU 1 stream 7"]
    assert page.colour("GPU 1 stream 7", 120) == COLOURS["reduction"]
    assert page.texts("#classes th:first-child") == ["Class on GPU 0", "Class on GPU 1"]


@pytest.mark.parametrize("width", [900, 400])
def test_nothing_overflows_a_narrow_window(page, tmp_path, width):
    overflowing = """return [...document.querySelectorAll("html, .scrolls")].filter(
        (node) => node.scrollWidth > node.clientWidth).map((node) => node.closest("[id]")?.id ?? "page")"""
    page.set_up(width)
    long = write_profile(tmp_path / f"{'x' * 200}.json", training("k" * 500, "r" * 300, "M" * 300))
    summaries = {}
    for profile in (with_shapes(tmp_path / "p.json"), long):
        summaries[profile.stem] = page.open_file(profile).summary
        page.click("#kernels td button")
        page.run("for (const details of document.querySelectorAll('details')) details.open = true")
        page.settle()
        assert page.run(overflowing) == []
    write_compared(tmp_path, Comparison(summaries))
    page.visit(tmp_path / "comparison.html")
    assert page.run(overflowing) == []


def test_dark_mode_reaches_the_canvas_the_plot_and_the_other_pages(page, tmp_path):
    def brightness(selector, what):
        return max(map(int, re.findall(r"\d+", page.find(selector).value_of_css_property(what))[:3]))

    page.open_file(with_shapes(tmp_path / "p.json"))
    assert brightness("body", "background-color") == 255 and page.colour(LANE, 1050) > "#e0"
    page.set_up(scheme="dark")
    assert brightness("body", "background-color") < 50 and page.colour(LANE, 1050) < "#40"
    assert brightness("body", "color") > 200 and brightness(".roof", "stroke") > 200
    (tmp_path / "other.html").write_text(head("Another page"))
    page.visit(tmp_path / "other.html")
    page.run("document.body.append(new Image(9, 9))")
    assert brightness("body", "background-color") < 50 and brightness("img", "background-color") == 255


def test_the_words_explain_themselves(page, tmp_path):
    page.open([*training(), *kineto_events([("relu_kernel", 5000, 10, None)], stream=8)])
    page.point("stream 8", 4005, click=True)
    assert page.chosen()["Class from"] == "matching launch"
    assert not re.search(r"twin|[Ii]nnermost|`|undefined|null|NaN", page.find("body").text)
    assert '"twin"' in (tmp_path / "out/summary.json").read_text()

    result = page.open(kineto_events(TWO[:1]))
    assert "1 kernel launch on" in page.find("#subject").text
    assert not re.search(r"\b1 (\w+ )?(launches|kernels|steps|operators)", page.find("body").text)
    sentences = ["Most is in `f<b>` & <i>more</i>."], ["Give `rules=FILE`."]
    (tmp_path / "own.html").write_text(prediction.page(result.launches, result.summary, *sentences), "utf-8")
    page.visit(tmp_path / "own.html")
    assert page.texts("#findings li") == ["Most is in f<b> & <i>more</i>."]
    assert page.texts("#findings code, #notes code") == ["f<b>", "rules=FILE"]
    assert page.find("#findings").rect["y"] < page.find("h2").rect["y"]


@pytest.mark.parametrize("width", [1250, 400])
def test_overlapping_kernels_show_their_share_and_their_plain_sum(page, width):
    page.set_up(width)
    page.open([*kineto_events(TWO[:1]), *kineto_events([("relu", 400, 300, "aten::relu")], stream=8)])
    for _ in ("all classes", "one class"):
        assert page.rows("kernels")[0].items() >= {"Time": "500.00 µs", "Summed": "600.00 µs"}.items()
        page.click("#classes td button", "matmul")
    assert "600.00 µs" in page.find("#classes tbody").text and "600.00 µs" in page.find("#kernels tbody").text


def test_a_link_and_a_reload_land_on_their_section(page, tmp_path):
    page.open(training())
    page.browser.get("about:blank")
    page.browser.get((tmp_path / "out/report.html").as_uri() + "#idle")
    page.wait(lambda: page.rows("gaps") and page.in_sight("#idle"))
    page.click("nav a", "Ranges")
    page.browser.refresh()
    page.wait(lambda: page.rows("gaps") and page.in_sight("#in-ranges"))


def reload_keeps_the_place(page):
    page.run("document.getElementById('gaps').scrollIntoView()")
    page.wait(lambda: page.run("return history.state?.id") == "idle")
    page.browser.refresh()
    page.wait(lambda: page.rows("gaps") and abs(page.run("return gaps.getBoundingClientRect().top") - 48) < 2)


def test_a_reload_returns_to_where_the_reader_has_scrolled(page):
    page.open(training())
    reload_keeps_the_place(page)
    page.click("nav a", "Timeline")
    reload_keeps_the_place(page)


def compare(folder):
    profiles = [write_profile(folder / f"{i}.json", training(name)) for i, name in (("a", LONG), ("b", VARIANT))]
    return predict(profiles).write(folder / "compared")


def test_a_changed_template_argument_is_one_row_and_the_pages_link_to_each_other(page, tmp_path):
    page.visit(compare(tmp_path))
    page.click("summary", "gemm<… needle_at_the_end → thread_at_the_end …> changed template arguments")
    assert page.find("details[open]").text.split("\n")[1:] == ["In a:", LONG, "In b:", VARIANT]
    assert "-100" not in page.find("body").text
    page.click("a", "b")
    page.click("#back a")
    assert page.browser.title == "What differs between the profiles"
    page.open(training())
    assert not page.texts("#back")


def test_kernels_with_one_short_name_show_how_they_differ(page):
    page.open(kineto_events([(LONG, 0, 9, None), (VARIANT, 10, 5, None), ("k", 20, 1, None)]))
    assert page.texts("#kernels .difference") == ["needle_at_the_end", "thread_at_the_end"]
    assert page.run("return arguments[0].scrollWidth <= arguments[0].clientWidth", page.find("#kernels summary"))


def test_copies_belong_to_their_ranges(page, shared):
    page.open_file(shared / "profiles/nsys/h100_two_gpus.sqlite")
    page.search("ranges", "FSDP::pre_forward")
    rows = page.rows("ranges")
    while page.texts("#ranges .tools button:enabled")[-1] == "Next page":
        page.click("#ranges button", "Next page")
        rows += page.rows("ranges")
    assert sum(int(row["Copies"]) for row in rows) == 428
    page.click("#ranges td button")
    assert page.chosen()["Range"].startswith("FSDP::pre_forward")


def test_a_class_leads_to_its_gpus_kernels_and_a_search_finds_any_class_and_operator(page):
    page.open([*kineto_events(TWO), *kineto_events([("gemm", 100, 50, "aten::mm"), TWO[1]], device=1)])
    page.click("#classes > div:nth-child(2) td button[title$=kernels]")
    assert page.column("kernels", "Kernel") == ["relu"]
    page.search("kernels", "aten::mm")
    assert [(row["Kernel"], row["Time"]) for row in page.rows("kernels")] == [("gemm", "50.00 µs")]
    page.click("#kernels td button")
    assert (page.chosen()["GPU"], page.texts("#position")) == ("1", ["1 of 1"])
    page.click("#kernels option", "All GPUs")
    assert page.column("kernels", "Time") == ["650.00 µs", "400.00 µs"]


def test_operators_rank_by_the_time_to_save_and_lead_to_their_kernels(page, shared):
    page.open_file(shared / "profiles/kineto/h100_qwen.json.gz")
    page.click("#operators th button", "Saved at peak")
    attention, _, product = page.rows("operators")[:3]
    assert [attention[title] for title in ("Time", "Share of peak", "Saved at peak")] == ["2.72 ms", "19.3%", "2.20 ms"]
    assert product["Operator and shapes"].startswith("aten::mm [8944, 1024], [1024, 2816]")
    page.click("#operators tr:nth-child(3) td button")
    (kernel,) = page.rows("kernels")  # it also runs for other shapes
    assert (kernel["Summed"], kernel["Launches"]) == (product["Time"], "48 launches") and page.in_sight("#kernels")
    page.click("#chosen-call button")
    assert len(page.rows("kernels")) == 20


def test_sizes_sort_as_sizes(page):
    copy = {"ph": "X", "cat": "gpu_memcpy", "name": "Memcpy HtoD", "dur": 5}
    copies = [copy | {"ts": n, "args": {"device": 0, "stream": 7, "bytes": 10**n}} for n in (7, 1, 9, 5)]
    page.open([*kineto_events(TWO), *copies])
    page.click("#sizes summary")
    page.click("#copy-sizes th button", "Size of each")
    assert page.column("copy-sizes", "Size of each") == ["under 4 kB", "4 kB to 1 MB", "1 to 100 MB", "100 MB or more"]


@pytest.mark.parametrize("width", [1250, 400])
def test_a_kernels_limit_is_told_per_grid_and_leads_to_those_launches(page, shared, width):
    page.set_up(width)
    page.open_file(shared / "public/ncu/applied_ai_02.csv.gz")
    first = page.rows("limits")[0]
    assert (first["Limited by"], first["Grid"], first["DRAM"]) == ("DRAM bandwidth", "1953125", "92.8%")
    assert first["Stalls"].startswith("long_scoreboard 75.8% (global or local memory)")
    page.search("limits", "few blocks")
    page.click("#limits th button", "Grid")
    assert page.column("limits", "Grid") == ["1954", "1056"]
    page.click("#limits td button", "3 launches")
    assert page.texts("#position") == ["1 of 3"] and page.in_sight("#timeline")

    page.open(training())
    assert not page.find("#what-limits").is_displayed() and "Kind" not in page.rows("steps")[0]


def test_a_servers_steps_have_kinds_and_each_figure_per_step_names_its_kind(page, tmp_path):
    decode, prefill = "execute_context_0(0)_generation_8(8)", "execute_context_2(900)_generation_0(0)"
    events = server(*[(decode, 100)] * 3, (prefill, 5000), *[(decode, 100)] * 3).events
    page.open(events)
    titles = ("Kind", "Steps", "Requests", "Tokens", "Summed per step")
    assert [[row[title] for title in titles] for row in page.rows("kinds")] == [
        ["decode", "6", "8", "8", "100.00 µs"],
        ["prefill", "1", "2", "900", "5.00 ms"],
    ]
    assert page.column("steps", "Kind") == ["prefill", *["decode"] * 6]
    page.click("#steps td button")
    assert page.chosen().items() >= {"Kind": "prefill", "Requests": "2", "Tokens": "900"}.items()
    page.visit(predict([write_profile(tmp_path / f"{name}.json", events) for name in "ab"]).write(tmp_path / "both"))
    assert "Classes: summed time per decode step" in page.texts("h2")
    assert "a: a.json, the mean of 6 decode steps" in page.find("body").text


def test_a_graphs_kernels_are_found_by_the_operators_of_its_capture(page, shared):
    capture = shared / "serving/mi300_sglang_decode.capture.json.gz"
    page.open_file(shared / "public/kineto/mi300_sglang_decode.json.gz", capture=capture)
    product = page.rows("operators")[0]
    assert product["Operator and shapes"].startswith("aten::mm [32, 4096], [4096, 24576]")
    page.click("#operators td button")
    assert [(row["Summed"], row["Launches"]) for row in page.rows("kernels")] == [(product["Time"], "36 launches")]
    page.search("operators", "aten::mm")
    page.click("#operators th button", "Operator and shapes")
    widths = [re.search(r"(\d+)\]aten", name)[1] for name in page.column("operators", "Operator and shapes")]
    assert widths == ["4096", "6144", "24576", "151936", "4096"]  # the last is [32, 12288] by [12288, 4096]


def test_a_fused_kernel_has_a_bandwidth_and_no_flops(page, shared):
    folder = shared / "serving"
    page.open_file(folder / "vllm_piecewise.json.gz", capture=folder / "vllm_piecewise.capture.json.gz")
    page.search("operators", "triton_poi_fused__to_copy_1")
    assert [(row["TFLOP/s"], row["GB/s"]) for row in page.rows("operators")] == [("unknown", "2,657")]


def test_the_pages_work_in_firefox(firefox, tmp_path):
    page = firefox
    page.visit(compare(tmp_path))
    assert "changed template arguments" in page.find("body").text
    page.click("a", "a")
    page.wait(lambda: page.texts("#timeline[data-draw-ms]"))
    assert all(map(page.rows, ("classes", "steps", "operators", "gaps", "copies", "kernels", "modules", "ranges")))
    assert page.colour(LANE, 1100) == COLOURS["matmul"]
    page.click("#classes td button", "activation")
    assert page.column("kernels", "Time") == ["150.00 µs"]
    page.click("#kernels td button")
    page.press("n")
    assert page.chosen()["Start"] == "1.2 ms" and page.in_sight("#timeline")
    page.click("nav a", "Ranges")
    page.browser.refresh()
    page.wait(lambda: page.rows("gaps") and page.in_sight("#in-ranges"))
    reload_keeps_the_place(page)
    page.open_file(with_shapes(tmp_path / "p.json"))
    assert page.find("#roofline circle").value_of_css_property("fill") == "rgb(31, 119, 180)"


def test_hostile_names_stay_text_in_operators_limits_and_changed_kernels(page, tmp_path):
    names = [f"gemm<{HOSTILE * 2}, {n}>" for n in (1, 2)]
    page.open(kineto_events([(name, 100 * i, 50, f"my::{HOSTILE}") for i, name in enumerate(names)]))
    page.click("#operators td button")
    page.click("#kernels summary")
    page.wait(lambda: f"Launched by my::{HOSTILE}" in page.find("#kernels").text)
    assert HOSTILE in page.find("#chosen-call").text and not page.texts("img")
    files = [
        write_ncu(tmp_path / f"{i}.csv", [(name.replace('"', '""'), 1000, {THROUGHPUT["sm"]: 90})])
        for i, name in enumerate(names)
    ]
    page.visit(predict(files).write(tmp_path / "both"))
    assert names[1] in page.texts("details > code") and not page.texts("img, script")
    page.visit(tmp_path / "both/0/report.html")
    assert "</script><script>" in page.find("#limits").text and not page.texts("img")


def test_hostile_names_stay_text(page, tmp_path):
    profile = write_profile(tmp_path / "<img src=x>.json", training(HOSTILE, HOSTILE, HOSTILE))
    result = predict(profile)
    summary = result.summary | {"data": result.summary["data"] | {"gpu": HOSTILE}}
    (tmp_path / "own.html").write_text(prediction.page(result.launches, summary, [HOSTILE], [f"`{HOSTILE}`"]), "utf-8")
    page.visit(tmp_path / "own.html")
    page.point(LANE, 100, click=True)
    page.point("ranges", 100)
    assert page.chosen()["Kernel"] == HOSTILE
    for section in ("subject", "findings", "notes", "kernels", "modules", "ranges", "pointed"):
        assert "</script><script>" in page.find(f"#{section}").text
    assert (page.browser.title, page.texts("img")) == ("Where the GPU's time went", [])
