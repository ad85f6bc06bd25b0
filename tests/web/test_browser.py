"""The page in real Chromium, on real runs."""

import json

import pytest

from tests.attach.runs import is_live, logged, until_file
from tests.program import call, script, sh, wait_for
from tests.web.site import CHROMIUM, chromium

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]

ARMING_MS = 650
"""A question that has just appeared takes no answer."""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(server, browser):
    """Opens a signed-in tab. No page may throw, break its policy, or ask another server for anything."""
    faults = []

    def tab(path):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(server.origin) or faults.append(request.url))
        page.goto(server.link)
        assert "token" not in page.url
        page.goto(server.url + path)
        return page

    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield tab
    assert not faults


def detached(cli, *outputs, flags=()):
    run = cli("start", "--detach", "The task", *script(*outputs), *flags).stdout.strip()
    return run, cli.home / "runs" / run / "events.jsonl"


def answer(page, label):
    page.wait_for_selector(".asking")
    page.wait_for_timeout(ARMING_MS)
    page.get_by_role("button", name=label, exact=True).click()


def say(page, text):
    page.fill("#message", text)
    page.press("#message", "Enter")


def test_watch_approve_steer_interrupt_and_continue(cli, tab, workspace):
    slow = {"text": "![image](http://127.0.0.1:9/x.png) <b>streams</b>" + " on" * 5000, "delay": 900}
    _, log = detached(cli, sh(f"echo begun; {until_file('go')}"), slow)
    page = tab("/")
    page.locator("#group-waiting .row").click()
    expect(page.locator(".asking .call")).to_contain_text("echo begun")
    answer(page, "Allow")
    expect(page.locator("#draft .running")).to_have_text("begun")
    say(page, "Steer left.")
    expect(page.locator("#feed .said").last).to_contain_text("Steer left.")
    expect(page.locator("#message")).to_have_value("")

    page.fill("#message", "half a thought")
    (workspace / "go").touch()
    expect(page.locator("#draft")).to_contain_text("![image](http")
    expect(page.locator("#message")).to_have_value("half a thought")
    expect(page.locator("#message")).to_be_focused()
    page.click("#interrupt")
    expect(page.locator("#head .pill")).to_have_text("interrupted")
    wait_for(lambda: not is_live(log))
    page.click("#continue")
    expect(page.locator("#draft")).to_contain_text("![image](http")
    page.click("#interrupt")
    wait_for(lambda: not is_live(log))
    expect(page.locator("#head .pill")).to_have_text("interrupted")
    say(page, "Once more.")
    expect(page.locator("#feed")).to_contain_text("Once more.")
    assert [event["text"] for event in logged(log, "user.message")] == ["The task", "Steer left.", "Once more."]


def test_a_stale_approval_in_a_second_tab_is_refused(cli, tab, workspace):
    run, log = detached(cli, sh("touch first"), sh("touch second"), call("ask_user", question="Which?"), "Done.")
    wait_for(lambda: logged(log, "user.asked"))
    page, stale = tab(f"/runs/{run}"), tab("/")
    stale.route("**/events*", lambda route: route.abort())
    stale.goto(page.url)
    expect(stale.locator("#offline")).to_be_visible()
    answer(page, "Allow")
    expect(page.locator(".asking .call")).to_have_text("$ touch second")
    answer(stale, "Allow")
    expect(stale.locator("#toast")).to_contain_text("no longer open")

    stale.unroute("**/events*")
    expect(stale.locator(".asking .call")).to_have_text("$ touch second")
    stale.fill(".asking [name=text]", "Not that.")
    stale.wait_for_timeout(ARMING_MS)
    stale.press(".asking [name=text]", "Enter")
    expect(page.locator(".asking")).to_contain_text("Which?")
    page.fill(".asking [name=text]", "The blue one.")
    answer(page, "Answer")
    expect(stale.locator("#head .pill")).to_have_text("done")
    assert [path.name for path in workspace.iterdir()] == ["first"]
    answers = [
        (event["allow"], event.get("text", "")) for event in logged(log, "user.answered") if event.get("actions")
    ]
    assert answers == [(True, ""), (False, "Not that."), (True, "The blue one.")]


def test_a_lost_acknowledgement_and_a_dead_server_lose_and_repeat_nothing(cli, tab, server, workspace):
    run, log = detached(cli, sh(until_file("go")), "Finished.", flags=["--mode", "yolo"])
    page = tab(f"/runs/{run}")
    expect(page.locator("#draft")).to_contain_text("Running")
    page.route("**/input", lambda route: (route.fetch(), route.abort()), times=1)
    say(page, "Only once.")
    expect(page.locator("#toast")).to_contain_text("did not confirm")
    page.reload()
    expect(page.locator("#message")).to_have_value("Only once.")

    server.kill()
    expect(page.locator("#offline")).to_be_visible()
    (workspace / "go").touch()
    wait_for(lambda: not is_live(log))
    server.start()
    tab("/").close()
    expect(page.locator("#feed")).to_contain_text("Finished.")
    expect(page.locator("#offline")).to_be_hidden()
    page.press("#message", "Enter")
    expect(page.locator("#message")).to_have_value("")
    assert [event["text"] for event in logged(log, "user.message")] == ["The task", "Only once."]


def test_a_plan_is_sent_back_and_approved_by_keyboard_and_a_hidden_tab_counts_it(cli, tab, workspace):
    plans = [call("propose_plan", plan=plan) for plan in ("<b>Long</b>", "Short")]
    run, log = detached(cli, *plans, call("write_file", path="a", content=""), "Built.", flags=["--mode", "plan"])
    hidden, page = tab("/"), tab(f"/runs/{run}")
    hidden.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    hidden.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator(".subject")).to_have_text("<b>Long</b>")
    expect(hidden).to_have_title("(1) Runs · runtime")
    page.wait_for_timeout(ARMING_MS)
    page.keyboard.press("m")
    page.keyboard.type("Shorter.\n")
    expect(page.locator(".subject")).to_have_text("Short")
    page.wait_for_timeout(ARMING_MS)
    for key in "Escape", "a", "Tab", "Tab", "Tab":
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_text("Build in edits mode")
    page.keyboard.press("Enter")
    expect(page.locator("#feed")).to_contain_text("Built.")
    expect(hidden).to_have_title("Runs · runtime")
    assert (workspace / "a").exists() and logged(log, "user.message")[-1]["text"] == "Shorter."


def test_travel_by_slider_and_keys_then_rewind_a_live_run_fork_and_compare(cli, tab, workspace, tmp_path):
    steps = [call("write_file", path=f"f{step}", content=f"line {step}\n") for step in range(1, 9)]
    run, log = detached(cli, *steps, sh("touch asked"), flags=["--mode", "edits"])
    wait_for(lambda: logged(log, "user.asked"))
    page = tab(f"/runs/{run}")
    page.keyboard.press("d")
    expect(page.locator("#pane")).to_contain_text("What step 9 changed")

    held = []
    page.route("**/runs/*?*", lambda route: held.append(route), times=1)
    box = page.locator("#slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 7, box["y"] + box["height"] - 8)
    page.mouse.down()
    for x in 0, box["width"], box["width"] * 4 / 9:
        page.mouse.move(box["x"] + x, box["y"] + box["height"] - 8, steps=10)
    page.mouse.up()
    asked = []
    page.on("request", lambda request: request.resource_type == "fetch" and asked.append(request.url))
    held[0].continue_()
    expect(page.locator("#pane .added")).to_contain_text("line 4")
    assert len(asked) == 1
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#pane .added")).to_contain_text("line 3")
    page.keyboard.press("r")
    expect(page.locator("#pane")).to_contain_text("matches its digest")
    page.keyboard.press("f")
    page.get_by_role("link", name="f2", exact=True).click()
    expect(page.locator("#pane .code")).to_contain_text("line 2")
    page.keyboard.press("b")
    expect(page.locator("#pane .code b")).to_have_text("step 2")
    bookmark = page.url
    page.go_back()
    expect(page.locator("#pane .code b")).to_have_count(0)
    page.context.clear_cookies()  # as good as a restart of the server
    assert page.goto(bookmark).status == 401
    tab("/").close()
    expect(page.locator("#position")).to_have_text("Step 3 of 9")
    expect(page.locator(".tree a")).to_have_text(["f1", "f2", "f3"])

    page.click("text=Rewind…")
    expect(page.locator(".plan code")).to_have_text(["f4", "f5", "f6", "f7", "f8"])
    page.locator(".plan input").last.uncheck()
    page.get_by_role("button", name="Rewind", exact=True).click()
    expect(page.locator("#toast")).to_have_text("Rewound to step 3: 4 files changed.")
    assert sorted(path.name for path in workspace.iterdir()) == ["f1", "f2", "f3", "f8"]
    page.click("#undo")
    page.get_by_role("button", name="Undo it").click()
    expect(page.locator("#toast")).to_contain_text("The rewind is undone")
    assert len(list(workspace.iterdir())) == 8

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(bookmark)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.click("text=Fork…")
    page.fill("dialog [name=into]", str(tmp_path / "copy"))
    page.keyboard.press("Enter")
    expect(page.locator("#head .pill")).to_have_text("forked")
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == ["f1", "f2", "f3"]
    page.click("text=Compare")
    page.click(f"#run-{run}")
    expect(page.locator(".divergence")).to_have_text("They diverge at step 4")


def test_a_parked_run_is_approved_a_limit_is_raised_and_a_batch_has_its_report(cli, tab, workspace, tmp_path):
    cli("start", "Parks", *script(sh("touch made"), "Finished."), "-c", "agent.step_limit=1", code=4)
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "one", "task": "Go."}) + "\n")
    cli("batch", tmp_path / "tasks.jsonl", "-o", tmp_path / "out", *script("Done."))
    page = tab("/")
    page.click("#group-batches >> text=Report")
    expect(page.locator("h1")).to_have_text("Report on out")
    page.click("text=← Runs")
    page.click("text=Parks")
    answer(page, "Allow")
    expect(page.locator(".asking h3")).to_have_text("A limit is reached")
    assert (workspace / "made").exists()
    page.fill(".asking [name=text]", "5")
    answer(page, "Raise the limit")
    expect(page.locator("#feed")).to_contain_text("Finished.")


def test_a_live_runs_choice_is_picked_with_a_click_and_never_by_enter(cli, tab):
    run, log = detached(cli, call("ask_user", question="Which?", choices=["red", "blue"]), "Done.")
    wait_for(lambda: logged(log, "user.asked"))
    page = tab(f"/runs/{run}")
    page.wait_for_timeout(ARMING_MS)
    page.press(".asking [name=text]", "Enter")
    expect(page.locator("#toast")).to_contain_text("Type the answer first")
    answer(page, "blue")
    expect(page.locator("#feed")).to_contain_text("Done.")
    assert [event["text"] for event in logged(log, "user.answered") if event.get("actions")] == ["blue"]
