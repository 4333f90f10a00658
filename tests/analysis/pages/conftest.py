import shutil
import threading

import onnx
import pytest

from camshaft.analysis.pages.editor import Editor
from camshaft.analysis.pages.server import EditorServer
from tests.analysis.profiles import with_awkward_names

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """One on which no script may fail."""
    page, failures = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.on("pageerror", lambda error: failures.append(error))
    yield page
    page.close()
    assert not failures


@pytest.fixture
def model(tmp_path):
    onnx.save(with_awkward_names(), path := tmp_path / "model.onnx")
    return path


@pytest.fixture
def serve():
    """Runs servers until the test ends."""
    servers = []

    def start(server):
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(serve, model):
    return serve(EditorServer(Editor(model)))
