"""Real browsers, and a report in one as its reader meets it."""

import os
import shutil

import pytest
from builders import write_profile

from tracegen.api.predict import predict

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    "disable-sync disable-smooth-scrolling window-size=1280,1100"
)
_TWO_FRAMES = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
_TEXTS = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
_ROWS = """
    return [...document.querySelectorAll(`#${arguments[0]} tbody tr`)].map((row) => Object.fromEntries(
        [...row.cells].map((cell, i) => [row.closest("table").rows[0].cells[i].textContent, cell.textContent])));
"""
_PLACE = """
    const [title, time] = arguments, canvas = document.getElementById("timeline"), { from, to } = canvas.dataset;
    const lane = [...document.getElementById("lane-titles").children].find((node) => node.textContent === title);
    const box = canvas.getBoundingClientRect(), laneBox = lane.getBoundingClientRect();
    return [(time - from) / (to - from) * box.width, laneBox.top - box.top, laneBox.height, box.width, box.height];
"""
_PIXEL = "return [...document.getElementById('timeline').getContext('2d').getImageData(...arguments, 1, 1).data]"


class Page:
    """Times are in microseconds, as in the profiles that the tests build."""

    def __init__(self, browser, folder):
        self.browser, self.folder, self.run = browser, folder, browser.execute_script

    def open(self, events):
        return self.open_file(write_profile(self.folder / "p.json", events))

    def open_file(self, profile, **options):
        result = predict(profile, **options)
        self.visit(result.write(self.folder / "out"))
        return result

    def visit(self, path):
        self.browser.get(path.as_uri())
        self.wait(lambda: not self.texts("#timeline:not([data-draw-ms])"))

    def wait(self, condition):
        from selenium.webdriver.support.ui import WebDriverWait

        WebDriverWait(self.browser, 30, 0.02).until(lambda _: condition())

    def set_up(self, width=1250, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.settle()

    def settle(self):
        self.browser.execute_async_script(_TWO_FRAMES)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return self.run(_TEXTS, selector)

    def rows(self, section):
        return self.run(_ROWS, section)

    def column(self, section, title):
        return [row[title] for row in self.rows(section)]

    def chosen(self):
        return dict(zip(self.texts("#chosen dt"), self.texts("#chosen dd"), strict=True))

    def view(self):
        return [float(self.find("#timeline").get_attribute(f"data-{end}")) / 1000 for end in ("from", "to")]

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.browser, duration=0)

    def centred(self, node):
        self.run("arguments[0].scrollIntoView({ block: 'center' })", node)
        return node

    def click(self, selector, text=None):
        """Click the first element that matches, and has this text."""
        index = 0 if text is None else self.texts(selector).index(text)
        self.centred(self.browser.find_elements("css selector", selector)[index]).click()
        self.settle()

    def search(self, section, words):
        self.find(f"#{section} input").clear()
        self.find(f"#{section} input").send_keys(words)

    def press(self, *keys):
        """Keys are characters, or Selenium's names such as `ENTER`."""
        from selenium.webdriver import Keys

        self.actions().send_keys(*(getattr(Keys, key, key) for key in keys)).perform()
        self.settle()

    def point(self, lane, time, click=False):
        x, top, height, width, whole = self.run(_PLACE, lane, 1000 * time)
        canvas = self.centred(self.find("#timeline"))
        moved = self.actions().move_to_element_with_offset(canvas, x - width / 2, top + height / 2 - whole / 2)
        (moved.click() if click else moved).perform()
        self.settle()

    def colour(self, lane, time, down=3):
        """The canvas's colour, that many pixels below the top of a lane."""
        x, top, *_ = self.run(_PLACE, lane, 1000 * time)
        return "#" + bytes(self.run(_PIXEL, x, top + down)[:3]).hex()

    def in_sight(self, selector):
        return 0 <= self.run("return arguments[0].getBoundingClientRect().top", self.find(selector)) < 880


def _installed(*names):
    """The path of the first of these programs. With paths to a browser and its driver, Selenium fetches nothing."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on the PATH")
    return path


@pytest.fixture
def firefox(tmp_path):
    """A page in Firefox, which has no `set_up` and keeps no log."""
    program, driver = _installed("firefox", "firefox-esr"), _installed("geckodriver")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = program
    for flag in ("--headless", "--width=1280", "--height=960"):
        options.add_argument(flag)
    options.set_preference("network.dns.disabled", True)  # or it asks Mozilla's servers for settings and add-ons
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield Page(browser, tmp_path)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = _installed("chromium", "google-chrome"), _installed("chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in [*_FLAGS.split(), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    """A test fails if its page logged an error, which a request to the network would also do."""
    browser.set_network_conditions(offline=True, latency=0, throughput=-1)
    page = Page(browser, tmp_path)
    page.set_up()
    yield page
    assert browser.get_log("browser") == []
