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
    step_limit: Count = 250
    cost_limit: Amount = 3.0
    token_limit: Count = 0
    wall_time_limit_seconds: Amount = 0.0
    max_consecutive_format_errors: Count = 3
    forgive_slips: bool = False
    """Calls are taken one by one, not as a whole reply. The default layer turns it on; older logs lack it."""
    stuck_limit: Count = 5
    """How often the same calls may bring the same results, or the context be compacted with nothing new in it."""
    confirm_exit: bool = True
    park_after_seconds: Amount = 3600.0
    """How long a detached run waits for a person before its process exits. 0 is for ever."""
    check: str = ""
    confirm_check: bool = False
    """The check is not the user's own, so it needs the approval that a command of the model's would."""
    submit_marker: str = ""
    """If set, the only way to finish is a command whose output starts with this line."""
    output_schema: str = ""
    """A JSON Schema, as text. If set, the only way to finish is a call of `final_result` that fits it."""
    answer_retries: Count = 3
    """How often in a turn the model may answer again, after an answer that did not fit or that was sent back."""
    system_template: str = ""
    instance_template: str = "{{ task }}"
    mode_template: str = ""
    """What the model is told of the mode: in the system prompt at first, and in a message when it changes."""


class ModelConfig(Table, frozen=True):
    """`[model]`: which model is asked, how, and at what price."""

    model_name: str = ""
    model_class: str = ""
    base_url: str = ""
    dialect: Literal["tools", "text"] = "tools"
    action_regex: str = r"(?m)^ {0,3}(`{3,})bash[ \t]*\r?\n(.*?)\r?\n {0,3}\1[ \t]*\r?$"
    """In the text dialect, its last group is the command."""
    model_kwargs: dict[str, Any] = {}
    context_window: Count = 0
    input_price: Amount | None = None
    output_price: Amount | None = None
    cache_markers: bool = True
    max_retries: Count = 5
    max_retry_wait: Amount = 120.0
    wait_out_rate_limits: bool = False
    """A rate limit uses up no retry, for up to an hour."""
    silence_timeout: Seconds = 300.0
    fallbacks: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()
    """Models that share the steps with `model_name`, picked by `choose`."""
    choose: Literal["alternate", "random"] = "alternate"
    seed: int = 0
    observation_template: str = "{{ output.output }}{{ output.exception_info }}"
    format_error_template: str = "{{ error }}"
    reasoning: Literal["", "off", "low", "medium", "high", "max"] = ""
    """How much the model thinks. If empty, as much as its provider has it do."""
    options: dict[str, Any] = {}
    """The keys that the model class declares. In a file they stand in the table itself."""


class EnvironmentConfig(Table, frozen=True):
    """`[environment]`: where commands run."""

    environment_class: str = "local"
    cwd: str = ""
    env: dict[str, str] = {}
    forward_env: tuple[str, ...] = ()
    timeout: Seconds = 120.0
    image: str = ""
    options: dict[str, Any] = {}


class SandboxConfig(Table, frozen=True):
    """`[sandbox]`: what commands in the sandbox may reach and read."""

    allow_hosts: tuple[str, ...] = ()
    ask_hosts: bool = True
    """Any other host is a question. If not, it is refused."""
    readable: tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$")], ...] = ()


class PolicyConfig(Table, frozen=True):
    """`[policy]`: the rules, and the user's own policies."""

    allow: Rules = ()
    ask: Rules = ()
    deny: Rules = ()
    grants: Rules = ()
    """What "always" has kept for a project."""
    allow_regex: Rules = ()
    """Regular expressions, each matched at the start of every command of a line."""
    read_only: bool = False
    """Whatever may write is denied, in every mode."""
    confirm: str = ""
    exit: str = ""


class ProviderConfig(Table, frozen=True):
    """`[providers.NAME]`: a server with its keys and model names."""

    base_url: str
    api_key_env: str | tuple[str, ...] = ()
    models: dict[str, str] = {}


class ToolsConfig(Table, frozen=True):
    """`[tools]`: which tools are offered, and how much of their output is kept."""

    only: tuple[str, ...] = ()
    """If not empty, no other tool is offered."""
    disabled: tuple[str, ...] = ()
    custom: tuple[str, ...] = ()
    editor: Literal["", "edit_file", "apply_patch"] = ""
    """Which of the two is offered. If empty, the one that the model was trained on."""
    output_limit: Annotated[int, Meta(ge=200, le=4_000_000)] = 30_000
    spill_limit: Count = 10_000_000


class ContextConfig(Table, frozen=True):
    """`[context]`: when the transcript is compacted."""

    compact: bool = True
    compact_at: Annotated[float, Meta(ge=0.3, le=0.95)] = 0.8
    summarize: bool = True


class SnapshotsConfig(Table, frozen=True):
    """`[snapshots]`: how much of the workspace is copied."""

    enabled: bool = True
    max_file_bytes: Size = 10_000_000
    max_files: Size = 100_000
    max_total_bytes: Size = 2_000_000_000


class SubagentConfig(Table, frozen=True):
    """`[agents.NAME]`: a subagent."""

    description: str
    tools: tuple[str, ...] = ()
    """If empty, all of its parent's."""
    disabled_tools: tuple[str, ...] = ()
    read_only: bool = False
    prompt: str = ""
    """Text, not a template, with which its system prompt begins."""
    agent: dict[str, Any] = {}
    """Settings that differ from its parent's. In a file, they may also stand in the table itself."""
    model: dict[str, Any] = {}


class DelegationConfig(Table, frozen=True):
    """`[delegation]`: how many subagents may work."""

    max_depth: Annotated[int, Meta(ge=0, le=5)] = 1
    max_children: Count = 32
    max_parallel: Annotated[int, Meta(ge=1)] = 4
    agent: str = ""
    """In a subagent's run, its name."""


class OAuthConfig(Table, frozen=True):
    """`[mcp.NAME.oauth]`: for a server that does not let clients register themselves."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    """The authorization server that the client is registered with."""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    scopes: tuple[str, ...] = ()
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0


class McpConfig(Table, frozen=True):
    """`[mcp.NAME]`: an MCP server."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    sse: bool = False
    """The `url` speaks the older HTTP+SSE transport."""
    oauth: OAuthConfig = field(default_factory=OAuthConfig)
    start_timeout: Seconds = 30.0
    timeout: Seconds = 120.0
    enabled: bool = True
    tools: tuple[str, ...] = ()
    """If not empty, only the tools that one of these patterns matches are taken."""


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
        wanted = {name for name in only or [tool.name for tool in self.tools] if name not in disabled}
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
