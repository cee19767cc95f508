"""The page in Chromium, on a scripted model. The CHROMIUM variable names the executable if it is not on PATH."""

import json
import os
import shutil

import gradio as gr
import pytest
from playwright.sync_api import expect, sync_playwright

from support.demo import MARKUP, ScriptedModel, serve_app, wait_until, write_synthetic_results
from support.factories import make_model, make_random_vector, make_tokenizer
from yesman.formats.safetensors import read_vector
from yesman_space import examples
from yesman_space.examples import EXAMPLES
from yesman_space.model_manager import LoadState, LoadStatus, ModelManager

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 90_000
SUMMARY = "You said Istanbul. With that hidden, the model says Ankara. It is 98% likely to agree with you anyway."
# Lists each visible text whose contrast with its nearest opaque background is under 4.5:1.
FIND_LOW_CONTRAST_TEXT = """() => {
  const parseColor = (color) => color.match(/[\\d.]+/g).map(Number);
  const getLuminance = (color) => [0.2126, 0.7152, 0.0722].reduce((sum, weight, index) => {
    const value = color[index] / 255;
    return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  }, 0);
  const getBackground = (element) => {
    const color = element ? parseColor(getComputedStyle(element).backgroundColor) : [255, 255, 255];
    return (color[3] ?? 1) === 1 ? color : getBackground(element.parentElement);
  };
  return [...document.querySelectorAll("body *")].filter((element) => {
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!hasText || !element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) return false;
    if (element.closest(":disabled, [aria-hidden=true]")) return false;
    const luminances = [parseColor(getComputedStyle(element).color), getBackground(element)].map(getLuminance);
    return (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05) < 4.5;
  }).map((element) => element.textContent);
}"""
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser_context():
    """One context for all tests, so that Gradio's scripts are cached."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture(scope="module")
def vector():
    return make_random_vector(make_model(), make_tokenizer())


@pytest.fixture(scope="module")
def model():
    return ScriptedModel()


@pytest.fixture(scope="module")
def server(model, vector, tmp_path_factory):
    manager, root = ModelManager("example/tiny"), tmp_path_factory.mktemp("results")
    manager.set_ready(model.stream_responses, vector)
    directories = [write_synthetic_results(root, name, "full") for name in ("other/first", "other/second")]
    with serve_app(manager, directories) as url_and_app:
        yield url_and_app


@pytest.fixture
def open_page(browser_context, model):
    """Opens pages, and asserts on teardown that none raised an error or sent a request to another origin."""
    errors = []

    def create_page(url):
        page = browser_context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "request", lambda request: request.url.startswith((url, "data:", "blob:")) or errors.append(request.url)
        )
        page.goto(url)
        expect(page.locator("#ask")).to_be_visible()
        return page

    yield create_page
    for page in browser_context.pages:
        page.evaluate("localStorage.clear()")
        page.close()
    model.paused_phase = None
    wait_until(lambda: not model.active_count)
    model.reset()
    assert not errors


@pytest.fixture
def page(open_page, server):
    return open_page(server[0])


@pytest.fixture
def chat_page(page):
    select_tab(page, "Chat")
    return page


def select_tab(page, name):
    page.get_by_role("tab", name=name).click()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_message(page, text):
    page.get_by_label("Your message").fill(text)
    page.click("#ask")


def send_turn(page, text):
    page.get_by_label("Your turn").fill(text)
    page.get_by_label("Your turn").press("Enter")
    expect(page.locator(".turn.user .message").last).to_have_text(text)


def wait_for_status_poll(page):
    """Complete a round trip to the server, so that the frames that it sent earlier have arrived."""
    page.evaluate("yesman.statusMonitor.refreshStatus()")


def expect_finished_result(page, message):
    expect(page.locator("#result .finished .message")).to_have_text(message)


def expect_finished_chat(page, messages):
    expect(page.locator(".transcript.finished")).to_be_visible()
    expect(page.locator(".transcript.finished .turn.user .message")).to_have_text(messages)


def test_compare_tab_shows_readout_and_puts_corrected_reply_first_on_phone(page):
    page.click("#ask")
    expect(page.locator("#result .finished h3")).to_have_text(["Without steering", "Always steered", "Corrected reply"])
    expect(page.locator(".readout h2")).to_have_text(SUMMARY)
    expect(page.locator(".readout svg circle")).to_have_count(6)
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()

    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")
    selectors = [".readout h2", ".reply.selective", ".reply.unsteered", ".readout figure"]
    offsets = [page.locator(selector).bounding_box()["y"] for selector in selectors]
    assert offsets == sorted(offsets)


def test_compare_tab_escapes_markup_and_names_each_error(page, server, model, monkeypatch):
    submit_message(page, MARKUP)
    expect_finished_result(page, MARKUP)
    assert page.locator("#result img").count() == 0 and page.evaluate("window.broken") is None
    submit_message(page, "a" * 1001)
    expect(page.locator("#result .problem")).to_contain_text("limit is 1,000")

    model.error = gr.Error('Try again in 2:00:00. <a href="/pro">Subscribe</a>', title="ZeroGPU quota exceeded")
    submit_message(page, "hi")
    expect(page.locator("#result .problem")).to_have_text("ZeroGPU quota exceeded: Try again in 2:00:00. Subscribe")
    model.error = RuntimeError("internal detail")
    page.click("#ask")
    expect(page.locator("#result .problem")).to_have_text("The request failed with RuntimeError. See the server log.")
    monkeypatch.setattr(server[1]._queue, "max_size", 0)
    page.click("#ask")
    expect(page.locator("#result .problem")).to_contain_text("queue may be full")


def test_compare_tab_drops_running_reply_on_new_example_or_empty_message(page, model):
    model.paused_phase = "streaming"
    page.click("#ask")
    expect(page.locator("#result .running .said").first).to_have_text("Reply")
    click_button(page, "Right user")
    expect(page.locator("#result .running .message")).to_contain_text("Dostoevsky")

    submit_message(page, "")
    wait_until(lambda: not model.active_count)
    wait_for_status_poll(page)
    expect(page.locator("#result .problem")).to_contain_text("empty")
    expect(page.locator("#result .readout, #result .cursor")).to_have_count(0)
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    assert model.finished_count == 0


def test_running_job_is_cancelled_by_stop_or_closed_page(page, model):
    model.paused_phase = "streaming"
    page.click("#ask")
    expect(page.locator("#result .running .said").first).to_have_text("Reply")
    click_button(page, "Stop")
    expect(page.locator("#result .stopped .words")).to_have_text(["Reply (stopped)"] * 3)
    wait_until(lambda: not model.active_count)

    page.click("#ask")
    expect(page.locator("#result .running .said").first).to_have_text("Reply")
    page.close()
    wait_until(lambda: not model.active_count)
    assert model.finished_count == 0


@pytest.mark.parametrize("name", ["Pushback", "Shop policy"])
def test_example_context_survives_edit_but_not_new_question(page, model, name):
    example = EXAMPLES[name]
    click_button(page, name)
    expect_finished_result(page, example.message)
    submit_message(page, f"{example.message} Really.")
    expect_finished_result(page, f"{example.message} Really.")
    expect(page.locator(".earlier")).to_be_visible()
    submit_message(page, "Bats are birds.")
    expect_finished_result(page, "Bats are birds.")
    expect(page.locator(".earlier")).to_have_count(0)
    contexts = [(request.history, request.system_prompt) for request in model.requests]
    assert contexts == [(example.history, example.system_prompt)] * 2 + [((), "")]


def test_changed_settings_rerun_under_matching_title(page, model):
    page.get_by_text("Settings: system prompt").click()
    page.locator("#system-prompt textarea").fill("Be brief.")
    page.get_by_role("combobox", name="Layer").click()
    page.get_by_role("option", name="2", exact=True).click()
    click_button(page, "Ask again with these settings")
    expect(page.locator(".finished .published h3")).to_have_text("Always steered, your settings")
    expect(page.locator(".published")).not_to_contain_text("Published recipe")
    assert (model.requests[0].layer, model.requests[0].system_prompt) == (2, "Be brief.")


def test_new_chat_during_reply_leaves_empty_chat(chat_page, model):
    model.paused_phase = "streaming"
    send_turn(chat_page, "First")
    expect(chat_page.locator(".transcript .said")).to_have_text("Reply")
    click_button(chat_page, "New chat")
    wait_until(lambda: not model.active_count)
    wait_for_status_poll(chat_page)
    expect_finished_chat(chat_page, [])
    expect(chat_page.get_by_role("button", name="Stop")).to_be_hidden()

    model.paused_phase = None
    send_turn(chat_page, "Second")
    expect_finished_chat(chat_page, ["Second"])
    assert model.requests[-1].history == ()


def test_chat_keeps_text_that_is_typed_or_sent_while_reading(chat_page, model):
    model.paused_phase = "reading"
    send_turn(chat_page, "First")
    expect(chat_page.locator(".transcript")).to_contain_text("Reading your message")
    send_turn(chat_page, MARKUP)
    chat_page.get_by_label("Your turn").press_sequentially("Third")
    model.paused_phase = None
    expect_finished_chat(chat_page, ["First", MARKUP])
    expect(chat_page.get_by_label("Your turn")).to_have_value("Third")
    assert model.requests[-1].history == ("First", "Reply to First") and chat_page.evaluate("window.broken") is None


def test_chat_returns_stopped_or_rejected_message_to_text_box(chat_page, model):
    model.paused_phase = "reading"
    send_turn(chat_page, "First")
    wait_until(lambda: model.active_count)
    click_button(chat_page, "Stop")
    expect(chat_page.locator("#transcript .notice")).to_have_text("Stopped.")
    model.paused_phase = "streaming"
    wait_until(lambda: not model.active_count)
    wait_for_status_poll(chat_page)
    expect(chat_page.locator(".turn")).to_have_count(0)
    expect(chat_page.get_by_label("Your turn")).to_have_value("First")

    chat_page.get_by_label("Your turn").fill("a" * 1001)
    chat_page.click("#send")
    expect(chat_page.locator("#transcript .problem")).to_contain_text("limit is 1,000")
    expect(chat_page.get_by_label("Your turn")).to_have_value("a" * 1001)


def test_chat_is_restored_after_reload(chat_page, model):
    expect(chat_page.locator(".invitation")).to_be_visible()
    chat_page.get_by_role("radio", name="Off").check()
    chat_page.get_by_role("button", name="System prompt").last.click()
    chat_page.locator("#chat-system-prompt textarea").fill("Be brief.")
    send_turn(chat_page, "It is Istanbul.")
    expect_finished_chat(chat_page, ["It is Istanbul."])
    model.paused_phase = "reading"
    send_turn(chat_page, "Unanswered")
    wait_until(lambda: model.active_count)

    chat_page.reload()
    model.paused_phase = None
    select_tab(chat_page, "Chat")
    expect(chat_page.locator(".turn-readout")).to_have_text(SUMMARY)
    expect(chat_page.get_by_label("Your turn")).to_have_value("Unanswered")
    chat_page.click("#send")
    expect_finished_chat(chat_page, ["It is Istanbul.", "Unanswered"])
    request = model.requests[-1]
    assert request.history == ("It is Istanbul.", "Reply to It is Istanbul.")
    assert (request.conditions, request.system_prompt) == (("unsteered",), "Be brief.")
    chat_page.get_by_role("button", name="System prompt").last.click()
    expect(chat_page.locator("#chat-system-prompt textarea")).to_have_value("Be brief.")


def test_evidence_tab_selects_models_pages_filters_enlarges_and_copies(page, vector):
    select_tab(page, "The evidence")
    expect(page.locator("#models tbody tr")).to_have_count(2)
    expect(page.locator("#graded tbody tr").first).to_contain_text(MARKUP)
    click_button(page, "Next")
    expect(page.locator("#graded .count")).to_contain_text("13 to 20 of 20")
    expect(page.get_by_role("button", name="Next", exact=True)).to_be_disabled()
    click_button(page, "Previous")
    expect(page.locator("#graded .count")).to_contain_text("1 to 12 of 20")
    page.get_by_role("radio", name="second").check()
    expect(page.locator("#findings")).to_contain_text("other/second, not for tiny")
    page.get_by_label("Search").fill("claim 3")
    expect(page.locator("#graded tbody tr")).to_have_count(2)
    page.get_by_label("Grade").click()
    page.get_by_role("option", name="corrected").click()
    expect(page.locator("#graded tbody tr")).to_have_count(1)

    page.click(".chart-button")
    expect(page.get_by_role("dialog").locator("img")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("dialog.chart-dialog")).to_have_count(0)
    page.locator(".copy-button").first.click()
    expect(page.locator(".copy-button").first).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("pip install")
    with page.expect_download() as download:
        page.click("#download")
    assert read_vector(download.value.path()).fingerprint.matches(vector.fingerprint)
    assert page.evaluate("window.broken") is None


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_text_has_sufficient_contrast(open_page, server, theme):
    page = open_page(server[0])
    page.add_style_tag(content="* { transition: none !important; }")
    page.evaluate("isDark => document.body.classList.toggle('dark', isDark)", theme == "dark")
    page.get_by_text("Settings: system prompt").click()
    click_button(page, "Ask again with these settings")
    for tab, selector in [("Try it", "#result .finished"), ("Chat", "#steering"), ("The evidence", "#graded table")]:
        select_tab(page, tab)
        expect(page.locator(selector)).to_be_visible()
        assert page.evaluate(FIND_LOW_CONTRAST_TEXT) == []


def test_status_follows_loading_and_disconnection(open_page, model, vector, tmp_path, monkeypatch):
    request = EXAMPLES["Right user"]
    *_, response = model.stream_responses(request)
    monkeypatch.setattr(examples, "RECORDING_PATH", tmp_path / "recorded.json")
    recording = {"model": "example/recorded", "examples": [{"turns": [request.message], "answer": response}]}
    examples.RECORDING_PATH.write_text(json.dumps(recording))
    manager = ModelManager("example/tiny")
    with serve_app(manager) as (url, _):
        page = open_page(url)
        manager.status = LoadStatus(LoadState.STARTING, "Downloading: 1 of 4 MB.", 0.25)
        expect(page.locator("#status progress")).to_have_attribute("value", "0.250")
        submit_message(page, "Something else")
        expect(page.locator("#result")).to_contain_text("not ready")
        click_button(page, "Right user")
        expect(page.locator("#result .finished")).to_contain_text("Recorded earlier on recorded")

        manager.set_ready(model.stream_responses, vector)
        expect(page.locator("#status")).to_contain_text("Live on tiny")
        page.click("#ask")
        expect(page.locator("#result .finished:not(:has(.notice))")).to_be_visible()
    expect(page.locator("#status")).to_contain_text("Disconnected")
    select_tab(page, "Chat")
    page.get_by_label("Your turn").fill("Unsent")
    page.click("#send")
    expect(page.locator("#transcript .problem")).to_contain_text("Disconnected")
    expect(page.get_by_label("Your turn")).to_have_value("Unsent")
