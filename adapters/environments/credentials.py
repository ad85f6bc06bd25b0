"""Where programs keep their users' credentials."""

import os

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


def credentials(environ: dict[str, str]) -> list[str]:
    home = os.path.expanduser("~")
    configs = {f"{home}/.config", environ.get("XDG_CONFIG_HOME") or f"{home}/.config"}
    paths = [os.path.join(home, name) for name in FROM_HOME]
    return paths + [os.path.join(folder, name) for folder in configs for name in FROM_CONFIG]
