"""A server takes a second to make, and a page's first load several. So the tests share them."""

import pytest
from playwright.sync_api import sync_playwright

from omni_demo.profiles import load_profile
from tests.web.browser import chromium, new_tab, opened
from tests.web.line import give_up_on
from tests.web.servers import eventually, in_thread


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch, tmp_path):
    """Each httpx call would spend 80 ms reading the certificates that plain HTTP never needs."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture(scope="package")
def shared_server():
    with in_thread() as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


@pytest.fixture
def server(shared_server):
    give_up_on(shared_server, *shared_server.site.visits.values())
    eventually(lambda: not shared_server.engine.running)  # the last test's answer
    shared_server.engine.reset()
    return shared_server


@pytest.fixture
def engine(server):
    return server.engine


@pytest.fixture(scope="package")
def cpu_server(cpu_engine):
    with in_thread(profile=load_profile("cpu"), load=lambda progress: cpu_engine) as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


# Not for the session: while Playwright is open, its thread can run no other event loop.
@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def browser(playwright):
    with chromium(playwright) as browser:
        yield browser


@pytest.fixture(scope="package")
def shared_tab(browser):
    with new_tab(browser) as tab:
        yield tab


@pytest.fixture
def visitor(shared_tab, server):
    """A new chat, in a tab whose cache is warm."""
    try:
        with opened(shared_tab, server.url) as visitor:
            yield visitor
    finally:
        shared_tab.unroute_all(behavior="ignoreErrors")
        shared_tab.goto(f"{server.url}health")
        shared_tab.evaluate("sessionStorage.clear(), localStorage.clear()")
        shared_tab.evaluate("void indexedDB.deleteDatabase('omni-demo /')")
