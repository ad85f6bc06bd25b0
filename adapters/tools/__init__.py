"""Tools: typed functions that the model can call."""

TOOLS = {
    "bash": "runtime.adapters.tools.bash:bash",
    "job": "runtime.adapters.tools.bash:job",
    "read_file": "runtime.adapters.tools.filesystem.files:read_file",
    "write_file": "runtime.adapters.tools.filesystem.files:write_file",
    "edit_file": "runtime.adapters.tools.filesystem.files:edit_file",
    "apply_patch": "runtime.adapters.tools.filesystem.patches:apply_patch",
    "grep": "runtime.adapters.tools.filesystem.search:grep",
    "glob": "runtime.adapters.tools.filesystem.search:glob",
    "web_fetch": "runtime.adapters.tools.web:web_fetch",
    "update_plan": "runtime.adapters.tools.checklist:update_plan",
    "ask_user": "runtime.adapters.tools.ask:ask_user",
    "propose_plan": "runtime.adapters.tools.ask:propose_plan",
    "recall": "runtime.adapters.tools.recall:recall",
    "read_output": "runtime.adapters.tools.recall:read_output",
}
