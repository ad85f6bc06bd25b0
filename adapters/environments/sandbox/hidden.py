"""What the sandbox hides: the home folder, credentials wherever they lie, and what a `read_file` deny rule covers."""

import glob
import os
import pwd
from collections.abc import Mapping, Sequence
from contextlib import suppress

from runtime.adapters.environments.scripts.quarantine import FolderScan, MarkerFinder
from runtime.core.policies.reading import is_read_rule, restriction
from runtime.core.policies.rules import names_only, words_of
from runtime.schemas.config import Config, PolicyConfig

FROM_HOME = (
    ".ssh", ".gnupg", ".aws", ".azure", ".oci", ".kube", ".docker", ".password-store", ".pki", ".mozilla", ".claude",
    ".claude.json", ".codex", ".gemini", ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".my.cnf",
    ".vault-token", ".s3cfg", ".boto", ".databrickscfg", ".Xauthority", ".bash_history", ".zsh_history",
    ".terraform.d/credentials.tfrc.json", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".m2/settings.xml", ".gradle/gradle.properties", ".modal.toml", ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens", ".local/share/keyrings", ".local/share/kwalletd", ".local/share/runtime",
    "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private",
)  # fmt: skip
FROM_CONFIG = (
    "gcloud", "gh", "hub", "glab-cli", "git/credentials", "op", "rclone", "doctl", "sops", "containers/auth.json",
    "github-copilot", "google-chrome", "chromium", "BraveSoftware", "mini-swe-agent", "runtime",
)  # fmt: skip


def homes() -> list[str]:
    """Returns the real paths of `HOME` and of the account's own home folder, which may differ."""
    paths = [os.path.expanduser("~")]
    with suppress(KeyError):
        paths.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [path for path in dict.fromkeys(map(os.path.realpath, paths)) if os.path.isdir(path) and path != "/"]


def credentials(environ: Mapping[str, str]) -> list[str]:
    """Returns the well-known credential files. They stay hidden even in a folder that is shown."""
    home = os.path.expanduser("~")
    configs = {f"{home}/.config", environ.get("XDG_CONFIG_HOME") or f"{home}/.config"}
    paths = [os.path.join(home, name) for name in FROM_HOME]
    return paths + [os.path.join(folder, name) for folder in configs for name in FROM_CONFIG]


def read_rules(config: Config) -> list[str]:
    """Returns the deny rules that name paths for `read_file`. One that names only the tool hides nothing."""
    return [rule for rule in config.policy.deny if is_read_rule(rule) and not names_only(rule, "read_file")]


class DeniedFinder(MarkerFinder):
    """Finds the files and folders that the rules cover: in a tree, and wherever a rule's full path leads."""

    def __init__(self, rules: Sequence[str], top: str, workspace: str, skipped: Sequence[str]) -> None:
        super().__init__(top, skipped)
        self._rules, self._relative_to = rules, workspace

    def markers(self) -> list[str]:
        """Returns the paths that are denied now."""
        patterns = [os.path.expanduser(pattern) for rule in self._rules for pattern in words_of(rule)[1:]]
        full = [
            glob.escape(pattern.removesuffix("/*")).replace("[*]", "*") for pattern in patterns if pattern[:1] == "/"
        ]
        named = [path for pattern in full for path in glob.glob(pattern, include_hidden=True)]
        return named + super().markers() if self._rules else []

    def _list(self, folder: str, now: object) -> FolderScan:
        scan, policy = FolderScan(now, [], []), PolicyConfig(deny=tuple(self._rules))
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (found := restriction([entry.path], self._relative_to, policy)) and found.kind == "deny":
                    scan.markers.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.name != ".git" and entry.path not in self._skipped:
                    scan.folders.append(entry.path)
        return scan
