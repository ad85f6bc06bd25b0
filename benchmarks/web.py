"""How long a run of 10,000 steps takes to open in Chromium, and to move through."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inspector import write_log
from playwright.sync_api import Browser, Page, sync_playwright

EVENTS = 90_010
"""Nine for each step."""
TRIES = 5
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextmanager
def new_server(browser: Browser) -> Iterator[tuple[Page, str]]:
    """Yields a signed-in tab and the run's URL, on a server that has not yet read the log."""
    argv = [sys.executable, "-m", "runtime", "web", "--no-open", "--port", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            with browser.new_context() as context:
                signed_in = context.request.get(server.stdout.readline().strip())
                yield context.new_page(), f"{signed_in.url}runs/long"
        finally:
            server.terminate()


def opening(page: Page, url: str) -> tuple[float, float]:
    """Returns the seconds until the steps are on the page, and until the index is built and all else is."""
    start = time.perf_counter()
    page.goto(url)
    page.wait_for_selector("#feed article")
    shown = time.perf_counter()
    page.wait_for_selector("#bars i", state="attached")
    return shown - start, time.perf_counter() - start


def move(page: Page, step: int) -> float:
    start = time.perf_counter()
    page.locator("#slider").fill(str(step))
    page.evaluate("async () => { while (document.body.matches('.loading')) await new Promise(requestAnimationFrame) }")
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"RUNTIME_HOME": folder, "RUNTIME_CONFIG": f"{folder}/config.toml"}
        write_log(Path(folder), EVENTS)
        measure()


def measure() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=LOOPBACK_ONLY)
        for query in "", "?step=5000", "?step=5000&pane=diff":
            times = []
            for _ in range(TRIES):
                with new_server(browser) as (page, url):
                    times.append(opening(page, url + query))
                    position = page.locator("#position").text_content()
            shown, bars = map(statistics.median, zip(*times, strict=True))
            print(f"first opening of {query or 'the run'} ({position}): {shown:.2f} s, and {bars:.2f} s for the rest")
        with new_server(browser) as (page, url):
            for pane in "", "diff", "files", "request":
                opening(page, f"{url}?step=9000&pane={pane}")
                median = statistics.median(move(page, 1000 * step) for step in range(1, 9))
                print(f"a move of the slider, {pane or 'conversation'}: {median * 1000:.0f} ms")


if __name__ == "__main__":
    main()
