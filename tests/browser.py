"""The dashboard in a real Chromium."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator

from harness import TIMEOUT, require
from playwright.sync_api import Browser, Locator, expect, sync_playwright

LAPTOP = {"width": 1366, "height": 768}

expect.set_options(timeout=TIMEOUT * 1000)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    require(path, "needs chromium on PATH: run `make interop`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


class Dashboard:
    """A browser profile of its own at `link`. `errors` collects what the console shows as such."""

    def __init__(self, browser: Browser, link: str) -> None:
        self.base = link.partition("?")[0]
        self.errors: list[str] = []
        self.requested: list[str] = []
        self.page = page = browser.new_page(viewport=LAPTOP)
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requested.append(request.url))
        page.goto(link)

    def open(self, view: str) -> None:
        """Load an address such as "rank?rank=2" afresh, as a colleague would."""
        self.page.goto("about:blank")
        self.page.goto(f"{self.base}#/{view}")

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def press(self, role: str, name: str) -> None:
        self.page.get_by_role(role, name=name, exact=True).first.click()

    def fill(self, label: str, text: str) -> None:
        field = self.page.get_by_label(label, exact=True).and_(self.page.locator("input"))
        field.fill(text)
        field.press("Enter")

    def download(self, button: str) -> bytes:
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button).click()
        return download.value.path().read_bytes()

    def drag(self, target: Locator, start: float, end: float) -> None:
        """Across a part of an element's width."""
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        y = box["y"] + box["height"] / 2
        self.page.mouse.move(box["x"] + start * box["width"], y)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + end * box["width"], y, steps=4)
        self.page.mouse.up()

    def wait_until_loaded(self) -> None:
        self.page.locator(".card, .placeholder h3").first.wait_for()
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)
