"""Export formats, one module each, with `async def export(recording: Recording, archive: Archive) -> bytes`."""

FORMATS = {
    "log": "runtime.app.export.log:export",
    "bundle": "runtime.app.export.bundle.exporting:export",
    "html": "runtime.app.export.html:export",
    "markdown": "runtime.app.export.markdown:export",
    "patch": "runtime.app.export.patch:export",
    "atif": "runtime.app.export.atif:export",
    "mini": "runtime.app.export.mini.exporting:export",
    "otlp": "runtime.app.export.otlp:export",
}

SUFFIXES = {
    ".run.jsonl": "log",
    ".zip": "bundle",
    ".html": "html",
    ".md": "markdown",
    ".patch": "patch",
    ".diff": "patch",
    ".atif.json": "atif",
    ".traj.json": "mini",
    ".otlp.json": "otlp",
}
"""The format that a file's name suggests."""
