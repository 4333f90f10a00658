import http.client
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from camshaft.analysis.pages.editor import Editor
from camshaft.analysis.pages.server import EditorServer
from camshaft.core.errors import Error, OptionError
from camshaft.precision.constraints import file_beside, read_constraints, write_constraints
from tests.analysis.profiles import FORMULA, MARKUP, dictated, kernel_of, planned, with_awkward_names
from tests.precision.networks import TOKENS, transformer

ROWS = "#table .body .row"


def give(page, precision):
    page.locator("#precisions").get_by_role("button", name=precision, exact=True).click()


def saved(page, model):
    page.click("#save")
    page.wait_for_selector("#status:not(:has-text('Not saved'))", state="attached")
    return read_constraints(file_beside(model))


def put(server, body, path=None, **headers):
    own = f"127.0.0.1:{server.server_port}"
    connection = http.client.HTTPConnection(own)
    headers = {"Host": own, "Origin": f"http://{own}"} | headers
    content = body if isinstance(body, str) else json.dumps({"precisions": body, "revision": ""})
    connection.request("PUT", path or server.secret_path, content, {k: v for k, v in headers.items() if v})
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_a_precision_set_on_the_page_is_that_of_the_rebuilt_layer(page, server, model):
    before = model.read_bytes()
    page.goto(server.url)
    page.locator("#graph .card", has_text="onerror").click()
    assert page.text_content("#details h2") == MARKUP
    give(page, "fp32")
    page.locator(ROWS, has_text="__proto__").click()
    give(page, "bf16")
    assert saved(page, model) == {MARKUP: "fp32", "__proto__": "bf16"}
    assert model.read_bytes() == before

    report = dictated(planned(model, precision="fp16", layers_precision_from="model"))
    used = [kernel_of(report, layer).precision for layer in (MARKUP, "__proto__", FORMULA)]
    assert used == ["fp32", "bf16", "fp16"]
    page.reload()
    assert page.locator("#graph .card[data-precision=fp32] .name").all_text_contents() == [MARKUP]
    assert page.locator("img").count() == 0


def test_many_layers_at_once_with_undo_and_the_keyboard(page, server, model):
    page.goto(server.url)
    page.keyboard.press("/")
    page.keyboard.type("relu")
    for key in ("Enter", "Shift+ArrowDown"):
        page.keyboard.press(key)
    assert page.locator("#precisions >> text=int8").is_disabled()
    give(page, "fp32")
    assert saved(page, model) == {"s1": "fp32", "a1": "fp32"}

    page.fill("#search", "")
    page.locator("#table").press("Control+a")
    give(page, "int8")
    assert sorted(saved(page, model).values()) == ["fp32"] * 2 + ["int8"] * 6
    give(page, "fp16")
    page.keyboard.press("Control+z")
    assert page.inner_text("#status") == "8 precisions saved"
    give(page, "Auto")
    assert saved(page, model) == {}


def test_a_file_that_changed_meanwhile_is_not_overwritten(page, server, model):
    page.goto(server.url)
    write_constraints(file_beside(model), {"a": "bf16"})
    page.locator(ROWS, has_text="stem").click()
    give(page, "fp32")
    page.keyboard.press("Control+s")
    assert "was changed by something else" in page.inner_text("#notes li")
    assert page.inner_text("#status") == "Not saved"
    assert read_constraints(file_beside(model)) == {"a": "bf16"}


def test_another_page_cannot_save_even_with_the_address(page, server, serve, model):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    other = serve(ThreadingHTTPServer(("127.0.0.1", 0), Blank))
    page.goto(f"http://127.0.0.1:{other.server_port}/")
    attempts = """async (url) => {
        const body = JSON.stringify({ precisions: { a: "fp32" }, revision: "" });
        await Promise.allSettled([
            fetch(url, { method: "PUT", body }),
            fetch(url, { method: "POST", mode: "no-cors", body }),
        ]);
    }"""
    page.evaluate(attempts, server.url)
    assert not file_beside(model).exists()
    page.goto(server.url)
    page.evaluate(attempts, server.url)
    assert read_constraints(file_beside(model)) == {"a": "fp32"}


@pytest.mark.parametrize(
    "change",
    [
        {"path": "/"},
        {"Origin": "http://example.test"},
        {"Origin": None},
        {"Host": "example.test", "Origin": "http://example.test"},
    ],
)
def test_only_its_own_page_may_write(server, model, change):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert put(server, {"a": "fp32"}, **change)[0] == 403
    assert not file_beside(model).exists()
    assert put(server, {"a": "fp32"})[0] == 200


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"nothing": "fp32"}, "no layer 'nothing'"),
        ({"pool": "int8"}, "no layer 'pool' that can be int8"),
        ({"a": "int8", "stem": "fp8"}, "cannot mix"),
        ("[1]", "not one that the editor makes"),
    ],
)
def test_what_could_not_be_built_is_not_saved(server, model, body, message):
    status, text = put(server, body)
    assert status == 400 and message in text
    assert not file_beside(model).exists()


def test_patterns_in_the_file_are_resolved_and_stale_names_shown(model):
    write_constraints(file_beside(model), {"sum?": "fp32", "sum2": "bf16", "gone": "fp32"})
    state = Editor(model).state()
    assert (state["precisions"], state["stale"]) == ({"sum1": "fp32", "sum2": "bf16"}, ["gone"])


def test_a_profiles_times_go_to_the_layers_that_lead_its_kernels(model):
    report = dictated(planned(with_awkward_names()))
    assert Editor(model, report).state()["times"][FORMULA] == kernel_of(report, FORMULA).timing.microseconds
    with pytest.raises(OptionError, match="no times for this model"):
        Editor(model, dictated(planned(transformer(), TOKENS)))


def test_a_port_in_use_is_explained(server):
    with pytest.raises(Error, match="--port"):
        EditorServer(server.editor, server.server_port)
