import os
import shutil

import numpy as np
import pytest
from builders import kineto_events, write_profile

from tracegen.analysis import predict
from tracegen.report.page import COLOURS
from tracegen.report.prediction import write_prediction

pytestmark = pytest.mark.slow
HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
COLOUR_AT = """
    const canvas = document.getElementById("timeline"), x = 130 + arguments[0] * (canvas.clientWidth - 130);
    return [...canvas.getContext("2d").getImageData(x, 52, 1, 1).data.slice(0, 3)];
"""


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium and chromedriver are not on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "disable-sync", "window-size=1280,1000", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def wait(browser, condition):
    from selenium.webdriver.support.ui import WebDriverWait

    return WebDriverWait(browser, 30, 0.05).until(lambda _: condition())


def open_report(browser, tmp_path, launches):
    result = predict(write_profile(tmp_path / "p.json", kineto_events(launches)))
    browser.get(write_prediction(tmp_path, result.launches, result.summary).as_uri())
    canvas = browser.find_element("id", "timeline")
    wait(browser, lambda: canvas.get_attribute("data-to"))
    return canvas, lambda: np.array([float(canvas.get_attribute(f"data-{end}")) for end in ("from", "to")])


def colour_at(browser, share):
    return "#" + bytes(browser.execute_script(COLOUR_AT, share)).hex()


def test_the_timeline_is_coloured_zooms_moves_and_keeps_names_as_text(browser, tmp_path):
    from selenium.webdriver import ActionChains
    from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

    canvas, view = open_report(browser, tmp_path, [(HOSTILE, 0, 600, "aten::mm"), ("k", 800, 200, "aten::relu")])
    assert view().tolist() == [0, 1e6]
    assert [colour_at(browser, share) for share in (0.5, 0.9)] == [COLOURS["matmul"], COLOURS["activation"]]
    ActionChains(browser).move_to_element(canvas).perform()
    assert browser.find_element("id", "pointed").text.startswith("matmul_gemm (by operator) · 600 µs · </script>")

    browser.find_element("id", "zoom-in").click()
    wait(browser, lambda: view().tolist() == [25e4, 75e4])
    ActionChains(browser).drag_and_drop_by_offset(canvas, -200, 0).perform()
    wait(browser, lambda: view()[0] > 3e5)
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(canvas), 0, -250).perform()
    wait(browser, lambda: np.diff(view())[0] < 4e5)
    browser.find_element("id", "reset").click()
    wait(browser, lambda: view().tolist() == [0, 1e6])
    assert "</script>" in browser.find_element("id", "kernels").text
    assert (browser.title, browser.get_log("browser")) == ("Where the GPU's time went", [])


def test_launches_narrower_than_a_pixel_still_show_their_class(browser, tmp_path):
    open_report(browser, tmp_path, [("k", i, 1, "aten::mm" if i < 10_000 else "aten::sum") for i in range(20_000)])
    assert [colour_at(browser, share) for share in (0.25, 0.75)] == [COLOURS["matmul"], COLOURS["reduction"]]
