"""A real Chromium that reaches only 127.0.0.1, and a viewer to point it at."""

import json
import os
import threading
from contextlib import closing, contextmanager

import httpx
import pytest

from envhub.integrations.viewer.server import Viewer
from envhub.integrations.viewer.viewed_files import ViewedFiles

MARKUP = '</pre></title><img src=x onerror="document.title=1"><script>document.title=1</script>'


@contextmanager
def viewing(path):
    with Viewer(ViewedFiles(path)) as viewer:
        threading.Thread(target=viewer.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield viewer.url
        finally:
            viewer.shutdown()


def fetch(url, route, headers=None, **query):
    """Ask the viewer at `url` for a route, with the token."""
    page = httpx.URL(url)
    params = page.params.merge(query)
    return httpx.get(page.join(route), params=params, headers=headers, trust_env=False)


@pytest.fixture(scope="module")
def page():
    with closing(Page()) as opened:
        yield opened


class Page:
    def __init__(self, width=1280, height=860):
        from selenium.webdriver import Chrome, ChromeOptions

        from envhub.envs.miniwob import browser

        programs, options = browser.find_programs(), ChromeOptions()
        options.binary_location, options._ignore_local_proxy = programs.chromium, True
        for flag in (*browser._FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
            options.add_argument(flag + ", EXCLUDE 127.0.0.1" * ("resolver-rules" in flag))
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = Chrome(options, browser._Service(programs.chromedriver))
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def open(self, url):
        self.driver.get("about:blank")
        self.requests(), self.complaints()
        self.driver.get(url)

    def each(self, selector, expression="node.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.driver.execute_script(script, selector)

    def until(self, selector, fits=bool, expression="node.textContent"):
        """Wait until what `each` gives fits, and return it."""
        from selenium.webdriver.support.wait import WebDriverWait

        def check(_):
            return [found] if fits(found := self.each(selector, expression)) else None

        return WebDriverWait(self.driver, 60, 0.02).until(check, selector)[0]

    def find(self, selector):
        self.until(selector)
        return self.driver.find_element("css selector", selector)

    def requests(self):
        """The addresses asked for since the last call, also those that were blocked."""
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
        return {event["params"]["request"]["url"] for event in sent}

    def complaints(self):
        """The console's errors since the last call, such as a breach of the page's policy."""
        return [e["message"] for e in self.driver.get_log("browser") if e["level"] == "SEVERE"]

    def close(self):
        self.driver.quit()
