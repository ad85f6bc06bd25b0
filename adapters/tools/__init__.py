"""Tools: typed functions that the model can call."""

TOOLS = {
    "bash": "runtime.adapters.tools.bash:bash",
    "job": "runtime.adapters.tools.bash:job",
    "read_file": "runtime.adapters.tools.files:read_file",
    "write_file": "runtime.adapters.tools.files:write_file",
    "edit_file": "runtime.adapters.tools.files:edit_file",
    "grep": "runtime.adapters.tools.search:grep",
    "glob": "runtime.adapters.tools.search:glob",
    "ask_user": "runtime.adapters.tools.ask:ask_user",
    "recall": "runtime.adapters.tools.recall:recall",
    "read_output": "runtime.adapters.tools.recall:read_output",
}
