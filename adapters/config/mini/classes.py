"""mini-swe-agent's class names."""

SHORT_NAMES = {
    "DefaultAgent": "default",
    "InteractiveAgent": "interactive",
    "LitellmModel": "litellm",
    "LitellmTextbasedModel": "litellm_textbased",
    "LitellmResponseModel": "litellm_response",
    "OpenRouterModel": "openrouter",
    "OpenRouterTextbasedModel": "openrouter_textbased",
    "RequestyModel": "requesty",
    "DeterministicModel": "deterministic",
    "DeterministicToolcallModel": "deterministic",
    "RouletteModel": "roulette",
    "InterleavingModel": "interleaving",
    "LocalEnvironment": "local",
    "DockerEnvironment": "docker",
    "SingularityEnvironment": "singularity",
    "BubblewrapEnvironment": "bubblewrap",
    "SwerexDockerEnvironment": "swerex_docker",
    "SwerexModalEnvironment": "swerex_modal",
}
UNSUPPORTED = {"openrouter_response", "portkey", "portkey_response", "contree"}
CONTAINERS = {"docker", "podman", "singularity", "apptainer", "swerex", "swerex_docker", "swerex_modal"}
"""Here `cwd` is a folder in the image."""
DEPLOYMENTS = {
    "swerex_docker": ("deployment_extra_kwargs",),
    "swerex_modal": (
        "startup_timeout",
        "runtime_timeout",
        "deployment_timeout",
        "install_pipx",
        "modal_sandbox_kwargs",
    ),
}
"""The keys that are handed on to SWE-ReX."""


def short_name(name: str) -> str | None:
    """None for a class of mini-swe-agent's that has no counterpart here. Any other package's is left as it is."""
    if name.startswith("minisweagent."):
        return SHORT_NAMES.get(name.rpartition(".")[2])
    return None if name in UNSUPPORTED else name
