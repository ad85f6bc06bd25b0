"""Tells which of an agent's settings and code decide how its runs go, and what has changed in them."""

import math
from contextlib import suppress
from typing import Any

import msgspec

from runtime.adapters.secrets.settings import masked_settings
from runtime.app.batch.fingerprints import code_digest, digest
from runtime.app.config import sources
from runtime.app.config.agents import SUBAGENTS
from runtime.app.config.check import checked, flattened
from runtime.app.config.layers import Tree, leaves
from runtime.app.sessions.bare import bare_settings
from runtime.app.setups import NoModel, require_model
from runtime.app.wiring import Program
from runtime.schemas.config import Config

NOT_BEHAVIOUR = (
    "agent.confirm_exit", "agent.park_after_seconds", "environment.cwd", "model.cache_markers", "model.input_price",
    "model.output_price", "model.max_retries", "model.max_retry_wait", "model.silence_timeout",
    "model.wait_out_rate_limits", "policy.allow", "policy.ask", "policy.grants", "sandbox.allow_hosts", "snapshots.",
)  # fmt: skip
"""The starts of the keys that decide what a run costs and whether it can go on, but not what it does."""
LIMITS = "agent.step_limit", "agent.cost_limit", "agent.token_limit", "agent.wall_time_limit_seconds"
MISTAKE_LIMITS = "agent.max_consecutive_format_errors", "agent.stuck_limit", "agent.answer_retries"
APPROVALS = "agent.mode", "sandbox.ask_hosts"
MAX_SHOWN_CHARS = 60


def behaviour(config: Config, program: Program) -> Tree:
    """Returns what decides how runs go, by dotted key. Defaults are left out, so that an upgrade changes nothing."""
    default = _settings(_defaults(program))
    with suppress(NoModel):  # each task's own folder may name one
        config = require_model(config)
    settings = _settings(program.hooks.added_to(config))
    found = {key: value for key, value in settings.items() if value != default.get(key)}
    policies = {"confirm": program.policies.own_confirm, "exit": program.policies.own_exit}
    code = {f"the {name} policy": code_digest(policy) for name, policy in policies.items() if policy}
    for tool, given in zip(program.tools, program.functions, strict=True):
        code[f"the tool {tool.spec.name}"] = digest([tool.spec, code_digest(tool.call if given is tool else given)])
    if program.instructions:
        code["the instructions"] = digest(program.instructions)
    if program.shape:
        code["the output type"] = digest(program.shape.schema)
    return found | code


def with_logged_model(now: Tree, logged: Config, program: Program) -> Tree:
    """Returns the behaviour of a run that no manifest describes. Its log cannot tell a prompt from an old default."""

    def is_known(key: str) -> bool:
        return key.startswith("model.") and not key.endswith(("_template", "_regex"))

    known = {key: value for key, value in behaviour(logged, program).items() if is_known(key)}
    return {key: value for key, value in now.items() if not is_known(key)} | known


def changes(was: Tree, now: Tree, program: Program, is_scored: bool, is_waiting: bool) -> dict[str, str]:
    """Describes each difference between two behaviours, but for those that only let stopped runs go on."""
    default, found = _settings(_defaults(program)), {}
    raisable = LIMITS if is_scored else LIMITS + MISTAKE_LIMITS  # a scored run that gave up is not resumed
    for key in was | now:
        old, new = was.get(key, default.get(key)), now.get(key, default.get(key))
        is_raised = key in raisable and (new or math.inf) >= (old or math.inf)
        if old != new and not is_raised and not (is_waiting and key in APPROVALS):
            is_long = key.startswith("the ") or any(str(value).startswith("sha256:") for value in (old, new))
            found[key] = f"{key} changed" if is_long else f"{key} was {_shown(old)}, and is now {_shown(new)}"
    return found


def _defaults(program: Program) -> Config:
    return bare_settings([]).config if program.bare else checked([sources.defaults(), SUBAGENTS])


def _settings(config: Config) -> Tree:
    tree = masked_settings(flattened(msgspec.json.decode(msgspec.json.encode(config))))
    names = config.model.model_name, *config.model.fallbacks, *config.model.alternatives
    used = {name.partition("/")[0] for name in names}
    tree["providers"] = {name: each | {"api_key_env": None} for name, each in tree["providers"].items() if name in used}
    return {key: _brief(value) for key, value in leaves(tree) if value != {} and not key.startswith(NOT_BEHAVIOUR)}


def _brief(value: Any) -> Any:
    return value if len(_shown(value)) <= MAX_SHOWN_CHARS else f"sha256:{digest(value)}"


def _shown(value: object) -> str:
    return "unset" if value in (None, "") else msgspec.json.encode(value).decode()
