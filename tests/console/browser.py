"""The Chromium that is on PATH, kept off the network."""

from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.deploy.programs import program

FLAGS = (
    *("--disable-gpu", "--disable-quic", "--disable-sync", "--disable-component-update"),
    *(
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ),
)


@contextmanager
def new_tab(**options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        with closing(browser):
            yield browser.new_page(**options)
