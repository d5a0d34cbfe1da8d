"""The console in Chromium, against a real server. The tests share one of each, and one tab."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.console.browser import new_tab
from tests.console.models import MARKUP, ODD_NAME, save_models
from tests.onnx_models import adder
from tests.service.tasks.stand_ins import encoded
from tests.service.tasks.test_vision_serving import BLUE, HALVES, RED, two_pages
from tests.serving import PATIENCE, Server, wait_until

pytestmark = pytest.mark.slow

KEYS = {"JITSERVE_API_KEYS": "caller", "JITSERVE_ADMIN_KEYS": "röot"}
CALLER = {"authorization": "Bearer caller"}
DESKTOP = {"width": 1280, "height": 800}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = save_models(tmp_path_factory.mktemp("console"))
    with Server(models, "--allow-python", "--workers", 1, env=KEYS) as running:
        yield running


@pytest.fixture(scope="module")
def tab(server):
    with new_tab(viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"]) as tab:
        tab.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        tab.goto(server.url)
        enter_key(tab, "caller")
        expect(tab.get_by_role("heading", name="Overview")).to_be_visible()
        yield tab


@pytest.fixture
def page(tab, server):
    """It fails a test that throws, breaks the policy, asks another host or puts a key in a URL."""
    faults, urls = [], []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda line: is_fault(line) and faults.append(line.text),
        "request": lambda request: urls.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    overview(tab)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
    assert all(url.startswith(server.url) and not re.search(r"caller|\?", url) for url in urls)
    assert tab.locator("main img, main b, nav b").count() == 0


def is_fault(line):
    """The browser also logs each reply of 400 or more as an error."""
    return line.type == "error" and "Failed to load resource" not in line.text


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, name):
    return page.get_by_label(name, exact=True)


def enter_key(page, key):
    field(page, "Key").fill(key)
    page.keyboard.press("Enter")


def overview(page):
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("h1")).to_have_text("Overview")


def open_model(page, name, function=None, tab="Try it"):
    page.locator("#navigation").get_by_text(name, exact=True).click()
    expect(page.locator("h1")).to_have_text(name)
    page.get_by_role("link", name=tab).click()
    if function:
        field(page, "Function").select_option(function)


def run(page):
    expect(page.locator(".trial .field").first).to_be_visible()
    button(page, "Run").click()
    expect(page.locator(".timing .good")).to_have_text(re.compile(r"[\d.]+ m?s"))


def drop(page, name, content):
    files = page.evaluate_handle(
        """([name, content]) => {
            const files = new DataTransfer();
            files.items.add(new File([new Uint8Array(content)], name));
            return files;
        }""",
        [name, list(content)],
    )
    expect(page.locator(".trial .field").first).to_be_visible()
    page.locator(".output").dispatch_event("drop", {"dataTransfer": files})


def colour_at(page, x):
    """Of the picture, at that share of its width."""
    return page.locator(".picture canvas").evaluate(
        "(canvas, x) => [...canvas.getContext('2d').getImageData(x * canvas.width, 5, 1, 1).data]",
        x,
    )[:3]


def copied(page, label):
    """The button says "Copied" only for a moment, so the page itself takes note."""
    button(page, label).evaluate(
        """button => {
            window.isCopied = false;
            const note = () => (window.isCopied ||= button.textContent === "Copied");
            new MutationObserver(note).observe(button, { childList: true });
        }"""
    )
    button(page, label).click()
    wait_until(lambda: page.evaluate("window.isCopied"), "the copy")
    return page.evaluate("navigator.clipboard.readText()")


def run_snippet(page, language, folder):
    button(page, language).click()
    command = ["sh", "-c"] if language == "curl" else [sys.executable, "-c"]
    text, env = page.locator(".snippets pre").inner_text(), {**os.environ, "KEY": "caller"}
    assert "caller" not in text
    done = subprocess.run([*command, text], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_asks_for_a_key_and_refuses_a_wrong_one(page):
    button(page, "Change key").click()
    button(page, "Forget the key").click()
    expect(page.locator("#connection")).to_have_text("Locked")
    expect(page.locator("#navigation")).not_to_contain_text("ranker")
    enter_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("does not know this key")
    enter_key(page, " caller ")
    expect(page.locator("#navigation")).to_contain_text("ranker")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


def test_the_overview_has_every_model_a_failure_s_cause_and_live_charts(page, server):
    expect(page.locator("tbody tr")).to_have_count(7)
    expect(page.get_by_role("row", name="colours")).to_contain_text(re.compile("Ready.*1.*cpu"))
    expect(page.get_by_role("alert")).to_contain_text(re.compile("broken.*model.onnx is damaged"))
    for inputs in ([[1]], "wrong"):
        server.post("/v1/models/ranker:predict", {"inputs": inputs}, headers=CALLER)
    for chart in ("Calls", "Latency", "Errors"):
        headline = page.locator(".chart", has_text=chart).locator("strong")
        expect(headline).to_have_text(re.compile("[1-9]"))


def test_a_model_shows_its_signature_batching_pools_and_attributes(page):
    open_model(page, "colours", tab="Functions")
    forward = page.locator(".card", has=page.get_by_role("heading", name="forward"))
    expect(forward).to_contain_text(re.compile(r"x float32\[\?, 3, 4, 4\].*independent.*on cpu"))
    expect(page.get_by_role("row", name="labels")).to_contain_text(MARKUP)


def test_a_rollout_shows_shares_and_the_shadow_s_agreement_and_a_version_can_be_tried(page):
    open_model(page, "ranker")
    run(page)
    field(page, "Version").select_option("2")
    expect(page.locator(".snippets")).to_contain_text("/versions/2/")
    run(page)
    expect(page.locator(".timing")).to_contain_text("version 2")
    page.get_by_role("link", name="Activity").click()
    expect(page.get_by_role("row", name="stable")).to_contain_text("90%")
    expect(page.get_by_role("row", name="canary")).to_contain_text("10%")
    expect(page.locator(".facts").last).to_contain_text("Shadow agreement100%")


def test_a_tensor_function_runs_its_example_and_what_is_typed(page, tmp_path):
    open_model(page, ODD_NAME)
    run(page)
    (tensor,) = page.locator("textarea").all()
    for text, complaint in (("[[1,", "This is not JSON"), ('[["a"]]', "Error 400")):
        tensor.fill(text)
        button(page, "Run").click()
        expect(page.locator(".trial")).to_contain_text(complaint)
    drop(page, "cat.jpg", b"\xff\xd8")
    expect(page.locator(".problem")).to_contain_text("as JSON, which cat.jpg is not")
    drop(page, "rows.json", b"\xef\xbb\xbf[[1.5], [40]]\r\n")
    expect(tensor).to_have_value(re.compile("40"))
    run(page)
    expect(page.locator(".heat td")).to_have_text(["3.5", "42"])
    assert "[[3.5],[42.0]]" in run_snippet(page, "curl", tmp_path)
    assert "42." in run_snippet(page, "Python", tmp_path)


def test_each_kind_of_field_reaches_the_function_exactly(page):
    open_model(page, "python", "echo")
    expect(page.locator(".trial")).to_contain_text(MARKUP)
    field(page, "text").fill(MARKUP)
    field(page, "number").fill(str(2**62 + 1))
    field(page, "twice").select_option("true")
    run(page)
    expected = {"text": MARKUP, "number": 2**62 + 1, "tone": "soft", "twice": True}
    assert json.loads(copied(page, "Copy JSON")) == expected


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_a_document_is_shown_and_read_page_by_page(page, kind):
    open_model(page, "colours")
    drop(page, f"two.{kind}", two_pages(kind))
    expect(page.locator(".rows .name")).to_have_text([MARKUP])
    assert colour_at(page, 0.5) == pytest.approx([255, 0, 0], abs=8)
    button(page, "Next page").click()
    expect(page.locator(".rows .name")).to_have_text(["蓝"])
    assert colour_at(page, 0.5) == pytest.approx([0, 0, 255], abs=8)
    expect(page.locator(".snippets")).to_contain_text("pages=1")


def test_a_file_may_be_pasted_or_dropped_anywhere_also_before_the_form_is_there(page):
    def give(kind, pixels):
        page.locator("h1").evaluate(
            """(heading, [kind, content]) => {
                const files = new DataTransfer();
                files.items.add(new File([new Uint8Array(content)], "given.png"));
                const options = { bubbles: true, dataTransfer: files, clipboardData: files };
                const Kind = kind === "drop" ? DragEvent : ClipboardEvent;
                heading.dispatchEvent(new Kind(kind, options));
            }""",
            [kind, list(encoded(pixels))],
        )

    held = []
    page.route("**/example", lambda route: held.append(route), times=1)
    with page.expect_request("**/example"):
        open_model(page, "colours")
    give("paste", BLUE)
    held[0].continue_()
    expect(page.locator(".rows .name")).to_have_text(["蓝"])
    page.get_by_role("link", name="Functions").click()
    give("drop", RED)
    expect(page.locator(".rows .name")).to_have_text([MARKUP])
    expect(page.locator(".picture")).to_be_visible()


def test_the_sample_picture_can_be_saved_for_the_snippet(page, tmp_path):
    open_model(page, "colours")
    with page.expect_download() as download:
        button(page, "Save sample.png").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    assert '"label"' in run_snippet(page, "curl", tmp_path)


def test_an_unreadable_file_gets_the_server_s_message(page):
    open_model(page, "colours")
    run(page)
    drop(page, "empty.png", b"")
    expect(page.locator(".output .notice")).to_contain_text("file is empty")
    expect(page.locator(".picture")).to_have_count(0)


def test_lines_are_outlined_ready_to_copy_and_the_snippets_make_the_same_call(page, tmp_path):
    name, content, note = 'it\'s a; "b",c.png', encoded(HALVES), "@a;b\n'c' $KEY"
    (tmp_path / name).write_bytes(content)
    open_model(page, "python", "read")
    field(page, "note").fill(note)
    field(page, "image").set_input_files(tmp_path / name)
    expect(page.locator("polygon").last).to_have_attribute("points", "3,10 25,10 25,18 3,18")
    assert page.locator(".picture svg").get_attribute("viewBox") == "0 0 60 20"
    answer = f"{len(content)} {note}"
    assert copied(page, "Copy text") == f"{MARKUP}\n{answer}"
    assert json.dumps(answer) in run_snippet(page, "curl", tmp_path)
    assert repr(answer) in run_snippet(page, "Python", tmp_path)


def test_a_mask_is_drawn_in_its_classes_colours(page):
    open_model(page, "regions")
    drop(page, "halves.png", encoded(HALVES))
    expect(page.locator(".rows .score")).to_have_text(["50%", "50%"])
    for meter, x, under in zip(
        page.locator(".rows .meter span").all(), (0.2, 0.8), HALVES[0, [0, -1]], strict=True
    ):
        colour = map(int, re.findall(r"\d+", meter.evaluate("each => each.style.background")))
        mixed = [0.47 * tint + 0.53 * own for tint, own in zip(colour, under, strict=True)]
        assert colour_at(page, x) == pytest.approx(mixed, abs=8)


def test_a_table_is_rebuilt_without_its_markup(page):
    open_model(page, "python", "table")
    run(page)
    expect(page.locator(".grid td")).to_have_text(["1", "2", "3"])
    expect(page.locator(".grid td").first).to_have_attribute("colspan", "2")
    expect(page.locator("polygon")).to_have_count(3)


def test_texts_are_ranked_and_embedded(page):
    open_model(page, "python", "rank")
    field(page, "texts").fill("ab\n\nabcd\nabc\n")
    run(page)
    expect(page.locator(".ranked li")).to_have_text(["abcd40%", "abc30%", "ab20%"])
    open_model(page, "sentences")
    run(page)
    expect(page.locator(".output")).to_contain_text("float32[3, ")


def test_a_stream_shows_as_it_arrives_and_can_stop_or_fail(page, tmp_path):
    open_model(page, "python", "words")
    for text, ending in (("one two wait", "Stopped"), ("three fail", "Error 400")):
        field(page, "text").fill(text)
        button(page, "Run").click()
        expect(page.locator(".prose")).to_have_text(text.rpartition(" ")[0])
        if ending == "Stopped":
            button(page, "Stop").click()
        expect(page.locator(".timing")).to_have_text(ending)
    field(page, "text").fill("four five")
    run(page)
    expect(page.locator(".events li")).to_have_count(2)
    for language in ("curl", "Python"):
        assert re.search("four .*\n+.*five", run_snippet(page, language, tmp_path))


def test_only_an_admin_key_turns_the_controls_on(page, server):
    open_model(page, "regions")
    expect(button(page, "Unload")).to_be_disabled()
    expect(button(page, "Unload")).to_have_accessible_description(re.compile("admin key"))
    button(page, "Change key").click()
    enter_key(page, "röot")
    button(page, "Drop scratch").click()
    expect(page.locator(".notice.good")).to_contain_text("given back")
    page.once("dialog", lambda dialog: dialog.accept())
    for action, state, status in (("Unload", "Unloaded", 503), ("Load", "Ready", 200)):
        button(page, action).click()
        expect(page.locator(".heading .badge")).to_have_text(state)
        assert server.get("/v2/models/regions/ready", headers=CALLER).status_code == status
    run(page)
    button(page, "Admin key").click()
    enter_key(page, "caller")
    expect(page.get_by_role("dialog")).to_contain_text("Use an admin key")
    page.keyboard.press("Escape")


def test_the_keyboard_alone_runs_a_function_and_polls_keep_its_focus(page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            if target.evaluate("each => each === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail("the keyboard cannot reach it")

    tab_to(page.locator("tbody").get_by_role("link", name="ranker"))
    for _ in range(2):
        page.wait_for_event("response")
    page.keyboard.press("Enter")
    tab_to(page.locator("textarea"))
    page.keyboard.press("Control+Enter")
    expect(page.locator(".heat")).to_be_visible()


def test_nothing_overflows_a_phone_and_the_dark_scheme_is_dark(page):
    def fits():
        return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    assert fits()
    for model, tab in (("ranker", "Activity"), ("python", "Functions"), ("colours", "Try it")):
        open_model(page, model, tab=tab)
        expect(page.locator(".card:visible").first).to_be_visible()
        assert fits(), model
    run(page)
    assert fits()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(DESKTOP)


def test_a_hidden_tab_does_not_poll(page):
    # Headless Chromium hides no tab, so the page is told that it is hidden.
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    polls = page.evaluate(
        f"""async () => {{
            const [real, polls] = [fetch, []];
            window.fetch = (path, options) => polls.push(path) && real(path, options);
            ({hide})(true);
            await new Promise((resolve) => setTimeout(resolve, 2500)); // It ends after a due poll.
            window.fetch = real;
            return polls;
        }}"""
    )
    assert polls == []
    with page.expect_response("**/v1/summary"):
        page.evaluate(hide, False)


def test_it_says_when_the_server_is_gone_and_recovers_by_itself(page, server, tmp_path):
    """It ends the shared server, so it comes last. The next one loads its model on demand."""
    server.stop()
    expect(page.locator("#trouble")).to_contain_text("not answering")
    newcomer = adder(tmp_path / "newcomer", 1)
    with Server(newcomer, "--port", server.port, "--workers", 1, "--model-memory", "64MiB"):
        expect(page.get_by_role("row", name="newcomer")).to_contain_text("On demand")
        expect(page.locator("#trouble")).to_be_empty()
        open_model(page, "newcomer")
        expect(page.locator(".admin")).to_contain_text("JITSERVE_ADMIN_KEYS")
        run(page)
        overview(page)
        expect(page.get_by_role("row", name="newcomer")).to_contain_text("Ready")
        expect(page.locator(".gauges")).to_contain_text("Models 1 MiB of 64 MiB")
