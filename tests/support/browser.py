"""A browser for the tests of the HTML pages.

A test module imports the fixture: `from tests.support.browser import browser  # noqa: F401`.
"""

import shutil

import pytest


class Browser:
    """One tab, which shows one page after another. No page may raise an error or request anything."""

    def __init__(self, page, folder):
        self.page, self.faults, self._folder, self._files = page, [], folder, {}
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        page.on("request", lambda request: self._is_ours(request.url) or self.faults.append(request.url))

    def _is_ours(self, url):
        return url.partition("#")[0] in self._files.values()

    def show(self, html, fragment=""):
        """Loads the page afresh, and gives playwright's `Page`."""
        file = self._folder / f"{len(self._files)}.html"
        file.write_text(html, encoding="utf-8")
        self._files[file] = file.as_uri()
        self.page.goto(file.as_uri() + fragment)
        return self.page


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """It ends with the module, since playwright keeps an event loop running that other tests would meet."""
    if not (path := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        shared = Browser(chromium.new_page(), tmp_path_factory.mktemp("pages"))
        yield shared
        chromium.close()
    assert not shared.faults
