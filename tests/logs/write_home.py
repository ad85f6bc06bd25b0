"""Writes the archive that `test_released_home.py` opens: all that one release stores, made by that release.

unshare --uts sh -c 'hostname example && python tests/logs/write_home.py RELEASE/bin/runtime home-1.tar.gz'
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path("/tmp/runtime-released")
"""Logs hold absolute paths, so the archive is unpacked where it was made."""
ENV = {"RUNTIME_HOME": f"{ROOT}/home", "RUNTIME_CONFIG": f"{ROOT}/config/config.toml", "PATH": os.defpath}


def main(program, archive):
    def runtime(folder, *arguments, outputs=None, code=0, typed=b""):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
        script = ["--model-class", "deterministic", "-c", f"model.outputs={json.dumps(outputs)}"] if outputs else []
        done = subprocess.run([program, *arguments, *script], cwd=ROOT / folder, env=ENV, input=typed)
        assert done.returncode == code, arguments

    def sh(command):
        return {"command": command, "cost": 0.25}

    def agent(*outputs):
        return "-c", f"agents.helper={json.dumps({'description': 'Helps.', 'model': {'outputs': outputs}})}"

    delegate = {"calls": [{"name": "delegate", "arguments": {"agent": "helper", "task": "Help."}}]}
    shutil.rmtree(ROOT, ignore_errors=True)

    edits = [sh("echo one > a.txt"), sh("echo two > a.txt; seq 20000"), sh("echo three > b.txt"), "Edited.", "Again."]
    runtime("edited", "start", "Edit.", "-y", outputs=edits)
    runtime("edited", "fork", "last", "--step", "1", "--into", "../forked")
    runtime("edited", "rewind", "last", "--step", "2", "--yes")
    runtime("parked", "start", "Park.", outputs=[sh("touch approved"), "Approved."], code=4)
    runtime("parent", "start", "Delegate.", "-y", *agent(sh("touch c"), "Helped."), outputs=[delegate, "Delegated."])
    runtime("asked", "start", "Ask.", *agent(sh("touch d"), "Helped."), outputs=[delegate, "Asked."], code=4)
    submit = sh("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo Submitted.")
    runtime("mini", "start", "Mini.", "-c", "mini", "-y", "--step-limit", "1", outputs=[sh("touch e"), submit], code=3)

    runtime("trusted", "config", "set", "agent.step_limit", "77")
    (ROOT / "trusted/runtime.toml").write_text('[policy]\nallow = ["touch *"]\n')
    runtime("trusted", "trust")
    (ROOT / "trusted/tasks.jsonl").write_text('{"id": "one", "task": "Batch."}\n')
    runtime("trusted", "batch", "tasks.jsonl", "-o", "out", "-y", outputs=[sh("touch f"), "Batched."])
    runtime("trusted", "config", "setup", typed=b"8\nhttp://127.0.0.1:1/v1\nsmall\nnot-a-real-key-0123456789\n")

    with tarfile.open(archive, "w:gz") as tar:
        tar.add(ROOT, ".")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(*map(os.path.abspath, sys.argv[1:]))
