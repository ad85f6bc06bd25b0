"""Settings. A log holds every one of them, so a default can change without changing an old run."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from runtime.schemas.actions import ANSWER_TOOL, Action, ToolSpec
from runtime.schemas.hooks import Hooks
from runtime.schemas.messages import Data

Mode = Literal["human", "plan", "confirm", "edits", "auto", "yolo"]
Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
POLICY_VERSION = 2
"""From 2 on, `auto` asks for likely secrets, and a grant needs facts about its command's paths."""
Rules = tuple[Annotated[str, Meta(pattern=r"\S")], ...]


class Table(Struct, frozen=True):
    """A table of settings."""


class AgentConfig(Table, frozen=True):
    """`[agent]`: the mode, the limits and the prompts."""

    mode: Mode = "confirm"
    """The permission mode: what runs without your approval."""
    step_limit: Count = 250
    """The most model replies in a run. 0 is no limit."""
    cost_limit: Amount = 3.0
    """USD for a run, with its retries, summaries and subagents. The request that crosses it completes. 0 is no
    limit."""
    token_limit: Count = 0
    """Input and output tokens, counted like the cost. It also holds for a model with no price. 0 is no limit."""
    wall_time_limit_seconds: Amount = 0.0
    """Time at work, without time spent waiting for you. A running command or request finishes first. 0 is no limit."""
    max_consecutive_format_errors: Count = 3
    """Stop after this many replies with the same mistake and no usable call between them. 0 is no limit."""
    forgive_slips: bool = False
    """A bad tool call fails alone. If false, as in runs of release 0.1.0, it discards its whole reply, any unusable
    replies in a row count as the same mistake, and neither a failed edit nor a message skips a call."""
    stuck_limit: Count = 5
    """Stop after this many rounds of the same actions with the same results, or of compactions with no new result. The
    model is warned first, and polling does not count. 0 turns the check off."""
    confirm_exit: bool = True
    """On a terminal, ask before a task from the command line ends."""
    park_after_seconds: Amount = 3600.0
    """How long a detached run waits for an answer before its process exits. 0 is for ever."""
    check: str = ""
    """A command that must pass before a finish is accepted. If it fails, the model gets its output. It may take an
    hour."""
    confirm_check: bool = False
    """The check needs approval, like a command of the model's. This is set for a task file's check outside a
    container."""
    submit_marker: str = ""
    """If set, the only way to finish is a command whose output starts with this line."""
    output_schema: str = ""
    """A JSON Schema, as text, with only local references. The model must finish with a `final_result` call that fits
    it."""
    answer_retries: Count = 3
    """Retries in a turn after an answer that does not fit, or that an exit policy sends back. Then the run stops."""
    system_template: str = ""
    """The system prompt."""
    instance_template: str = "{{ task }}"
    """The first message."""
    mode_template: str = ""
    """What the model is told of its mode: in the system prompt at first, and in a message when it changes."""


class ModelConfig(Table, frozen=True):
    """`[model]`: which model is asked, how, and at what price."""

    model_name: str = ""
    """The model, as `PROVIDER/NAME`, or as the server at `base_url` names it."""
    model_class: str = ""
    """`direct` (Chat Completions), `messages`, `responses`, `litellm`, `deterministic`, or your own class. If empty,
    the provider decides."""
    base_url: str = ""
    """The address of your own server. Its key is `RUNTIME_API_KEY`."""
    dialect: Literal["tools", "text"] = "tools"
    """With `text`, for a model without tool calling, each reply holds one fenced shell command."""
    action_regex: str = r"(?m)^ {0,3}(`{3,})bash[ \t]*\r?\n(.*?)\r?\n {0,3}\1[ \t]*\r?$"
    """In the text dialect, the pattern whose last group is the command."""
    model_kwargs: dict[str, Any] = {}
    """Parameters for each request, such as `temperature`."""
    context_window: Count = 0
    """In tokens. If 0, a local server is asked, or litellm's table is used."""
    input_price: Amount | None = None
    """USD per million input tokens, cached or not. If unset, litellm's table is used."""
    output_price: Amount | None = None
    """USD per million output tokens."""
    cache_markers: bool = True
    """Send prompt cache markers to models with `claude` in their name."""
    max_retries: Count = 5
    """Retries of a request after a transient failure or a rate limit."""
    max_retry_wait: Amount = 120.0
    """Give up on a model whose server asks for a wait of more seconds than this."""
    wait_out_rate_limits: bool = False
    """A rate limit uses up no retry, for up to an hour. Batches turn this on."""
    silence_timeout: Seconds = 300.0
    """Seconds to wait for the next piece of a reply; keep-alives do not count. Raise it for a slow local model."""
    fallbacks: tuple[str, ...] = ()
    """Models to try, in order, for a step on which the model has failed."""
    alternatives: tuple[str, ...] = ()
    """Models that share the steps with `model_name`."""
    choose: Literal["alternate", "random"] = "alternate"
    """How each step's model is picked from `model_name` and `alternatives`."""
    seed: int = 0
    """The seed for a random choice of model."""
    observation_template: str = "{{ output.output }}{{ output.exception_info }}"
    """How a tool's result is shown to the model."""
    format_error_template: str = "{{ error }}"
    """What the model is told of an unusable reply."""
    reasoning: Literal["", "off", "low", "medium", "high", "max"] = ""
    """How much the model thinks: it gets the nearest effort or budget that it supports. If empty, the provider
    decides."""
    options: dict[str, Any] = {}
    """The keys that the model class declares. In a file they stand in the table itself."""


class EnvironmentConfig(Table, frozen=True):
    """`[environment]`: where commands run."""

    environment_class: str = "local"
    """`local`, `bubblewrap`, `docker`, `podman`, `singularity`, `apptainer`, `swerex`, or your own class."""
    cwd: str = ""
    """The workspace: a folder on this machine, under which the run is listed. If empty, the current folder."""
    env: dict[str, str] = {}
    """Variables to set for commands."""
    forward_env: tuple[str, ...] = ()
    """Names of your variables to pass on. Without this, a container gets none, and no command gets an API key."""
    timeout: Seconds = 120.0
    """Seconds for a search, or for a command or a wait that names no timeout."""
    image: str = ""
    """The container image."""
    options: dict[str, Any] = {}
    """The keys that the environment class declares. In a file they stand in the table itself."""


class SandboxConfig(Table, frozen=True):
    """`[sandbox]`: what commands in the sandbox may reach and read."""

    allow_hosts: tuple[str, ...] = ()
    """Hosts to reach without asking: `example.org`, `*.example.org` (subdomains only), `HOST:PORT`, `ADDRESS:PORT`,
    `[IPV6]:PORT`, `*` (any public host) or `@registries` (the common package registries)."""
    ask_hosts: bool = True
    """Ask about any other host. If false, refuse it."""
    readable: tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$")], ...] = ()
    """More paths to show, read-only. `~` is your home folder, and a relative path starts at the workspace."""
    hidden: tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$")], ...] = ()
    """More paths to hide as your home folder is, written in the same way. A batch adds its own folder."""


class PolicyConfig(Table, frozen=True):
    """`[policy]`: the rules, and the user's own policies."""

    allow: Rules = ()
    """Rules for what runs without approval."""
    ask: Rules = ()
    """Rules for what needs approval in every mode but `yolo`. Layers add to this list."""
    deny: Rules = ()
    """Rules for what never runs. Layers add to this list."""
    grants: Rules = ()
    """The rules that answering "always" has saved for a project."""
    allow_regex: Rules = ()
    """Allow rules as regular expressions, each matched at the start of every command of a line."""
    read_only: bool = False
    """Deny whatever may write, in every mode."""
    confirm: str = ""
    """The import path of your own confirm policy."""
    exit: str = ""
    """The import path of your own exit policy."""


class ProviderConfig(Table, frozen=True):
    """`[providers.NAME]`: a server with its keys and model names."""

    base_url: str
    """The address of a Chat Completions server."""
    api_key_env: str | tuple[str, ...] = ()
    """The variable that holds its key, or several to rotate through."""
    models: dict[str, str] = {}
    """Aliases for its models. `-m NAME` alone picks the alias `default`."""


class ToolsConfig(Table, frozen=True):
    """`[tools]`: which tools are offered, and how much of their output is kept."""

    only: tuple[str, ...] = ()
    """If not empty, no other tool is offered."""
    disabled: tuple[str, ...] = ()
    """Tools that are not offered. `SERVER__*` is all of an MCP server's."""
    custom: tuple[str, ...] = ()
    """The import paths of your own tools, as `module:function`."""
    editor: Literal["", "edit_file", "apply_patch"] = ""
    """Which of the two editing tools is offered. If empty, the one that the model was trained on."""
    output_limit: Annotated[int, Meta(ge=200, le=4_000_000)] = 30_000
    """Bytes of one result that the model is shown."""
    spill_limit: Count = 10_000_000
    """Bytes of a longer result that are stored for `read_output`. 0 stores none."""


class ContextConfig(Table, frozen=True):
    """`[context]`: when the transcript is compacted."""

    compact: bool = True
    """Compact automatically. If false, a full context window stops the run until you use `/compact`."""
    compact_at: Annotated[float, Meta(ge=0.3, le=0.95)] = 0.8
    """The share of the context window at which to compact."""
    summarize: bool = True
    """Ask the model for a summary of what is cut. If false, a record of the last steps that were cut is used."""


class SnapshotsConfig(Table, frozen=True):
    """`[snapshots]`: how much of the workspace is copied."""

    enabled: bool = True
    """Take snapshots. Without them, no step's files can be restored or compared."""
    max_file_bytes: Size = 10_000_000
    """A larger file is skipped."""
    max_files: Size = 100_000
    """A workspace with more files gets a notice, and no snapshot."""
    max_total_bytes: Size = 2_000_000_000
    """A larger workspace gets a notice, and no snapshot."""


class SubagentConfig(Table, frozen=True):
    """`[agents.NAME]`: a subagent."""

    description: str
    """What it is for. The model picks a subagent by this."""
    tools: tuple[str, ...] = ()
    """The tools that it has. If empty, all of its parent's."""
    disabled_tools: tuple[str, ...] = ()
    """Tools that it does not have."""
    read_only: bool = False
    """Deny it whatever may write. Such subagents can run in parallel."""
    prompt: str = ""
    """Text, not a template, with which its system prompt begins."""
    from_file: bool = False
    """An agent file defines it. With no `prompt`, that file's body is read when the subagent starts."""
    prompt_hash: str = ""
    """Set by the runtime: the hash of that body, by which a recorded test notices an edit."""
    agent: dict[str, Any] = {}
    """`[agent]` settings that differ from its parent's. They may also stand in the table itself."""
    model: dict[str, Any] = {}
    """A model's name, or `[model]` settings that differ from its parent's."""


class DelegationConfig(Table, frozen=True):
    """`[delegation]`: how many subagents may work."""

    max_depth: Annotated[int, Meta(ge=0, le=5)] = 1
    """Levels of subagents. 0 removes the `delegate` tool."""
    max_children: Count = 32
    """The most subagents of one run."""
    max_parallel: Annotated[int, Meta(ge=1)] = 4
    """The most subagents that run at once."""
    agent: str = ""
    """Set by the runtime: in a subagent's run, its name."""


class OAuthConfig(Table, frozen=True):
    """`[mcp.NAME.oauth]`: for a server that does not let clients register themselves."""

    client_id: str = ""
    """The id of a client that you registered, or the URL of its metadata document."""
    client_secret: str = ""
    """That client's secret."""
    issuer: str = ""
    """The authorization server. It is required with a secret, which is sent to no other."""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """`client_credentials` needs no browser and no login."""
    scopes: tuple[str, ...] = ()
    """The scopes to ask for, in place of those that the server suggests."""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """The port of the redirect URI, `http://localhost:PORT/callback`. 0 takes a free one."""


class McpConfig(Table, frozen=True):
    """`[mcp.NAME]`: an MCP server."""

    command: str = ""
    """The program of a stdio server."""
    args: tuple[str, ...] = ()
    """Its arguments."""
    env: dict[str, str] = {}
    """Its variables, besides the few that it inherits."""
    cwd: str = ""
    """Its working folder. If empty or relative, that starts at the workspace."""
    url: str = ""
    """The endpoint of a streamable HTTP server."""
    headers: dict[str, str] = {}
    """HTTP headers for it."""
    sse: bool = False
    """The `url` speaks the older HTTP+SSE transport."""
    oauth: OAuthConfig = field(default_factory=OAuthConfig)
    """How to log in to it."""
    start_timeout: Seconds = 30.0
    """Seconds to connect and list its tools."""
    timeout: Seconds = 120.0
    """Seconds for one call."""
    enabled: bool = True
    """If false, it is not started."""
    tools: tuple[str, ...] = ()
    """The tools to take, by the server's own names; `*` matches any text. If empty, all."""


class Config(Table, frozen=True):
    """All the settings."""

    agent: AgentConfig = field(default_factory=AgentConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    environment: EnvironmentConfig = field(default_factory=EnvironmentConfig)
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    providers: dict[str, ProviderConfig] = {}
    mcp: dict[str, McpConfig] = {}
    agents: dict[str, SubagentConfig] = {}
    delegation: DelegationConfig = field(default_factory=DelegationConfig)
    tools: ToolsConfig = field(default_factory=ToolsConfig)
    context: ContextConfig = field(default_factory=ContextConfig)
    snapshots: SnapshotsConfig = field(default_factory=SnapshotsConfig)
    hooks: Hooks = {}


class ModelInfo(Data, frozen=True):
    """What is known of a model. Prices are in USD per million tokens."""

    context_window: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    estimated: bool = False
    """The prices are those of a related model."""


class Surroundings(Data, frozen=True):
    """The workspace as a run found it. Each name is quoted where it needs to be, and each list is cut to size."""

    date: str = ""
    top: tuple[str, ...] = ()
    """The entries of its top folder."""
    branch: str = ""
    """Empty outside git, and `HEAD` if that is detached."""
    dirty: tuple[str, ...] | None = None
    """The files with uncommitted changes, each after git's code for it. None if that is not known."""


class InventoryItem(Data, frozen=True):
    """A part of the user's or the project's set-up that a session found: where it is, and why if it was not loaded."""

    kind: str
    """Such as `settings`, `instructions`, `skill`, `command`, `agent` or `hook`."""
    name: str
    source: str
    problem: str = ""
    """The notice for it, which names its source. If empty, all of it was loaded."""
    detail: str = ""
    """A remark that is worth no notice."""


class Setup(Table, frozen=True):
    """All that decisions depend on, besides the events."""

    config: Config
    tools: tuple[ToolSpec, ...] = ()
    """Every tool that the run has, whether it is offered or not."""
    models: dict[str, ModelInfo] = {}
    workspace: str = ""
    """The real path of the workspace, as commands see it."""
    platform: dict[str, str] = {}
    instructions: str = ""
    """What the project and the user tell every agent."""
    surroundings: Surroundings = Surroundings()
    sources: dict[str, str] = {}
    """For each setting that is no default, the layer that set it."""
    policy_version: int = 1
    """The built-in policy's when this was logged. A later one asks for more, which an older log need not have done."""
    program: str = ""
    """The name of the program's agent that the run belongs to. The command line's runs have none."""
    bare: bool = False
    """It has no workspace, and only its program's tools."""
    named: tuple[str, ...] = ()
    """Which of the settings that loosen approvals were given outright, and not found in a config file."""
    inventory: tuple[InventoryItem, ...] = ()
    """What `/status` lists. No decision depends on it."""

    @property
    def offered(self) -> tuple[ToolSpec, ...]:
        """The tools that the model is shown."""
        return tuple(tool for tool in self.accepted if not tool.unlisted)

    @property
    def accepted(self) -> tuple[ToolSpec, ...]:
        """The tools that the model may call."""
        only, disabled = self.config.tools.only, self.config.tools.disabled
        if not (only or disabled):
            return self.tools
        servers = tuple(name.removesuffix("*") for name in disabled if name.endswith("__*"))
        names = only or [tool.name for tool in self.tools]
        wanted = {name for name in names if name not in disabled and not name.startswith(servers)}
        return tuple(tool for tool in self.tools if tool.name in wanted or self.takes_answer(tool.name))

    def takes_answer(self, tool: str) -> bool:
        """Whether a call of this tool is the model's typed answer."""
        return tool == ANSWER_TOOL and bool(self.config.agent.output_schema)

    def model(self, name: str) -> ModelInfo:
        """Returns what is known of a model."""
        return self.models.get(name, ModelInfo())

    def tool(self, name: str) -> ToolSpec | None:
        """Returns the tool of that name, if the run has one."""
        return next((tool for tool in self.tools if tool.name == name), None)

    def only_reads(self, action: Action) -> bool:
        """Whether the action only reads, as its tool declares. Such actions may overlap."""
        tool = self.tool(action.tool)
        if tool is None or tool.kind != "read":
            return False
        if self.config.agent.mode == "plan":  # the runs that it hands work to only read as well
            return True
        return not any(action.arguments.get(name) in values for name, values in tool.writes_with.items())
