"""The real server in a process of its own, and a real browser that can reach nothing but loopback."""

import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LOOPBACK_ONLY = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-background-networking",
    "--disable-component-update",
]  # fmt: skip


class Server:
    def __init__(self, cli, port=0):
        self.cli, self.port = cli, port
        self.start()

    def start(self):
        self.process = self.cli.spawn(
            "web", "--no-open", "--port", self.port, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()
        self.port = urlsplit(self.link).port
        self.origin = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(headers={"Origin": self.origin}, trust_env=False, timeout=120)
        self.url = self.origin + self.http.get(self.link).headers["location"].rstrip("/")

    def kill(self):
        self.process.kill()
        errors = self.process.communicate()[1]
        assert "Traceback" not in errors, errors


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=LOOPBACK_ONLY)
        yield browser
        browser.close()
