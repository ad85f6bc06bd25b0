"""The flags that are a batch's own."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


@dataclasses.dataclass(frozen=True)
class Orders:
    tasks: Annotated[Path, Argument(metavar="TASKS", help="JSON Lines: tasks, or SWE-bench instances.")]
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The same folder again resumes the batch.")]
    jobs: Annotated[
        int | None, Option("-j", "--jobs", min=1, metavar="N", help="How many run at once: 4, or on a cluster all.")
    ] = None
    cluster: Annotated[bool, Option("--cluster", help="Hand them to workers.")] = False
    filter: Annotated[str, Option(metavar="REGEX", help="Only the tasks whose id has a match.")] = ""
    slice: Annotated[str, Option(metavar="START:STOP", help="Only these of them, counted from 0.")] = ""
    total_cost_limit: Annotated[float, Option(min=0, help="In USD, for all runs together; 0 is no limit.")] = 0
    total_call_limit: Annotated[int, Option(min=0, help="In model calls, for all runs together; 0 is no limit.")] = 0
    json: Annotated[bool, Option("--json", help="Print each result, one per line.")] = False
    verbose: Annotated[bool, Option("-v", "--verbose", help="Diagnostics, on stderr.")] = False
    quiet: Annotated[bool, Option("-q", "--quiet", help="Only the summary.")] = False
