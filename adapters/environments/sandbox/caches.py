"""Where package managers keep their caches. The sandbox gives each a private layer over the user's copy."""

import os
from collections.abc import Mapping
from typing import NamedTuple


class Cache(NamedTuple):
    """A folder that a tool must be able to write, and the variable that can move it."""

    variable: str
    path: str
    shared: tuple[str, ...] = (".",)
    """The parts of the user's copy that are shown. The rest may hold credentials and logs, and starts empty."""


def caches(environ: Mapping[str, str]) -> list[Cache]:
    """Returns the caches, each after any that holds it."""

    def cache(variable: str, default: str, shared: tuple[str, ...] = (".",)) -> Cache:
        chosen = environ.get(variable) or environ.get(variable.upper(), "")
        return Cache(variable, chosen if os.path.isabs(chosen) else default, shared)

    home = os.path.expanduser("~")
    general = cache("XDG_CACHE_HOME", f"{home}/.cache", ("yarn", "node/corepack", "node-gyp", "pnpm"))
    go = cache("GOPATH", f"{home}/go", ("pkg/sumdb",))
    go = go._replace(path=go.path.partition(":")[0])
    return [
        general,
        cache("UV_CACHE_DIR", f"{general.path}/uv"),
        cache("PIP_CACHE_DIR", f"{general.path}/pip"),
        cache("PRE_COMMIT_HOME", f"{general.path}/pre-commit"),
        cache("GOCACHE", f"{general.path}/go-build"),
        go,
        cache("GOMODCACHE", f"{go.path}/pkg/mod"),
        cache("npm_config_cache", f"{home}/.npm", ("_cacache", "_npx")),
        cache("CARGO_HOME", f"{home}/.cargo", ("registry", "git")),
    ]
