"""One recorded run as a regression test."""

import os
from pathlib import Path

import msgspec

from runtime.adapters import disk
from runtime.adapters.logs.files import Reader
from runtime.app.config.load import explicit
from runtime.app.travel.what_if import differences, explain
from runtime.core.replay import Difference
from runtime.errors import InputError
from runtime.view.wording import visible


def complaint(log: Path, root: Path, accept: bool = False) -> str:
    """Return why the log fails under the nearest `runtime.toml`, or nothing. Both are trusted, as tests are."""
    accepted_file = log.with_suffix(".accepted.json")
    folders = [folder for folder in log.parents if folder.is_relative_to(root)] or [log.parent]
    files = [folder / "runtime.toml" for folder in folders if os.path.isfile(folder / "runtime.toml")]
    try:
        found = differences(Reader(log).read(), explicit(files[:1]), trusted=True, replace_rules=True)
        if accept:
            accepted_file.unlink(missing_ok=True)
            if found:
                accepted_file.write_bytes(msgspec.json.format(msgspec.json.encode(found)) + b"\n")
        text = disk.read_text(accepted_file) if accepted_file.exists() else "[]"
        accepted = msgspec.json.decode(text, type=list[Difference])
    except InputError as error:
        return str(error)
    except msgspec.DecodeError as error:
        return f"Cannot read {accepted_file}: {error}. Write it again with --accept-runs."

    parts = [explain(difference) for difference in found if difference not in accepted]
    now = {difference.seq for difference in found}
    parts += [f"No longer so, though it was accepted: {explain(old)}" for old in accepted if old.seq not in now]
    if not parts:
        return ""
    report = "\n".join([f"{log.name} does not replay as it did.", *parts, "If that is intended: pytest --accept-runs"])
    return visible(report)
