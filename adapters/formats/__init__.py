"""Other forms of a run. Each export is `async def export(recording: Recording, archive: Archive) -> bytes`."""

FORMATS = {
    "log": "runtime.adapters.formats.log:export",
    "html": "runtime.adapters.formats.html:export",
    "markdown": "runtime.adapters.formats.markdown:export",
    "patch": "runtime.adapters.formats.patch:export",
    "atif": "runtime.adapters.formats.atif:export",
    "mini": "runtime.adapters.formats.mini:export",
    "otlp": "runtime.adapters.formats.otlp:export",
}

SUFFIXES = {
    ".run.jsonl": "log",
    ".html": "html",
    ".md": "markdown",
    ".patch": "patch",
    ".diff": "patch",
    ".atif.json": "atif",
    ".traj.json": "mini",
    ".otlp.json": "otlp",
}
"""The format that a file's name suggests."""
