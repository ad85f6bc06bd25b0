"""What the pages show, of runs of every kind."""

import json
import re

import pytest
from bs4 import BeautifulSoup

import runtime
from runtime.app.archive import Archive
from runtime.cli.web import runs
from tests.program import call, script, scripted, sh

pytestmark = pytest.mark.anyio

MARKUP = (
    "</pre></textarea></template>\"'><script>alert(1)</script><img src=x.png><blink>{{ 7 * 7 }}\x1b[2J\u202e"
    " ![image](http://127.0.0.1:9/x.png) [link](javascript:alert(1))"
)


async def page(web, path, code=200):
    response = await web.get(path)
    assert response.status_code == code, response.text
    return BeautifulSoup(response.text, "html.parser")


def texts(soup, selector):
    return [" ".join(each.get_text(" ").split()) for each in soup.select(selector)]


async def test_runs_that_wait_come_first_and_a_search_narrows_them(web, make):
    await make(sh("touch x"), task="Asks", mode="confirm")
    await make("Done.", task="Later")
    front = await page(web, "/")
    assert texts(front, ".row b") == ["Asks", "Later"]
    assert texts(front, "#group-waiting .asks") == ["$ touch x"]
    assert texts(await page(web, "/?search=later"), ".row b") == ["Later"]


async def test_a_step_has_its_conversation_files_blame_diff_and_request(web, make, workspace):
    (workspace / "src").mkdir()
    (workspace / "src/a").write_text("zero\n")
    run = await make(sh("echo one >> src/a"), sh("echo two >> src/a; touch b"), "Done.")
    at = f"/runs/{run}?step=1"
    assert texts(await page(web, at), "#feed h3") == ["User", "Step 1"]
    assert texts(await page(web, f"/runs/{run}?step=0"), "#feed h3") == ["User"]
    files = await page(web, f"{at}&pane=files&path=src/a&blame=1")
    assert texts(files, ".tree a") == texts(files, ".tree .changed") == ["src", "a"]
    assert texts(files, ".code > div") == ["before 1 zero", "step 1 2 one"]
    assert texts(await page(web, f"{at}&pane=diff"), "#pane .added span") == ["+one"]
    assert texts(await page(web, f"/runs/{run}?step=2&pane=diff"), "#pane header") == ["b (new) It is empty.", "src/a"]
    assert "matches its digest" in (await page(web, f"{at}&pane=request")).get_text()
    sent = (await web.get(f"/runs/{run}/request.json?step=2")).json()
    assert [message["role"] for message in sent["messages"]] == ["system", "user", "assistant", "tool"]


async def test_a_diff_names_every_file_and_a_long_one_crowds_none_out(web, make, workspace):
    for name in "mode", "old name", "zz":
        (workspace / name).write_text(f"{name}\n")
    command = r"""seq 9000 > a; seq 900000 > big; printf '\0' > bin; echo x > 'q"\é'; echo y >> zz; chmod +x mode"""
    run = await make(sh(f"{command}; mv 'old name' 'new \"name'"), "Done.")
    soup = await page(web, f"/runs/{run}?step=1&pane=diff")
    assert texts(soup, "#pane .note") == ["big changed. It has 6,188,895 bytes, which is too many to show."]
    assert texts(soup, "#pane header") == [
        "a (new) These are the first 4,997 of 9,000 lines. `runtime diff` has them all.", "bin (new) It is binary.",
        "mode It is now executable.", 'old name → new "name', 'q"\\é (new)', "zz",
    ]  # fmt: skip
    assert texts(soup, "#pane .code span")[-4:] == ["+4997", "+x", "zz", "+y"]


async def test_a_long_runs_first_page_needs_no_index_and_is_the_same(web, make, monkeypatch, home):
    run = await make(*[call("read_file", path=f"{number}") for number in range(6)], "Done.")
    log = home / "runs" / run / "events.jsonl"
    queries = ["?shown=2", "?step=0", "?step=4&shown=2", "?step=7&shown=1", ""]
    indexed = [(await page(web, f"/runs/{run}{query}")).select("#head, #feed, #dock") for query in queries]
    monkeypatch.setattr(runs, "QUICKLY_INDEXED_EVENTS", 0)
    monkeypatch.setattr(runs, "LogIndex", None)
    log.with_name("copy").write_bytes(log.read_bytes())
    log.with_name("copy").replace(log)  # as `scrub` does, so it is read again
    assert [(await page(web, f"/runs/{run}{query}")).select("#head, #feed, #dock") for query in queries] == indexed
    assert texts(indexed[2][1], "h3") == ["Step 3", "Step 4"]
    assert 'id="deferred"' in (await web.get(f"/runs/{run}?pane=diff", headers={"Sec-Fetch-Dest": "document"})).text


async def test_denied_and_secret_files_and_keys_are_not_shown(web, make, workspace):
    token = "ghp_" + "a1B2" * 9
    source = f"printf 'salar%s' ies > private.txt; printf 'A=sho%s' rt > .env; printf '%s' {token[:4]} {token[4:]} > c"
    (workspace / "make.sh").write_text(source)
    run = await make(sh("sh make.sh"), "Done.", policy={"deny": ["read_file private.txt"]})
    other = await make(sh("rm private.txt .env c"), "Done.")
    paths = [f"?step=1&pane=files&path={name}&blame={blame}" for name in ("private.txt", ".env", "c") for blame in "01"]
    shown = "".join([(await web.get(f"/runs/{run}{path}")).text for path in [*paths, "?step=1&pane=diff"]])
    shown += (await web.get(f"/runs/{other}/compare?with={run}")).text
    assert not re.search(f"salaries|A=short|{token}", shown)
    for words in "private.txt is under the rule", ".env is a likely secret", "[masked:token]":
        assert words in shown


async def test_no_text_from_a_model_or_a_file_is_markup(web, make, workspace, access):
    name = "<img src=x>\"'&#.md"
    (workspace / "caf\udce9").write_text("x")
    write = call("write_file", path=name, content=MARKUP)
    run = await make({"text": MARKUP, "thinking": MARKUP, **write}, sh(f"touch {MARKUP}"), task=MARKUP, mode="edits")
    other = await make(MARKUP, task=MARKUP)
    link = (await page(web, f"/runs/{run}?step=1&pane=files")).select_one(".tree .changed")["href"]
    paths = ["/", link.removeprefix(access.base), f"/runs/{run}/compare", f"/runs/{run}/compare?with={other}"]
    paths += [f"/runs/{run}{query}" for query in ("", "?step=1&pane=diff", "?step=2&pane=request")]
    for path in paths:
        soup = await page(web, path)
        assert "<blink>{{ 7 * 7 }}" in soup.get_text()
        assert not soup.select("img, blink, body script")
        assert not re.search("[\x1b\u202e]", str(soup))
        assert all(each["href"].startswith((access.base, "?")) for each in soup.select("[href]"))
    assert texts(await page(web, f"/runs/{run}?step=1&pane=files&path=caf%5Cxe9"), ".code span") == ["x"]


async def test_two_runs_are_lined_up_where_they_diverge(web, make):
    one = await make(sh("echo same"), sh("echo left > f"), "Done.")
    other = await make(sh("echo same"), sh("echo right > f"), sh("true"), "Done.")
    soup = await page(web, f"/runs/{one}/compare?with={other}")
    assert texts(soup, ".divergence") == ["They diverge at step 2"]
    assert texts(soup, ".shared .call") == ["$ echo same"] * 2
    assert texts(soup.select_one(".diverged"), ".call") == ["$ echo left > f", "$ echo right > f"]
    assert texts(soup, ".code span") == ["-left", "+right"]
    assert texts(await page(web, f"/runs/{one}/compare?with={one}"), ".divergence") == ["They say and do the same"]


async def test_a_programs_an_imported_and_a_damaged_run_can_be_read_but_not_driven(web, make, home):
    archive, whole = Archive(), await make(sh("echo one"), sh("echo two"), "Done.")
    bare = (await runtime.Agent.bare(scripted("Hello.")).arun("Go.")).id
    events = await archive.store.read(whole)
    imported, damaged = await archive.fork(events, foreign=True), await archive.fork(events)
    log = home / "runs" / damaged / "events.jsonl"
    log.write_bytes(log.read_bytes().replace(b"echo two", b"echo 2wo", 2).replace(b"echo 2wo", b"echo two", 1))
    hosted, child = [await archive.fork(events, role=role) for role in ("hosted", "subagent")]
    reasons = {bare: "a program", hosted: "a program", child: "subagent", imported: "imported", damaged: "is damaged"}
    for run, why in reasons.items():
        soup = await page(web, f"/runs/{run}")
        assert "Step 1" in texts(soup, "#feed h3")
        assert why in soup.select_one("#dock").get_text()
        assert not soup.select("#dock form")
        for pane in "diff", "files", "request":
            await page(web, f"/runs/{run}?step=1&pane={pane}")
        for path, body in ("input", {"do": "message", "text": "Hi."}), ("rewind", {"step": 0}):
            response = await web.post(f"/runs/{run}/{path}", json=body | {"key": "k" * 8})
            assert (response.status_code, why in response.text) == (400, True)
    assert "damaged" in texts(await page(web, "/"), ".pill")
    saved = (await web.post(f"/runs/{damaged}/fork", json={"key": "k", "step": 1})).json()["go"]
    assert (await runtime.load(saved.rpartition("/")[2])).at().state.step == 1


@pytest.mark.slow
async def test_a_run_whose_best_of_n_has_landed_is_not_done_again(web, cli):
    done = cli.json("start", "Go.", "--json", "-y", "--best-of=1", "--check=test -e a", *script(sh("touch a"), "Done."))
    dock = (await page(web, f"/runs/{done['run']}")).select_one("#dock")
    assert done["continued"] in dock.get_text() and not dock.select("form")
    assert (await web.post(f"/runs/{done['run']}/input", json={"do": "continue", "key": "k" * 8})).status_code == 400
    listed = await page(web, "/")
    assert "attempt" in texts(listed, ".meta span") and texts(listed, f"#run-{done['run']} .pill") == ["landed"]
    (row,) = (row for row in cli("list").stdout.splitlines() if row.startswith(done["run"]))
    assert row.split()[1] == "landed" and f"(goes on as {done['continued']})" in row


async def test_an_imported_run_is_marked_in_both_lists(web, make, cli, tmp_path):
    cli("export", await make("Done."), "--format", "bundle", "-o", tmp_path / "a.run.zip")
    assert "(imported)" not in cli("list", "--all").stdout
    cli("import", tmp_path / "a.run.zip")
    assert (
        cli("list", "--all").stdout.count("(imported)")
        == texts(await page(web, "/"), ".meta span").count("imported")
        == 1
    )


async def test_bad_addresses_and_bodies_are_explained(web, make, home):
    run = await make("Done.")
    (home / "runs" / "junk").mkdir()
    (home / "runs" / "junk" / "events.jsonl").write_text("junk\n")
    for path, code, words in [
        ("/runs/nothing", 404, "There is no run nothing"), ("/runs/junk", 400, "not the start of a run's log"),
        (f"/runs/{run}?step=9", 404, "There is no step 9"), (f"/runs/{run}?step=-1", 400, "step"),
        (f"/runs/{run}?pane=x", 400, "pane"), (f"/runs/{run}/request.json?step=0", 404, "No request"),
        (f"/runs/{run}/compare?with=../{run}", 404, "There is no run"), ("/static/app.py", 404, "no such page"),
        (f"/runs/{run}?pane=files&path=../x", 200, "There is no ../x"), (f"/report?folder={home}", 400, "not a batch"),
    ]:  # fmt: skip
        assert words in (await page(web, path, code)).get_text()
    blank = json.dumps({"do": "message", "key": "k" * 8, "text": " "}).encode()
    for body in b"", b"[]", b"\xff", b'{"do": "configure"}', b'{"do": "message", "text": "x"}', blank:
        assert (await web.post(f"/runs/{run}/input", content=body)).status_code == 400
