"""Tools: typed functions that the model can call."""

TOOLS = {
    "bash": "runtime.adapters.tools.bash:bash",
}
