"""Classifies a path by its name: inside the workspace, a likely secret, or protected."""

import posixpath
import re

SECRET_FOLDERS = frozenset({".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store", ".secrets"})
SECRET_NAME = re.compile(
    r"""
    \.env([._-].*|rc)? | .*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|tfvars|tfstate|tfstate\.backup|secret)
    | id_(rsa|dsa|ecdsa|ed25519).* | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd|git-credentials|dockercfg|s3cfg|boto)
    | \.(vault-token|my\.cnf|dev\.vars|\w+_history) | kubeconfig
    | \.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt|xml|csv|properties))?
    | (client_secret|service.account).*\.json
    """,
    re.VERBOSE | re.DOTALL,
)
PUBLIC_NAME = re.compile(
    r".*\.(example|sample|template|dist|pub)|(cacert|cert|ca|ca-bundle|chain|fullchain|roots|public|public_key)\.pem"
)
INSTALLED = frozenset({"node_modules", "site-packages"})
"""The keys in published packages are certificates and test data."""
SECRET_ENDINGS = "/.docker/config.json", "/gh/hosts.yml", "/application_default_credentials.json", "/credentials.db"
PROTECTED = (
    # by git, and the programs that keep its hooks
    ".gitconfig", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml",
    "lefthook-local.yml",
    # by a shell that enters the folder
    ".envrc", "mise.toml", ".mise.toml",
    # by an editor that opens it
    ".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".dir-locals.el", ".exrc", ".nvim.lua",
    # by an agent that starts in it
    "runtime.toml", ".mcp.json", ".claude", ".codex", ".cursor", ".gemini",
)  # fmt: skip
"""Files and folders from which a program on this machine takes commands, and runs them without being told to."""


def is_secret(path: str) -> bool:
    """Whether a path's name suggests that it holds a secret.

    Pass a path relative to the workspace where there is one, so that the folders above do not count.
    """
    path = path.lower()  # macOS opens `.env` for `.ENV`
    parts = path.rstrip("/").split("/")
    if not SECRET_FOLDERS.isdisjoint(parts) or f"/{path}".endswith(SECRET_ENDINGS):
        return True
    if path.endswith((".pem", ".key")) and not INSTALLED.isdisjoint(parts):
        return False
    return bool(SECRET_NAME.fullmatch(parts[-1])) and not PUBLIC_NAME.fullmatch(parts[-1])


def is_protected(path: str) -> bool:
    """Whether a path is, or lies in, something from which another program takes commands."""
    return not {".git", *PROTECTED}.isdisjoint(path.lower().split("/"))


def within(path: str, folder: str) -> bool:
    """Whether a normalised path is the folder, or lies under it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def shown(path: str, workspace: str) -> str:
    """Returns an absolute path relative to the workspace, if it is inside.

    So the result starts with a slash only if it is outside.
    """
    path = posixpath.normpath(path)
    return path[len(workspace) :].lstrip("/") or "." if within(path, workspace) else path
