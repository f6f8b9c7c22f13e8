"""A real Chromium that reaches only 127.0.0.1, and a viewer to point it at."""

import json
import threading
import time
from contextlib import contextmanager

import httpx

from envhub.envs.devices.chromium import can_sandbox
from envhub.integrations.viewer.server import Viewer
from envhub.integrations.viewer.viewed_runs import ViewedRuns

MARKUP = '</pre></title><img src=x onerror="document.title=1"><script>document.title=1</script>'
# The page looks for news every few seconds, which no test should have to wait for.
_HURRY = """{
  const wait = setTimeout;
  setTimeout = (work, delay, ...rest) => wait(work, delay >= 1000 ? 100 : delay, ...rest);
}"""


@contextmanager
def viewing(path, port=0):
    """Serve a path, or a list of paths, and yield the viewer's address."""
    with Viewer(ViewedRuns(path if isinstance(path, list) else [path]), port) as viewer:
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


class Page:
    """One tab. Tests get it as the fixture `page`, and carry the marker `browser`."""

    def __init__(self, width=1280, height=860):
        from selenium.webdriver import Chrome, ChromeOptions

        from envhub.envs.miniwob import browser

        programs, options = browser.find_programs(), ChromeOptions()
        options.binary_location, options._ignore_local_proxy = programs.chromium, True
        for flag in (*browser._FLAGS, *["--no-sandbox"] * (not can_sandbox())):
            options.add_argument(flag + ", EXCLUDE 127.0.0.1" * ("resolver-rules" in flag))
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = Chrome(options, browser._Service(programs.chromedriver))
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.driver.execute_cdp_cmd("Emulation.setFocusEmulationEnabled", {"enabled": True})
        self.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": _HURRY})

    def open(self, url):
        self.driver.get("about:blank")
        self.requests(), self.complaints()
        self.driver.get(url)

    def each(self, selector, expression="node.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.driver.execute_script(script, selector)

    def until(self, selector, fits=bool, expression="node.textContent"):
        """Wait until what `each` gives fits, and return it."""
        deadline = time.monotonic() + 30
        while not fits(found := self.each(selector, expression)):
            assert time.monotonic() < deadline, f"{selector} still gives {found}"
            time.sleep(0.02)
        return found

    def shows(self, selector, expected, expression="node.textContent"):
        """Wait until `each` gives the expected list, or fail."""
        self.until(selector, lambda found: found == expected, expression)

    def find(self, selector):
        self.until(selector)
        return self.driver.find_element("css selector", selector)

    def press(self, *keys):
        """Send keys to whatever has the focus. A key is text, or a name such as `ENTER`."""
        from selenium.webdriver import ActionChains, Keys

        named = (getattr(Keys, key) if key.isupper() else key for key in keys)
        ActionChains(self.driver).send_keys(*named).perform()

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
