import shutil

import pytest

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        arguments = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield driver.chromium.launch(executable_path=executable, args=arguments)


@pytest.fixture
def open_page(browser):
    """Opens files, and afterwards checks that none complained or asked for anything."""
    context, faults = browser.new_context(offline=True), []

    def open_file(path):
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        assert page.locator("#made").count() == 0
        assert all(part in page.inner_text("header") for part in ("not a medical device", "Patient data"))
        return page

    yield open_file
    context.close()
    assert not faults
