"""Rows on a large file, a long line, a long change, and a large web page."""

import http.server
import os
import re
import threading

from bench import PROMPT, QUIT

from tests.program import call, sh


def write_file(home, size):
    (home / "work").mkdir()
    (home / "work/big.txt").write_text("".join(f"line {number:44}\n" for number in range(size // 50)) + "needle\n")


def big_file(bench, size):
    bench.make(write_file, size)
    bench.tool("read_file", call("read_file", path="big.txt"))
    bench.tool("grep", call("grep", pattern="ne+dle"))
    bench.tool("job", call("bash", command="cat big.txt", background=True), call("job", id=1, action="wait"))
    bench.tool("bash, recall", sh("cat big.txt"), call("recall", query="needle"))
    cut = re.search(r"output-\w+", bench.tool("bash", sh("cat big.txt"))["output"])
    bench.tool("read_output", "", "", call("read_output", id=cut[0], offset=size // 10), line="resume last Go")
    os.truncate(bench.work / "big.txt", size // 3)  # a whole one is past the limit of the two that write
    bench.tool("edit_file, a third of it", call("edit_file", path="big.txt", old=" 77\n", new=" needle\n"))
    bench.tool("write_file, a third of it", call("write_file", path="big.txt", content="a"))


def long_line(bench, size):
    bench.work.mkdir()
    text, line = "word " * (size // 5), "cat a; " * (size // 7)
    bench.run("policy", line[: size // 2], name="policy, half of it")
    bench.script("bash, judged", sh(f"echo {text}"), line="start Go")
    bench.tool("write_file", call("write_file", path="a", content=text))
    coder = 'agents.coder={"description": "Helps.", "model": {"outputs": ["Done."]}}'
    bench.tool("delegate", call("delegate", agent="coder", task=text), line=f"start Go -y -c '{coder}'")
    bench.script("ask_user", call("ask_user", question=text), code=4)
    paste = f"\x1b[200~{text}\x1b[201~\r"
    bench.typing("start", PROMPT, (paste, "Done.", "a pasted task"), QUIT)


def long_change(bench, lines):
    bench.work.mkdir()
    rows = [f"total_{number} = add({number}, 'x')" for number in range(lines)]
    bench.configure(call("write_file", path="a.py", content="\n".join([*rows, ""])), "Done.")
    bench.typing("start Go", "Allow", ("\x03", "nterrupted", "Ctrl-C at the approval"))
    bench.run("start Go", name="start Go, parked at the approval", code=4, needed=True)
    bench.pages(f"/runs/{bench.latest()}")
    bench.run("resume last --approve", needed=True)
    hunks = (
        f"@@\n {rows[at - 1]}\n-{rows[at]}\n+{rows[at]}  # new\n {rows[at + 1]}\n" for at in range(1, lines - 1, 10)
    )
    patch = f"*** Begin Patch\n*** Update File: a.py\n{''.join(hunks)}*** End Patch"
    patching = {"tools": {"editor": "apply_patch"}}
    bench.configure(call("apply_patch", patch=patch), "Done.", **patching)
    bench.typing("start Patch", "Allow")
    bench.tool("apply_patch, a hunk in every ten lines", call("apply_patch", patch=patch), **patching)
    bench.configure("Done.")
    bench.tool("grep with context", call("grep", pattern="new", context=3))
    bench.tool("edit_file, all", call("edit_file", path="a.py", old="add(", new="sum(", all=True))


def web_page(bench, size):
    bench.work.mkdir()
    section = (
        "<h2>Part</h2><p>Some <b>bold</b> text, and <a href='/next'>a link</a>.</p><ul><li>One<li><code>two</code></ul>"
        "<table><tr><th>Name<th>Size<tr><td>a<td>1</table><pre>print(1)</pre>\n"
    )
    row = "<tr><td>name</td><td>1234</td></tr>\n"
    pages = {
        "/article": ("text/html", section * (size // len(section))),
        "/table": ("text/html", f"<table>{row * (size // len(row))}</table>"),
        "/list": ("text/html", f"<ol>{'<li>An item</li>' * (size // 16)}</ol>"),
        "/text": ("text/plain", "A line of plain text\n" * (size // 21)),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            kind, text = pages[self.path]
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n{text}".encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        for path in pages:
            if bench.wants(name := f"web_fetch {path}"):
                fetch = call("web_fetch", url=f"http://{address}{path}")
                bench.tool(name, fetch, line="start Go", sandbox={"allow_hosts": [address]})
        server.shutdown()
