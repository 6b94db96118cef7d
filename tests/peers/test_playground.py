"""The page at `/`, in the headless Chromium on PATH."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import call, layad
from nginx import free_port, nginx
from playwright.sync_api import expect, sync_playwright

# Markup, and whatever ends a string or starts an expansion in a shell, Python or JavaScript.
AWKWARD = """<img src=x onerror=alert(1)></pre> 'a' "b" `c` ${d} $(e) \\n \\ null 語🙂"""
# The qualities and costs of a, b, d and e make a frontier whose knee is b; c is beaten by b.
ROUTING = """
    [models]
    a = { quality = { code = 0.30 }, price = { input = 0, output = 0.2 } }
    "<b>b</b>" = { quality = { code = 0.62 }, price = { input = 0, output = 0.6 }, fallback = ["d"] }
    c = { quality = { code = 0.58 }, price = { input = 0, output = 2 } }
    d = { quality = { code = 0.78 }, price = { input = 0, output = 5 } }
    e = { quality = { code = 0.90 }, price = { input = 0, output = 40 } }
    [routers.auto]
    default = "e"
    timeout = "2m"
    questions.easy = { type = "noul", instructions = "Is it easy?" }
    rules = [{ when.easy.at_least = 0, select = "knee" }]
    [routers.fixed]
    default = "e"
"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH; .ci/product installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page. Afterwards it must have thrown nothing, broken no policy and stayed under its own URL."""
    faults, contexts = [], []

    def visit(url, **options):
        contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(url.split("#")[0]) or faults.append(sent.url))
        page.goto(url)
        expect(page.locator("#health")).to_have_text(re.compile("Ready on|Needs a key"))
        return page

    yield visit
    for context in contexts:
        context.close()
    # The console also notes each refusal that a test provokes.
    assert [fault for fault in faults if "Failed to load resource" not in str(fault)] == []


@pytest.fixture
def routed(tmp_path):
    (tmp_path / "layad.toml").write_text(ROUTING)
    with layad("--config", str(tmp_path / "layad.toml")) as url:
        yield url


def ask(page, act=None):
    """Asks, waits until the page shows the result, and gives the server's reply."""
    with page.expect_response("**/v1/systemone") as reply:
        (act or page.get_by_role("button", name="Ask").click)()
    expect(page.locator("#reply")).to_have_attribute("aria-busy", "false")
    return reply.value


def write_choice(page, state, name, options):
    page.get_by_label("Preset").select_option("Blank")
    page.get_by_label("State").fill(state)
    page.get_by_label("Id", exact=True).fill(name)
    page.get_by_label("Type", exact=True).select_option("choice")
    page.get_by_label("Options").fill("\n".join(options))


def unlock(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_every_preset_shows_the_servers_numbers(visit, url):
    page = visit(url)
    for preset in page.locator("#preset option").all_inner_texts():
        page.get_by_label("Preset").select_option(preset)
        reply = ask(page)
        body = reply.json()
        expected = []
        for answer in body["answers"].values():
            is_noul = answer["type"] == "noul"
            expected += [answer["noul"], 1 - answer["noul"]] if is_noul else answer["probabilities"].values()
        numbers = [float(text.rstrip("%")) / 100 for text in page.locator("#reply .number").all_inner_texts()]
        widths = page.locator("#reply .track").evaluate_all(
            "tracks => tracks.map(track => track.firstChild.offsetWidth / track.offsetWidth)"
        )
        assert numbers == pytest.approx(expected, abs=0.00051)
        assert widths == pytest.approx(expected, abs=0.01)
        checkpoint, tokens, time = page.locator(".facts dd").all_inner_texts()
        assert (checkpoint, int(tokens)) == (body["model"], body["usage"]["input_tokens"])
        milliseconds = float(reply.headers["x-inference-time-ms"])
        assert float(time.removesuffix(" ms")) == pytest.approx(milliseconds, abs=0.051)


@pytest.mark.parametrize("flags", [["--compat", "laya"], ["--jev-strict"]])
def test_the_chosen_checkpoint_is_named_in_other_reply_shapes(visit, flags):
    with layad(*flags) as url:
        page = visit(url)
        page.get_by_label("Checkpoint").select_option("typed-decisions")
        ask(page)
        expect(page.locator(".facts dd").first).to_have_text("typed-decisions")


def test_text_stays_text_and_options_keep_their_order(visit, url):
    page, options = visit(url), ["<b>x</b>", "2", "__proto__", "1"]
    write_choice(page, AWKWARD, AWKWARD, options)
    sent = json.loads(ask(page).request.post_data)
    assert (sent["state"], list(sent["questions"][AWKWARD]["criteria"])) == (AWKWARD, options)
    assert page.locator("#reply .id").text_content() == AWKWARD
    assert page.locator("#reply li bdi").all_text_contents() == options
    assert page.locator("main img, main b").count() == 0


@pytest.mark.parametrize("options", [["no = it's `so`", "yes"], ["b", "2", "__proto__", "1"]])
def test_copied_code_gets_the_pages_reply_and_holds_no_key(visit, locked, options):
    url, key = locked
    page = visit(url)
    unlock(page, key)
    expect(page.get_by_label("API key")).to_be_hidden()
    write_choice(page, AWKWARD, "pick", options)
    reply = ask(page)
    runners = {"curl": ["sh"], "Python": [sys.executable], "TypeScript": ["node", "--input-type=module"]}
    for language, runner in runners.items():
        page.get_by_label("Language").select_option(language)
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#copy")).to_have_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        variables = {"PATH": os.environ["PATH"], "LAYA_API_KEY": key}
        output = subprocess.check_output(runner, input=code.encode(), env=variables)
        assert json.loads(output) == reply.json(), language
        assert key not in code


def test_a_key_is_asked_for_and_not_stored(visit, locked):
    url, key = locked
    page = visit(url)
    assert ask(page).status == 401
    unlock(page, "wrong 語")
    expect(page.locator("#key-note")).to_have_text("That key is wrong.")
    unlock(page, key)
    expect(page.get_by_label("API key")).to_be_hidden()
    assert ask(page).status == 200
    assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]


def test_mistakes_are_explained_and_the_form_keeps_its_text(visit, url):
    page = visit(url)
    write_choice(page, "My text", "pick", [])
    assert ask(page).status == 422
    expect(page.get_by_role("alert")).to_contain_text("questions.pick.criteria: ")
    page.get_by_label("Options").fill("same\nsame = again")
    page.get_by_role("button", name="Ask").click()
    expect(page.get_by_role("alert")).to_have_text('Two options of "pick" are named "same".')
    page.get_by_label("Options").fill("one\ntwo")
    page.context.set_offline(True)
    page.get_by_role("button", name="Ask").click()
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(page.get_by_label("State")).to_have_value("My text")


def test_the_keyboard_is_enough(visit, url):
    page = visit(url)

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("[name=remove]")
    page.keyboard.press("Enter")
    # The focus has moved to "Add a question", and moves on to the new question's id.
    page.keyboard.press("Enter")
    for keys in ("late", "Y", "", "Is it late?"):
        page.keyboard.type(keys)
        page.keyboard.press("Tab")
    reply = ask(page, lambda: page.keyboard.press("Control+Enter"))
    assert list(reply.json()["answers"]) == ["mood", "urgent", "late"]
    assert reply.request.post_data_json["questions"]["late"] == {
        "type": "noul",
        "instructions": "Is it late?",
    }
    tab_to("[href='#routing']")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Routing is not set up")).to_be_visible()


def test_routing_shows_decisions_shares_circuits_and_the_frontier_as_they_change(visit, routed):
    page = visit(f"{routed}/#routing")
    expect(page.locator("#decisions")).to_contain_text("None yet")
    for _ in range(3):
        call(routed, "/v1/route", {"state": "Fix the test", "kind": "code"})
    for _ in range(3):
        call(routed, "/v1/route/outcome", {"model": "<b>b</b>", "ok": False})
    call(routed, "/v1/route", {"state": "Fix the test", "kind": "code"})
    call(routed, "/v1/route", {"state": "Fix the test", "router": "fixed"})

    expect(page.locator("#decisions td:nth-child(3)")).to_have_text(["e", "d", *["<b>b</b>"] * 3])
    expect(page.locator("#shares li")).to_have_text(["<b>b</b>75.0%", "d25.0%", "e100.0%"])
    expect(page.locator("#circuits .chip")).to_have_text(["closed", "open", "closed", "closed", "closed"])
    expect(page.locator("#frontier svg")).to_have_count(0)
    page.locator("#decisions button").last.click()
    expect(page.locator(".point")).to_have_text(["a", "<b>b</b>", "d", "e"])
    expect(page.locator(".chosen")).to_have_text("<b>b</b>")
    expect(page.locator("#reading .id")).to_have_text("easy")
    boxes = [circle.bounding_box() for circle in page.locator(".point circle").all()]
    assert boxes == sorted(boxes, key=lambda box: box["x"]) == sorted(boxes, key=lambda box: -box["y"])

    for _ in range(50):
        call(routed, "/v1/route", {"state": "Hello", "router": "fixed"})
    expect(page.locator("#decisions td:nth-child(2)")).to_have_text(["fixed"] * 50)
    expect(page.locator(".chosen")).to_have_text("<b>b</b>")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_views_fit_a_phone_in_its_colour_scheme(visit, routed, scheme):
    call(routed, "/v1/route", {"state": "Fix the test", "kind": "code"})
    page = visit(routed, viewport={"width": 340, "height": 700}, is_mobile=True, color_scheme=scheme)
    write_choice(page, "x" * 200, "y" * 200, ["z" * 200, "short"])
    ask(page)
    expect(page.locator(".facts")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.get_by_role("link", name="Routing").click()
    expect(page.locator(".chosen")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    style = "getComputedStyle(document.body)"
    ink, paper = (
        int(re.findall(r"\d+", page.evaluate(f"{style}.{it}"))[1]) for it in ("color", "background")
    )
    assert (ink - paper if scheme == "dark" else paper - ink) > 180


def test_it_works_under_a_prefix(visit, url, tmp_path):
    port = free_port()
    location = f"location /laya/ {{ proxy_pass {url}/; proxy_set_header Host $http_host; }}"
    with nginx(tmp_path, f"server {{ listen 127.0.0.1:{port}; {location} }}", port):
        page = visit(f"http://127.0.0.1:{port}/laya")
        assert ask(page).status == 200
        expect(page.locator("#code")).to_contain_text(f"http://127.0.0.1:{port}/laya/v1/systemone")
