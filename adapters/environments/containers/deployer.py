"""A process that holds a SWE-ReX deployment, and stops it when its stdin closes, even if the runtime was killed.

It reads the deployment's settings, answers with the server's address or an error, and then reads a last command to
run there. SWE-ReX blocks and prints while it works, which is one more reason to keep it out of the runtime.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from typing import IO, Any

KEPT: list[object] = []
"""A deployment that is collected stops itself."""


async def hold(settings: dict[str, Any], answers: IO[str]) -> None:
    """Starts the deployment, reports its address, and stops it once stdin closes."""
    from swerex.deployment import config  # type: ignore[import-untyped,unused-ignore]
    from swerex.runtime.abstract import Command  # type: ignore[import-untyped,unused-ignore]

    deployment = getattr(config, f"{settings['type'].title()}DeploymentConfig")(**settings).get_deployment()
    KEPT.append(deployment)
    try:
        await deployment.start()
        runtime = deployment.runtime
        print(json.dumps({"url": runtime._api_url, "headers": runtime._headers}), file=answers, flush=True)
        if last := sys.stdin.read():
            with suppress(Exception):
                await asyncio.wait_for(runtime.execute(Command(command=["sh", "-c", last])), 20)
    finally:
        if settings["type"] != "remote":  # that server is not ours to close
            await deployment.stop()


if __name__ == "__main__":
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        try:
            asyncio.run(hold(json.loads(sys.stdin.readline()), answers))
        except Exception as error:
            problems = getattr(error, "errors", None)  # pydantic's own message would repeat the token
            found = [f"{each['loc'][-1]}: {each['msg']}" for each in problems()] if callable(problems) else []
            print(json.dumps({"error": "; ".join(found) or f"{type(error).__name__}: {error}"}), file=answers)
    os._exit(0)
